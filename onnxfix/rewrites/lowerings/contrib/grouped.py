"""GroupQueryAttention, the attention of onnxruntime's language models.

Each sequence of the batch has its own length, so its new keys go to its own place in the cache.
The cache grows to the total length, unless it is a buffer that is long enough already.
"""

from __future__ import annotations

from typing import Any

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.common import arange, cut, widened
from onnxfix.rewrites.lowerings.contrib.common import parts, require_neutral, require_positive
from onnxfix.rewrites.lowerings.contrib.heads import (
    NEVER,
    penalty,
    scaled_scores,
    split_heads,
    weighted_values,
)

_INTEGER_MAX = 12  # the opset from which Max takes integers
_NEUTRAL = {
    "qk_output": 0,
    "sliding_window_cache": 0,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
}


def _heads(
    op: Builder, query: Value, key: Value | None, value: Value | None, count: int, shared: int
) -> list[Value]:
    require_positive(num_heads=count, kv_num_heads=shared)
    if key is None or value is None:
        return parts(op, split_heads(op, query, count + 2 * shared), 1, count, shared, shared)
    if key.fact.dim(1) == 0:
        raise MisfitError("its rewrite is not written for a step without new keys")
    return [split_heads(op, x, n) for x, n in ((query, count), (key, shared), (value, shared))]


def _at_least_zero(op: Builder, x: Value) -> Value:
    return x * op.cast(op.Greater(x, 0), INT64)


def _resized(op: Builder, x: Value, axis: int, slots: Value) -> Value:
    """With a row for each slot. Those that x lacks are hidden later, so its first will do."""
    if x.fact.dim(axis) == slots.fact.dim(0):
        return x
    return op.Gather(x, slots * op.cast(op.Less(slots, op.size(x, axis)), INT64), axis=axis)


def _present(op: Builder, past: Value | None, new: Value, slots: Value, start: Value) -> Value:
    """The cache, with the new rows from `start` on, and zeros after them.

    `start` is [batch, 1, 1, 1]. A product moves the rows, since few runtimes can scatter.
    """
    column = op.Unsqueeze(slots, [1])
    is_place = op.Equal(column, start + arange(op, op.size(new, 2)))
    placed = op.cast(is_place, new.dtype) @ new
    if past is None or past.fact.dim(2) == 0:
        return placed
    if past.fact.dim(2) != slots.fact.dim(0):
        past = _resized(op, op.Concat(past, new, axis=2), 2, slots)
    return op.Where(op.Less(column, start), past, placed)


def _capacity(op: Builder, past: Value | None, total: Value) -> Size:
    held = op.size(past, 2) if past else 0
    if (op.version() or 0) < _INTEGER_MAX:
        return _at_least_zero(op, total - held) + held
    return op.Max(total, op.vector(held))  # of which the shape engine can follow the result


def _rotary_positions(op: Builder, ids: Value | None, places: Value, total: Value) -> Value:
    """[batch, new row]. A first prompt counts on from the very first of the given ones."""
    if ids is None:
        return op.Squeeze(places, [1, 3])
    steps = op.size(places, 2)
    first = cut(op.Reshape(ids, [-1]), 0, 0, 1)
    return op.Where(op.Equal(total, steps), first + arange(op, steps), ids)


def _softmax(op: Builder, scores: Value, sink: Value | None) -> Value:
    """With a sink each head has one more score, whose weight goes to no value."""
    if sink is None:
        return op.Softmax(scores, axis=-1)
    extra = op.Expand(op.Reshape(widened(sink), [1, -1, 1, 1]), [*op.sizes(scores)[:3], 1])
    return cut(op.Softmax(op.Concat(scores, extra, axis=3), axis=-1), 3, 0, -1)


@lowers("com.microsoft.GroupQueryAttention", ROUNDING)
def group_query_attention(
    op: Builder,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_norm_epsilon: float = 1e-6,
    **others: Any,
) -> Results:
    require_neutral(others, **_NEUTRAL)
    if key_scale or value_scale:
        raise MisfitError("its rewrite is not written for a quantized cache")
    query, key, value = _heads(op, query, key, value, num_heads, kv_num_heads)
    if query_norm and key_norm:
        query = op.RMSNormalization(query, query_norm, epsilon=qk_norm_epsilon)
        key = op.RMSNormalization(key, key_norm, epsilon=qk_norm_epsilon)
    steps, total = op.size(query, 2), op.Reshape(op.cast(total_length, INT64), [1])
    last = op.Reshape(op.cast(last_positions, INT64), [-1, 1, 1, 1])
    # A prompt that is padded on the right is shorter than its steps, and starts at 0.
    start = _at_least_zero(op, last - (steps - 1))
    places = start + op.Unsqueeze(arange(op, steps), [1])
    if do_rotary:
        if cos is None or sin is None:
            raise MisfitError("it lacks the caches that do_rotary needs")
        ids = _rotary_positions(op, position_ids, places, total)
        form = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.number(1)}
        query, key = (op.RotaryEmbedding(x, cos, sin, ids, **form) for x in (query, key))
    slots = arange(op, _capacity(op, past_key, total))
    key = _present(op, past_key, key, slots, start)
    value = _present(op, past_value, value, slots, start)

    scores = scaled_scores(op, query, key, scale)
    if softcap > 0:
        scores = op.Tanh(scores / softcap) * softcap
    if bias:  # it ends at the total length, where a buffer goes on
        scores += _resized(op, widened(bias), 3, slots)
    is_hidden = op.Greater(slots, last)
    if causal:
        is_hidden = op.Or(is_hidden, op.Greater(slots, places))
    if local_window_size >= 0:  # a query's own key counts as part of its window
        is_hidden = op.Or(is_hidden, op.Less(slots, places - (local_window_size - 1)))
    sink = head_sink or (op.const([0.0]) if smooth_softmax == 1 else None)
    weights = _softmax(op, scores + penalty(op, is_hidden, NEVER), sink)
    if local_window_size >= 0:  # the window of a padded row may hold no key
        weights = op.Where(is_hidden, 0, weights)
    return weighted_values(op, weights, value), key, value
