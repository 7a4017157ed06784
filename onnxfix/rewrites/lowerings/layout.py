"""Operators that move, repeat or cut the elements of a tensor."""

from itertools import accumulate, pairwise

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxfix.graph.dtypes import BOOL
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, lowers
from onnxfix.rewrites.lowerings.common import (
    END,
    arange,
    at_least_zero,
    axes_of_one,
    constant,
    cut,
    elements,
    fixed_shape,
    joined,
    position,
    product,
    reshape,
)
from onnxfix.rewrites.lowerings.views import View

_CONCATENATED_COPIES = 8  # more of them are written with Expand


@lowers("Identity", EXACT)
def identity(op: Builder, x: Value) -> Value:
    """Before an output of the graph it becomes a Reshape."""
    is_output = (op.lowered.outputs[0] or x).name in op.scope.outputs
    return op.Reshape(x, op.Shape(x)) if is_output else x


@lowers("Dropout", EXACT)
def dropout(
    op: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, seed: int = 0
) -> list[Value | None]:
    """Not in training mode."""
    if training and any(constant(training, "training_mode")):
        raise MisfitError("it is in training mode; export the model for inference")
    mask = op.Expand(op.const(True), op.Shape(x)) if op.lowered.needs(1) else None
    return [x, mask]


@lowers("Split", EXACT)
def split(
    op: Builder, x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    count = len(op.lowered.outputs)
    if sizes:
        lengths = elements(sizes)[:-1]
    else:
        lengths = [(op.size(x, axis) + (count - 1)) // count] * (count - 1)
    bounds: list[Size] = [0, *accumulate(lengths), END]
    return [cut(x, axis, start, end) for start, end in pairwise(bounds)]


@lowers("Squeeze", EXACT)
def squeeze(op: Builder, x: Value, axes: Value | None = None) -> Value:
    dropped = [position(x, axis) for axis in constant(axes, "axes")] if axes else []
    dropped = dropped or axes_of_one(x)
    return reshape(x, [size for axis, size in enumerate(op.sizes(x)) if axis not in dropped])


@lowers("Unsqueeze", EXACT)
def unsqueeze(op: Builder, x: Value, axes: Value) -> Value:
    added, sizes = constant(axes, "axes"), op.sizes(x)
    for axis in sorted(position(x, axis, len(added)) for axis in added):
        sizes.insert(axis, 1)
    return reshape(x, sizes)


@lowers("Flatten", EXACT)
def flatten(op: Builder, x: Value, *, axis: int = 1) -> Value:
    sizes = op.sizes(x)
    return reshape(x, [product(sizes[:axis]), product(sizes[axis:])])


@lowers("DepthToSpace", EXACT)
def depth_to_space(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, depth, height, width = op.sizes(x)
    block, channels = [blocksize] * 2, depth // blocksize**2
    if mode == "DCR":
        view = View(x, [batch, *block, channels, height, width]).transposed([0, 3, 4, 1, 5, 2])
    else:
        view = View(x, [batch, channels, *block, height, width]).transposed([0, 1, 4, 2, 5, 3])
    return view.shaped([batch, channels, height * blocksize, width * blocksize])


@lowers("SpaceToDepth", EXACT)
def space_to_depth(op: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = op.sizes(x)
    rows, columns = height // blocksize, width // blocksize
    view = View(x, [batch, channels, rows, blocksize, columns, blocksize])
    view = view.transposed([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return view.shaped([batch, channels * blocksize**2, rows, columns])


@lowers("Tile", EXACT)
def tile(op: Builder, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(elements(repeats)):
        if isinstance(count, int) and 0 < count <= _CONCATENATED_COPIES:
            x = joined([x] * count, axis)
        else:
            sizes = op.sizes(x)
            copies = View(x, [*sizes[:axis], 1, *sizes[axis:]]).repeated(axis, count)
            x = copies.shaped([*sizes[:axis], sizes[axis] * count, *sizes[axis + 1 :]])
    return x


@lowers("Expand", EXACT)
def expand_by_tiling(op: Builder, x: Value, shape: Value) -> Value:
    """As a Tile, where the input's sizes are fixed."""
    wanted = elements(shape)
    sizes = [1] * (len(wanted) - x.rank) + fixed_shape(x)
    wanted = [1] * (len(sizes) - len(wanted)) + wanted
    repeats = [count if size == 1 else 1 for size, count in zip(sizes, wanted, strict=True)]
    return x if not sizes else op.Tile(reshape(x, sizes), repeats)


@lowers("Expand", EXACT)
def expand_by_product(op: Builder, x: Value, shape: Value) -> Value:
    """As a product with ones."""
    ones = op.cast(op.ConstantOfShape(shape, value=np.ones(1, np.float32)), x.dtype)
    return op.And(x, ones) if x.dtype == BOOL else x * ones


@lowers("ConstantOfShape", EXACT)
def constant_of_shape(op: Builder, shape: Value, *, value: TensorProto | None = None) -> Value:
    filler = op.const(0.0) if value is None else op.const(numpy_helper.to_array(value).reshape(()))
    return op.Expand(filler, shape)


@lowers("Pad", EXACT)
def pad(
    op: Builder,
    x: Value,
    pads: Value,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts = elements(pads)
    padded = [position(x, axis) for axis in constant(axes, "axes")] if axes else range(x.rank)
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        if mode != "constant":  # these repeat what is left
            x = _cropped(x, axis, before, after)
        parts, first, last = [x], at_least_zero(before), at_least_zero(after)
        if first != 0:
            parts.insert(0, _margin(x, axis, -first, first, mode, filler))
        if last != 0:
            parts.append(_margin(x, axis, op.size(x, axis), last, mode, filler))
        x = joined(parts, axis)
        if mode == "constant":
            x = _cropped(x, axis, before, after)
    return x


def _cropped(x: Value, axis: int, before: Size, after: Size) -> Value:
    first, last = at_least_zero(-before), at_least_zero(-after)
    return x if first == last == 0 else cut(x, axis, first, x.builder.size(x, axis) - last)


def _margin(
    x: Value, axis: int, start: Size, count: Size, mode: str, filler: Value | None
) -> Value:
    op, sizes = x.builder, x.builder.sizes(x)
    if mode == "constant":
        scalar = reshape(filler, []) if filler else op.like(0, x)
        return op.Expand(scalar, [*sizes[:axis], count, *sizes[axis + 1 :]])
    return op.Gather(x, folded(arange(op, count) + start, sizes[axis], mode), axis=axis)


def folded(index: Value, size: Size, mode: str) -> Value:
    """Where a position beyond the ends of an axis reads from."""
    op = index.builder
    if mode == "edge":
        return op.Min(op.Max(index, 0), size - 1)
    if mode == "wrap":
        return op.Mod(index, size)
    if mode == "symmetric":  # which repeats the element at the edge
        phase = op.Mod(index, size * 2)
        return op.Min(phase, (size * 2 - 1) - phase)
    if mode != "reflect":
        raise MisfitError(f"its rewrite is not written for the mode '{mode}'")
    period = op.Max(op.vector(size * 2 - 2), 1)
    phase = op.Mod(index, period)
    return op.Min(phase, period - phase)
