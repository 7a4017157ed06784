"""How each operator works on tensors whose axes are merged. ranks.py puts these to use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING
from onnxfix.rewrites.lowerings.common import constant, cut, dim_of, elements, position, product
from onnxfix.rewrites.lowerings.views import View, view_of
from onnxfix.shapes.ops.elementwise import BROADCASTING, UNARY

Outputs = Sequence[Value | None]  # each with the right elements, in any shape
RESHAPING = "Flatten Identity Reshape Squeeze Unsqueeze"
_CONTRIB_ELEMENTWISE = " ".join(
    f"com.microsoft.{op}"
    for op in "Gelu QuickGelu QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid".split()
)
MERGERS: dict[str, Callable[[Builder, Patch], Outputs]] = {}


def _merges(ops: str) -> Callable[[Callable[[Builder, Patch], Outputs]], None]:
    return lambda function: MERGERS.update(dict.fromkeys(ops.split(), function))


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
        at: _aligned(view_of(value), rank)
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


@_merges(RESHAPING)
def _reshaping(op: Builder, patch: Patch) -> Outputs:
    return [view_of(patch.required()).value]


@_merges("Shape")
def _shape(op: Builder, patch: Patch) -> Outputs:
    return [op.vector(*view_of(patch.required()).sizes[patch.get("start") : patch.get("end")])]


@_merges("Transpose")
def _transpose(op: Builder, patch: Patch) -> Outputs:
    x = patch.required()
    return [view_of(x).transposed(patch.get("perm") or range(x.rank)[::-1]).value]


@_merges(f"{UNARY} {BROADCASTING} Cast Clip PRelu {_CONTRIB_ELEMENTWISE}")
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
    view = _aligned(view_of(x), rank)
    for axis, size in enumerate(wanted, rank - len(wanted)):
        own = view.sizes[axis]
        if isinstance(own, Value) and dim_of(size) not in (1, dim_of(own)):
            x.number(axis - rank)  # refuses, as it may turn out to be 1
        view = _repeated(view, axis, size)
    return [view.value]


@_merges("Tile")
def _tile(op: Builder, patch: Patch) -> Outputs:
    view = view_of(patch.required())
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
    op.loosen(EXACT if patch.op in ("ReduceMax", "ReduceMin") else ROUNDING)
    groups = _runs([axis in axes for axis in range(x.rank)])
    reduced = [at for at, group in enumerate(groups) if group[0] in axes]
    with suppress(MisfitError):
        return op.again(patch, view_of(x).merged(groups), reduced)
    view = view_of(x).transposed(sorted(range(x.rank), key=axes.__contains__))
    kept = x.rank - len(axes)
    return op.again(patch, view.merged([range(kept), range(kept, x.rank)]), [1])


@_merges("Slice")
def _slice(op: Builder, patch: Patch) -> Outputs:
    x, view = patch.required(), view_of(patch.required())
    starts, ends = (elements(op.cast(patch.required(at), INT64)) for at in (1, 2))
    axes = constant(patch.required(3), "axes") if patch.input(3) else range(len(starts))
    steps = constant(patch.required(4), "steps") if patch.input(4) else [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        at = position(x, axis)
        view = view.along(at, cut(view.around(at), 1, start, end, step))
    return [view.value]


@_merges("Pad")
def _pad(op: Builder, patch: Patch) -> Outputs:
    x, view, pads = patch.required(), view_of(patch.required()), elements(patch.required(1))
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
    parts = [view_of(value).around(_axis(patch)) for value in filter(None, patch.inputs)]
    return op.again(patch, *parts, axis=1)


@_merges("Gather")
def _gather(op: Builder, patch: Patch) -> Outputs:
    indices = view_of(patch.required(1))
    flat = indices.shaped([product(indices.sizes)])
    return op.again(patch, view_of(patch.required()).around(_axis(patch)), flat, axis=1)


@_merges("GatherND ScatterND")
def _by_coordinates(op: Builder, patch: Patch) -> Outputs:
    data, indices, *updates = (view_of(value) for value in filter(None, patch.inputs))
    batch, depth = patch.get("batch_dims", 0), patch.required(1).number(-1)
    listed = [*indices.sizes[:batch], product(indices.sizes[batch:-1])]
    indexed, row = data.sizes[: batch + depth], data.sizes[batch + depth :]
    rest = [product(row)] if row else []
    rows = [view.shaped(listed + rest) for view in updates]
    return op.again(patch, data.shaped(indexed + rest), indices.shaped([*listed, depth]), *rows)


@_merges("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax Split TopK")
def _along_one_axis(op: Builder, patch: Patch) -> Outputs:
    view, axis = view_of(patch.required()), _axis(patch)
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
    return op.again(patch, view_of(x).merged(groups), *patch.inputs[1:], axis=1)


@_merges("DequantizeLinear QuantizeLinear")
def _per_tensor(op: Builder, patch: Patch) -> Outputs:
    if patch.fact(1).shape not in ((), (1,)):
        raise MisfitError(f"a {patch.op} with a scale for each slice cannot work on a lower rank")
    return op.again(patch, view_of(patch.required()).value, *patch.inputs[1:], axis=None)
