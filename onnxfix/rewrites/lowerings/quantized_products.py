"""Matrix products and convolutions of quantized tensors, in floats."""

from __future__ import annotations

import math
from typing import Any

from onnxfix.graph.dtypes import INT32
from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.quantized import (
    aligned,
    centered,
    dequantize,
    integer_range,
    quantize,
    scalar,
)

_WHOLE_FLOATS = 2**24  # float32 holds every integer up to this


def _largest(x: Value, zero: Value | None) -> int:
    """The largest magnitude of `x - zero`."""
    low, high = integer_range(x.dtype) or (0, _WHOLE_FLOATS)
    zeros = (zero.numbers or [low, high]) if zero else [0]
    return int(max(high - min(zeros), max(zeros) - low))


def _exact_terms(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> int:
    """How many products a float32 sum holds without rounding, whatever the elements."""
    return _WHOLE_FLOATS // (_largest(a, a_zero) * _largest(b, b_zero))


def matmul_factors(
    op: Builder, a: Value, a_zero: Value | None, b: Value, b_zero: Value | None
) -> tuple[Value, Value]:
    """Both without their zero points, which may be given for each row of a and column of b."""
    return (
        centered(a, a_zero and aligned(op, a_zero, a, -2)),
        centered(b, b_zero and aligned(op, b_zero, b, -1)),
    )


@lowers("MatMulInteger", EXACT)
def matmul_integer_in_parts(
    op: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value | None:
    """Sums that are short enough for floats, added up as integers."""
    axis = -1 if b.fact.shape is not None and b.rank == 1 else -2
    inner, terms = b.fact.dim(axis), _exact_terms(a, a_zero, b, b_zero)
    if not isinstance(inner, int) or not terms:
        return None
    left, right = matmul_factors(op, a, a_zero, b, b_zero)
    if inner <= terms:
        return op.cast(left @ right, INT32)
    total = None
    for start in range(0, inner, terms):
        span = [start], [min(start + terms, inner)]
        part = op.cast(op.Slice(left, *span, [-1]) @ op.Slice(right, *span, [axis]), INT32)
        total = total + part if total else part
    return total


@lowers("MatMulInteger", ROUNDING)
def matmul_integer(
    op: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return op.cast(op.MatMul(*matmul_factors(op, a, a_zero, b, b_zero)), INT32)


@lowers("ConvInteger", EXACT)
def conv_integer(
    op: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    **window: Any,
) -> Value:
    terms = math.prod(dim if isinstance(dim, int) else math.inf for dim in w.shape[1:])
    if terms > _exact_terms(x, x_zero, w, w_zero):
        op.loosen(ROUNDING)
    image = centered(x, x_zero and scalar(op, x_zero))
    kernel = centered(w, w_zero and aligned(op, w_zero, w, 0))
    # Winograd's method, which some runtimes use, leaves the sums slightly off whole numbers.
    return op.cast(op.Round(op.Conv(image, kernel, **window)), INT32)


@lowers("QLinearMatMul", ROUNDING)
def qlinear_matmul(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    y = dequantize(op, a, a_scale, a_zero, -2) @ dequantize(op, b, b_scale, b_zero, -1)
    return quantize(op, y, y_scale, y_zero, a)


@lowers("QLinearConv", ROUNDING)
def qlinear_conv(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    image, kernel = dequantize(op, x, x_scale, x_zero), dequantize(op, w, w_scale, w_zero, 0)
    bias = bias and dequantize(op, bias, scalar(op, x_scale) * w_scale, None, 0)
    return quantize(op, op.Conv(image, kernel, bias, **window), y_scale, y_zero, x)
