"""QLinear operators, as float operators between Dequantize and Quantize."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.constants import Constants
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import largest
from onnxfix.rewrites.lowerings.contrib.activations import softmax_from
from onnxfix.rewrites.lowerings.contrib.common import (
    require_neutral,
    to_channels_first,
    to_channels_last,
)
from onnxfix.rewrites.lowerings.quantized import dequantize, quantize


def _float_twin(op: Builder, *inputs: Value, **attributes: Any) -> Value:
    """Add for QLinearAdd, and so on."""
    return op.several(op.lowered.op_type.removeprefix("QLinear"), 1, *inputs, **attributes)[0]


@lowers("com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu", ROUNDING)
def activation(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    **settings: Any,
) -> Value:
    y = _float_twin(op, dequantize(op, x, x_scale, x_zero), **settings)
    return quantize(op, y, y_scale, y_zero, x)


@lowers("com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool", ROUNDING)
def average_pool(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Value:
    real = to_channels_first(op, dequantize(op, x, x_scale, x_zero), channels_last)
    if window.get("ceil_mode") and window.get("count_include_pad"):
        real, window = _with_overhang(op, real, **window)
    y = to_channels_last(op, _float_twin(op, real, **window), channels_last)
    return quantize(op, y, y_scale, y_zero, x)


def _with_overhang(
    op: Builder,
    x: Value,
    *,
    kernel_shape: list[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] = (),
    **others: Any,
) -> tuple[Value, dict[str, Any]]:
    """Padded for a pool without ceil_mode. Unlike AveragePool, this one counts what overhangs."""
    require_neutral(others, ceil_mode=1, count_include_pad=1, auto_pad="NOTSET")
    count = len(kernel_shape)
    strides, pads = strides or [1] * count, pads or [0] * 2 * count
    ends = [end + stride - 1 for end, stride in zip(pads[count:], strides, strict=True)]
    if any(end >= size for end, size in zip(ends, kernel_shape, strict=True)):
        raise MisfitError("its last window may lie in the padding alone")
    padded = op.Pad(x, [0, 0, *pads[:count], 0, 0, *ends])
    return padded, {"kernel_shape": kernel_shape, "strides": strides}


def _operand(op: Builder, x: Value, scale: Value, zero: Value | None) -> Value:
    """OpenVINO throws when it adds a dequantized value that it has itself computed beforehand.

    A Max hides the pattern from it, and costs nothing, since that is computed beforehand too.
    """
    if Constants not in op.memo:
        op.memo[Constants] = Constants(op)
    is_computed = (op.scope.home(x.name), x.name) in op.memo[Constants].computed
    real = dequantize(op, x, scale, zero)
    return op.Max(real, -largest(real)) if is_computed else real


@lowers("com.microsoft.QLinearAdd com.microsoft.QLinearMul", ROUNDING)
def binary(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
) -> Value:
    y = _float_twin(op, _operand(op, a, a_scale, a_zero), _operand(op, b, b_scale, b_zero))
    return quantize(op, y, y_scale, y_zero, a)


@lowers("com.microsoft.QLinearSoftmax", ROUNDING)
def softmax(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    real = dequantize(op, x, x_scale, x_zero)
    y = softmax_from(op, real, axis) if opset < 13 else op.Softmax(real, axis=axis)
    return quantize(op, y, y_scale, y_zero, x)


@lowers("com.microsoft.QLinearReduceMean", ROUNDING)
def reduce_mean(
    op: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    axes: list[int],
    keepdims: int,
) -> Value:
    y = op.ReduceMean(dequantize(op, x, x_scale, x_zero), axes, keepdims=keepdims)
    return quantize(op, y, y_scale, y_zero, x)


def _dequantize_each(op: Builder, inputs: tuple[Value, ...]) -> list[Value]:
    if not inputs or len(inputs) % 3 or not all(inputs):
        raise MisfitError("each of its tensors needs a scale and a zero point")
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return [dequantize(op, x, scale, zero) for x, scale, zero in triples]


@lowers("com.microsoft.QLinearConcat", ROUNDING)
def concat(op: Builder, y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    y = op.Concat(*_dequantize_each(op, inputs), axis=axis)
    return quantize(op, y, y_scale, y_zero, y_zero)


@lowers("com.microsoft.QLinearWhere", ROUNDING)
def where(op: Builder, condition: Value, *inputs: Value) -> Value:
    y = op.Where(condition, *_dequantize_each(op, inputs[:-2]))
    return quantize(op, y, inputs[-2], inputs[-1], inputs[0])


@lowers("com.microsoft.QLinearConv", EXACT)
def conv(op: Builder, x: Value, *inputs: Value, channels_last: int = 0, **window: Any) -> Value:
    y = op.QLinearConv(to_channels_first(op, x, channels_last), *inputs, **window)
    return to_channels_last(op, y, channels_last)


@lowers("com.microsoft.NhwcMaxPool", EXACT)
def nhwc_max_pool(op: Builder, x: Value, **window: Any) -> Value:
    y = op.MaxPool(to_channels_first(op, op.cast(x, FLOAT)), **window)
    return op.cast(to_channels_last(op, y), x.dtype)


@lowers("com.microsoft.QGemm", ROUNDING)
def gemm(
    op: Builder,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    left = dequantize(op, a, a_scale, a_zero)
    right = dequantize(op, b, b_scale, b_zero, 0 if transB else 1)
    if c and c.fact.dim(-1) == b_scale.fact.dim(0):
        c = dequantize(op, c, a_scale * b_scale, None, -1)
    elif c:
        c = op.cast(c, FLOAT) * (a_scale * b_scale)
    y = op.Gemm(left, right, c, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(op, y, y_scale, y_zero, a) if y_scale else y
