"""Attention, its rotary embedding and its cache."""

import math
from functools import reduce

from onnxfix.graph.dtypes import BOOL
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    cut,
    dim_of,
    joined,
    largest,
    position,
    product,
    reshape,
    stacked,
    swapped,
    total,
)

_PADS_ITS_MASK = 24  # the opset from which a short mask is padded, and no longer broadcast


@lowers("Attention", ROUNDING)
def attention(
    op: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Value | None]:
    """As in onnxruntime, the lowest finite number in a mask hides a key as -inf does."""
    dtype, is_flat = query.dtype, query.rank == 3
    if is_flat:
        query = swapped(_with_heads(query, q_num_heads), 1, 2)
        key, value = (swapped(_with_heads(x, kv_num_heads), 1, 2) for x in (key, value))
    if past_key and past_value:
        key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)

    scores = _scaled(query, scale) @ swapped(_for_each_head(key, query), 2, 3)
    capped = op.Tanh(scores / softcap) * softcap if softcap > 0 else scores
    window = left_window_size, 0 if is_causal else right_window_size
    bias = _bias(query, key, mask, _visible(query, key, past_key, lengths, *window))
    may_be_blind = mask or lengths or left_window_size >= 0
    safe_bias, alive = _guarded(bias) if bias and may_be_blind else (bias, None)
    logits = op.cast(capped + safe_bias if safe_bias else capped, softmax_precision or dtype)
    weights = op.cast(op.Softmax(logits, axis=3), dtype)
    y = weights @ _for_each_head(op.cast(value, dtype), query)
    y = y * alive if alive else y

    stages = [
        scores,
        capped,
        capped + bias if bias else capped,
        weights * alive if alive else weights,
    ]
    y = _without_heads(swapped(y, 1, 2)) if is_flat else y
    return [y, key, value, stages[qk_matmul_output_mode]]


def _with_heads(x: Value, heads: int) -> Value:
    """[batch, length, hidden] as [batch, length, heads, size]."""
    if heads <= 0:
        raise MisfitError("its inputs have rank 3, and it lacks the number of heads")
    batch, length, hidden = x.builder.sizes(x)
    return reshape(x, [batch, length, heads, hidden // heads])


def _without_heads(x: Value) -> Value:
    batch, length, *rest = x.builder.sizes(x)
    return reshape(x, [batch, length, product(rest)])


def _scaled(query: Value, scale: float | None) -> Value:
    if scale is not None:
        return query * scale
    op = query.builder
    size = op.size(query, 3)
    if isinstance(size, int):
        return query * (1 / math.sqrt(size or 1))
    return query / op.Sqrt(op.cast(size, query.dtype))


def _for_each_head(x: Value, query: Value) -> Value:
    """Keys or values, repeated for the heads that share them. One Gather keeps the rank at 4."""
    op = x.builder
    heads, shared = op.size(query, 1), op.size(x, 1)
    if dim_of(shared) == dim_of(heads):
        return x
    return op.Gather(x, arange(op, heads) // (heads // shared), axis=1)


def _visible(
    query: Value, key: Value, past: Value | None, lengths: Value | None, left: int, right: int
) -> list[Value]:
    """The conditions under which a query sees a key. A negative bound is none."""
    op, conditions = query.builder, []
    if not lengths and max(left, right) < 0:
        return []
    count, keys = op.size(query, 2), arange(op, op.size(key, 2))
    first: Size = op.size(past, 2) if past else 0
    if lengths:
        lengths = along(lengths, 0, 4)
        conditions.append(op.Less(keys, lengths))
        first = lengths - count
    queries = along(arange(op, count), 0, 2)
    if left >= 0:
        conditions.append(op.Greater(keys, queries + (first - (left + 1))))
    if right >= 0:
        conditions.append(op.Less(keys, queries + (first + (right + 1))))
    return conditions


def _bias(query: Value, key: Value, mask: Value | None, conditions: list[Value]) -> Value | None:
    op, terms = query.builder, []
    if mask and mask.dtype == BOOL:
        conditions = [*conditions, _padded(mask, key, False)]
    elif mask:
        terms.append(_padded(op.cast(mask, query.dtype), key, -math.inf))
    if conditions:
        terms.append(op.Where(reduce(op.And, conditions), op.like(0, query), -math.inf))
    return total(terms) if terms else None


def _guarded(bias: Value) -> tuple[Value, Value]:
    """A query that sees no key gives zeros: a bias that causes no NaN, and a factor of 0 or 1."""
    op = bias.builder
    # Several runtimes take the maximum of negative infinities for a finite number.
    is_visible = op.cast(op.Greater(bias, -largest(bias)), bias.dtype)
    alive = op.ReduceMax(is_visible, [bias.rank - 1])
    return op.Where(op.Greater(alive, 0), bias, 0), alive


def _padded(mask: Value, key: Value, hidden: float) -> Value:
    op = mask.builder
    if mask.rank == 0:
        return reshape(mask, [1])
    missing = op.size(key, 2) - op.size(mask, -1)
    if op.lowered.version < _PADS_ITS_MASK or dim_of(missing) == 0:
        return mask
    filler = op.Expand(op.like(hidden, mask), [*op.sizes(mask)[:-1], missing])
    return op.Concat(mask, filler, axis=mask.rank - 1)


@lowers("RotaryEmbedding", ROUNDING)
def rotary_embedding(
    op: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads, heads_axis = (x, 1) if x.rank == 4 else (_with_heads(x, num_heads), 2)
    *leading, size = op.sizes(heads)
    width = rotary_embedding_dim or size
    if positions:
        cos, sin = op.Gather(cos, positions), op.Gather(sin, positions)
    cos, sin = op.Unsqueeze(cos, [heads_axis]), op.Unsqueeze(sin, [heads_axis])
    if interleaved:
        first, second = cut(heads, 3, 0, width, 2), cut(heads, 3, 1, width, 2)
    else:
        first, second = cut(heads, 3, 0, width // 2), cut(heads, 3, width // 2, width)
    parts = [first * cos - second * sin, first * sin + second * cos]
    if interleaved:
        parts = [reshape(stacked(parts, 4), [*leading, width])]
    if width != size:
        parts.append(cut(heads, 3, width))
    return joined(parts, 3) if x.rank == 4 else _without_heads(joined(parts, 3))


@lowers("TensorScatter", EXACT)
def tensor_scatter(
    op: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = position(cache, axis)
    places = along(arange(op, op.size(update, axis)), axis, cache.rank)
    if starts:
        places = places + along(starts, 0, cache.rank)
    if mode == "circular":
        places = op.Mod(places, op.size(cache, axis))
    return op.ScatterElements(cache, op.Expand(places, op.sizes(update)), update, axis=axis)
