"""The Gelu family, and other activations with a bias."""

from __future__ import annotations

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.contrib.common import parts, plus


@lowers("com.microsoft.Gelu com.microsoft.BiasGelu", ROUNDING)
def bias_gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(plus(x, bias))


@lowers("com.microsoft.FastGelu", ROUNDING)
def fast_gelu(op: Builder, x: Value, bias: Value | None = None) -> Value:
    return op.Gelu(plus(x, bias), approximate="tanh")


@lowers("com.microsoft.GemmFastGelu", ROUNDING)
def gemm_fast_gelu(op: Builder, x: Value, w: Value, bias: Value | None = None) -> Value:
    return fast_gelu(op, x @ w, bias)


@lowers("com.microsoft.QuickGelu", ROUNDING)
def quick_gelu(op: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)


@lowers("com.microsoft.BiasSplitGelu", ROUNDING)
def bias_split_gelu(op: Builder, x: Value, bias: Value) -> Value:
    half = op.size(bias, 0) // 2
    left, right = parts(op, x + bias, -1, half, half)
    return left * op.Gelu(right)


@lowers("com.microsoft.BiasAdd", ROUNDING)
def bias_add(op: Builder, x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


def softmax_from(op: Builder, x: Value, axis: int) -> Value:
    """Over all axes from that one on, as Softmax was before opset 13."""
    if axis in (-1, x.rank - 1):
        return op.Softmax(x, axis=-1)
    return op.Reshape(op.Softmax(op.Flatten(x, axis=axis % x.rank), axis=-1), op.sizes(x))


@lowers("com.microsoft.BiasSoftmax", ROUNDING)
def bias_softmax(
    op: Builder, x: Value, bias: Value, *, is_inner_broadcast: int, axis: int = 1
) -> Value:
    """The kernel goes by element counts. Its optimizer writes only shapes that also broadcast."""
    padded = (1,) * (x.rank - bias.rank) + bias.shape
    pairs = list(zip(padded, x.shape, strict=False))[:axis]
    if not is_inner_broadcast:
        pairs.reverse()
    while pairs and pairs[0][0] == pairs[0][1]:
        pairs.pop(0)
    if any(dim != 1 for dim, _ in pairs):
        raise MisfitError("its bias is not proven to broadcast as is_inner_broadcast says")
    return softmax_from(op, x + bias, axis)
