"""The elements of small tensors.

An element is a Dim, a float, a Ratio, or None where it is not known. A bool is 0 or 1. In a float
tensor a Dim is a size that was cast, which is exact below 2**24.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxfix import limits
from onnxfix.graph.dtypes import BOOL, FLOAT, INTEGERS, NUMPY
from onnxfix.graph.weights import Weights
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, Expr

Values = tuple[Any, ...]
FOLLOWED = dict.fromkeys([*INTEGERS, BOOL], limits.INTEGER_VALUES)
FOLLOWED |= dict.fromkeys([FLOAT, TensorProto.DOUBLE], limits.FLOAT_VALUES)


class Ratio(NamedTuple):
    """A float that is a size over a number. Only rounding makes a size of it again."""

    top: Dim
    bottom: int


def constant_values(
    tensor: TensorProto, weights: Weights
) -> tuple[tuple[int, ...] | None, Values | None, int]:
    """The shape, elements and type of a constant."""
    dtype, dims = tensor.data_type, tuple(tensor.dims[:])
    if len(dims) > limits.RANK or (dims and min(dims) < 0):
        return None, None, dtype
    array = weights.array(tensor) if math.prod(dims) <= FOLLOWED.get(dtype, -1) else None
    if array is None:
        return dims, None, dtype
    return dims, tuple((array.astype(int) if dtype == BOOL else array).ravel().tolist()), dtype


def is_small(shape: Sequence[Dim] | None) -> bool:
    numbers = [max(dim, 1) for dim in shape or () if type(dim) is int]
    if shape is None or len(numbers) < len(shape):
        return False
    return math.prod(numbers) <= limits.INTEGER_VALUES


def to_array(values: Values, shape: Any) -> NDArray[Any]:
    return np.fromiter(values, object, len(values)).reshape(shape)


def flat(array: NDArray[Any]) -> Values:
    return tuple(array.ravel().tolist())


def stored_as(item: Any, dtype: int) -> Any:
    """The element as a tensor of that type holds it; None where it would overflow."""
    if isinstance(item, Expr):
        wide = dtype not in INTEGERS or (item.lo >= 0 or INTEGERS[dtype][0] < 0)
        wide = wide and dtype != BOOL and INTEGERS.get(dtype, (0, LARGEST_SIZE))[1] >= LARGEST_SIZE
        # A sum with a sentinel such as the largest int64 may wrap around.
        fits = all(abs(factor) <= LARGEST_SIZE for factor in item.terms.values())
        return item if wide and fits and len(item.text) <= limits.FORMULA_LENGTH else None
    if dtype in INTEGERS:
        low, high = INTEGERS[dtype]
        return item if type(item) is int and low <= item <= high else None
    if dtype != BOOL and isinstance(item, int | float):
        with np.errstate(over="ignore"):
            return float(NUMPY[dtype].type(item))
    return item
