"""What onnxruntime's dynamic quantization writes: floats go in or come out."""

from __future__ import annotations

from functools import partial
from typing import Any

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import APPROXIMATE, ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.contrib.common import plus
from onnxfix.rewrites.lowerings.quantized import centered, dynamically_quantized
from onnxfix.rewrites.lowerings.quantized_products import matmul_factors
from onnxfix.rewrites.lowerings.recurrent import Product, unrolled


@lowers("com.microsoft.MatMulIntegerToFloat", ROUNDING)
def matmul_integer_to_float(
    op: Builder,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    left, right = matmul_factors(op, a, a_zero, b, b_zero)
    scale = op.cast(a_scale, FLOAT) * op.cast(b_scale, FLOAT)
    return plus(op.cast((left @ right) * scale, a_scale.dtype), bias)


def _quantizing_matmul(op: Builder, weights: Value, scale: Value, x: Value) -> Value:
    steps, x_scale, x_zero = dynamically_quantized(op, x)
    return ((steps - x_zero) @ weights) * (x_scale * scale)


@lowers("com.microsoft.DynamicQuantizeMatMul", ROUNDING)
def dynamic_quantize_matmul(
    op: Builder,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return plus(_quantizing_matmul(op, centered(b, b_zero), b_scale, a), bias)


def _lstm_weights(inputs: tuple[Value, ...]) -> list[tuple[Value, ...]]:
    """W and R, each with its scale and zero point. They are [direction, input, gates * hidden]."""
    if len(inputs) != 11 or not all(inputs[:2] + inputs[7:]):
        raise MisfitError("it lacks its weights, their scales or their zero points")
    return [(inputs[0], *inputs[7:9]), (inputs[1], *inputs[9:])]


@lowers("com.microsoft.DynamicQuantizeLSTM", ROUNDING)
def lstm_unrolled(op: Builder, x: Value, *inputs: Value, **settings: Any) -> Results:
    """As the kernel does on one thread: the input is quantized once, the state at every step."""
    weights, recurrence = _lstm_weights(inputs)
    lengths = inputs[3]
    if lengths and set(lengths.numbers or ()) != {x.number(0)}:
        return None  # the kernel leaves some of the padding out of its ranges

    def product(quantized: tuple[Value, ...], side: int) -> Product:
        data, scale, zero = (op.Gather(value, side) for value in quantized)
        return partial(_quantizing_matmul, op, centered(data, zero), scale)

    settings["hidden_size"] = recurrence[0].number(1)
    products = partial(product, weights), partial(product, recurrence)
    return unrolled(op, "LSTM", x, *products, *inputs[2:7], **settings)


@lowers("com.microsoft.DynamicQuantizeLSTM", APPROXIMATE)
def lstm_in_floats(op: Builder, x: Value, *inputs: Value, **settings: Any) -> Results:
    """For any number of steps, since only the weights stay quantized."""
    try:
        op.loosen(APPROXIMATE)
    except MisfitError as error:
        if isinstance(x.shape[0], int):
            raise
        raise MisfitError(f"{error}, or a proven number of steps{op.pins(x.shape[0])}") from error

    def real(data: Value, scale: Value, zero: Value) -> Value:
        by_column = [0, 1, -1]
        steps = centered(data, op.Reshape(op.cast(zero, FLOAT), by_column))
        return op.Transpose(steps * op.Reshape(scale, by_column), perm=[0, 2, 1])

    weights = [real(*quantized) for quantized in _lstm_weights(inputs)]
    return op.several("LSTM", 3, x, *weights, *inputs[2:7], **settings)
