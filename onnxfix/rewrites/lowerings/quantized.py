"""Quantize and Dequantize in float arithmetic, which runtimes support best."""

from __future__ import annotations

from onnx import TensorProto

from onnxfix.graph.dtypes import BITS, FLOAT, NAMES, dtype_text
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import along, arange, position
from onnxfix.rewrites.lowerings.unpacking import as_floats


def integer_range(dtype: int) -> tuple[int, int] | None:
    name = NAMES.get(dtype, "")
    if "int" not in name:
        return None
    count = 2 ** BITS[dtype]
    return (0, count - 1) if name.startswith("uint") else (-count // 2, count // 2 - 1)


def centered(x: Value, zero: Value | None) -> Value:
    """`x - zero` as floats."""
    zero = _unless_zero(zero)
    return as_floats(x) - as_floats(zero) if zero else as_floats(x)


def _unless_zero(zero: Value | None) -> Value | None:
    return None if zero and set(zero.numbers or ()) == {0} else zero


def is_per_tensor(parameter: Value) -> bool:
    return parameter.fact.shape in ((), (1,))


def scalar(op: Builder, parameter: Value) -> Value:
    """A single number, whatever rank it comes in."""
    if parameter.fact.shape == (1,):
        return op.Squeeze(parameter, [0])
    return parameter if parameter.fact.shape == () else op.Reshape(parameter, [])


def aligned(op: Builder, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or zero point for all of x, or for each slice of it, shaped to broadcast."""
    if is_per_tensor(parameter):
        return scalar(op, parameter)
    if parameter.rank > 1 or axis == -1:
        return parameter
    return along(parameter, position(x, axis), x.rank)


def repeated(op: Builder, parameter: Value, axis: int, block_size: int, length: Size) -> Value:
    """What is given for each block along the axis, for each of `length` elements."""
    return op.Gather(parameter, arange(op, length) // block_size, axis=axis)


def _spread(op: Builder, parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point of Quantize or Dequantize, as floats that broadcast to x."""
    parameter = as_floats(parameter)
    if is_per_tensor(parameter) or not -x.rank <= axis < x.rank:
        return scalar(op, parameter)
    if block_size > 0:
        return repeated(op, parameter, axis % x.rank, block_size, op.size(x, axis))
    return along(parameter, axis, x.rank)


@lowers("DequantizeLinear", EXACT)
def dequantize_linear(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = output_dtype or scale.dtype
    if dtype != FLOAT:
        op.loosen(ROUNDING)
    zero = _unless_zero(zero)
    zero = zero and _spread(op, zero, x, axis, block_size)
    return op.cast(centered(x, zero) * _spread(op, scale, x, axis, block_size), dtype)


@lowers("QuantizeLinear", EXACT)
def quantize_linear(
    op: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = zero.dtype if zero else output_dtype or TensorProto.UINT8
    if (precision or scale.dtype) != FLOAT:
        op.loosen(ROUNDING)
    steps = op.cast(x, FLOAT) / _spread(op, scale, x, axis, block_size)
    zero = _unless_zero(zero)
    zero = zero and _spread(op, zero, x, axis, block_size)
    if integer_range(dtype):
        return op.cast(_saturated(op, steps, zero, dtype), dtype)
    return op.Cast(steps + zero if zero else steps, to=dtype, saturate=saturate)


def _saturated(op: Builder, steps: Value, zero: Value | None, dtype: int) -> Value:
    """Rounded, moved by the zero point, and cut to the integer type's range; still as floats."""
    limits = integer_range(dtype)
    if limits is None or BITS[dtype] > 16:
        raise MisfitError(f"floats do not hold every {dtype_text(dtype)}")
    whole = op.Round(steps)
    return op.Clip(whole + zero if zero else whole, *limits)


def dynamically_quantized(op: Builder, x: Value) -> tuple[Value, Value, Value]:
    """DynamicQuantizeLinear's outputs, all as floats."""
    lowest = op.Min(op.ReduceMin(x, keepdims=0), 0)
    span = op.Max(op.ReduceMax(x, keepdims=0), 0) - lowest
    scale = span / 255 + op.cast(op.Equal(span, 0), FLOAT)  # 1 for zeros alone, as in onnxruntime
    zero = op.Round((0 - lowest) / scale)
    return _saturated(op, x / scale, zero, TensorProto.UINT8), scale, zero


@lowers("DynamicQuantizeLinear", EXACT)
def dynamic_quantize_linear(op: Builder, x: Value) -> list[Value]:
    y, scale, zero = dynamically_quantized(op, x)
    return [op.cast(y, TensorProto.UINT8), scale, op.cast(zero, TensorProto.UINT8)]


def dequantize(
    op: Builder, x: Value, scale: Value, zero: Value | None, axis: int | None = None
) -> Value:
    """An input of a QLinear operator, which may have a scale for each slice if it has an axis.

    With a DequantizeLinear, a compiler can still compute in integers.
    """
    if axis is None or (is_per_tensor(scale) and (zero is None or is_per_tensor(zero))):
        return op.DequantizeLinear(x, scalar(op, scale), zero and scalar(op, zero))
    if scale.rank == 1 and (zero is None or zero.shape == scale.shape):
        return op.DequantizeLinear(x, scale, zero, axis=position(x, axis))
    steps = centered(x, zero and aligned(op, zero, x, axis))
    return op.cast(steps * aligned(op, op.cast(scale, FLOAT), x, axis), scale.dtype)


def quantize(op: Builder, y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    """The output of a QLinear operator, which without a zero point has the type of `like`."""
    if scale.fact.shape and not is_per_tensor(scale):
        raise MisfitError("its output is not proven to have a single scale")
    return op.QuantizeLinear(y, scalar(op, scale), scalar(op, zero or op.like(0, like)))
