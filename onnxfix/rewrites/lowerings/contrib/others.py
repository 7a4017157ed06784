"""Operators that ONNX has since taken up, or has dropped, and small ones of no family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import END, swapped
from onnxfix.rewrites.lowerings.quantized import scalar

_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


@lowers("com.microsoft.QuantizeLinear com.microsoft.DequantizeLinear com.microsoft.Trilu", EXACT)
def standard_twin(op: Builder, *inputs: Value, **attributes: Any) -> Value:
    return op.several(op.lowered.op_type, 1, *inputs, **attributes)[0]


@lowers("com.microsoft.GatherND", EXACT)
def gather_nd(op: Builder, data: Value, indices: Value) -> Value:
    return op.GatherND(data, op.cast(indices, INT64))


@lowers("com.microsoft.GridSample", EXACT)
def grid_sample(
    op: Builder, x: Value, grid: Value, *, mode: str = "bilinear", **settings: Any
) -> Value:
    return op.GridSample(x, grid, mode=_GRID_MODES.get(mode, mode), **settings)


@lowers("com.microsoft.Range", EXACT)
def range_(op: Builder, start: Value, limit: Value, delta: Value | None = None) -> Value:
    return op.Range(*(scalar(op, x) for x in (start, limit, delta or op.like(1, start))))


@lowers("com.microsoft.Pad", EXACT)
def pad(
    op: Builder, x: Value, pads: Value, value: Value | None = None, *, mode: str = "constant"
) -> Value:
    return op.Pad(x, op.Reshape(pads, [-1]), value and scalar(op, value), mode=mode)


@lowers("com.microsoft.ExpandDims", EXACT)
def expand_dims(op: Builder, x: Value, axis: Value) -> Value:
    return op.Unsqueeze(x, op.Reshape(op.cast(axis, INT64), [1]))


@lowers("com.microsoft.CDist", ROUNDING)
def cdist(op: Builder, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    if metric not in ("euclidean", "sqeuclidean"):
        raise MisfitError(f"its rewrite is not written for metric={metric}")
    lengths = op.ReduceSum(a * a, [1]) + op.ReduceSum(b * b, [1], keepdims=0)
    squares = op.Max(lengths - (a @ swapped(b, 0, 1)) * 2, 0)
    return op.Sqrt(squares) if metric == "euclidean" else squares


@lowers("Affine", ROUNDING)
def affine(op: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@lowers("Scale", EXACT)
def scale_(op: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return x * scale


@lowers("ImageScaler", ROUNDING)
def image_scaler(op: Builder, x: Value, *, bias: Sequence[float], scale: float = 1.0) -> Value:
    return x * scale + op.like([[[value]] for value in bias], x)


@lowers("ScaledTanh", ROUNDING)
def scaled_tanh(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Tanh(x * beta) * alpha


@lowers("ParametricSoftplus", ROUNDING)
def parametric_softplus(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Softplus(x * beta) * alpha


@lowers("Crop", EXACT)
def crop(op: Builder, x: Value, *, border: list[int], scale: Sequence[int] = ()) -> Value:
    """`scale` is the height and width of the result, and then two of the borders do not count."""
    if len(border) != 4 or len(scale) not in (0, 2):
        raise MisfitError("it needs four borders, and two sizes or none")
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or END, -right or END]
    return op.Slice(x, [top, left], ends, [2, 3])


@lowers("MemcpyFromHost MemcpyToHost", EXACT)
def memcpy(op: Builder, x: Value) -> Value:
    """onnxruntime leaves these in a model that it has optimized for a GPU."""
    return x


@lowers("DynamicSlice", EXACT)
def dynamic_slice(
    op: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return op.Slice(x, starts, ends, axes)
