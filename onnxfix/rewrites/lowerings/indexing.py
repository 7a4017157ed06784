"""Masks and lookups, as comparisons of ranges and as plain Gathers."""

from onnxfix.graph.dtypes import FLOAT, INT64
from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    END,
    along,
    arange,
    cut,
    from_front,
    is_float,
    joined,
    position,
    product,
    reshape,
    selected,
    swapped,
    total,
    widened,
)

_MOST_SLICES = 64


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
    return op.Gather(reshape(x, [product(op.sizes(x))]), element_numbers(x, indices, axis))


@lowers("GatherND", EXACT)
def gather_nd(op: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    sizes, depth = op.sizes(x), batch_dims + indices.number(-1)
    rows = reshape(x, [product(sizes[:depth]), *sizes[depth:]])
    return op.Gather(rows, row_numbers(x, indices, batch_dims))


def element_numbers(x: Value, indices: Value, axis: int) -> Value:
    """Which elements of `x` the indices of a GatherElements mean, counted through all axes."""
    op, axis = x.builder, position(x, axis)
    sizes = op.sizes(x)
    places = [along(arange(op, size), at, x.rank) for at, size in enumerate(op.sizes(indices))]
    places[axis] = from_front(indices, sizes[axis])
    return _flat_index(places, sizes)


def row_numbers(x: Value, indices: Value, batch_dims: int) -> Value:
    """The same for a GatherND, counted through the axes that it indexes."""
    op, rank = x.builder, indices.rank - 1
    sizes = op.sizes(x)[: batch_dims + indices.number(-1)]
    places = [along(arange(op, size), at, rank) for at, size in enumerate(sizes[:batch_dims])]
    for at, size in enumerate(sizes[batch_dims:]):
        places.append(from_front(op.Gather(indices, at, axis=rank), size))
    return _flat_index(places, sizes)


def _flat_index(places: list[Value], sizes: list[Size]) -> Value:
    terms = []
    for axis, place in enumerate(places):
        stride = product(sizes[axis + 1 :])
        if isinstance(stride, Value):
            terms.append(place * place.builder.Squeeze(stride, [0]))
        else:
            terms.append(place if stride == 1 else place * stride)
    return total(terms)


@lowers("Gather", EXACT)
def gather(op: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value | None:
    """A few constant indices only, each as a Slice."""
    chosen = indices.numbers or []
    if not 0 < len(chosen) <= _MOST_SLICES or indices.rank > 1:
        return None
    parts = joined([cut(x, axis, at, END if at == -1 else at + 1) for at in chosen], axis)
    return parts if indices.rank else op.Squeeze(parts, [axis])
