"""Elementwise arithmetic, and Gemm."""

from functools import reduce

from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import APPROXIMATE, EXACT, ROUNDING, lowers, reforms
from onnxfix.rewrites.lowerings.common import (
    constant,
    is_float,
    require_float,
    selected,
    swapped,
    total,
    widened,
)

_HIGHEST_POWER = 8  # that is written as products


def _is_unsigned(x: Value) -> bool:
    return x.dtype in INTEGERS and INTEGERS[x.dtype][0] == 0


@lowers("Gemm", ROUNDING)
def gemm(
    op: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if not (alpha.is_integer() and beta.is_integer()):
        require_float(a)
    if transA and a.rank > 1:
        a = swapped(a, -2, -1)
    y = a @ (op.Transpose(b, perm=[1, 0]) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c and beta:
        return y + (c if beta == 1 else c * beta)
    return y


@lowers("Sum", ROUNDING)
def sum_(op: Builder, *terms: Value) -> Value:
    return total(terms)


@lowers("Mean", ROUNDING)
def mean(op: Builder, *terms: Value) -> Value:
    return op.cast(total(map(widened, terms)) / len(terms), terms[0].dtype)


@reforms("variadic", "Max Min", EXACT, lambda patch: len(patch.inputs) != 2)
def in_pairs(op: Builder, patch: Patch) -> Value | None:
    """Other than two inputs."""
    return reduce(lambda a, b: op.again(patch, a, b)[0], patch.inputs)


@lowers("Max Min", EXACT)
def extreme(op: Builder, *values: Value) -> Value:
    beats = op.Greater if op.lowered.op == "Max" else op.Less

    def better(a: Value, b: Value) -> Value:
        wins = op.Or(beats(a, b), op.IsNaN(a)) if is_float(a) else beats(a, b)
        return selected(wins, a, b)

    return reduce(better, values)


@lowers("Neg", EXACT)
def neg(op: Builder, x: Value) -> Value:
    return x * -1


@lowers("Sub", EXACT)
def sub(op: Builder, a: Value, b: Value) -> Value:
    return a + (b * INTEGERS[b.dtype][1] if _is_unsigned(b) else -b)  # which wraps around to -b


@lowers("Abs", EXACT)
def abs_(op: Builder, x: Value) -> Value:
    if _is_unsigned(x):
        return x
    return selected(op.Greater(x, 0), x, 0 - x)  # unlike Neg, this gives no negative zero


@lowers("Sign", EXACT)
def sign(op: Builder, x: Value) -> Value:
    capped = selected(op.Greater(x, 0), op.like(1, x), x)
    return capped if _is_unsigned(x) else selected(op.Less(x, 0), op.like(-1, x), capped)


@lowers("Reciprocal", ROUNDING)
def reciprocal(op: Builder, x: Value) -> Value:
    return 1 / x


@lowers("Ceil", EXACT)
def ceil(op: Builder, x: Value) -> Value:
    return -op.Floor(-x)


@lowers("Floor", EXACT)
def floor(op: Builder, x: Value) -> Value:
    return -op.Ceil(-x)


@lowers("Round", EXACT)
def round_(op: Builder, x: Value) -> Value:
    below = op.Floor(x)
    rest, is_odd = x - below, op.Greater(below, op.Floor(below * 0.5) * 2)
    goes_up = op.Or(op.Greater(rest, 0.5), op.And(op.Equal(rest, 0.5), is_odd))
    return below + op.cast(goes_up, x.dtype)


@lowers("Pow", ROUNDING)
def pow_(op: Builder, x: Value, exponent: Value) -> Value:
    """For a constant exponent: a whole number up to 8, or a half."""
    powers = constant(exponent, "exponent")
    if len(powers) != 1 or abs(powers[0]) not in (0.5, *range(1, _HIGHEST_POWER + 1)):
        raise MisfitError(f"its exponent is not one whole number up to {_HIGHEST_POWER}, or 0.5")
    (power,), base = powers, widened(x)
    if power < 1:
        require_float(x)
    if exponent.rank and exponent.rank > x.rank:
        base = op.Unsqueeze(base, list(range(exponent.rank - x.rank)))
    y = op.Sqrt(base) if abs(power) == 0.5 else reduce(op.Mul, [base] * int(abs(power)))
    return op.cast(1 / y if power < 0 else y, x.dtype)


@lowers("Expm1", ROUNDING)
def expm1(op: Builder, x: Value) -> Value:
    wide = widened(x)
    return op.cast(op.Tanh(wide * 0.5) * (op.Exp(wide) + 1), x.dtype)  # nothing cancels near 0


@lowers("Log1p", ROUNDING)
def log1p(op: Builder, x: Value) -> Value:
    wide = widened(x)
    rounded = wide + 1
    y, excess = op.Log(rounded), (rounded - 1 - wide) / rounded
    return op.cast(op.Where(op.Less(op.Abs(wide), 0.5), y - excess, y), x.dtype)


def _is_floored_on_floats(patch: Patch) -> bool:
    return not patch.get("fmod") and patch.fact().dtype not in INTEGERS


@reforms("floored_mod", "Mod", EXACT, _is_floored_on_floats)
def floored_mod(op: Builder, patch: Patch) -> Value:
    """`fmod=0` on floats, which came with opset 28."""
    a, b = patch.required(0), patch.required(1)
    return _with_sign_of(op.Mod(a, b, fmod=1), b)


@lowers("Mod", EXACT)
def mod(op: Builder, a: Value, b: Value, *, fmod: int = 0) -> Value:
    """Approximate for floats, where the quotient may round to the next whole number."""
    if is_float(a):
        op.loosen(APPROXIMATE)
        times = op.Sign(a / b) * op.Floor(op.Abs(a / b))
        rest = op.Where(op.Equal(times, 0), a, a - times * b)  # b may be infinite
    else:
        rest = a - a / b * b
    return rest if fmod or _is_unsigned(a) else _with_sign_of(rest, b)


def _with_sign_of(rest: Value, divisor: Value) -> Value:
    op = rest.builder
    if divisor.numbers and min(divisor.numbers) > 0:
        is_opposed = op.Less(rest, 0)
    else:
        is_opposed = op.Less(op.Sign(rest) * op.Sign(divisor), 0)
    return selected(is_opposed, rest + divisor, rest)
