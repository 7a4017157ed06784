"""Sizes as polynomials with integer coefficients, in a canonical form.

The factors of a polynomial are atoms: symbols, and the floor divisions, minima, maxima and
broadcasts that `algebra` could not resolve. Equal canonical forms have equal text, so the text is
also the identity. A constant is always a plain int.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import TypeAlias

from onnxfix import limits

LARGEST_SIZE = 2**31 - 1  # exporters assume as much when they cast a size to int32


class TooComplexError(Exception):
    """A product would have too many terms."""


class Atom:
    __slots__ = ("args", "hi", "kind", "lo", "symbols", "text")

    def __init__(self, kind: str, args: tuple[Dim, ...], text: str, lo: int, hi: int) -> None:
        self.kind, self.args, self.text, self.lo, self.hi = kind, args, text, lo, hi
        self.symbols = frozenset(s for arg in args for s in symbols(arg)) or frozenset([text])

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text


Monomial: TypeAlias = tuple[Atom, ...]  # sorted by text; empty for the constant term
Terms: TypeAlias = Mapping[Monomial, int]
_text = attrgetter("text")


class Expr:
    __slots__ = ("hi", "lo", "symbols", "terms", "text")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=_reading_order))
        self.symbols = frozenset(s for monomial in terms for a in monomial for s in a.symbols)
        self.lo = self.hi = 0
        parts: list[str] = []
        for monomial, factor in self.terms.items():
            lo = hi = factor
            for atom in monomial:
                ends = lo * atom.lo, lo * atom.hi, hi * atom.lo, hi * atom.hi
                lo, hi = min(ends), max(ends)
            self.lo += lo
            self.hi += hi
            parts.append(_term_text(monomial, factor, first=not parts))
        self.text = "".join(parts)

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.text == other.text

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, -other)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def step(self) -> int:
        """All its values lie a multiple of this apart."""
        return math.gcd(*(factor for monomial, factor in self.terms.items() if monomial))

    @property
    def atom(self) -> Atom | None:
        """The one atom that this consists of."""
        (monomial, factor), *rest = self.terms.items()
        return monomial[0] if not rest and factor == len(monomial) == 1 else None


Dim: TypeAlias = int | Expr


def _reading_order(term: tuple[Monomial, int]) -> tuple[bool, bool, list[str]]:
    return term[1] < 0, not term[0], [atom.text for atom in term[0]]


def _term_text(monomial: Monomial, factor: int, first: bool) -> str:
    factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
    bare = len(factors) + len(monomial) == 1 and (factor > 0 or not first)
    factors += [f"({a.text})" if a.kind == "floor" and not bare else a.text for a in monomial]
    sign = ("" if first else " + ") if factor > 0 else ("-" if first else " - ")
    return sign + "*".join(factors)


def polynomial(terms: Terms) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def from_atom(atom: Atom) -> Dim:
    return atom.lo if atom.lo == atom.hi else Expr({(atom,): 1})


def symbol(text: str) -> Expr:
    return Expr({(Atom("symbol", (), text, 0, LARGEST_SIZE),): 1})


def symbols(dim: object) -> frozenset[str]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def lowest(dim: Dim) -> int:
    return dim.lo if isinstance(dim, Expr) else dim


def highest(dim: Dim) -> int:
    return dim.hi if isinstance(dim, Expr) else dim


def product(dims: tuple[Dim, ...] | list[Dim]) -> Dim:
    result: Dim = math.prod(dim for dim in dims if isinstance(dim, int))
    for dim in dims:
        if isinstance(dim, Expr):
            result = dim * result
    return result


@lru_cache(maxsize=8192)
def _add(a: Expr, b: Dim) -> Dim:
    terms = dict(a.terms)
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + factor
    return polynomial(terms)


@lru_cache(maxsize=8192)
def _multiply(a: Expr, b: Dim) -> Dim:
    if len(a.terms) * len(terms_of(b)) > limits.FORMULA_TERMS:
        raise TooComplexError
    terms: dict[Monomial, int] = {}
    for left, x in a.terms.items():
        for right, y in terms_of(b).items():
            monomial = tuple(sorted(left + right, key=_text))
            terms[monomial] = terms.get(monomial, 0) + x * y
    return polynomial(terms)
