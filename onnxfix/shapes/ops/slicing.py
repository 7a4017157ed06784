"""Slice."""

from onnxfix.shapes.algebra import ceildiv, is_positive, minimum, select
from onnxfix.shapes.call import Call, UnprovenError
from onnxfix.shapes.expr import LARGEST_SIZE, Dim
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.rules import infers
from onnxfix.shapes.values import flat, to_array


@infers("Slice")
def slice_(call: Call) -> Fact:
    x, dims = call.x, list(call.shape())
    try:
        starts = call.dims(1, "starts")
        count = len(starts)
        ends = call.dims(2, "ends", count)
        listed = call.dims(3, "axes", count) if call.given(3, "axes") else range(count)
        axes = [call.axis(axis, len(dims)) for axis in listed]
        steps = call.dims(4, count=count) if call.given(4) else [1] * count
    except UnprovenError:
        return Fact(tuple(call.fresh(1, 2, 3, 4) for _ in dims))
    picks: dict[int, slice] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = dims[axis]
        if start is None or end is None or not isinstance(step, int) or not step:
            dims[axis] = call.fresh(1, 2, 4)
        elif step < 0 and isinstance(end, int) and end >= LARGEST_SIZE:
            dims[axis] = call.disputed()  # nothing by the spec, but onnxruntime runs to the start
        elif isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
            picks[axis] = slice(max(start, -length), end, step)
            dims[axis] = len(range(length)[picks[axis]])
        else:
            call.note_sizes(length)
            dims[axis] = _length(call, length, start, end, step)
    if x.value is None or len(picks) < len(axes) or not dims:
        return Fact(tuple(dims))
    chosen = tuple(picks.get(axis, slice(None)) for axis in range(len(dims)))
    return Fact(tuple(dims), flat(to_array(x.value, x.shape)[chosen]))


def _length(call: Call, length: Dim, start: Dim, end: Dim, step: int) -> Dim:
    counts = [
        (is_start * is_end, ceildiv(_span(call, length, first, last, step), abs(step)))
        for is_start, first in _positions(call, length, start)
        for is_end, last in _positions(call, length, end)
    ]
    result = counts[0][1]
    for condition, count in counts[1:]:
        result = select(condition, count, result)
    return result


def _positions(call: Call, length: Dim, index: Dim) -> list[tuple[Dim, Dim]]:
    """The index counted from the front and not yet clamped, for each sign that it may have.

    Each comes with the condition under which it holds.
    """
    if isinstance(index, int) and abs(index) >= LARGEST_SIZE:
        return [(1, length if index > 0 else -1)]
    if call.is_size(index):
        return [(1, index)]
    if call.at_most(index, -1):
        return [(1, length + index)]
    if call.at_most(index, 0):  # x[-n:] is all of x where n is 0
        is_negative = minimum(-index, 1)
        return [(1 - is_negative, 0), (is_negative, length + index)]
    is_negative = is_positive(-index)
    return [(1 - is_negative, index), (is_negative, length + index)]


def _span(call: Call, length: Dim, first: Dim, last: Dim, step: int) -> Dim:
    if step < 0:
        # Backwards, the start is clamped to [0, length - 1] and the end to [-1, length - 1].
        first, last = call.maximum(last, -1) + 1, call.maximum(first, 0) + 1
    if call.at_most(length, last) and not call.is_size(first):
        return call.maximum(call.minimum(length - first, length), 0)
    first = call.maximum(first, 0)
    return call.maximum(call.minimum(last - first, length - first), 0)
