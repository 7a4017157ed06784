"""How the inputs' dynamic dims are spelled."""

from collections.abc import Callable
from functools import cache, partial

from onnxfix.findings import shape_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.names import Names, identifier
from onnxfix.graph.types import Declared, DeclaredDim, declared
from onnxfix.shapes.symbols import is_misspelled


@rule("input-dim", "error")
def input_dim(context: Context) -> Faults:
    """An input's dim is negative, a placeholder such as `?`, or unset.

    Shape inference takes -1 for a number, onnxruntime takes two `?` for one size, and tract
    refuses all of them. Each such axis gets a name of its own, as in `x_dim0`. An unset dim is
    legal, so it is a note unless the target needs a name. Real names stay, and so does 0, which is
    a real size. In a sequence or a map the dim is left unset, since a name would say that all
    elements agree.
    """
    names = cache(partial(unused_dim_names, context.index))
    for entry in context.model.graph.input:
        old = declared(entry.type)
        if old.dims and (dims := _named(entry.name, old, names)) != old.dims:
            is_error = context.target.plain_dim_names or any(map(is_misspelled, old.dims))
            yield Fault(
                f"input '{entry.name}'",
                f"name each dynamic axis: {shape_text(old.dims)} -> {shape_text(dims)}",
                partial(Editor.declare, entry=entry, new=old._replace(dims=dims)),
                "error" if is_error else "note",
            )


def _named(name: str, kind: Declared, names: Callable[[], Names]) -> tuple[DeclaredDim, ...]:
    dims = [None if is_misspelled(dim) else dim for dim in kind.dims or ()]
    if {"sequence", "map"}.isdisjoint(kind.wrap):
        for axis, dim in enumerate(dims):
            if dim is None:
                dims[axis] = names().fresh(f"{identifier(name)}_dim{axis}")
    return tuple(dims)
