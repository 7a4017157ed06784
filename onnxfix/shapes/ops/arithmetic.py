"""What the elementwise operators do to single elements. None is "not known"."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from onnxfix.graph.dtypes import BOOL, INTEGERS
from onnxfix.shapes.algebra import at_most, ceildiv, differ, floordiv, maximum, minimum
from onnxfix.shapes.call import Call
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.values import Ratio

_EXACT_SCALE = 1024  # a float scale with a larger numerator or denominator may round


def as_dim(item: Any) -> Dim | None:
    if isinstance(item, float):
        return int(item) if item.is_integer() and abs(item) < 2**24 else None
    return item if isinstance(item, int | Expr) else None


def scaled(dim: Dim, scale: float) -> Dim | Ratio | None:
    """A size times a float, where floats compute that exactly."""
    if not math.isfinite(scale):
        return None
    top, bottom = scale.as_integer_ratio()
    if max(abs(top), bottom) > _EXACT_SCALE:
        return None
    return dim * top if bottom == 1 else Ratio(dim * top, bottom)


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


_add = _lifted(lambda a, b: a + b, lambda call, a, b: _sized(call, a + b, a, b))
_times = _lifted(lambda a, b: a * b, lambda call, a, b: _sized(call, a * b, a, b))
_max = _lifted(max, lambda call, a, b: b if a == 0 and call.is_size(b) else maximum(a, b))
_min = _lifted(min, lambda _, a, b: minimum(a, b))


def _multiply(call: Call, a: Any, b: Any) -> Any:
    for dim, scale in ((a, b), (b, a)):
        if isinstance(dim, Expr) and isinstance(scale, float):
            return scaled(dim, scale)
    return _times(call, a, b)


def _divide(call: Call, a: Any, b: Any) -> Any:
    if isinstance(a, float) and isinstance(b, float):
        return a / b if b else None
    a, b = as_dim(a), as_dim(b)
    if a is None or b is None or b == 0:
        return None
    if call.x.dtype not in INTEGERS:
        return Ratio(a, b) if isinstance(b, int) and b > 0 else None
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a * b >= 0 else -(-a // b)  # integer division truncates
    if not call.is_size(b):
        return None
    if call.is_size(a):
        return _sized(call, floordiv(a, b), a, b)
    return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)


def _modulo(call: Call, a: Any, b: Any) -> Any:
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
    return _multiply(call, a, a) if b == 2 else a if b == 1 else None


def _less_than(call: Call, a: Dim, b: Dim) -> int | None:
    if at_most(a + 1, b) or (isinstance(a, int) and a < 0 and call.is_size(b)):
        return 1
    return 0 if at_most(b, a) or (isinstance(b, int) and b <= 0 and call.is_size(a)) else None


def _equal_to(call: Call, a: Dim, b: Dim) -> int | None:
    if a == b:
        return 1
    return 0 if differ(a, b) or _less_than(call, a, b) or _less_than(call, b, a) else None


_less = _lifted(lambda a, b: int(a < b), _less_than)
_less_or_equal = _lifted(lambda a, b: int(a <= b), lambda call, a, b: _not(_less(call, b, a)))


def _not(item: Any) -> int | None:
    return None if item is None else int(not item)


def _rounding(
    on_number: Callable[[float], int], on_ratio: Callable[[Dim, Dim], Dim]
) -> Callable[[Call, Any], Any]:
    def apply(call: Call, item: Any) -> Any:
        if isinstance(item, Ratio):
            return _sized(call, on_ratio(*item), *item)
        return on_number(item) if isinstance(item, float) and math.isfinite(item) else as_dim(item)

    return apply


floor = _rounding(math.floor, floordiv)


def cast(call: Call, item: Any, dtype: int) -> Any:
    if dtype == BOOL:
        return _not(OPERATIONS["Equal"](call, item, 0))
    if isinstance(item, Ratio):
        return floor(call, item) if dtype in INTEGERS and call.is_size(item.top) else None
    if isinstance(item, float) and dtype in INTEGERS:
        return int(item) if math.isfinite(item) else None
    return item


OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "Sum": _add,
    "Sub": _lifted(lambda a, b: a - b, lambda _, a, b: a - b),
    "Mul": _multiply,
    "Div": _divide,
    "Mod": _modulo,
    "Pow": _power,
    "Max": _max,
    "Min": _min,
    "Equal": _lifted(lambda a, b: int(a == b), _equal_to),
    "Less": _less,
    "Greater": lambda call, a, b: _less(call, b, a),
    "LessOrEqual": _less_or_equal,
    "GreaterOrEqual": lambda call, a, b: _less_or_equal(call, b, a),
    "And": lambda _, a, b: 0 if 0 in (a, b) else a and b,
    "Or": lambda _, a, b: 1 if 1 in (a, b) else None if None in (a, b) else 0,
    "Xor": lambda _, a, b: None if None in (a, b) else int(a != b),
    "Where": lambda _, which, a, b: a if which or a == b else None if which is None else b,
    "Not": lambda _, a: _not(a),
    "Neg": lambda call, a: _times(call, a, -1),
    "Abs": lambda call, a: _max(call, a, _times(call, a, -1)),
    "Relu": lambda call, a: _max(call, 0, a),
    "Sqrt": lambda _, a: math.sqrt(a) if isinstance(a, float) and a >= 0 else None,
    "Reciprocal": lambda _, a: 1 / a if isinstance(a, float) and a else None,
    "Floor": floor,
    "Ceil": _rounding(math.ceil, ceildiv),
    "Round": lambda _, a: round(a, 0) if isinstance(a, float) else as_dim(a),
}
