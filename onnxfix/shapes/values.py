"""The elements of small tensors.

An element is a Dim, a float, a Ratio, or None where it is not known. A bool is a Dim that is 0
or 1. In a float tensor a Dim is a size that was cast, which is exact below 2**24. NaN and -0.0 are
left unknown, since they do not compare as they compute.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from onnxfix import limits
from onnxfix.graph.dtypes import BOOL, FLOAT, INTEGERS
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, Expr

Values = tuple[Any, ...]
FOLLOWED = dict.fromkeys([*INTEGERS, BOOL], limits.INTEGER_VALUES)
FOLLOWED |= dict.fromkeys([FLOAT, TensorProto.DOUBLE], limits.FLOAT_VALUES)
# onnxruntime computes float16 in float, so only constants are known, such as Resize's scales.
STORED = FOLLOWED | {TensorProto.FLOAT16: limits.FLOAT_VALUES}


class Ratio(NamedTuple):
    """A float that is one size over another. Only rounding makes a size of it again."""

    top: Dim
    bottom: Dim


def elements_of(array: NDArray[Any]) -> Values:
    items = array.ravel().tolist()
    if array.dtype.kind == "f":
        return tuple(map(_comparable, items))
    return tuple(map(int, items) if array.dtype.kind == "b" else items)


def _comparable(number: float) -> float | None:
    is_negative_zero = number == 0 and math.copysign(1, number) < 0
    return None if is_negative_zero or math.isnan(number) else number


def element_count(shape: Sequence[Dim] | None) -> int | None:
    """None unless every size is a number."""
    numbers = [dim for dim in shape or () if type(dim) is int]
    return None if shape is None or len(numbers) < len(shape) else math.prod(numbers)


def is_small(shape: Sequence[Dim] | None) -> bool:
    count = element_count(shape and [dim or 1 for dim in shape])
    return count is not None and count <= limits.INTEGER_VALUES


def to_array(values: Values, shape: Any) -> NDArray[Any]:
    return np.fromiter(values, object, len(values)).reshape(shape)


def flat(array: NDArray[Any]) -> Values:
    return tuple(array.ravel().tolist())


def stored_as(item: Any, dtype: int) -> Any:
    """The element as a tensor of that type holds it; None where it would overflow."""
    if isinstance(item, Expr):
        return item if _fits(item, dtype) else None
    if dtype in INTEGERS:
        low, high = INTEGERS[dtype]
        return item if type(item) is int and low <= item <= high else None
    if dtype == BOOL or not isinstance(item, int | float):
        return item
    try:
        rounded = struct.unpack("<f", struct.pack("<f", item))[0] if dtype == FLOAT else float(item)
    except (OverflowError, struct.error):
        return None
    # An integer above 2**53 is rounded twice on its way here.
    return None if isinstance(item, int) and abs(item) > 2**53 else _comparable(rounded)


def _fits(dim: Expr, dtype: int) -> bool:
    if len(dim.text) > limits.FORMULA_LENGTH:
        return False
    # A sum with a sentinel such as the largest int64 may wrap around.
    if any(abs(factor) > LARGEST_SIZE for factor in dim.terms.values()):
        return False
    if dtype not in INTEGERS:
        return True
    low, high = INTEGERS[dtype]
    return high >= min(dim.hi, LARGEST_SIZE) and low <= max(dim.lo, -LARGEST_SIZE)
