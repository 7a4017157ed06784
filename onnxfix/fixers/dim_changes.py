"""Pinning and renaming dims, across the whole model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

from onnxfix.graph.editor import Editor
from onnxfix.graph.types import DeclaredDim, all_entries, declared
from onnxfix.shapes.algebra import substitute
from onnxfix.shapes.claims import has_foreign_owner
from onnxfix.shapes.expr import Dim, TooComplexError, symbols
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.symbols import formula, named


def change_dims(
    changes: Mapping[str, int | str], editor: Editor, names: DimNames | None = None
) -> None:
    """Formulas over the changed names follow, on inputs and outputs, and go elsewhere.

    `names` are those that the formulas were written over, if not those of the present inputs.
    """
    known = names or DimNames.of_inputs(editor.index.model.graph)
    values = {
        named(name).text: new if isinstance(new, int) else named(new)
        for name, new in changes.items()
    }

    @cache
    def changed(dim: DeclaredDim, is_interface: bool) -> DeclaredDim:
        if not isinstance(dim, str):
            return dim
        if dim in changes:
            return changes[dim]
        meaning = known.meaning(dim)
        if meaning is None:
            return None if any(word in changes for word in re.findall(r"[\w.]+", dim)) else dim
        if values.keys().isdisjoint(symbols(meaning)):
            return dim
        return _spelled(meaning, values) if is_interface or dim in known.given else None

    main = editor.index.main
    interface = {*main.inputs, *main.outputs}
    for scope, entry in all_entries(editor.index):
        if has_foreign_owner(scope):
            continue
        old, is_interface = declared(entry.type), scope is main and entry.name in interface
        if old.dims and (dims := tuple(changed(dim, is_interface) for dim in old.dims)) != old.dims:
            editor.declare(entry, old._replace(dims=dims))


def _spelled(meaning: Dim, values: Mapping[str, Dim]) -> DeclaredDim:
    try:
        size = substitute(meaning, values)
    except (ArithmeticError, TooComplexError):
        return None
    if isinstance(size, int):
        return size if size >= 0 else None
    return formula(size)
