"""Activations. The rest, such as Elu, HardSwish and Mish, are written as ONNX defines them."""

import math

from onnx import TensorProto

from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import APPROXIMATE, EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    is_float,
    largest,
    polynomial,
    require_float,
    widened,
)

# erf(x) = tanh(x * P(x * x)) on [-4, 4], fitted to the precision of float32.
_ERF = (
    1.12837927,
    0.102769054,
    -1.91824855e-4,
    -6.19791802e-4,
    8.76408534e-5,
    -5.6692095e-6,
    1.41905e-7,
)


@lowers("Gelu", ROUNDING)
def gelu(op: Builder, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        curve = op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = op.Erf(x / math.sqrt(2))
    return x * (curve + 1) * 0.5  # OpenCV crashes on the order of ONNX's own definition


@lowers("Erf", ROUNDING)
def erf(op: Builder, x: Value) -> Value:
    """Approximate for double."""
    require_float(x)
    if x.dtype == TensorProto.DOUBLE:
        op.loosen(APPROXIMATE)
    inner = op.Clip(widened(x), -4, 4)
    return op.cast(op.Tanh(inner * polynomial(inner * inner, _ERF)), x.dtype)


@lowers("Relu", EXACT)
def relu(op: Builder, x: Value) -> Value:
    return op.Max(x, 0)


@lowers("LeakyRelu", EXACT)
def leaky_relu(op: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    wide = widened(x)  # alpha is a float32
    return op.Where(op.Less(x, 0), op.cast(wide * alpha, x.dtype), x)


@lowers("PRelu", EXACT)
def prelu(op: Builder, x: Value, slope: Value) -> Value:
    return op.Where(op.Less(x, 0), x * slope, x)


@lowers("Clip", EXACT)
def clip(op: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if is_float(x):  # a missing bound is the largest finite number
        low, high = low or op.like(-largest(x), x), high or op.like(largest(x), x)
    raised = op.Max(x, low) if low else x
    return op.Min(raised, high) if high else raised


@lowers("Sigmoid", ROUNDING)
def sigmoid(op: Builder, x: Value) -> Value:
    return 1 / (op.Exp(-x) + 1)


@lowers("Tanh", ROUNDING)
def tanh(op: Builder, x: Value) -> Value:
    return op.cast(op.Sigmoid(widened(x) * 2) * 2 - 1, x.dtype)


@lowers("Softplus", ROUNDING)
def softplus(op: Builder, x: Value) -> Value:
    # ONNX's log(exp(x) + 1) overflows from 89 on, and from 12 in float16.
    return op.Relu(x) + op.Log(op.Exp(-op.Abs(x)) + 1)


@lowers("Softmax", ROUNDING)
def softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    powers = op.Exp(_below_peak(widened(x), axis))
    return op.cast(powers / op.ReduceSum(powers, [axis]), x.dtype)


@lowers("LogSoftmax", ROUNDING)
def log_softmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    shifted = _below_peak(widened(x), axis)
    return op.cast(shifted - op.Log(op.ReduceSum(op.Exp(shifted), [axis])), x.dtype)


def _below_peak(x: Value, axis: int) -> Value:
    return x - x.builder.ReduceMax(x, [axis])


@lowers("Hardmax", EXACT)
def hardmax(op: Builder, x: Value, *, axis: int = -1) -> Value:
    places = along(arange(op, op.size(x, axis)), axis, x.rank)
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), places), x.dtype)
