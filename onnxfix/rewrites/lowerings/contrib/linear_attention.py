"""The layers of language models that keep a state in place of a cache."""

from __future__ import annotations

from typing import Any

from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.common import reshape, widened
from onnxfix.rewrites.lowerings.contrib.common import require_neutral

_STANDARD_SINCE = 27


def _standard_twin(op: Builder, inputs: tuple[Value | None, ...], **attributes: Any) -> Results:
    """ONNX took it up later than the opset that `op.X` means."""
    twin = Patch(op, op.lowered.op_type, "", _STANDARD_SINCE, list(inputs), attributes)
    return op.write(twin, [True, True])


@lowers("com.microsoft.LinearAttention", EXACT)
def linear_attention(
    op: Builder, *inputs: Value | None, state_window: int = 0, **settings: Any
) -> Results:
    require_neutral({"state_window": state_window}, state_window=0)
    if settings.get("kv_num_heads", 0) > settings.get("q_num_heads", 0):
        raise MisfitError("its rewrite is not written for more key heads than query heads")
    return _standard_twin(op, inputs, **settings)


@lowers("com.microsoft.CausalConvWithState", EXACT)
def causal_conv_with_state(
    op: Builder, *inputs: Value | None, activation: str = "none", **others: Any
) -> Results:
    require_neutral(others, ndim=1, dilation=1, channels_last=0, state_window=0)
    return _standard_twin(op, inputs, activation=activation)


@lowers("com.microsoft.LinearAttentionGate", ROUNDING)
def linear_attention_gate(
    op: Builder, a: Value, bias: Value, decay_scale: Value, b: Value | None = None
) -> Results:
    return op.cast(op.Softplus(widened(a) + bias) * decay_scale, a.dtype), b and op.Sigmoid(b)


@lowers("com.microsoft.GatedRMSNorm", ROUNDING)
def gated_rms_norm(
    op: Builder,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Value:
    """The last axis holds several heads, each as long as the scale."""
    if activation not in ("silu", "swish", "sigmoid"):
        raise MisfitError(f"its rewrite is not written for the activation {activation}")
    *leading, hidden = op.sizes(x)
    width = op.size(scale, 0)
    heads = reshape(widened(x), [*leading, hidden // width, width])
    y = reshape(op.RMSNormalization(heads, widened(scale), epsilon=epsilon), [*leading, hidden])
    gate = widened(gate)
    y *= op.Sigmoid(gate)
    return op.cast(y if activation == "sigmoid" else y * gate, x.dtype)
