"""The layers of language models that keep a state in place of a cache."""

from __future__ import annotations

from typing import Any

from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.common import joined, reshape, swapped, widened
from onnxfix.rewrites.lowerings.contrib.common import require_neutral, require_positive
from onnxfix.rewrites.lowerings.control import unstack

_NODES_EACH_STEP = 14
# Whether each has a decay, and a rate of update.
_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@lowers("com.microsoft.LinearAttention", ROUNDING)
def linear_attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 0,  # a hint for speed
    **others: Any,
) -> Results:
    """Unrolled over a proven number of steps."""
    require_neutral(others, state_window=0)
    require_positive(q_num_heads=q_num_heads, kv_num_heads=kv_num_heads)
    width = query.number(2) // q_num_heads
    if q_num_heads % kv_num_heads or key.number(2) != kv_num_heads * width:
        raise MisfitError("its rewrite needs a head of keys for each head of values")
    if _RULES.get(update_rule) != (bool(decay), bool(beta)):
        raise MisfitError(f"its decay and beta do not go with update_rule={update_rule}")

    def each_step(x: Value, *dims: int) -> list[Value]:
        return unstack(op, op.Reshape(widened(x), [0, 0, *dims]), 1, _NODES_EACH_STEP)

    queries = each_step(query * (scale or width**-0.5), kv_num_heads, -1, width)
    keys, values = each_step(key, kv_num_heads, 1, -1), each_step(value, kv_num_heads, 1, -1)
    decays = decay and each_step(op.Exp(widened(decay)), kv_num_heads, -1, 1)
    rates = beta and each_step(beta, -1, 1, 1)
    sizes = [op.size(key, 0), kv_num_heads, width, value.number(2) // kv_num_heads]
    state = widened(past) if past else op.Expand(op.like(0, queries[0]), sizes)
    outputs = []
    for step, (k, v) in enumerate(zip(keys, values, strict=True)):
        state = state * decays[step] if decays else state
        update = (v - k @ state) * rates[step] if rates else v
        state = state + swapped(k, 2, 3) * update
        outputs.append(op.Reshape(queries[step] @ state, [0, 1, -1]))
    return op.cast(joined(outputs, 1), query.dtype), op.cast(state, (past or query).dtype)


@lowers("com.microsoft.CausalConvWithState", EXACT)
def causal_conv_with_state(
    op: Builder, *inputs: Value | None, activation: str = "none", **others: Any
) -> Results:
    require_neutral(others, ndim=1, dilation=1, channels_last=0, state_window=0)
    twin = Patch(op, "CausalConvWithState", "", 27, list(inputs), {"activation": activation})
    return op.write(twin, [True, True])  # ONNX took it up after the opset that `op.X` means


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
