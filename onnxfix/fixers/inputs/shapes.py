"""`--input-shape` and `--dim`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from functools import partial
from numbers import Integral

from onnxfix.errors import UsageError
from onnxfix.findings import names_text, shape_text
from onnxfix.fixers.dim_changes import change_dims
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import dim_names, fitted
from onnxfix.graph.editor import Editor
from onnxfix.graph.index import Scope
from onnxfix.graph.types import Declared, DeclaredDim, all_entries, declared
from onnxfix.shapes import infer
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.symbols import fresh_symbols, is_misspelled, names_in, readable
from onnxfix.shapes.witness import Witness

_SIZES = re.compile(r"\W*\d[\W\dx]*")  # 224,224 or 3x8 is no name


def _checked(value: object, option: str) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,30}", value):
        value = int(value)
    if isinstance(value, str) and (is_misspelled(value) or not _SIZES.fullmatch(value)):
        return value
    if not isinstance(value, Integral) or abs(int(value)) >= 2**63:
        raise UsageError(f"{option} takes sizes and names, not {value!r}")
    return int(value)


def _given_dim(value: object) -> DeclaredDim:
    dim = None if value is None else _checked(value, "--input-shape")
    return None if is_misspelled(dim) else dim


@rule("input-shape", "note", requested=True)
def input_shape(context: Context) -> Faults:
    """An input is redeclared with `--input-shape`.

    All annotations follow the new shape. A shape that the graph cannot take is refused. `x=` makes
    an input a scalar that facts may rest on, and `x=any` removes its shape.
    """
    entries = {entry.name: entry for entry in context.model.graph.input}
    redeclared = {}
    for name, shape in context.options.input_shapes.items():
        if name not in entries:
            known = names_text(context.index.feeds, 20)
            raise UsageError(f"--input-shape: there is no input '{name}'; the inputs are {known}")
        old = context.inputs[name]
        new = redeclared[name] = old._replace(dims=_given_dims(context, name, shape))
        if new != old:
            message = f"redeclare {shape_text(old.dims)} as {shape_text(new.dims)}"
            repair = partial(Editor.declare, entry=entries[name], new=new)
            yield Fault(f"input '{name}'", message, repair)
    if redeclared:
        yield from _pinned_formulas(context, redeclared)


def _given_dims(
    context: Context, name: str, shape: Sequence[int | str] | None
) -> tuple[DeclaredDim, ...] | None:
    old = context.inputs[name]
    if "opaque" in old.wrap:
        raise UsageError(f"--input-shape: '{name}' cannot have the shape {shape!r}")
    if shape is None:
        return None
    dims = tuple(map(_given_dim, shape))
    if old.dims and len(dims) == len(old.dims):  # -1 says "dynamic", as a name does
        pairs = zip(dims, old.dims, strict=True)
        dims = tuple(was if isinstance(was, str) and new is None else new for new, was in pairs)
    default = context.index.main.initializers.get(name)
    if default is not None and fitted(dims, default.dims) != dims:
        raise UsageError(
            f"--input-shape: '{name}' has an initializer of shape {shape_text(default.dims)}"
        )
    return dims


def _pinned_formulas(context: Context, redeclared: dict[str, Declared]) -> Faults:
    """A name that has become one number on all inputs is pinned in the other inputs' formulas."""
    successors = defaultdict(set)
    for name, old in context.inputs.items():
        dims = redeclared.get(name, old).dims
        if old.dims and dims and len(old.dims) == len(dims):
            for was, now in zip(old.dims, dims, strict=True):
                successors[was].add(now)
    pins = {
        name: size
        for name, (size, *others) in successors.items()
        if isinstance(name, str) and isinstance(size, int) and not others
    }
    names = DimNames.of_inputs(context.model.graph)
    for name, meaning in names.given.items():
        if name in successors[name] and not pins.keys().isdisjoint(names_in(meaning)):
            message = "it follows the dims that --input-shape pins"
            yield Fault(f"dim '{name}'", message, partial(change_dims, pins, names=names))
            return


@rule("dim", "note", requested=True)
def dim(context: Context) -> Faults:
    """A dim is pinned or renamed with `--dim`.

    The change reaches inputs, outputs, value_info, subgraphs and functions, and each size that
    follows from it becomes a number, also an input's `past + new`. A size that the graph cannot
    take is refused.
    """
    changes = {name: _checked(value, "--dim") for name, value in context.options.dims.items()}
    if not changes:
        return
    known = dim_names(context.index)
    for name, value in changes.items():
        if is_misspelled(value):
            raise UsageError(f"--dim {name}={value}: give a size of 0 or more, or a real name")
    if context.options.dynamic_batch and "batch" not in context.input_dim_names:
        changes.pop("batch", None)  # --dynamic-batch finds that axis, and pins or renames it itself
    if unknown := [name for name in changes if name not in known]:
        names = names_text(sorted(context.input_dim_names), 20) or "none"
        raise UsageError(f"--dim: there is no dim '{unknown[0]}'; the inputs' dims are {names}")
    words = [
        f"{'pin' if isinstance(v, int) else 'rename'} '{n}' to {v}"
        for n, v in changes.items()
        if n != v
    ]
    if words:
        yield Fault("dims", ", ".join(words), partial(_change_dims, context, changes))


def _change_dims(context: Context, changes: dict[str, int | str], editor: Editor) -> None:
    inner = {
        name: size
        for name, size in changes.items()
        if isinstance(size, int) and name not in context.input_dim_names
    }
    pinned = list(_axes_named(context, inner)) if inner else []
    change_dims(changes, editor)
    if not pinned:
        return
    facts = infer(context.index, scalars=context.scalars)
    witness = Witness(facts)
    for scope, value, axis, name in pinned:
        proven = facts.get(scope, value).dim(axis)
        if proven is not None and witness.can_differ(proven, inner[name]):
            truth = "set by the data" if fresh_symbols(proven) else readable(proven)
            was_input = any(name in (kind.dims or ()) for kind in context.original_inputs.values())
            advice = (
                "--input-shape contradicts it"
                if was_input
                else "pin the dims of the inputs instead"
            )
            raise UsageError(
                f"--dim {name}={inner[name]}: axis {axis} of '{value}' is {truth}; {advice}"
            )


def _axes_named(context: Context, names: Container[str]) -> Iterator[tuple[Scope, str, int, str]]:
    for scope, entry in all_entries(context.index):
        for axis, name in enumerate(declared(entry.type).dims or ()):
            if isinstance(name, str) and name in names:
                yield scope, entry.name, axis, name
