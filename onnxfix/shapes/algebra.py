"""Floor division, min, max and broadcast of sizes, and what can be proven about their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce

from onnxfix.shapes.expr import (
    Atom,
    Dim,
    Expr,
    Monomial,
    applied,
    atoms,
    from_atom,
    highest,
    lowest,
    polynomial,
    product,
    symbols,
    terms_of,
    total,
)

_PROOF_DEPTH = 4
_SAMPLES = (0, 100_003)
_DIVISION_STEPS = 16


@lru_cache(maxsize=8192)
def floordiv(a: Dim, b: Dim) -> Dim:
    """For a divisor above 0."""
    if isinstance(b, Expr):
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        return _atom("floor", (a, b), min(lowest(a), 0), max(highest(a), 0))
    if b <= 0:
        raise ZeroDivisionError
    if isinstance(a, int):
        return a // b
    whole = polynomial({monomial: factor // b for monomial, factor in a.terms.items()})
    rest = polynomial({monomial: factor % b for monomial, factor in a.terms.items()})
    if isinstance(rest, int):
        return whole
    factors = [factor for monomial, factor in rest.terms.items() if monomial]
    if 2 * sum(factors) > b * len(factors):  # (3*n) // 4 is n - (n + 3) // 4
        return whole - floordiv(b - 1 - rest, b)
    common = math.gcd(b, rest.step)
    if common > 1:
        reduced = polynomial(
            {monomial: factor // common for monomial, factor in rest.terms.items()}
        )
        return whole + floordiv(reduced, b // common)
    for atom, factor in _linear_atoms(rest):
        if atom.kind == "floor" and factor == 1 and isinstance(inner := atom.args[1], int):
            return whole + floordiv(atom.args[0] + (rest - from_atom(atom)) * inner, inner * b)
    return whole + _atom("floor", (rest, b), rest.lo // b, rest.hi // b)


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


def _atom(kind: str, args: Sequence[Dim], lo: int, hi: int) -> Dim:
    return from_atom(Atom(kind, tuple(args), applied(kind, args), lo, hi))


@lru_cache(maxsize=8192)
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial that gives `a` when multiplied by `b`, if there is one."""
    if b == 0:
        return None
    quotient: Dim = 0
    lead, lead_factor = _leading_term(b)
    for _ in range(_DIVISION_STEPS):
        if a == 0:
            return quotient
        monomial, factor = _leading_term(a)
        rest = list(monomial)
        for atom in lead:
            if atom in rest:
                rest.remove(atom)
        if factor % lead_factor or len(rest) + len(lead) != len(monomial):
            return None
        step = polynomial({tuple(rest): factor // lead_factor})
        quotient, a = quotient + step, a - step * b
    return None


def _leading_term(dim: Dim) -> tuple[Monomial, int]:
    return max(terms_of(dim).items(), key=lambda term: (len(term[0]), [a.text for a in term[0]]))


def _linear_atoms(expr: Expr) -> list[tuple[Atom, int]]:
    return [(monomial[0], factor) for monomial, factor in expr.terms.items() if len(monomial) == 1]


def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is proven."""
    if highest(a) <= lowest(b):
        return True
    return not _has_counterexample(a, b) and _is_nonnegative(b - a, _PROOF_DEPTH)


@lru_cache(maxsize=8192)
def _has_counterexample(a: Dim, b: Dim) -> bool:
    """Most questions have the answer no, which a sample finds sooner than a proof fails."""
    for size in _SAMPLES:
        sizes = dict.fromkeys(symbols(a) | symbols(b), size)
        with suppress(ArithmeticError):
            if evaluate(a, sizes) > evaluate(b, sizes):
                return True
    return False


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is proven."""
    return at_most(a + 1, b) or at_most(b + 1, a)


@lru_cache(maxsize=8192)
def _is_nonnegative(dim: Dim, depth: int) -> bool:
    if lowest(dim) >= 0:
        return True
    if isinstance(dim, int) or dim.hi < 0 or not depth:
        return False
    compound = [term for term in _linear_atoms(dim) if term[0].args]
    return any(_holds_without(dim, atom, factor, depth - 1) for atom, factor in compound)


def _holds_without(dim: Expr, atom: Atom, factor: int, depth: int) -> bool:
    """Whether dim >= 0 follows once one of its atoms gives way to its arguments."""
    rest = dim - from_atom(atom) * factor
    if atom.kind != "floor":
        cases = (_is_nonnegative(rest + arg * factor, depth) for arg in atom.args)
        # The atom is one of its arguments. Where it is the most favourable one, any will do.
        is_favourable = atom.kind == ("max" if factor > 0 else "min")
        return any(cases) if is_favourable else all(cases)
    top, divisor = atom.args
    if isinstance(divisor, Expr):
        return False
    worst = top - (divisor - 1) if factor > 0 else top
    return _is_nonnegative(rest * divisor + worst * factor + divisor - 1, depth)


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


@lru_cache(maxsize=8192)
def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    def beats(x: Dim, y: Dim) -> bool:
        return at_most(x, y) if kind == "min" else at_most(y, x)

    if beats(a, b):
        return a
    if beats(b, a):
        return b
    kept: list[Dim] = []
    for dim in (*operands(kind, a), *operands(kind, b)):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    pick = min if kind == "min" else max
    return _combine(kind, kept, pick(map(lowest, kept)), pick(map(highest, kept)))


def operands(kind: str, dim: Dim) -> tuple[Dim, ...]:
    """The arguments if it is an atom of that kind, and else itself."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom and atom.kind == kind else (dim,)


def _combine(kind: str, args: list[Dim], lo: int, hi: int) -> Dim:
    if len(args) == 1:
        return args[0]
    return _atom(kind, sorted(args, key=lambda dim: (isinstance(dim, int), str(dim))), lo, hi)


def is_positive(dim: Dim) -> Dim:
    """1 where the dim is above 0, and else 0."""
    return minimum(maximum(dim, 0), 1)


def margins(condition: Dim) -> list[Dim]:
    """Dims that are all positive where a condition of 0 or 1 holds, and only there."""
    found = []
    for operand in operands("min", condition):
        clamped = operands("max", operand)
        if operand != 1:
            found.append(clamped[0] if clamped[1:] == (0,) else operand)
    return found


def select(condition: Dim, a: Dim, b: Dim) -> Dim:
    """`a` where the condition is 1, and `b` where it is 0."""
    return b + condition * (a - b)


@lru_cache(maxsize=8192)
def broadcast(a: Dim, b: Dim) -> Dim:
    """The size of a broadcast, where the two are equal or one of them is 1."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    pair = sorted((a, b), key=lambda dim: (len(dim.text), dim.text))
    for dim in pair:
        if _is_never_one(dim):
            return dim
    for dim, other in (pair, pair[::-1]):
        if _is_cut_from(other, dim) or _differs_only_when_empty(other, dim):
            return dim
    args = list({*operands("broadcast", a), *operands("broadcast", b)})
    return _combine("broadcast", args, max(0, min(a.lo, b.lo)), max(a.hi, b.hi))


def _is_never_one(dim: Expr) -> bool:
    return dim.lo > 1 or (dim.offset - 1) % dim.step != 0


def _is_cut_from(part: Expr, whole: Expr) -> bool:
    """As x[:512] is from x, which has length 1 only if x has."""
    bounds = set(operands("min", part))
    return whole in bounds and all(lowest(bound) > 1 for bound in bounds - {whole})


def _differs_only_when_empty(other: Expr, dim: Expr) -> bool:
    """Whether the two are equal unless `dim` is 0, as the length of x[-n:] is to n."""
    for atom in atoms(other):
        if atom.kind == "min" and atom.args[1:] == (1,) and atom.args[0] in _factors(dim):
            return substitute(other, {atom.text: 1}) == dim
    return False


def _factors(dim: Expr) -> list[Dim]:
    if len(dim.terms) > 1:
        return [dim]
    return [dim, *(from_atom(atom) for monomial in dim.terms for atom in monomial)]


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """With other dims for the symbols, or larger atoms, of these texts."""
    return _rebuilt(dim, values, _OPERATIONS)


def without_broadcasts(dim: Dim) -> Dim:
    def spelled(a: Dim, *others: Dim) -> Dim:
        # The largest, except that 0 with 1 gives 0.
        return reduce(maximum, others, a) * reduce(minimum, others, minimum(a, 1))

    return _rebuilt(dim, {}, _OPERATIONS | {"broadcast": spelled})


def _rebuilt(dim: Dim, values: Mapping[str, Dim], operations: dict[str, Callable[..., Dim]]) -> Dim:
    def of_atom(atom: Atom) -> Dim:
        if atom.text in values or not atom.args:
            return values.get(atom.text, from_atom(atom))
        return operations[atom.kind](*(_rebuilt(arg, values, operations) for arg in atom.args))

    terms = terms_of(dim).items()
    return total(product([factor, *map(of_atom, monomial)]) for monomial, factor in terms)


_OPERATIONS: dict[str, Callable[..., Dim]] = {
    "floor": floordiv,
    "min": lambda *args: reduce(minimum, args),
    "max": lambda *args: reduce(maximum, args),
    "broadcast": lambda *args: reduce(broadcast, args),
}


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """Raises ArithmeticError for sizes with which the model cannot run."""
    if isinstance(dim, int):
        return dim
    result = 0
    for monomial, factor in dim.terms.items():
        for atom in monomial:
            factor *= _evaluate_atom(atom, sizes)
        result += factor
    return result


def _evaluate_atom(atom: Atom, sizes: Mapping[str, int]) -> int:
    if atom.kind == "symbol":
        return sizes[atom.text]
    values = [evaluate(arg, sizes) for arg in atom.args]
    if atom.kind == "floor":
        if values[1] <= 0:
            raise ZeroDivisionError
        return values[0] // values[1]
    if atom.kind != "broadcast":
        return min(values) if atom.kind == "min" else max(values)
    stretched = set(values) - {1}
    if len(stretched) > 1 or min(values) < 0:
        raise ArithmeticError
    return stretched.pop() if stretched else 1
