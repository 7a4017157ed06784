"""Operators that rearrange elements."""

import numpy as np

from onnxfix import limits
from onnxfix.shapes.algebra import ceildiv, exact_quotient, floordiv, minimum
from onnxfix.shapes.call import Call, ConflictError, UnprovenError, infers, plainest, replaced
from onnxfix.shapes.expr import Dim, Expr, product
from onnxfix.shapes.facts import Fact
from onnxfix.shapes.symbols import readable
from onnxfix.shapes.values import flat, is_small, to_array


@infers("Reshape")
def reshape(call: Call) -> Fact:
    x, target = call.x, call.dims(1, "shape")
    copies_zero = not call.get("allowzero", 0)
    doubtful = [
        at for at, dim in enumerate(target) if copies_zero and _may_round_to_zero(call, dim)
    ]
    dims: list[Dim | None] = []
    for axis, dim in enumerate(target):
        if dim == 0 and copies_zero:
            dim = None if x.shape is None else x.shape[axis]
        elif dim is not None and dim != -1 and not call.is_size(dim):
            dim = None  # it may turn out to be -1
        elif axis in doubtful and -1 in target and dim and (copied := x.dim(axis)):
            dim = dim + copied * (1 - minimum(dim, 1))
        elif doubtful == [axis] and -1 not in target:
            dim = None  # the count of elements gives it
        dims.append(dim)
    open_axes = [axis for axis, dim in enumerate(dims) if dim is None or dim == -1]
    if x.shape is not None and len(open_axes) <= 1:
        closed = [dim for dim in dims if dim is not None and dim != -1]
        rest = _rest(call, list(x.shape), closed, bool(open_axes))
        dims = [rest if axis in open_axes else dim for axis, dim in enumerate(dims)]
    else:
        dims = [None if dim == -1 else dim for dim in dims]
    return Fact(tuple(call.or_fresh(dim, 1) for dim in dims), x.value)


def _may_round_to_zero(call: Call, dim: Dim | None) -> bool:
    """As n // 2 does at 1. A size that is 0 only where a tensor is empty is taken as it stands."""
    if not isinstance(dim, Expr) or dim.lo > 0 or "//" not in dim.text or call.x.shape is None:
        return False
    return dim not in call.walker.measured and exact_quotient(product(call.x.shape), dim) is None


def _rest(call: Call, source: list[Dim], target: list[Dim], is_open: bool) -> Dim | None:
    """The size that the one open axis gets."""
    differing = [
        (at, a, b) for at, (a, b) in enumerate(zip(source, target, strict=False)) if a != b
    ]
    for dim in [dim for dim in target if isinstance(dim, Expr)]:
        if dim in source:
            source.remove(dim)
            target.remove(dim)
    have, need = product(source), product(target)
    if (
        isinstance(have, int)
        and isinstance(need, int)
        and (need and have % need if is_open else have != need)
    ):
        wanted = ", ".join(str(item) for item in call.elements(1, "shape"))
        problem = (
            f"{have} elements do not divide by {need}"
            if is_open
            else f"{have} elements are not {need}"
        )
        for axis, size, other in () if is_open else differing[:1]:
            problem += (
                f", and axis {axis} is {readable(size)} where the target has {readable(other)}"
            )
        raise ConflictError(f"{call.describe(0)} does not fit the target [{wanted}]: {problem}")
    if not is_open:
        call.require(have, "==", need)
    return floordiv(have, need) if is_open and need != 0 else None


@infers("Flatten")
def flatten(call: Call) -> Fact:
    shape, axis = call.x.shape, call.get("axis", 1)
    if shape is None:
        return Fact((call.fresh(), call.fresh()))
    return Fact((product(shape[:axis]), product(shape[axis:])), call.x.value)


@infers("Squeeze")
def squeeze(call: Call) -> Fact:
    shape = call.shape()
    if not call.given(1, "axes"):
        if any(isinstance(dim, Expr) and dim.lo <= 1 for dim in shape):
            raise UnprovenError
        return Fact(tuple(dim for dim in shape if dim != 1), call.x.value)
    axes = {call.axis(axis, len(shape)) for axis in call.dims(1, "axes")}
    if not axes and not all(isinstance(dim, int) and dim != 1 for dim in shape):
        raise UnprovenError  # runtimes disagree on whether an empty list means all axes
    for axis in axes:
        if isinstance(shape[axis], int) and shape[axis] != 1:
            message = f"axis {axis} of {call.describe(0)} is {shape[axis]}, but it must be 1"
            raise ConflictError(message, axis=axis)
        call.require(shape[axis], "==", 1)
    return Fact(tuple(dim for axis, dim in enumerate(shape) if axis not in axes), call.x.value)


@infers("Unsqueeze")
def unsqueeze(call: Call) -> Fact:
    shape, listed = list(call.shape()), call.dims(1, "axes")
    rank = len(shape) + len(listed)
    if None in listed:
        return Fact(tuple(call.fresh(1) for _ in range(rank)))
    for axis in sorted(call.axis(axis, rank) for axis in listed):
        shape.insert(axis, 1)
    return Fact(tuple(shape), call.x.value)


@infers("Transpose")
def transpose(call: Call) -> Fact:
    x, order = call.x, call.get("perm")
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
    first = ranked[0]
    rank = len(call.shape(first))
    axis = call.axis(call.get("axis"), rank)
    for position in ranked:
        if len(call.shape(position)) != rank:
            raise ConflictError(
                f"{call.describe(first)} and {call.describe(position)} differ in rank"
            )
    # onnxruntime does not compare an empty input with the others.
    filled = [position for position in ranked if 0 not in call.shape(position)] or ranked
    dims = [
        0 if at == axis else plainest(*(call.same((filled[0], at), (p, at)) for p in filled))
        for at in range(rank)
    ]
    lengths = [call.shape(position)[axis] for position in ranked]
    length = sum(lengths) if len(ranked) == len(call.inputs) else call.fresh()
    shape = replaced(dims, axis, length)
    if all(x.value is None for x in call.inputs) or not is_small(shape):
        return Fact(shape)
    parts = [
        (None,) * int(np.prod(x.shape)) if x.value is None else x.value  # type: ignore[arg-type]
        for x in call.inputs
    ]
    if axis == 0:
        return Fact(shape, tuple(item for part in parts for item in part))
    arrays = [to_array(part, x.shape) for part, x in zip(parts, call.inputs, strict=True)]
    return Fact(shape, flat(np.concatenate(arrays, axis)))


def chunk_sizes(length: Dim, count: int) -> list[Dim]:
    """What `num_outputs` means: the ceiling of an even share each, and the rest for the last."""
    chunk = ceildiv(length, count)
    return [chunk] * (count - 1) + [length - chunk * (count - 1)]


@infers("Split")
def split(call: Call) -> list[Fact]:
    shape, count = call.shape(), len(call.node.outputs)
    axis = call.axis(call.get("axis", 0), len(shape))
    length = shape[axis]
    sizes: list[Dim | None] = [None] * count
    if call.given(1, "split"):
        known = call.input(1).value is not None or "split" in call.attributes
        sizes = call.dims(1, "split") if known else sizes
    elif "num_outputs" in call.attributes or call.node.version >= 18:
        sizes = [*chunk_sizes(length, count)] if call.get("num_outputs", count) == count else []
    else:
        sizes = [floordiv(length, count)] * count
    if len(sizes) != count:
        raise ConflictError(
            f"it has {count} outputs, which is not the number of chunks it asks for"
        )
    stated = [size for size in sizes if size is not None and size != -1]
    if call.given(1, "split") and len(stated) == count - 1:
        sizes = [size if size in stated else length - sum(stated) for size in sizes]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    missed = isinstance(total, int) and isinstance(length, int) and total != length
    if missed or any(isinstance(size, int) and size < 0 for size in sizes):
        raise ConflictError(
            f"axis {axis} of {call.describe(0)} is {length}, which does not split into {sizes}",
            axis=axis,
        )
    if total is not None:
        call.require(total, "==", length)
    values = call.x.value if len(shape) == 1 and all(type(s) is int for s in sizes) else None
    outputs = []
    for size in sizes:
        part = None
        if values is not None and isinstance(size, int):
            part, values = values[:size], values[size:]
        outputs.append(Fact(replaced(shape, axis, call.or_fresh(size, 1)), part))
    return outputs


@infers("Expand")
def expand(call: Call) -> Fact:
    x, shape = call.x, call.shape()
    target = tuple(call.or_fresh(dim, 1) for dim in call.dims(1))
    if len(target) > limits.RANK or any(isinstance(dim, int) and dim < 0 for dim in target):
        raise UnprovenError
    call.inputs = [x, Fact(target)]  # so that a clash shows the target, not its own shape
    result = call.broadcast([shape, target])
    if x.value is None or not is_small(result):
        return Fact(result)
    return Fact(result, flat(np.broadcast_to(to_array(x.value, shape), result)))  # type: ignore[arg-type]


@infers("Tile")
def tile(call: Call) -> Fact:
    x, shape = call.x, call.shape()
    repeats = call.dims(1) if call.input(1).value is not None else [None] * len(shape)
    pairs = zip(shape, repeats, strict=True)
    result = tuple(call.fresh(1) if times is None else dim * times for dim, times in pairs)
    if x.value and (counts := call.input(1).ints) and is_small(result):
        return Fact(result, flat(np.tile(to_array(x.value, shape), counts)))
    return Fact(result)


@infers("Pad")
def pad(call: Call) -> Fact:
    dims = list(call.shape())
    listed = call.input(3).ints if call.given(3) else list(range(len(dims)))
    if listed is None:
        return Fact(tuple(call.fresh(1, 3) for _ in dims))
    known = call.input(1).value is not None or "pads" in call.attributes
    pads = call.dims(1, "pads") if known else [None] * 2 * len(listed)
    for axis, begin, end in zip(listed, pads[: len(listed)], pads[len(listed) :], strict=True):
        axis = call.axis(axis, len(dims))
        dims[axis] = call.fresh(1) if begin is None or end is None else dims[axis] + begin + end
    return Fact(tuple(dims))


@infers("DepthToSpace SpaceToDepth")
def depth_and_space(call: Call) -> Fact:
    (batch, channels, *space), block = call.shape(), call.get("blocksize")
    if block <= 0 or len(space) != 2:
        raise UnprovenError
    divided = {1: block * block} if call.node.op == "DepthToSpace" else {2: block, 3: block}
    for axis, divisor in divided.items():
        if isinstance(dim := call.shape()[axis], int) and dim % divisor:
            message = (
                f"axis {axis} of {call.describe(0)} is {dim}, which does not divide by {divisor}"
            )
            raise ConflictError(message, axis=axis)
    if call.node.op == "DepthToSpace":
        return Fact((batch, floordiv(channels, block * block), *(dim * block for dim in space)))
    return Fact((batch, channels * block * block, *(floordiv(dim, block) for dim in space)))
