"""Attention, MultiHeadAttention and RotaryEmbedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.common import arange, widened
from onnxfix.rewrites.lowerings.contrib.common import parts, plus, require_neutral, require_positive
from onnxfix.rewrites.lowerings.contrib.dynamic import matmul_integer_to_float
from onnxfix.rewrites.lowerings.contrib.heads import (
    NEVER,
    penalty,
    scaled_scores,
    split_heads,
    weighted_values,
)


def _is_padding(op: Builder, mask: Value, query: Value, keys: Size) -> Value:
    """[batch, 1, query or 1, key], from a mask of ones and zeros, or from lengths."""
    if mask.rank in (2, 3):
        return op.Unsqueeze(op.Less(mask, 1), [1, 2] if mask.rank == 2 else [1])
    if mask.rank != 1:
        raise MisfitError(f"its rewrite is not written for a mask of rank {mask.rank}")
    positions, batch = arange(op, keys), op.size(query, 0)
    bounds = op.Reshape(op.cast(mask, INT64), [-1, 1, 1, 1])
    if mask.shape[0] == query.shape[0]:
        return op.Greater(positions + 1, bounds)
    # The starts follow the ends only in a mask that is twice as long as the batch.
    ends, starts = parts(op, op.Concat(bounds, bounds, axis=0), 0, batch, batch)
    starts *= op.cast(op.Equal(op.vector(op.size(mask, 0)), batch * 2), INT64)
    return op.Or(op.Greater(positions + 1, ends), op.Less(positions, starts))


def _is_later(op: Builder, queries: Size, keys: Size, past_length: Size) -> Value:
    """[query, key]. The last query sees every key, also where the keys outnumber the queries."""
    rows = op.Unsqueeze(arange(op, queries), [1])
    is_later = op.Greater(arange(op, keys), rows + past_length)
    if op.vector(keys - past_length - queries).numbers == [0]:
        return is_later
    return op.And(is_later, op.Less(rows + 1, queries))


def _attend(
    op: Builder,
    heads: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    past_length: Size,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
    **others: Any,
) -> tuple[Value, Value]:
    """The output, and the scores before the softmax."""
    require_neutral(others, do_rotary=0, rotary_embedding_dim=0, past_present_share_buffer=0)
    query, key, value = heads
    queries, keys = op.size(query, 2), op.size(key, 2)
    scores = plus(scaled_scores(op, query, key, scale), bias and widened(bias))
    masked = mask and penalty(op, _is_padding(op, mask, query, keys), mask_filter_value)
    if unidirectional and queries != 1:
        is_later = _is_later(op, queries, keys, past_length)
        masked = op.Where(is_later, NEVER, masked) if masked else penalty(op, is_later, NEVER)
    scores = plus(scores, masked)
    return weighted_values(op, op.Softmax(scores, axis=-1), value), scores


def _self_attention(
    op: Builder,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int = 0,
    qkv_hidden_sizes: Sequence[Size] = (),
    **settings: Any,
) -> Results:
    sizes = qkv_hidden_sizes or [op.size(projected, 2) // 3] * 3
    if len(sizes) != 3:
        raise MisfitError("its qkv_hidden_sizes are not three")
    query, key, value = (split_heads(op, x, num_heads) for x in parts(op, projected, 2, *sizes))
    if past:
        key = op.Concat(op.Gather(past, 0), key, axis=2)
        value = op.Concat(op.Gather(past, 1), value, axis=2)
    past_length = op.size(past, 3) if past else 0
    y, _ = _attend(op, (query, key, value), mask, bias, past_length, **settings)
    if not op.lowered.needs(1):
        return y
    return y, op.Concat(op.Unsqueeze(key, [0]), op.Unsqueeze(value, [0]), axis=0)


@lowers("com.microsoft.Attention", ROUNDING)
def attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    **settings: Any,
) -> Results:
    return _self_attention(op, plus(x @ weights, bias), mask, past, attention_bias, **settings)


@lowers("com.microsoft.QAttention", ROUNDING)
def quantized_attention(
    op: Builder,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **settings: Any,
) -> Results:
    parameters = x_scale, weight_scale, x_zero, weight_zero
    projected = matmul_integer_to_float(op, x, weights, *parameters, bias)
    return _self_attention(op, projected, mask, past, None, **settings)


def _unstacked(op: Builder, packed: Value, count: int) -> list[Value]:
    """[batch, position, head, count, feature] as so many [batch, position, hidden]."""
    width = op.size(packed, 2) * op.size(packed, 4)
    return [op.Reshape(op.Gather(packed, at, axis=3), [0, 0, width]) for at in range(count)]


def _projections(op: Builder, query: Value, key: Value | None, value: Value | None) -> list[Value]:
    if key and value:
        return [query, key, value]
    if (key or query).rank != 5:
        raise MisfitError("it lacks its key or its value")
    return [query, *_unstacked(op, key, 2)] if key else _unstacked(op, query, 3)


@lowers("com.microsoft.MultiHeadAttention", ROUNDING)
def multi_head_attention(
    op: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    **settings: Any,
) -> Results:
    inputs = _projections(op, query, key, value)
    # A key and a value that come as heads are those of an earlier step, and have their bias.
    fresh = inputs[:1] if inputs[1].rank == 4 else inputs
    if bias:
        biases = parts(op, bias, 0, *(op.size(x, 2) for x in fresh))
        fresh = [x + own for x, own in zip(fresh, biases, strict=True)]
    query, key, value = [split_heads(op, x, num_heads) for x in fresh] + inputs[len(fresh) :]
    past_length: Size = 0
    if past_key and past_value:
        if not any(op.lowered.outputs[1:3]):
            raise MisfitError("it has a past and no present, and the CPU kernel then ignores that")
        past_length = op.size(past_key, 2)
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
    y, scores = _attend(op, (query, key, value), mask, attention_bias, past_length, **settings)
    return y, key, value, op.cast(scores, query.dtype)


def _positions(op: Builder, ids: Value, batch: Size, length: Size) -> Value:
    """[batch, position]. A single number is the first position of every sequence."""
    if ids.rank == 2:
        return ids
    return op.Expand(arange(op, length) + ids, [batch, length])


@lowers("com.microsoft.RotaryEmbedding", ROUNDING)
def rotary_embedding(
    op: Builder,
    x: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    **others: Any,
) -> Value:
    require_neutral(others, scale=1.0, is_packed_batching=0)
    turned = 2 * cos.number(1)
    if rotary_embedding_dim not in (0, turned):
        raise MisfitError("its caches are not half as wide as its rotary_embedding_dim")
    if x.rank == 3 and not rotary_embedding_dim:
        require_positive(cache=turned)
        num_heads = x.number(2) // turned
    ids = _positions(op, position_ids, op.size(x, 0), op.size(x, -2))
    form = {"num_heads": num_heads if x.rank == 3 else None, "interleaved": interleaved}
    return op.RotaryEmbedding(x, cos, sin, ids, rotary_embedding_dim=turned, **form)
