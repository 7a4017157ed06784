"""`--input-shape` and `--dim`."""

from __future__ import annotations

import re
from functools import partial
from numbers import Integral

from onnxfix.errors import UsageError
from onnxfix.findings import names_text, shape_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import change_dims, dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import DeclaredDim, all_entries, declared
from onnxfix.shapes import infer
from onnxfix.shapes.symbols import is_misspelled, readable
from onnxfix.shapes.witness import Witness


def _checked(value: object, option: str) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}", value):
        value = int(value)
    if isinstance(value, str):
        return value
    if not isinstance(value, Integral) or abs(int(value)) >= 2**63:
        raise UsageError(f"{option} takes sizes and names, not {value!r}")
    return int(value)


def _given_dim(value: object) -> DeclaredDim:
    dim = None if value is None else _checked(value, "--input-shape")
    return None if is_misspelled(dim) else dim


def _takes(dims: tuple[DeclaredDim, ...], shape: list[int]) -> bool:
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(dim == size for dim, size in pairs if type(dim) is int)


@rule("input-shape", "note", requested=True)
def input_shape(context: Context) -> Faults:
    """An input is redeclared with `--input-shape`.

    All annotations follow the new shape. A shape that the graph cannot take is refused. `x=` makes
    an input a scalar that facts may rest on, and `x=any` removes its shape.
    """
    entries = {entry.name: entry for entry in context.model.graph.input}
    for name, shape in context.options.input_shapes.items():
        if name not in entries:
            known = names_text(context.index.feeds, 20)
            raise UsageError(f"--input-shape: there is no input '{name}'; the inputs are {known}")
        old = declared(entries[name].type)
        if "opaque" in old.wrap:
            raise UsageError(f"--input-shape: '{name}' cannot have the shape {shape!r}")
        dims = None if shape is None else tuple(map(_given_dim, shape))
        if dims and old.dims and len(dims) == len(old.dims):  # -1 says "dynamic", as a name does
            pairs = zip(dims, old.dims, strict=True)
            dims = tuple(was if isinstance(was, str) and new is None else new for new, was in pairs)
        default = context.index.main.initializers.get(name)
        if default is not None and dims is not None and not _takes(dims, default.dims[:]):
            raise UsageError(
                f"--input-shape: '{name}' has an initializer of shape {shape_text(default.dims)}"
            )
        if dims != old.dims:
            message = f"redeclare {shape_text(old.dims)} as {shape_text(dims)}"
            yield Fault(
                f"input '{name}'",
                message,
                partial(Editor.declare, entry=entries[name], new=old._replace(dims=dims)),
            )


@rule("dim", "note", requested=True)
def dim(context: Context) -> Faults:
    """A dim is pinned or renamed with `--dim`.

    The change reaches inputs, outputs, value_info, subgraphs and functions, and each size that
    follows from it becomes a number. A size that the graph cannot take is refused.
    """
    changes = {name: _checked(value, "--dim") for name, value in context.options.dims.items()}
    if not changes:
        return
    known = dim_names(context.index)
    for name, value in changes.items():
        if name not in known:
            names = names_text(sorted(context.input_dim_names), 20) or "none"
            raise UsageError(f"--dim: there is no dim '{name}'; the inputs' dims are {names}")
        if is_misspelled(value):
            raise UsageError(f"--dim {name}={value}: give a size of 0 or more, or a real name")
    words = [
        f"{'pin' if isinstance(v, int) else 'rename'} '{n}' to {v}"
        for n, v in changes.items()
        if n != v
    ]
    if words:
        yield Fault("dims", ", ".join(words), partial(_change_dims, context, changes))


def _change_dims(context: Context, changes: dict[str, int | str], editor: Editor) -> None:
    inner = {n for n, v in changes.items() if isinstance(v, int)} - context.input_dim_names
    pinned = [
        (scope, entry.name, axis, dim)
        for scope, entry in (all_entries(context.index) if inner else ())
        for axis, dim in enumerate(declared(entry.type).dims or ())
        if dim in inner
    ]
    change_dims(changes, editor)
    if not pinned:
        return
    facts = infer(context.index, scalars=context.scalars)
    witness = Witness(facts)
    for scope, value, axis, name in pinned:
        proven, size = facts.get(scope, value).dim(axis), int(changes[str(name)])
        if proven is not None and witness.can_differ(proven, size):
            raise UsageError(
                f"--dim {name}={size}: axis {axis} of '{value}' is"
                f" {readable(proven) or 'set by the data'}; pin the dims of the inputs instead"
            )
