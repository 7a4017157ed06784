"""A rank that is refused: the node works on the same elements with axes merged.

A tensor above the limit cannot even be reshaped. So the node that brings the rank down again is
written from the last tensors that were low enough, and the nodes between them lose their readers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from itertools import groupby
from typing import Any

from onnxfix.graph.dtypes import FLOAT, INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.convert import convert
from onnxfix.rewrites.lowering import EXACT, ROUNDING, WRITTEN_IN, reforms
from onnxfix.rewrites.lowerings.common import constant, cut, dim_of, elements, position, product
from onnxfix.rewrites.lowerings.views import View
from onnxfix.shapes import Fact
from onnxfix.shapes.ops.elementwise import BROADCASTING, UNARY

Outputs = Sequence[Value | None]  # each with the right elements, in any shape
_LOWEST_LIMIT = 3
_RESHAPING = "Flatten Identity Reshape Squeeze Unsqueeze"
_MERGERS: dict[str, Callable[[Builder, Patch], Outputs]] = {}


def _merges(ops: str) -> Callable[[Callable[[Builder, Patch], Outputs]], None]:
    return lambda function: _MERGERS.update(dict.fromkeys(ops.split(), function))


def _has_high_rank(patch: Patch) -> bool:
    if patch.builder.objection is None or patch.op not in _MERGERS:
        return False
    values = filter(None, [*patch.inputs, *patch.outputs])
    return any(len(value.fact.shape or ()) > _LOWEST_LIMIT for value in values)


@reforms("high rank", "*", EXACT, _has_high_rank)
def high_rank(op: Builder, patch: Patch) -> Outputs | None:
    """A rank above the target's limit, or one that it lacks for the operator.

    Rounding where the elements are summed.
    """
    if any(map(_is_too_high, filter(None, patch.outputs))):
        return None  # it goes with its last reader
    if any(map(_is_too_high, filter(None, patch.inputs))):
        op.attempts[-1].may_lower = True
        _merge_sources(patch)
        return _shaped(_merged(patch))
    with suppress(MisfitError):  # the rank may not be the cause
        return None if patch.op in _RESHAPING.split() else _shaped(_merged(patch))
    return None


def _shaped(views: list[View | None]) -> Outputs:
    return [view and view.shaped(view.sizes) for view in views]


def _is_too_high(value: Value) -> bool:
    """Whether a tensor of its rank is refused as such."""
    rank = len(value.fact.shape or ())
    return _refuses_rank(value.builder, rank) and not _refuses_rank(value.builder, 1)


def _refuses_rank(op: Builder, rank: int) -> bool:
    if (_refuses_rank, rank) not in op.memo:
        x, target = Value(op, Fact((2,), None, FLOAT)), op.const([2] + [1] * (rank - 1))
        trial = Patch(op, "Reshape", "", op.version() or WRITTEN_IN, [x, target], {})
        op.add_outputs(trial, [True])
        op.memo[_refuses_rank, rank] = op.objection and op.objection(trial)
    return bool(op.memo[_refuses_rank, rank])


def _view(value: Value) -> View:
    op = value.builder
    if not _is_too_high(value):
        return View(value, op.sizes(value))
    if value.tensor is not None:
        flat = copy(value.tensor)
        flat.dims[:] = [product(flat.dims[:])]  # type: ignore[list-item]
        return View(op.stored(flat, value.name), op.sizes(value))
    if (op.scope, value.name) not in op.memo:
        raise MisfitError(f"{value.label} has that rank from the start")
    made: View | str
    made, grade = op.memo[op.scope, value.name]
    if isinstance(made, str):
        raise MisfitError(made)
    op.loosen(grade)
    return made


def _merge_sources(patch: Patch) -> None:
    """Note a view, or why there is none, for each high tensor that leads to the node.

    All its readers share that view. A long stretch would be too deep for recursion.
    """
    op = patch.builder
    stack = _unmerged_sources(patch)
    while stack:
        if sources := _unmerged_sources(stack[-1]):
            stack.append(sources[0])
            continue
        source = stack.pop()
        made: Sequence[View | str | None]
        try:
            made = _merged(source)
        except MisfitError as error:
            made = [str(error)] * len(source.outputs)
        for output, view in zip(source.outputs, made, strict=False):
            if output:
                op.memo.setdefault((op.scope, output.name), (view, op.lowered.grade))


def _unmerged_sources(patch: Patch) -> list[Patch]:
    op = patch.builder
    high = [x.name for x in patch.inputs if x and x.tensor is None and _is_too_high(x)]
    nodes = [op.scope.producers.get(name) for name in high if (op.scope, name) not in op.memo]
    return [op.patch(node) for node in nodes if node]


def _merged(patch: Patch) -> list[View | None]:
    op, modern = patch.builder, convert(patch.copy(), max(patch.version, WRITTEN_IN))
    if modern.op not in _MERGERS or modern.replacement is not None:
        raise MisfitError(f"{patch.node.label if patch.node else patch.op} needs its high rank")
    results = _MERGERS[modern.op](op, modern)
    known = [size for value in filter(None, patch.inputs) for size in _known_sizes(value)]
    return [
        View(result, _sizes(output, result, known)) if result and output else None
        for result, output in zip(results, patch.outputs, strict=False)
    ]


def _known_sizes(value: Value) -> list[Size]:
    """Its own, and those that it holds. Asking a high tensor for its shape would keep it."""
    if value.fact.shape is None:
        return []
    holds_sizes = value.fact.dtype == INT64 and value.rank == 1 and value.fact.value
    return _view(value).sizes + (elements(value) if holds_sizes else [])


def _sizes(output: Value, result: Value, known: list[Size]) -> list[Size]:
    op = result.builder
    by_dim = {dim_of(size): size for size in [*op.sizes(result), *known]}
    found = [dim if isinstance(dim, int) else by_dim.get(dim) for dim in output.shape]
    missing = [axis for axis, size in enumerate(found) if size is None]
    sizes = [size for size in found if size is not None]
    if len(missing) > 1 or (missing and 0 in sizes):
        output.number(missing[-1])  # which refuses
    for axis in missing:
        rest = op.vector(product(op.sizes(result))) // product(sizes)
        rest.fact = Fact((1,), (output.shape[axis],), INT64)
        sizes.insert(axis, rest)
    return sizes


def _runs(keys: Sequence[Any]) -> list[list[int]]:
    """Neighbouring axes with the same key. Those without one are left out."""
    axes = [axis for axis, key in enumerate(keys) if key is not None]
    return [list(run) for _, run in groupby(axes, keys.__getitem__)]


def _aligned(view: View, rank: int) -> View:
    return View(view.value, [1] * (rank - len(view.sizes)) + view.sizes)


def _broadcast(patch: Patch, kept: int, write: Callable[..., Outputs]) -> Outputs:
    """Merge all but the last axes, as far as each input either has them or is broadcast there."""
    output = patch.outputs[0]
    assert output is not None
    rank, leading = output.rank, output.rank - kept
    views = {
        at: _aligned(_view(value), rank)
        for at, value in enumerate(patch.inputs)
        if value and (value.rank or kept)
    }
    for axis in range(leading):
        if len({dim_of(view.sizes[axis]) for view in views.values()} - {1}) > 1:
            output.number(axis)  # refuses, as either size may turn out to be 1

    def written() -> Outputs:
        is_one = [[view.sizes[axis] == 1 for view in views.values()] for axis in range(leading)]
        groups = _runs([None if all(ones) else ones for ones in is_one])
        groups += [[axis] for axis in range(leading, rank)]
        return write(*(views[at].merged(groups) if at in views else x for at, x in inputs))

    inputs = list(enumerate(patch.inputs))
    try:
        return written()
    except MisfitError:  # too many alternate, so the inputs are repeated until none does
        for axis in range(leading):
            full = next((v.sizes[axis] for v in views.values() if v.sizes[axis] != 1), 1)
            views = {at: _repeated(view, axis, full) for at, view in views.items()}
        return written()


def _repeated(view: View, axis: int, size: Size) -> View:
    return view.repeated(axis, size) if view.sizes[axis] == 1 and size != 1 else view


@_merges(_RESHAPING)
def _reshaping(op: Builder, patch: Patch) -> Outputs:
    return [_view(patch.required()).value]


@_merges("Shape")
def _shape(op: Builder, patch: Patch) -> Outputs:
    return [op.vector(*_view(patch.required()).sizes[patch.get("start") : patch.get("end")])]


@_merges("Transpose")
def _transpose(op: Builder, patch: Patch) -> Outputs:
    x = patch.required()
    return [_view(x).transposed(patch.get("perm") or range(x.rank)[::-1]).value]


@_merges(f"{UNARY} {BROADCASTING} Cast Clip PRelu")
def _elementwise(op: Builder, patch: Patch) -> Outputs:
    return _broadcast(patch, 0, lambda *inputs: op.again(patch, *inputs))


@_merges("MatMul")
def _matmul(op: Builder, patch: Patch) -> Outputs:
    if min(patch.required(0).rank, patch.required(1).rank) < 2:
        raise MisfitError("a MatMul with a vector cannot work on a lower rank")
    op.loosen(ROUNDING)
    return _broadcast(patch, 2, lambda *inputs: op.again(patch, *inputs))


@_merges("Expand")
def _expand(op: Builder, patch: Patch) -> Outputs:
    x, wanted = patch.required(), elements(patch.required(1))
    rank = max(x.rank, len(wanted))
    view = _aligned(_view(x), rank)
    for axis, size in enumerate(wanted, rank - len(wanted)):
        own = view.sizes[axis]
        if isinstance(own, Value) and dim_of(size) not in (1, dim_of(own)):
            x.number(axis - rank)  # refuses, as it may turn out to be 1
        view = _repeated(view, axis, size)
    return [view.value]


@_merges("Tile")
def _tile(op: Builder, patch: Patch) -> Outputs:
    view = _view(patch.required())
    for axis, count in enumerate(elements(patch.required(1))):
        if count != 1:
            view = view.along(axis, op.Tile(view.around(axis), [1, count, 1]))
    return [view.value]


@_merges(" ".join(REDUCTIONS))
def _reduce(op: Builder, patch: Patch) -> Outputs:
    x, given = patch.required(), patch.input(1)
    axes = {position(x, axis) for axis in constant(given, "axes")} if given else set()
    if not axes and not patch.get("noop_with_empty_axes"):
        axes = set(range(x.rank))
    groups = _runs([axis in axes for axis in range(x.rank)])
    reduced = [at for at, group in enumerate(groups) if group[0] in axes]
    op.loosen(EXACT if patch.op in ("ReduceMax", "ReduceMin") else ROUNDING)
    return op.again(patch, _view(x).merged(groups), reduced)


@_merges("Slice")
def _slice(op: Builder, patch: Patch) -> Outputs:
    x, view = patch.required(), _view(patch.required())
    starts, ends = (elements(op.cast(patch.required(at), INT64)) for at in (1, 2))
    axes = constant(patch.required(3), "axes") if patch.input(3) else range(len(starts))
    steps = constant(patch.required(4), "steps") if patch.input(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        at = position(x, axis)
        view = view.along(at, cut(view.around(at), 1, start, end, step))
    return [view.value]


@_merges("Pad")
def _pad(op: Builder, patch: Patch) -> Outputs:
    x, view, pads = patch.required(), _view(patch.required()), elements(patch.required(1))
    axes = constant(patch.required(3), "axes") if patch.input(3) else range(x.rank)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if (before, after) != (0, 0):
            at, amounts = position(x, axis), [0, before, 0, 0, after, 0]
            padded = op.Pad(view.around(at), amounts, patch.input(2), mode=patch.get("mode"))
            view = view.along(at, padded)
    return [view.value]


def _axis(patch: Patch) -> int:
    default = patch.schema.defaults.get("axis", 0) if patch.schema else 0
    return position(patch.required(), patch.get("axis", default))


@_merges("Concat")
def _concat(op: Builder, patch: Patch) -> Outputs:
    parts = [_view(value).around(_axis(patch)) for value in filter(None, patch.inputs)]
    return op.again(patch, *parts, axis=1)


@_merges("Gather")
def _gather(op: Builder, patch: Patch) -> Outputs:
    indices = _view(patch.required(1))
    flat = indices.shaped([product(indices.sizes)])
    return op.again(patch, _view(patch.required()).around(_axis(patch)), flat, axis=1)


@_merges("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax Split TopK")
def _along_one_axis(op: Builder, patch: Patch) -> Outputs:
    view, axis = _view(patch.required()), _axis(patch)
    is_last = axis == len(view.sizes) - 1  # it stays the last, which some runtimes insist on
    x = view.merged([range(axis), [axis]]) if is_last else view.around(axis)
    op.loosen(ROUNDING if patch.op.endswith(("Softmax", "Normalization")) else EXACT)
    return op.again(patch, x, *patch.inputs[1:], axis=1)


@_merges("LayerNormalization RMSNormalization")
def _along_last_axes(op: Builder, patch: Patch) -> Outputs:
    x, axis = patch.required(), _axis(patch)
    if any(value.rank > x.rank - axis for value in filter(None, patch.inputs[1:])):
        raise MisfitError("its scale or bias reaches into the leading axes")
    groups = [range(axis), *([each] for each in range(axis, x.rank))]
    return op.again(patch, _view(x).merged(groups), *patch.inputs[1:], axis=1)


@_merges("DequantizeLinear QuantizeLinear")
def _per_tensor(op: Builder, patch: Patch) -> Outputs:
    if patch.fact(1).shape not in ((), (1,)):
        raise MisfitError(f"a {patch.op} with a scale for each slice cannot work on a lower rank")
    return op.again(patch, _view(patch.required()).value, *patch.inputs[1:], axis=None)
