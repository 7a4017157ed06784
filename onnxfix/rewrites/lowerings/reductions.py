"""Reductions, global pools and running totals."""

from collections.abc import Callable

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers, reforms
from onnxfix.rewrites.lowerings.common import (
    END,
    along,
    arange,
    constant,
    cut,
    is_float,
    largest,
    position,
    product,
    widened,
)
from onnxfix.rewrites.lowerings.logic import bitwise_not


def _as_float(x: Value) -> Value:
    return widened(x) if is_float(x) else x.builder.cast(x, FLOAT)


def _mirrored(x: Value) -> Value:
    """In the opposite order. Neg would overflow at the lowest integer."""
    return -x if is_float(x) else bitwise_not(x.builder, x)


@lowers("ReduceL1", ROUNDING)
def reduce_l1(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    return op.ReduceSum(op.Abs(x), axes, **settings)


@lowers("ReduceSumSquare", ROUNDING)
def reduce_sum_square(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    return op.ReduceSum(x * x, axes, **settings)


@lowers("ReduceL2", ROUNDING)
def reduce_l2(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    wide = _as_float(x)
    return op.cast(op.Sqrt(op.ReduceSum(wide * wide, axes, **settings)), x.dtype)


@lowers("ReduceLogSum", ROUNDING)
def reduce_log_sum(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    return op.cast(op.Log(op.ReduceSum(_as_float(x), axes, **settings)), x.dtype)


@lowers("ReduceLogSumExp", ROUNDING)
def reduce_log_sum_exp(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    wide = _as_float(x)
    peak = op.ReduceMax(wide, axes, **settings | {"keepdims": 1})
    peak = op.Min(op.Max(peak, -largest(wide)), largest(wide))  # infinity minus itself is NaN
    y = op.Log(op.ReduceSum(op.Exp(wide - peak), axes, **settings))
    if not settings.get("keepdims", 1):
        peak = op.ReduceMax(peak, axes, **settings)
    return op.cast(y + peak, x.dtype)


@lowers("ReduceMean", ROUNDING)
def reduce_mean(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    reduced = constant(axes, "axes") if axes else []
    if not reduced and settings.get("noop_with_empty_axes"):
        return x
    count = product([op.size(x, axis) for axis in reduced or range(x.rank)])
    sums = op.ReduceSum(widened(x), axes, **settings)
    return op.cast(sums / op.Squeeze(op.cast(count, sums.dtype), [0]), x.dtype)


@lowers("ReduceMin", EXACT)
def reduce_min(op: Builder, x: Value, axes: Value | None = None, **settings: int) -> Value:
    return _mirrored(op.ReduceMax(_mirrored(x), axes, **settings))


@lowers("ArgMin", EXACT)
def arg_min(op: Builder, x: Value, **settings: int) -> Value:
    return op.ArgMax(_mirrored(x), **settings)


@reforms("select_last_index", "ArgMax ArgMin", EXACT, lambda patch: patch.get("select_last_index"))
def select_last_index(op: Builder, patch: Patch) -> Value:
    """The last of equal extremes, which came with opset 12."""
    x, axis = patch.required(), patch.get("axis", 0)
    (from_end,) = op.again(patch, cut(x, axis, -1, -END, -1), select_last_index=None)
    return op.Sub(op.Squeeze(op.vector(op.size(x, axis) - 1), [0]), from_end)


@lowers("GlobalAveragePool", ROUNDING)
def global_average_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMean(x, _spatial_axes(x))


@lowers("GlobalMaxPool", EXACT)
def global_max_pool(op: Builder, x: Value) -> Value:
    return op.ReduceMax(x, _spatial_axes(x))


@lowers("GlobalLpPool", ROUNDING)
def global_lp_pool(op: Builder, x: Value, *, p: int = 2) -> Value:
    sums = op.ReduceSum(op.Pow(op.Abs(widened(x)), float(p)), _spatial_axes(x))
    return op.cast(op.Pow(sums, 1 / p), x.dtype)


def _spatial_axes(x: Value) -> list[int]:
    return list(range(position(x, 2), x.rank))


def _running(op: Builder) -> tuple[Callable[..., Value], Callable[..., Value], int]:
    """How two elements combine, how many do, and the neutral element."""
    return (op.Add, op.ReduceSum, 0) if op.lowered.op == "CumSum" else (op.Mul, op.ReduceProd, 1)


@lowers("CumSum CumProd", ROUNDING)
def running_by_doubling(
    op: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    """Along an axis of fixed length n, in log n steps."""
    combine, _, neutral = _running(op)
    at = position(x, constant(axis, "axis")[0])
    length, y = x.number(at), widened(x)

    def shifted(values: Value, steps: int) -> Value:
        pads = [0] * 2 * x.rank
        pads[at + x.rank if reverse else at] = steps
        kept = cut(values, at, steps) if reverse else cut(values, at, 0, length - steps)
        return op.Pad(kept, pads, neutral)

    if exclusive and length:
        y = shifted(y, 1)
    for power in range(max(length - 1, 0).bit_length()):
        y = combine(y, shifted(y, 2**power))
    return op.cast(y, x.dtype)


@lowers("CumSum CumProd", ROUNDING)
def running_by_mask(
    op: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    """Along a dynamic axis, in n times the memory."""
    _, reduction, neutral = _running(op)
    at = position(x, constant(axis, "axis")[0])
    places = arange(op, op.size(x, at))
    result, term = along(places, at, x.rank + 1), along(places, at + 1, x.rank + 1)
    earlier, later = (result, term) if reverse else (term, result)
    counts = op.Less(earlier, later if exclusive else later + 1)
    terms = op.Where(counts, op.Unsqueeze(widened(x), [at]), neutral)
    return op.cast(reduction(terms, [at + 1], keepdims=0), x.dtype)
