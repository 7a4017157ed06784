"""What the lowerings share: sizes that may be dynamic, types, and the words of a refusal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxfix.graph.dtypes import BOOL, FLOAT, FLOATS, INT64, dtype_text
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.shapes.expr import Dim, Expr

END = 2**63 - 1  # of an axis, for a Slice
_TABLE_ELEMENTS = 1 << 23  # of a tensor that a rewrite makes up
_LARGEST = {
    TensorProto.FLOAT16: 65504.0,
    TensorProto.BFLOAT16: float.fromhex("0x1.fep127"),
    TensorProto.FLOAT: float(np.finfo(np.float32).max),
    TensorProto.DOUBLE: float(np.finfo(np.float64).max),
}

# What a rewrite has to know.


def constant(value: Value, what: str) -> list[Any]:
    """The elements of a setting, such as axes or pads, that has to be a constant."""
    if value.numbers is not None:
        return value.numbers
    return list(constant_array(value, what).ravel().tolist())


def constant_array(value: Value, what: str) -> NDArray[Any]:
    array = value.array()
    if array is not None:
        return array
    if value.numbers is not None:
        dtype = helper.tensor_dtype_to_np_dtype(value.dtype)
        return np.array(value.numbers, dtype).reshape(value.shape)  # type: ignore[arg-type]
    sizes = [item for item in value.fact.value or () if isinstance(item, Expr)]
    if value.name in value.builder.index.feeds:
        advice = f"; give it with --input-value {value.name}=..."
    elif sizes:
        advice = value.builder.pins(sizes[0])
    else:
        advice = "; add --fold, if that follows from constants"
    raise MisfitError(f"its {what} must be constant{advice}")


def fixed_shape(x: Value) -> list[int]:
    return [x.number(axis) for axis in range(x.rank)]


def axes_of_one(x: Value) -> list[int]:
    """What a Squeeze without axes drops."""
    return [axis for axis, size in enumerate(fixed_shape(x)) if size == 1]


def require_table(count: int) -> None:
    """Refuses a table or matrix that would cost too much memory."""
    if count > _TABLE_ELEMENTS:
        raise MisfitError(f"its rewrite needs a table of {count} elements, over {_TABLE_ELEMENTS}")


def position(x: Value, axis: int, added: int = 0) -> int:
    """The axis counted from the front, in `x` or in a result with more axes."""
    rank = x.rank + added
    if not -rank <= axis < rank:
        raise MisfitError(f"{x.label} has no axis {axis}")
    return axis % rank


# Types.


def is_float(x: Value) -> bool:
    return x.dtype in FLOATS


def require_float(x: Value) -> None:
    if not is_float(x):
        raise MisfitError(f"its rewrite is for floats, not for {dtype_text(x.dtype)}")


def largest(x: Value) -> float:
    """The largest finite number of its float type."""
    return _LARGEST[x.dtype]  # type: ignore[index]


def widened(x: Value) -> Value:
    """In float32 if it has 16 bits, whose squares and sums overflow or lose too much."""
    is_narrow = x.dtype in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return x.builder.cast(x, FLOAT) if is_narrow else x


def selected(condition: Value, a: Value, b: Value) -> Value:
    """Where, also for the types that onnxruntime has no Where for."""
    if a.dtype in (BOOL, TensorProto.INT16, TensorProto.UINT16, TensorProto.UINT64):
        return blended(condition, a, b)
    return a.builder.Where(condition, a, b)


def blended(condition: Value, a: Value, b: Value) -> Value:
    """Where without Where, for values that are finite."""
    op = a.builder
    if a.dtype == BOOL:
        return op.Or(op.And(condition, a), op.And(op.Not(condition), b))
    chosen = op.cast(condition, a.dtype)
    return a * chosen + b * (1 - chosen)


# Sizes.


def product(sizes: Sequence[Size]) -> Size:
    """With one multiplication for all the numbers."""
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Value):
            result = size if result == 1 else size * result
    return result


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else size.builder.Max(size, 0)


def total(values: Iterable[Value]) -> Value:
    return reduce(add, values)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    y = x.builder.like(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        y = x * y + coefficient
    return y


def elements(vector: Value) -> list[Size]:
    """Of an int64 list, each a number where it is proven."""
    items = vector.fact.value or [None] * vector.number(0)
    gather = vector.builder.Gather
    return [item if isinstance(item, int) else gather(vector, [i]) for i, item in enumerate(items)]


def dim_of(size: Size) -> Dim | None:
    """What is proven about it."""
    return size if isinstance(size, int) else size.fact.first


def arange(op: Builder, size: Size) -> Value:
    """0, 1, ... in int64."""
    if isinstance(size, int):
        require_table(size)
        return op.const(np.arange(size, dtype=np.int64))
    return op.Range(0, op.Squeeze(size, [0]), 1)


def from_front(index: Value, size: Size) -> Value:
    """Indices in int64, with the size added to negative ones."""
    op = index.builder
    index = op.cast(index, INT64)
    length = size if isinstance(size, int) else op.Squeeze(size, [0])
    return index + op.cast(op.Less(index, 0), INT64) * length


def reshape(x: Value, sizes: Sequence[Size]) -> Value:
    """Here a size of 0 means 0. The target is a constant wherever Reshape's 0 or -1 can say it."""
    op, dims = x.builder, list(map(dim_of, sizes))
    if tuple(dims) == x.fact.shape:
        return x
    numbers = [dim if isinstance(dim, int) else None for dim in dims]
    if 0 not in numbers:
        open_axes = [axis for axis, number in enumerate(numbers) if number is None]
        if all(dims[axis] is not None and dims[axis] == x.fact.dim(axis) for axis in open_axes):
            return op.Reshape(x, [number or 0 for number in numbers])
        if len(open_axes) == 1:
            return op.Reshape(x, [number or -1 for number in numbers])
    return op.Reshape(x, list(sizes), allowzero=1)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, so that it broadcasts along that axis."""
    trailing = rank - 1 - axis % rank
    return vector.builder.Reshape(vector, [-1] + [1] * trailing) if trailing else vector


def cut(x: Value, axis: int, start: Size, end: Size = END, step: int = 1) -> Value:
    return x.builder.Slice(x, [start], [end], [axis], None if step == 1 else [step])


def transposed(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else x.builder.Transpose(x, perm=list(order))


def swapped(x: Value, first: int, second: int) -> Value:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transposed(x, order)


def joined(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].builder.Concat(*parts, axis=axis)


def stacked(parts: Sequence[Value], axis: int) -> Value:
    return joined([part.builder.Unsqueeze(part, [axis]) for part in parts], axis)
