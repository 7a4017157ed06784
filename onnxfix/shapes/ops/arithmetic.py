"""What the elementwise operators do to single elements. None is "not known"."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnxfix.graph.dtypes import BOOL, INTEGERS
from onnxfix.shapes.algebra import (
    ceildiv,
    exact_quotient,
    floordiv,
    is_positive,
    margins,
    maximum,
    minimum,
    select,
)
from onnxfix.shapes.call import Call
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.values import Ratio

_EXACT_SCALE = 1024  # a float scale with a larger numerator or denominator may round
_EXACT_DIVISORS = {2**power for power in range(_EXACT_SCALE.bit_length())}


def as_dim(item: Any) -> Dim | None:
    if isinstance(item, float):
        return int(item) if item.is_integer() and abs(item) < 2**24 else None
    return item if isinstance(item, int | Expr) else None


def _as_exact(item: Any) -> Ratio | None:
    """As a fraction, if floats compute with it exactly: a small one over a power of two."""
    if isinstance(item, float) and math.isfinite(item) and as_dim(item) is None:
        top, bottom = item.as_integer_ratio()
        return Ratio(top, bottom) if max(abs(top), bottom) <= _EXACT_SCALE else None
    if isinstance(item, Ratio):
        return item if item.bottom in _EXACT_DIVISORS else None
    dim = as_dim(item)
    return None if dim is None else Ratio(dim, 1)


def _ratio(top: Dim, bottom: Dim) -> Dim | Ratio:
    quotient = exact_quotient(top, bottom)
    return Ratio(top, bottom) if quotient is None else quotient


def scaled(dim: Any, scale: Any) -> Dim | Ratio | None:
    """A product of floats, where they compute it exactly."""
    a, b = _as_exact(dim), _as_exact(scale)
    if not a or not b or 0 in (a.top, b.top):  # a product with 0 may be -0.0
        return None
    return _ratio(a.top * b.top, a.bottom * b.bottom)


def _lifted(
    on_numbers: Callable[[Any, Any], Any], on_dims: Callable[[Call, Dim, Dim], Any]
) -> Callable[[Call, Any, Any], Any]:
    def apply(call: Call, a: Any, b: Any) -> Any:
        if isinstance(a, int | float) and isinstance(b, int | float):
            return on_numbers(a, b)
        x, y = as_dim(a), as_dim(b)
        return None if x is None or y is None else on_dims(call, x, y)

    return apply


def _sized(call: Call, result: Dim, a: Dim, b: Dim) -> Dim:
    """Remember that a sum, product or quotient of sizes is not negative either."""
    if call.is_size(a) and call.is_size(b):
        call.note_sizes(result)
    return result


_plus = _lifted(lambda a, b: a + b, lambda call, a, b: _sized(call, a + b, a, b))
_times = _lifted(lambda a, b: a * b, lambda call, a, b: _sized(call, a * b, a, b))
_max = _lifted(max, Call.maximum)
_min = _lifted(min, Call.minimum)


def _are_fractions(a: Any, b: Any) -> bool:
    """Whether they are floats of which one follows a size."""
    kinds = {type(a), type(b)}
    return Ratio in kinds or kinds == {Expr, float}


def _add(call: Call, a: Any, b: Any) -> Any:
    if not _are_fractions(a, b):
        return _plus(call, a, b)
    x, y = _as_exact(a), _as_exact(b)
    return _ratio(x.top * y.bottom + y.top * x.bottom, x.bottom * y.bottom) if x and y else None


def _negate(call: Call, a: Any) -> Any:
    if isinstance(a, Ratio):
        return Ratio(-a.top, a.bottom)
    return None if a is None else -a


def _multiply(call: Call, a: Any, b: Any) -> Any:
    return scaled(a, b) if _are_fractions(a, b) else _times(call, a, b)


def _divide(call: Call, a: Any, b: Any) -> Any:
    if a is None or b is None or b == 0:
        return None
    if call.x.dtype in INTEGERS:
        return _truncated(call, as_dim(a), as_dim(b))
    if isinstance(a, float) and isinstance(b, float):
        return a / b
    x, y = _as_exact(a), _as_exact(b)
    if not x or not y or not call.at_most(1, y.top):
        return None
    return _ratio(x.top * y.bottom, x.bottom * y.top)


def _truncated(call: Call, a: Dim | None, b: Dim | None) -> Dim | None:
    """Integer division rounds towards 0."""
    if a is None or b is None or b == 0:
        return None
    if not call.is_size(b):
        return _truncated(call, -a, -b) if call.is_size(-b) else None
    if call.is_size(a):
        return _sized(call, floordiv(a, b), a, b)
    call.walker.facts.bounds.doubts.add(a)
    return floordiv(call.maximum(a, 0), b) - floordiv(call.maximum(-a, 0), b)


def _modulo(call: Call, a: Any, b: Any) -> Any:
    a, b = as_dim(a), as_dim(b)
    if call.x.dtype not in INTEGERS or a is None or b is None or b == 0:
        return None
    if call.get("fmod", 0) and not (call.is_size(a) and call.is_size(b)):
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a % b
    if not call.is_size(b):
        return None
    call.note_sizes(rest := a - floordiv(a, b) * b)
    return rest


def _power(call: Call, a: Any, b: Any) -> Any:
    if b == 2:
        return _multiply(call, a, a)
    if b == 0.5 and isinstance(a, float) and a >= 0 and math.sqrt(a).is_integer():
        return math.sqrt(a)
    return a if b == 1 else None


def _less_than(call: Call, a: Dim, b: Dim) -> Dim:
    if call.at_most(a + 1, b):
        return 1
    return 0 if call.at_most(b, a) else is_positive(b - a)


def _equal_to(call: Call, a: Dim, b: Dim) -> Dim:
    return minimum(_less_than(call, a - 1, b), _less_than(call, b - 1, a))


_equal = _lifted(lambda a, b: int(a == b), _equal_to)
_less = _lifted(lambda a, b: int(a < b), _less_than)
_less_or_equal = _lifted(lambda a, b: int(a <= b), lambda call, a, b: _less_than(call, a - 1, b))


def _not(item: Any) -> Dim | None:
    if not isinstance(item, Dim):
        return None
    match margins(item):
        case [margin]:
            return is_positive(1 - margin)
    return 1 - item


def _and(call: Call, a: Any, b: Any) -> Any:
    return 0 if 0 in (a, b) else _min(call, a, b)


def _or(call: Call, a: Any, b: Any) -> Any:
    return 1 if 1 in (a, b) else _max(call, a, b)


def _where(call: Call, which: Any, a: Any, b: Any) -> Any:
    if which == 1 or a == b:
        return a
    if which == 0:
        return b
    x, y = as_dim(a), as_dim(b)
    if not isinstance(which, Expr) or x is None or y is None:
        return None
    if margins(which) in ([y - x], [y - x + 1]):
        return minimum(x, y)
    if margins(which) in ([x - y], [x - y + 1]):
        return maximum(x, y)
    return _sized(call, select(which, x, y), x, y)


def _rounding(
    on_number: Callable[[float], int], on_ratio: Callable[[Dim, Dim], Dim]
) -> Callable[[Call, Any], Any]:
    def apply(call: Call, item: Any) -> Any:
        if isinstance(item, Ratio):
            return _sized(call, on_ratio(*item), *item)
        if isinstance(item, float) and math.isfinite(item):
            return math.copysign(on_number(item), item)
        return as_dim(item)

    return apply


floor = _rounding(math.floor, floordiv)


def cast(call: Call, item: Any, dtype: int) -> Any:
    if dtype == BOOL:
        return item if call.x.dtype == BOOL else _not(_equal(call, item, 0))
    if isinstance(item, Ratio) and dtype in INTEGERS:
        return _truncated(call, *item)
    if isinstance(item, Ratio):
        return item if dtype == call.x.dtype or _as_exact(item) else None
    if isinstance(item, float) and dtype in INTEGERS:
        return int(item) if math.isfinite(item) else None
    return item


OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "Sum": _add,
    "Sub": lambda call, a, b: _add(call, a, _negate(call, b)),
    "Mul": _multiply,
    "Div": _divide,
    "Mod": _modulo,
    "Pow": _power,
    "Max": _max,
    "Min": _min,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda call, a, b: _less(call, b, a),
    "LessOrEqual": _less_or_equal,
    "GreaterOrEqual": lambda call, a, b: _less_or_equal(call, b, a),
    "And": _and,
    "Or": _or,
    "Xor": lambda call, a, b: _where(call, a, _not(b), b),
    "Where": _where,
    "Not": lambda _, a: _not(a),
    "Neg": _negate,
    "Abs": lambda call, a: _max(call, a, _negate(call, a)),
    "Relu": lambda call, a: _max(call, 0, a),
    "Sign": lambda call, a: _add(call, _less(call, 0, a), _negate(call, _less(call, a, 0))),
    "Sqrt": lambda _, a: math.sqrt(a) if isinstance(a, float) and a >= 0 else None,
    "Reciprocal": lambda _, a: 1 / a if isinstance(a, float) and a else None,
    "Floor": floor,
    "Ceil": _rounding(math.ceil, ceildiv),
    "Round": lambda _, a: round(a, 0) if isinstance(a, float) else as_dim(a),
}
