"""Operators that pick elements."""

import numpy as np

from onnxfix.shapes.algebra import at_most, ceildiv, maximum, minimum
from onnxfix.shapes.call import Call, ConflictError, UnprovenError, infers, replaced
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, product
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.values import flat, is_small, to_array


@infers("Gather")
def gather(call: Call) -> Fact:
    x, shape, indices = call.x, call.shape(), call.input(1).ints
    axis = call.axis(call.get("axis", 0), len(shape))
    result, length = (*shape[:axis], *call.shape(1), *shape[axis + 1 :]), shape[axis]
    for index in indices or ():
        if isinstance(length, int) and not -length <= index < length:
            message = f"axis {axis} of {call.describe(0)} is {length}, too short for index {index}"
            raise ConflictError(message, axis=axis)
    if x.value is None or indices is None or not is_small(result):
        return Fact(result)
    if len(shape) == 1:
        return Fact(result, tuple(x.value[index] for index in indices))
    return Fact(result, flat(to_array(x.value, shape).take(indices, axis)))


@infers("GatherElements")
def gather_elements(call: Call) -> Fact:
    return Fact(call.shape(1))


@infers("GatherND")
def gather_nd(call: Call) -> Fact:
    *outer, depth = call.shape(1)
    if not isinstance(depth, int):
        raise UnprovenError
    return Fact((*outer, *call.shape()[call.get("batch_dims", 0) + depth :]))


@infers("Slice")
def slice_(call: Call) -> Fact:
    x, dims = call.x, list(call.shape())
    try:
        starts, ends = call.dims(1, "starts"), call.dims(2, "ends")
        listed = call.dims(3, "axes") if call.given(3, "axes") else range(len(starts))
        axes = [call.axis(axis, len(dims)) for axis in listed]
        steps = call.dims(4) if call.given(4) else [1] * len(starts)
    except UnprovenError:
        return Fact(tuple(call.fresh(1, 2, 3, 4) for _ in dims))
    picks: dict[int, slice] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length = dims[axis]
        if start is None or end is None or not isinstance(step, int):
            dims[axis] = call.fresh(1, 2, 4)
        elif step < 0 and isinstance(end, int) and end >= LARGEST_SIZE:
            dims[axis] = call.fresh()  # nothing by the spec, but onnxruntime runs to the start
        elif isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
            picks[axis] = slice(max(start, -length), end, step)
            dims[axis] = len(range(length)[picks[axis]])
        else:
            dims[axis] = call.or_fresh(_slice_length(call, length, start, end, step))
    if x.value is None or len(picks) < len(axes):
        return Fact(tuple(dims))
    chosen = tuple(picks.get(axis, np.s_[:]) for axis in range(len(dims)))
    return Fact(tuple(dims), flat(to_array(x.value, x.shape)[chosen]))


def _slice_length(call: Call, length: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    call.note_sizes(length)
    first, last = _position(call, length, start), _position(call, length, end)
    if first is None or last is None or not step:
        return None
    if step < 0:
        # Backwards, the start is clamped to [0, length - 1] and the end to [-1, length - 1].
        first, last = maximum(last, -1) + 1, maximum(first, 0) + 1
    elif first != 0 and not call.is_size(first):
        first = maximum(first, 0)
    if first == 0 and (last == length or at_most(length, last)):
        span = length
    elif first == 0 and call.is_size(last):
        span = minimum(last, length)
    else:
        span = minimum(last - first, length - first)
        span = span if call.is_size(span) else maximum(span, 0)
    return ceildiv(span, abs(step))


def _position(call: Call, length: Dim, index: Dim) -> Dim | None:
    """The index counted from the front, not yet clamped."""
    if isinstance(index, int):
        if abs(index) >= LARGEST_SIZE:
            return length if index > 0 else -1
        return index if index >= 0 else length + index
    if call.is_size(index):
        return index
    return length + index if at_most(index, -1) else None


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape = call.shape()
    axis = call.axis(call.get("axis", -1), len(shape))
    known = call.input(1).value is not None or "k" in call.attributes
    count = call.dims(1, "k")[0] if known else None
    if isinstance(count, int) and at_most(shape[axis] + 1, count):
        message = f"axis {axis} of {call.describe(0)} is {shape[axis]}, too short for k = {count}"
        raise ConflictError(message, axis=axis)
    return [Fact(replaced(shape, axis, call.or_fresh(count, 1)))] * 2


@infers("NonZero")
def non_zero(call: Call) -> Fact:
    x = call.x
    rank = len(x.shape) if x.shape else call.fresh()  # runtimes disagree on a scalar
    return Fact((rank, call.data_dependent() if x.ints is None else sum(map(bool, x.ints))))


@infers("Compress")
def compress(call: Call) -> Fact:
    count = call.data_dependent(1)
    if "axis" not in call.attributes:
        return Fact((count,))
    return Fact(replaced(call.shape(), call.axis(call.get("axis"), len(call.shape())), count))


@infers("Unique")
def unique(call: Call) -> list[Fact]:
    count, shape = call.data_dependent(), call.shape()
    if "axis" not in call.attributes:
        values, inverse = Fact((count,)), product(shape)
    else:
        axis = call.axis(call.get("axis"), len(shape))
        values, inverse = Fact(replaced(shape, axis, count)), shape[axis]
    return [values, Fact((count,)), Fact((inverse,)), Fact((count,))]


@infers("NonMaxSuppression")
def non_max_suppression(call: Call) -> Fact:
    return Fact((call.data_dependent(1), 3))
