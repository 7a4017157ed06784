"""Constants that have one reading at any length: uniform ones, positions and causal masks."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx.helper import np_dtype_to_tensor_dtype

from onnxfix.fixers.axes.scalars import follows_from, is_about
from onnxfix.fixers.axes.sizes import Sizes, with_shape
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import Value
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import Shape

Wanted: TypeAlias = Mapping[int, Dim]  # the new sizes, by axis
Array: TypeAlias = NDArray[Any]
_ELEMENTS = 1 << 22  # of a constant that is read


def resized(shape: Shape, wanted: Wanted) -> Shape:
    return tuple(wanted.get(axis, dim) for axis, dim in enumerate(shape))


def elements(x: Value) -> Array | None:
    is_small = x.tensor is not None and math.prod(x.tensor.dims) <= _ELEMENTS
    return x.array() if is_small else None


def is_uniform(x: Value, axis: int) -> bool:
    """Whether it is the same all along that axis."""
    producer, source = x.builder.scope.producer(x.name), x
    if producer and producer.op == "ConstantOfShape":
        return True
    if producer and producer.op == "Expand":
        source = x.builder.value(producer.input(0))
        axis -= x.rank - source.rank
    array = elements(source)
    return array is not None and (axis < 0 or not _varies(array, axis))


def is_first_position(start: object, count: int) -> bool:
    """Positions start at 0, or just after it. Another start may depend on the length."""
    return start in (0, 1, 2) and count > 2 and start != count - 1


def remake(sizes: Sizes, array: Array, wanted: Wanted) -> Value | None:
    varying = [axis for axis in range(array.ndim) if _varies(array, axis)]
    core = _first_along(array, set(range(array.ndim)).difference(varying))
    table = None
    if set(varying).isdisjoint(wanted):
        table = _uniform(sizes, array, wanted)
    elif len(varying) == 1:
        table = _positions(sizes, core, varying[0], wanted)
    elif len(varying) == 2:
        wanted = _both_sides(array.shape, varying, wanted)
        table = _triangle(sizes, core, varying, wanted)
    return table and sizes.expand(table, resized(array.shape, wanted))


def _varies(array: Array, axis: int) -> bool:
    return bool((array != _first_along(array, [axis])).any())


def _first_along(array: Array, axes: Collection[int]) -> Array:
    return array[tuple(slice(1 if axis in axes else None) for axis in range(array.ndim))]


def _uniform(sizes: Sizes, array: Array, wanted: Wanted) -> Value | None:
    first = _first_along(array, wanted)
    for length in (array.shape[axis] for axis in wanted):
        if length == 1 and array.dtype.kind == "i":
            return None  # it may be the first of many positions
        if length > 1 and first.size == 1:
            number = first.item()
            if follows_from(number, length) or is_about(number, math.sqrt(length)):
                return None
    return sizes.op.const(first)


def _positions(sizes: Sizes, core: Array, axis: int, wanted: Wanted) -> Value | None:
    start = core.flat[0].item()
    is_counting = np.array_equal(core.ravel(), start + np.arange(core.size))
    if not is_counting or not is_first_position(start, core.size):
        return None
    counted = sizes.count(wanted[axis])
    counted = with_shape(counted + int(start) if start else counted, counted.shape)
    shaped = sizes.reshape(counted, resized(core.shape, {axis: wanted[axis]}))
    return sizes.op.cast(shaped, np_dtype_to_tensor_dtype(core.dtype))


def _both_sides(shape: Shape, axes: list[int], wanted: Wanted) -> Wanted:
    rows, columns = axes
    side = wanted.get(rows, wanted.get(columns, 0))
    return {rows: side, columns: side, **wanted} if shape[rows] == shape[columns] else wanted


def _triangle(sizes: Sizes, core: Array, axes: list[int], wanted: Wanted) -> Value | None:
    """A causal mask: one value up to the diagonal that ends in the corner, and one above it."""
    if not wanted.keys() >= set(axes):
        return None
    matrix, op = core.squeeze(), sizes.op
    (height, width), below, above = matrix.shape, matrix[-1, 0], matrix[0, -1]
    rows, columns = (wanted[axis] for axis in axes)
    for shift in (0, -1):
        is_below = np.tri(height, width, width - height + shift, dtype=bool)
        if (matrix == np.where(is_below, below, above)).all():
            last, offset = sizes.count(rows), columns - rows + shift
            last = last + sizes.scalar(offset) if offset != 0 else last
            is_above = op.Greater(sizes.count(columns), op.Unsqueeze(last, [1]))
            # Where has no kernel for most types, and Gather has one for all.
            mask = op.Gather(np.array([below, above]), op.Cast(is_above, to=INT64))
            shape = resized(core.shape, {axis: wanted[axis] for axis in axes})
            return sizes.reshape(with_shape(mask, (rows, columns)), shape)
    return None
