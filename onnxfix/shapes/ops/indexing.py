"""Operators that pick elements."""

from typing import Any

from onnxfix.shapes.call import Call, UnprovenError, replaced
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Fact, Ramp
from onnxfix.shapes.rules import infers
from onnxfix.shapes.values import Values, flat, is_small, to_array


@infers("Gather")
def gather(call: Call) -> Fact:
    x, shape, indices = call.x, call.shape(), call.input(1).ints
    axis = call.axis(call.get("axis", 0), len(shape))
    result = (*shape[:axis], *call.shape(1), *shape[axis + 1 :])
    if indices:
        farthest = max(indices, key=_needed_length)
        call.need_at_least((0, axis), _needed_length(farthest), f"too short for index {farthest}")
    if not is_small(result) or (x.value is None and x.pattern is None):
        return Fact(result)
    if len(shape) == 1 and (picks := call.input(1).value) is not None:
        return Fact(result, tuple(_element(call, index) for index in picks))
    if x.value is None or not indices:
        return Fact(result)
    return Fact(result, flat(to_array(x.value, shape).take(indices, axis)))


def _needed_length(index: int) -> int:
    return index + 1 if index >= 0 else -index


def _element(call: Call, index: Any) -> Any:
    """Of the first input, which is a list."""
    x = call.x
    if x.value is not None and isinstance(index, int):
        return x.value[index] if _needed_length(index) <= len(x.value) else None
    if not isinstance(x.pattern, Ramp) or not isinstance(index, Dim):
        return None
    if call.at_most(index, -1):
        index += call.shape()[0]
    return x.pattern.start + x.pattern.step * index if call.is_size(index) else None


def _picked(call: Call) -> Values | None:
    """For a gather from a list."""
    picks = call.input(1).value
    if picks is None or call.rank() != 1:
        return None
    return tuple(_element(call, index) for index in picks)


@infers("GatherElements")
def gather_elements(call: Call) -> Fact:
    return Fact(call.shape(1), _picked(call))


@infers("GatherND")
def gather_nd(call: Call) -> Fact:
    *outer, depth = call.shape(1, least=1)
    if not isinstance(depth, int):
        raise UnprovenError
    return Fact((*outer, *call.shape()[call.get("batch_dims", 0) + depth :]), _picked(call))


@infers("Scatter ScatterElements ScatterND")
def scatter(call: Call) -> Fact:
    """Exporters write `shape[i] = n` this way."""
    x, indices = call.x, call.input(1).ints
    if x.value is None or indices is None or len(call.shape()) != 1:
        return Fact(x.shape)
    values = list(x.value)
    updates = call.input(2).value or [None] * len(indices)
    places = {index % len(values) for index in indices if _needed_length(index) <= len(values)}
    is_plain = len(places) == len(indices) == len(updates)
    if not is_plain or call.get("reduction", b"none") != b"none":
        return Fact(x.shape)
    for index, update in zip(indices, updates, strict=True):
        values[index] = update
    return Fact(x.shape, tuple(values))


@infers("TopK")
def top_k(call: Call) -> list[Fact]:
    shape = call.shape()
    axis = call.axis(call.get("axis", -1), len(shape))
    [count] = call.dims(1, "k", count=1)
    if isinstance(count, int):
        call.need_at_least((0, axis), count, f"too short for k = {count}")
    return [Fact(replaced(shape, axis, call.or_fresh(count, 1)))] * 2


@infers("NonZero")
def non_zero(call: Call) -> Fact:
    x = call.x
    rank = len(x.shape) if x.shape else call.fresh()  # runtimes disagree on a scalar
    if (numbers := x.numbers) is not None:
        places = tuple(at for at, item in enumerate(numbers) if item)
        return Fact((rank, len(places)), places if rank == 1 else None)
    if x.shape and x.pattern == Ramp(1, 0):  # how `arange` was exported before Range
        return Fact((rank, product(x.shape)))
    return Fact((rank, call.data_dependent()))


@infers("Compress")
def compress(call: Call) -> Fact:
    chosen = call.input(1).ints
    count = call.data_dependent(1) if chosen is None else _kept(call, chosen)
    if "axis" not in call.attributes:
        return Fact((count,))
    return Fact(replaced(call.shape(), call.axis(call.get("axis"), len(call.shape())), count))


def _kept(call: Call, chosen: list[int]) -> Dim:
    """A condition may be longer than the axis."""
    length = call.x.dim(call.get("axis", 0)) if "axis" in call.attributes else product(call.shape())
    return sum(chosen[:length]) if isinstance(length, int) else call.fresh()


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
