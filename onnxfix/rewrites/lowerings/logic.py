"""Comparisons, bools and bits."""

import math

from onnxfix.graph.dtypes import BOOL, INT32, INT64, INTEGERS
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, lowers
from onnxfix.rewrites.lowerings.common import blended, stacked, widened


@lowers("CastLike", EXACT)
def cast_like(op: Builder, x: Value, other: Value, **rounding: int | str) -> Value:
    return x if x.fact.dtype == other.dtype else op.Cast(x, to=other.dtype, **rounding)


@lowers("Greater", EXACT)
def greater(op: Builder, a: Value, b: Value) -> Value:
    return op.Less(b, a)


@lowers("Less", EXACT)
def less(op: Builder, a: Value, b: Value) -> Value:
    return op.Greater(b, a)


@lowers("GreaterOrEqual", EXACT)
def greater_or_equal(op: Builder, a: Value, b: Value) -> Value:
    if a.fact.dtype in INTEGERS:
        return op.Not(op.Less(a, b))
    return op.Or(op.Greater(a, b), op.Equal(a, b))  # both are false for NaN


@lowers("LessOrEqual", EXACT)
def less_or_equal(op: Builder, a: Value, b: Value) -> Value:
    return greater_or_equal(op, b, a)


@lowers("IsNaN", EXACT)
def is_nan(op: Builder, x: Value) -> Value:
    return op.Not(op.GreaterOrEqual(op.Abs(x), 0))  # to MNN and IREE, NaN is equal to itself


@lowers("IsInf", EXACT)
def is_inf(op: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wide = widened(x)
    if detect_negative and detect_positive:
        return op.Equal(op.Abs(wide), math.inf)
    if detect_negative or detect_positive:
        return op.Equal(wide, math.inf if detect_positive else -math.inf)
    return op.Less(wide, wide)


@lowers("Not", EXACT)
def not_(op: Builder, x: Value) -> Value:
    return op.Equal(op.cast(x, INT32), 0)


@lowers("And", EXACT)
def and_(op: Builder, a: Value, b: Value) -> Value:
    return op.cast(op.cast(a, INT32) * op.cast(b, INT32), BOOL)


@lowers("Or", EXACT)
def or_(op: Builder, a: Value, b: Value) -> Value:
    return op.cast(op.cast(a, INT32) + op.cast(b, INT32), BOOL)


@lowers("Xor", EXACT)
def xor(op: Builder, a: Value, b: Value) -> Value:
    return op.cast(op.cast(a, INT32) - op.cast(b, INT32), BOOL)


@lowers("Where", EXACT)
def where(op: Builder, condition: Value, a: Value, b: Value) -> Value:
    if _is_finite(a) and _is_finite(b):
        return blended(condition, a, b)
    # A product with zero would let through the NaN or infinity that was not chosen.
    shape = op.Shape(op.Expand(op.Expand(condition, op.Shape(a)), op.Shape(b)))
    both = stacked([op.Expand(b, shape), op.Expand(a, shape)], 0)
    choice = op.Unsqueeze(op.Expand(op.cast(condition, INT64), shape), [0])
    return op.Squeeze(op.GatherElements(both, choice, axis=0), [0])


def _is_finite(x: Value) -> bool:
    if x.fact.dtype == BOOL or x.fact.dtype in INTEGERS:
        return True
    return x.numbers is not None and all(map(math.isfinite, x.numbers))


@lowers("BitwiseNot", EXACT)
def bitwise_not(op: Builder, x: Value) -> Value:
    if x.dtype == BOOL:
        return op.Not(x)
    lowest, highest = INTEGERS[x.dtype]
    return (lowest + highest) - x


@lowers("BitwiseAnd BitwiseOr BitwiseXor", EXACT)
def bitwise(op: Builder, a: Value, b: Value) -> Value:
    """For bools, integers that were cast from bools, and BitwiseAnd with a mask of low bits."""
    name = op.lowered.op.removeprefix("Bitwise")
    if _is_bit(a) and _is_bit(b):
        return op.cast(op.several(name, 1, op.cast(a, BOOL), op.cast(b, BOOL))[0], a.dtype)
    for x, mask in ((a, b), (b, a)):
        if name == "And" and mask.numbers and all(_is_low_bits(n, mask) for n in mask.numbers):
            return op.Mod(x, mask + 1)
    raise MisfitError("its rewrite is only for bools, and for BitwiseAnd with a mask of low bits")


def _is_bit(x: Value) -> bool:
    if x.dtype == BOOL or (x.numbers is not None and set(x.numbers) <= {0, 1}):
        return True
    source = x.builder.scope.producer(x.name)
    return bool(source and source.op == "Cast" and x.builder.facts.input(source).dtype == BOOL)


def _is_low_bits(number: int, mask: Value) -> bool:
    return 0 <= number < INTEGERS[mask.dtype][1] and number & (number + 1) == 0
