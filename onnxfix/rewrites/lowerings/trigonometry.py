"""Circular and hyperbolic functions."""

import math

from onnx import TensorProto

from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import APPROXIMATE, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import polynomial, widened

_ATAN_SERIES = [(-1) ** n / (2 * n + 1) for n in range(9)]  # enough for float32 up to tan(pi/8)


@lowers("Tan", ROUNDING)
def tan(op: Builder, x: Value) -> Value:
    return op.Sin(x) / op.Cos(x)


@lowers("Atan", ROUNDING)
def atan(op: Builder, x: Value) -> Value:
    """Approximate for double."""
    if x.dtype == TensorProto.DOUBLE:
        op.loosen(APPROXIMATE)
    wide = widened(x)
    is_steep = op.Greater(op.Abs(wide), 1)
    slope = op.Where(is_steep, 1 / wide, wide)
    half = slope / (op.Sqrt(slope * slope + 1) + 1)  # the slope of half the angle
    angle = half * polynomial(half * half, _ATAN_SERIES) * 2
    return op.cast(op.Where(is_steep, op.Sign(wide) * (math.pi / 2) - angle, angle), x.dtype)


@lowers("Asin", ROUNDING)
def asin(op: Builder, x: Value) -> Value:
    return op.Atan(x / op.Sqrt((1 - x) * (1 + x)))


@lowers("Acos", ROUNDING)
def acos(op: Builder, x: Value) -> Value:
    return op.Atan(op.Sqrt((1 - x) / (1 + x))) * 2


@lowers("Cosh", ROUNDING)
def cosh(op: Builder, x: Value) -> Value:
    root = op.Exp(op.Abs(x) * 0.5)  # e^x overflows before its half does
    return root * 0.5 * root + 0.5 / root / root


@lowers("Sinh", ROUNDING)
def sinh(op: Builder, x: Value) -> Value:
    return op.Tanh(x) * op.Cosh(x)
