"""Normalizations. Their statistics are computed in float32 or wider."""

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    END,
    along,
    cut,
    position,
    product,
    reshape,
    total,
    widened,
)


def _axes_from(x: Value, axis: int) -> list[int]:
    if x.fact.shape is None and axis < 0:
        return list(range(axis, 0))
    return list(range(position(x, axis), x.rank))


def _standardized(x: Value, axes: list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """With the mean and the standard deviation."""
    op, x = x.builder, widened(x)
    mean = op.ReduceMean(x, axes)
    centered = x - mean
    deviation = op.Sqrt(op.ReduceMean(centered * centered, axes) + epsilon)
    return centered / deviation, mean, deviation


def _by_channel(x: Value, scale: Value, bias: Value, dtype: int) -> Value:
    op = x.builder
    scale, bias = (along(op.cast(vector, x.dtype), 1, x.rank) for vector in (scale, bias))
    return op.cast(x * scale + bias, dtype)


@lowers("LayerNormalization", ROUNDING)
def layer_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = FLOAT,
) -> list[Value | None]:
    normal, mean, deviation = _standardized(x, _axes_from(x, axis), epsilon)
    y = op.cast(normal, scale.dtype) * scale
    return [
        y + bias if bias else y,
        op.cast(mean, stash_type) if op.lowered.needs(1) else None,
        op.cast(1 / deviation, stash_type) if op.lowered.needs(2) else None,
    ]


@lowers("RMSNormalization", ROUNDING)
def rms_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = FLOAT,
) -> Value:
    wide = widened(x)
    root = op.Sqrt(op.ReduceMean(wide * wide, _axes_from(x, axis)) + epsilon)
    return op.cast(wide / root, scale.dtype) * scale


@lowers("GroupNormalization", ROUNDING)
def group_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = FLOAT,
) -> Value:
    batch, channels, *spatial = sizes = op.sizes(x)
    groups = reshape(x, [batch, num_groups, product([channels // num_groups, *spatial])])
    normal, _, _ = _standardized(groups, [2], epsilon)
    return _by_channel(reshape(normal, sizes), scale, bias, x.dtype)


@lowers("InstanceNormalization", ROUNDING)
def instance_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    normal, _, _ = _standardized(x, _axes_from(x, 2), epsilon)
    return _by_channel(normal, scale, bias, x.dtype)


@lowers("BatchNormalization", ROUNDING)
def batch_normalization(
    op: Builder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Value:
    """Not in training mode."""
    if training_mode:
        raise MisfitError("it is in training mode; export the model for inference")
    wide = widened(x)
    scale, bias, mean, variance = (op.cast(each, wide.dtype) for each in parameters)
    factor = scale / op.Sqrt(variance + epsilon)
    return _by_channel(wide, factor, bias - mean * factor, x.dtype)


@lowers("LpNormalization", ROUNDING)
def lp_normalization(op: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    wide = widened(x)
    if p == 1:
        norm = op.ReduceSum(op.Abs(wide), [axis])
    else:
        norm = op.Sqrt(op.ReduceSum(wide * wide, [axis]))
    return op.cast(wide / op.Where(op.Equal(norm, 0), 1, norm), x.dtype)


@lowers("MeanVarianceNormalization", ROUNDING)
def mean_variance_normalization(
    op: Builder,
    x: Value,
    *,
    axes: list[int] | None = None,
    epsilon: float = 1e-9,
    across_channels: int = 0,  # these two ended with opset 8
    normalize_variance: int = 1,
) -> Value:
    if axes is None:
        axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    _, mean, deviation = _standardized(x, axes or list(range(x.rank)), 0)
    centered = widened(x) - mean
    return op.cast(centered / (deviation + epsilon) if normalize_variance else centered, x.dtype)


@lowers("LRN", ROUNDING)
def local_response_normalization(
    op: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    wide, pads = widened(x), [0] * 2 * x.rank
    pads[1], pads[x.rank + 1] = (size - 1) // 2, size // 2
    squares = op.Pad(wide * wide, pads)
    window = total(cut(squares, 1, start, start + 1 - size or END) for start in range(size))
    return op.cast(wide / op.Pow(window * (alpha / size) + bias, beta), x.dtype)
