"""Masks and lookups, as comparisons of ranges and as plain Gathers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxfix.graph.dtypes import FLOAT, INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    TABLE_ELEMENTS,
    along,
    arange,
    constant_array,
    from_front,
    is_float,
    position,
    product,
    reshape,
    selected,
    swapped,
    total,
    widened,
)


def _above_diagonal(x: Value) -> Value:
    """Column minus row, for the last two axes."""
    op = x.builder
    return arange(op, op.size(x, -1)) - along(arange(op, op.size(x, -2)), 0, 2)


@lowers("Trilu", EXACT)
def trilu(op: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal: Size = k or 0
    if upper:
        return selected(op.Greater(_above_diagonal(x), diagonal - 1), x, op.like(0, x))
    return selected(op.Less(_above_diagonal(x), diagonal + 1), x, op.like(0, x))


@lowers("EyeLike", EXACT)
def eye_like(op: Builder, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    return op.cast(op.Equal(_above_diagonal(x), k), dtype or x.dtype)


@lowers("OneHot", EXACT)
def one_hot(op: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, axis = reshape(op.cast(depth, INT64), [1]), position(indices, axis, 1)
    places = along(arange(op, count), axis, indices.rank + 1)
    is_hot = op.Equal(op.Unsqueeze(from_front(indices, count), [axis]), places)
    return op.Gather(values, op.cast(is_hot, INT64))


@lowers("Range", ROUNDING)
def range_(op: Builder, start: Value, limit: Value, delta: Value, stash_type: int = FLOAT) -> Value:
    first, last, step = (reshape(widened(each), []) for each in (start, limit, delta))
    if is_float(start):
        count = op.cast(op.Ceil((last - first) / step), INT64)
    else:
        count = op.cast((last - first + step - op.Sign(step)) / step, INT64)
    ones = op.Expand(op.like(1, first), reshape(op.Max(count, 0), [1]))
    return op.cast(op.CumSum(ones, 0, exclusive=1) * step + first, start.dtype)


@lowers("ReverseSequence", EXACT)
def reverse_sequence(
    op: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    by_time = swapped(x, 0, time_axis)
    steps, batch, *rest = op.sizes(by_time)
    times = along(arange(op, steps), 0, 2)
    sources = op.Where(op.Less(times, lengths), lengths - 1 - times, times)
    rows = reshape(by_time, [product([steps, batch]), *rest])
    return op.Gather(rows, swapped(sources * batch + arange(op, batch), 0, time_axis))


@lowers("GatherElements", EXACT)
def gather_elements(op: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    sizes, axis = op.sizes(x), position(x, axis)
    places = [along(arange(op, size), at, x.rank) for at, size in enumerate(op.sizes(indices))]
    places[axis] = from_front(indices, sizes[axis])
    return op.Gather(reshape(x, [product(sizes)]), _flat_index(places, sizes))


@lowers("GatherND", EXACT)
def gather_nd(op: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    sizes, rank, depth = op.sizes(x), indices.rank - 1, batch_dims + indices.number(-1)
    places = [along(arange(op, size), at, rank) for at, size in enumerate(sizes[:batch_dims])]
    for at, size in enumerate(sizes[batch_dims:depth]):
        places.append(from_front(op.Gather(indices, at, axis=rank), size))
    rows = reshape(x, [product(sizes[:depth]), *sizes[depth:]])
    return op.Gather(rows, _flat_index(places, sizes[:depth]))


def _flat_index(places: list[Value], sizes: list[Size]) -> Value:
    terms = []
    for axis, place in enumerate(places):
        stride = product(sizes[axis + 1 :])
        if isinstance(stride, Value):
            terms.append(place * place.builder.Squeeze(stride, [0]))
        else:
            terms.append(place if stride == 1 else place * stride)
    return total(terms)


@lowers("ScatterND", EXACT)
def scatter_nd(
    op: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    """For constant indices, as an assignment to a slice has them. Without a reduction."""
    if reduction != "none":
        raise MisfitError(f"its rewrite is not written for the reduction '{reduction}'")
    places = constant_array(indices, "indices")
    return _scattered(x, tuple(np.moveaxis(places, -1, 0)), updates)


@lowers("ScatterElements", EXACT)
def scatter_elements(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """For constant indices. Without a reduction."""
    if reduction != "none":
        raise MisfitError(f"its rewrite is not written for the reduction '{reduction}'")
    chosen = constant_array(indices, "indices")
    places: list[NDArray[Any]] = [*np.indices(chosen.shape)]
    places[position(x, axis)] = chosen
    return _scattered(x, tuple(places), updates)


def _scattered(x: Value, places: tuple[NDArray[Any], ...], updates: Value) -> Value:
    """One Gather from the old rows, followed by the new ones."""
    op, depth = x.builder, len(places)
    leading, rest = [x.number(axis) for axis in range(depth)], op.sizes(x)[depth:]
    old, new = math.prod(leading), places[0].size
    if old > TABLE_ELEMENTS:
        raise MisfitError(f"its rewrite would store a table of {old} positions")
    sources = np.arange(old, dtype=np.int64).reshape(leading)
    try:
        sources[places] = np.arange(old, old + new).reshape(places[0].shape)
    except IndexError as error:
        raise MisfitError(f"its indices lie outside of {x.label}") from error
    rows = op.Concat(reshape(x, [old, *rest]), reshape(updates, [new, *rest]), axis=0)
    return op.Gather(rows, sources)
