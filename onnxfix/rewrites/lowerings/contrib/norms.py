"""Normalizations, fused with what comes before them."""

from __future__ import annotations

from typing import Any

from onnxfix.graph.dtypes import INT32
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, Results, lowers
from onnxfix.rewrites.lowerings.common import arange, widened
from onnxfix.rewrites.lowerings.contrib.common import (
    plus,
    require_positive,
    to_channels_first,
    to_channels_last,
)
from onnxfix.rewrites.lowerings.quantized import centered


@lowers("SimplifiedLayerNormalization", ROUNDING)
def simplified_layer_normalization(op: Builder, x: Value, scale: Value, **settings: Any) -> Value:
    return op.RMSNormalization(x, scale, **settings)


@lowers("com.microsoft.SkipLayerNormalization", ROUNDING)
def skip_layer_normalization(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = plus(x, skip, bias)
    return op.LayerNormalization(total, gamma, beta, epsilon=epsilon), None, None, total


@lowers("com.microsoft.SkipSimplifiedLayerNormalization", ROUNDING)
def skip_simplified_layer_normalization(
    op: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = plus(x, skip, bias)
    return op.RMSNormalization(total, gamma, epsilon=epsilon), None, None, total


def _mask_index(op: Builder, ids: Value, mask: Value | None) -> Value:
    """The number of words in each sequence, or zeros without a mask."""
    if mask is None:
        return op.Expand(op.const(0, INT32), [op.size(ids, 0)])
    return op.ReduceSum(op.cast(op.Equal(mask, 1), INT32), [1], keepdims=0)


@lowers("com.microsoft.EmbedLayerNormalization", ROUNDING)
def embed_layer_normalization(
    op: Builder,
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only shape inference reads it
) -> Results:
    position_ids = position_ids or arange(op, op.size(ids, 1))
    total = op.Gather(words, ids) + op.Gather(positions, position_ids)
    if segments and segment_ids:
        total += op.Gather(segments, segment_ids)
    y = op.LayerNormalization(total, gamma, beta, epsilon=epsilon)
    return y, _mask_index(op, ids, mask), total


@lowers("com.microsoft.QEmbedLayerNormalization", ROUNDING)
def quantized_embed_layer_normalization(
    op: Builder, ids: Value, segment_ids: Value | None, *inputs: Value, epsilon: float = 1e-12
) -> Results:
    """The inputs are five tensors, the mask, five scales and five zero points."""
    if len(inputs) != 16:
        raise MisfitError("it does not have 18 inputs")
    tensors, mask, scales, zeros = inputs[:5], inputs[5], inputs[6:11], inputs[11:]

    def real(at: int, rows: Value | None = None) -> Value:
        data = op.Gather(tensors[at], rows) if rows else tensors[at]
        return centered(data, zeros[at]) * scales[at]

    total = real(0, ids) + real(1, arange(op, op.size(ids, 1)))
    total = plus(total, segment_ids and real(2, segment_ids))
    y = op.LayerNormalization(total, real(3), real(4), epsilon=epsilon)
    return y, _mask_index(op, ids, mask)


@lowers("com.microsoft.GroupNorm", ROUNDING)
def group_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    """Gamma and beta may be float32 where x is not."""
    require_positive(groups=groups)
    first = widened(to_channels_first(op, x, channels_last))
    gamma, beta = widened(gamma), widened(beta)
    y = op.GroupNormalization(first, gamma, beta, num_groups=groups, epsilon=epsilon)
    y = y * op.Sigmoid(y) if activation else y
    return to_channels_last(op, op.cast(y, x.dtype), channels_last)


@lowers("com.microsoft.SkipGroupNorm", ROUNDING)
def skip_group_norm(
    op: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Results:
    if not channels_last:
        raise MisfitError("onnxruntime defines its skip only with channels_last=1")
    total = plus(x, op.Unsqueeze(skip, [1, 2]) if skip.rank == 2 else skip, bias)
    y = group_norm(op, total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon)
    return y, total
