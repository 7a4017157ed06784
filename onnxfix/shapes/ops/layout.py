"""Operators that rearrange elements."""

from itertools import accumulate

import numpy as np

from onnxfix import limits
from onnxfix.shapes.algebra import ceildiv, floordiv
from onnxfix.shapes.call import Call, ConflictError, UnprovenError, plainest, replaced
from onnxfix.shapes.expr import Dim, lowest, total
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.rules import infers
from onnxfix.shapes.values import Values, element_count, flat, is_small, to_array


@infers("Transpose")
def transpose(call: Call) -> Fact:
    x, order = call.x, call.get("perm", [])
    if x.shape is None and order:
        return Fact(tuple(call.fresh() for _ in order))
    shape = call.shape()
    order = order or range(len(shape))[::-1]
    if sorted(order) != list(range(len(shape))):
        raise ConflictError(f"perm {order} does not fit {call.describe(0)}")
    value = x.value and flat(to_array(x.value, shape).transpose(order))
    return Fact(tuple(shape[axis] for axis in order), value)


@infers("Concat")
def concat(call: Call) -> Fact:
    ranked = [at for at, x in enumerate(call.inputs) if x.shape is not None]
    if not ranked:
        raise UnprovenError
    rank = len(call.shape(ranked[0]))
    axis = call.axis(call.get("axis"), rank)
    for position in ranked:
        if len(call.shape(position)) != rank:
            raise ConflictError(
                f"{call.describe(ranked[0])} and {call.describe(position)} differ in rank"
            )
    # onnxruntime does not compare an empty input with the others.
    filled = [position for position in ranked if 0 not in call.shape(position)] or ranked
    lengths = [call.shape(position)[axis] for position in ranked]
    length = total(lengths) if len(ranked) == len(call.inputs) else call.fresh()
    shape = tuple(length if at == axis else _shared(call, filled, at) for at in range(rank))
    return Fact(shape, _joined(call, shape, axis))


def _shared(call: Call, positions: list[int], axis: int) -> Dim:
    agreed = dict.fromkeys(call.same((positions[0], axis), (at, axis)) for at in positions)
    return plainest(*agreed)


def _joined(call: Call, shape: Shape, axis: int) -> Values | None:
    if all(x.value is None for x in call.inputs) or not is_small(shape):
        return None
    if not all(is_small(x.shape) for x in call.inputs):
        return None
    filled = [x for x in call.inputs if element_count(x.shape)]
    parts = [x.value or (None,) * (element_count(x.shape) or 0) for x in filled]
    if axis == 0 or not parts:
        return tuple(item for part in parts for item in part)
    arrays = [to_array(part, x.shape) for part, x in zip(parts, filled, strict=True)]
    return flat(np.concatenate(arrays, axis))


def chunk_sizes(length: Dim, count: int) -> list[Dim]:
    """What `num_outputs` means: the ceiling of an even share each, and the rest for the last."""
    chunk = ceildiv(length, count)
    return [chunk] * (count - 1) + [length - chunk * (count - 1)]


@infers("Split")
def split(call: Call) -> list[Fact]:
    shape = call.shape()
    axis = call.axis(call.get("axis", 0), len(shape))
    length, sizes = shape[axis], _split_sizes(call, shape[axis])
    if len(sizes) != len(call.node.outputs):
        count = len(call.node.outputs)
        raise ConflictError(
            f"it has {count} outputs, which is not the number of chunks it asks for"
        )
    known = [size for size in sizes if size is not None]
    covered = total(known) if len(known) == len(sizes) else length
    is_missed = isinstance(covered, int) and isinstance(length, int) and covered != length
    if is_missed or any(isinstance(size, int) and size < 0 for size in known):
        call.refuse((0, axis), f"which does not split into {sizes}")
    call.require(covered, "==", length)
    shapes = [replaced(shape, axis, call.or_fresh(size, 1)) for size in sizes]
    numbers = [size for size in sizes if isinstance(size, int)]
    if call.x.value is None or len(numbers) < len(sizes):
        return [Fact(shape) for shape in shapes]
    parts = np.split(to_array(call.x.value, shape), list(accumulate(numbers)), axis)
    return [Fact(shape, flat(part)) for shape, part in zip(shapes, parts, strict=False)]


def _split_sizes(call: Call, length: Dim) -> list[Dim | None]:
    count = len(call.node.outputs)
    if not count:
        raise UnprovenError
    if call.given(1, "split"):
        is_known = call.input(1).value is not None or "split" in call.attributes
        sizes: list[Dim | None] = call.dims(1, "split") if is_known else [None] * count
        stated = [size for size in sizes if size is not None and size != -1]
        if len(stated) != len(sizes) - 1:
            return sizes
        return [length - total(stated) if size in (None, -1) else size for size in sizes]
    if "num_outputs" in call.attributes or call.node.version >= 18:
        return [*chunk_sizes(length, count)] if call.get("num_outputs", count) == count else []
    return [floordiv(length, count)] * count


@infers("Expand")
def expand(call: Call) -> Fact:
    x, shape, target = call.x, call.shape(), call.sizes(1)
    if len(target) > limits.RANK or any(isinstance(dim, int) and dim < 0 for dim in target):
        raise UnprovenError
    call.inputs = [x, Fact(target)]  # so that a clash shows the target, not its own shape
    result = call.broadcast([shape, target])
    if x.value is None or not is_small(result):
        return Fact(result)
    return Fact(result, flat(np.broadcast_to(to_array(x.value, shape), [*map(lowest, result)])))


@infers("Tile")
def tile(call: Call) -> Fact:
    x, shape = call.x, call.shape()
    if call.given(2):
        raise UnprovenError  # opset 1 takes a count and an axis
    pairs = zip(shape, call.dims(1, count=len(shape)), strict=True)
    result = tuple(call.fresh(1) if times is None else dim * times for dim, times in pairs)
    counts = call.input(1).ints
    if x.value and counts and min(counts) >= 0 and is_small(result):
        return Fact(result, flat(np.tile(to_array(x.value, shape), counts)))
    return Fact(result)


@infers("Pad")
def pad(call: Call) -> Fact:
    dims = list(call.shape())
    listed = call.input(3).ints if call.given(3) else list(range(len(dims)))
    if listed is None:
        return Fact(tuple(call.fresh(1, 3) for _ in dims))
    pads = call.dims(1, "pads", 2 * len(listed))
    for axis, begin, end in zip(listed, pads[: len(listed)], pads[len(listed) :], strict=True):
        axis = call.axis(axis, len(dims))
        dims[axis] = call.fresh(1) if begin is None or end is None else dims[axis] + begin + end
    return Fact(tuple(dims), _padded_list(call, pads) if is_small(dims) else None)


def _padded_list(call: Call, pads: list[Dim | None]) -> Values | None:
    if call.x.value is None or call.get("mode", b"constant") != b"constant":
        return None
    fill = call.input(2).first if call.given(2) else call.get("value", 0.0) or 0
    match call.x.shape, pads:
        case [_], [int(begin), int(end)] if min(begin, end) >= 0:
            return (fill,) * begin + call.x.value + (fill,) * end
    return None


@infers("DepthToSpace")
def depth_to_space(call: Call) -> Fact:
    (batch, channels, height, width), block = call.shape(0, 4), call.positive("blocksize")
    call.need_multiple((0, 1), block * block)
    return Fact((batch, floordiv(channels, block * block), height * block, width * block))


@infers("SpaceToDepth")
def space_to_depth(call: Call) -> Fact:
    (batch, channels, *space), block = call.shape(0, 4), call.positive("blocksize")
    for axis in (2, 3):
        call.need_multiple((0, axis), block)
    return Fact((batch, channels * block * block, *(floordiv(dim, block) for dim in space)))
