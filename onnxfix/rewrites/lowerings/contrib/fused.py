"""Convolutions and matrix products, fused with an activation or a transposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.contrib.common import plus, to_channels_first, to_channels_last

# With the names of their parameters, in the order of activation_params.
_ACTIVATIONS = {
    **dict.fromkeys("HardSwish Relu Sigmoid Softplus Softsign Tanh".split(), ()),
    **dict.fromkeys("Elu LeakyRelu ThresholdedRelu".split(), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def _activate(op: Builder, x: Value, activation: str, **parameters: float | None) -> Value:
    if not activation:
        return x
    if activation not in _ACTIVATIONS:
        raise MisfitError(f"its rewrite is not written for the activation {activation}")
    own = {name: parameters.get(name) for name in _ACTIVATIONS[activation]}
    return op.several(activation, 1, x, **own)[0]


@lowers("com.microsoft.FusedConv", ROUNDING)
def fused_conv(
    op: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = plus(op.Conv(x, w, bias, **window), skip)
    if activation == "Clip":
        return op.Clip(y, *activation_params)
    named = zip(_ACTIVATIONS.get(activation, ()), activation_params, strict=False)
    return _activate(op, y, activation, **dict(named))


@lowers("com.microsoft.NhwcConv", ROUNDING)
def nhwc_conv(op: Builder, x: Value, w: Value, bias: Value | None = None, **window: Any) -> Value:
    y = op.Conv(to_channels_first(op, x), to_channels_first(op, w), bias, **window)
    return to_channels_last(op, y)


@lowers("com.microsoft.FusedGemm", ROUNDING)
def fused_gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **gemm: Any,
) -> Value:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(op, op.Gemm(a, b, c, **gemm), activation, **parameters)


def _transposed(op: Builder, x: Value, matrix: int, batch: int) -> Value:
    if not (matrix or batch) or x.rank < 2:
        return x
    order = list(range(x.rank))
    if batch:
        order.insert(-1, order.pop(0))
    if matrix:
        order[-2:] = order[-1], order[-2]
    return op.Transpose(x, perm=order)


@lowers("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul", ROUNDING)
def fused_matmul(
    op: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    left = _transposed(op, a, transA, transBatchA)
    # Scaling first keeps a product in half precision from overflowing.
    return (left if alpha == 1 else left * alpha) @ _transposed(op, b, transB, transBatchB)
