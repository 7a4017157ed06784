"""Floor division, min, max and broadcast of sizes, and what can be proven about their order."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache

from onnxfix.shapes.expr import (
    Atom,
    Dim,
    Expr,
    Monomial,
    from_atom,
    highest,
    lowest,
    polynomial,
    terms_of,
)

_PROOF_DEPTH = 4
_DIVISION_STEPS = 16


@lru_cache(maxsize=8192)
def floordiv(a: Dim, b: Dim) -> Dim:
    """For a divisor above 0."""
    if isinstance(b, Expr):
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        text = f"{_grouped(a)} // {_grouped(b)}"
        return from_atom(Atom("floor", (a, b), text, min(lowest(a), 0), max(highest(a), 0)))
    if isinstance(a, int):
        return a // b
    whole = polynomial({monomial: factor // b for monomial, factor in a.terms.items()})
    rest = polynomial({monomial: factor % b for monomial, factor in a.terms.items()})
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, rest.step)
    if common > 1:
        reduced = polynomial(
            {monomial: factor // common for monomial, factor in rest.terms.items()}
        )
        return whole + floordiv(reduced, b // common)
    for atom, factor in _linear_atoms(rest):
        if atom.kind == "floor" and factor == 1 and isinstance(inner := atom.args[1], int):
            return whole + floordiv(atom.args[0] + (rest - from_atom(atom)) * inner, inner * b)
    text = f"{_grouped(rest)} // {b}"
    return whole + from_atom(Atom("floor", (rest, b), text, rest.lo // b, rest.hi // b))


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


def _grouped(dim: Dim) -> str:
    atom = dim.atom if isinstance(dim, Expr) else None
    return str(dim) if isinstance(dim, int) or (atom and atom.kind != "floor") else f"({dim})"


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
    return highest(a) <= lowest(b) or _is_nonnegative(b - a, _PROOF_DEPTH)


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is proven."""
    return at_most(a + 1, b) or at_most(b + 1, a)


@lru_cache(maxsize=8192)
def _is_nonnegative(dim: Dim, depth: int) -> bool:
    if lowest(dim) >= 0:
        return True
    if isinstance(dim, int) or dim.hi < 0 or not depth:
        return False
    for atom, factor in _linear_atoms(dim):
        if atom.kind == "symbol":
            continue
        rest = dim - from_atom(atom) * factor
        if atom.kind != "floor":
            cases = (_is_nonnegative(rest + arg * factor, depth - 1) for arg in atom.args)
            # The atom is one of its arguments. Where it is the most favourable one, any will do.
            proven = (any if atom.kind == ("max" if factor > 0 else "min") else all)(cases)
        elif isinstance(divisor := atom.args[1], int):
            worst = atom.args[0] - (divisor - 1) * (factor > 0)
            proven = _is_nonnegative(rest * divisor + worst * factor + divisor - 1, depth - 1)
        else:
            proven = False
        if proven:
            return True
    return False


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
    for dim in (*_operands(kind, a), *_operands(kind, b)):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    pick = min if kind == "min" else max
    return _combine(kind, kept, pick(map(lowest, kept)), pick(map(highest, kept)))


def _operands(kind: str, dim: Dim) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom and atom.kind == kind else (dim,)


def _combine(kind: str, args: list[Dim], lo: int, hi: int) -> Dim:
    if len(args) == 1:
        return args[0]
    args = sorted(args, key=lambda dim: (isinstance(dim, int), str(dim)))
    return from_atom(Atom(kind, tuple(args), f"{kind}({', '.join(map(str, args))})", lo, hi))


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
        # x[:512] beside x: the slice has length 1 only if x has.
        rest = set(_operands("min", other))
        if dim in rest and all(lowest(bound) > 1 for bound in rest - {dim}):
            return dim
    args = list({*_operands("broadcast", a), *_operands("broadcast", b)})
    return _combine("broadcast", args, max(0, min(a.lo, b.lo)), max(a.hi, b.hi))


def _is_never_one(dim: Expr) -> bool:
    return dim.lo > 1 or (dim.terms.get((), 0) - 1) % dim.step != 0


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """Raises ArithmeticError for sizes with which the model cannot run."""
    return sum(
        factor * math.prod(_evaluate_atom(atom, sizes) for atom in monomial)
        for monomial, factor in terms_of(dim).items()
    )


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
