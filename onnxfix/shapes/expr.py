"""Sizes as polynomials with integer coefficients, in a canonical form.

The factors of a polynomial are atoms: symbols, and the floor divisions, minima, maxima and
broadcasts that `algebra` could not resolve. Equal canonical forms are one object, so comparing and
hashing cost nothing. A constant is always a plain int.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from threading import Lock
from typing import TypeAlias
from weakref import WeakValueDictionary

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
    """Made by `polynomial` alone."""

    __slots__ = ("__weakref__", "atom", "hi", "lo", "symbols", "terms", "text")

    def __init__(self, terms: Terms, text: str) -> None:
        self.terms, self.text = terms, text
        self.lo, self.hi = interval(terms, attrgetter("lo", "hi"))
        monomial, factor = next(iter(terms.items()))
        is_bare = len(terms) == 1 and len(monomial) == 1 and factor == 1
        self.atom = monomial[0] if is_bare else None  # the one atom that this consists of
        self.symbols: frozenset[str] = (
            self.atom.symbols
            if self.atom
            else frozenset(s for monomial in terms for a in monomial for s in a.symbols)
        )

    def __repr__(self) -> str:
        return self.text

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
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)


Dim: TypeAlias = int | Expr
_MADE: WeakValueDictionary[str, Expr] = WeakValueDictionary()
_MAKING = Lock()


def polynomial(terms: Terms) -> Dim:
    kept = [term for term in terms.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return terms.get((), 0)
    ordered = dict(sorted(kept, key=_reading_order))
    text = written(ordered, _text)
    with _MAKING:
        return _MADE.get(text) or _MADE.setdefault(text, Expr(ordered, text))


def _reading_order(term: tuple[Monomial, int]) -> tuple[bool, bool, list[str]]:
    return term[1] < 0, not term[0], [atom.text for atom in term[0]]


def interval(terms: Terms, range_of: Callable[[Atom], tuple[int, int]]) -> tuple[int, int]:
    """The least and the most that a polynomial can be, given those of its atoms."""
    least = most = 0
    for monomial, factor in terms.items():
        lo = hi = factor
        for atom in monomial:
            low, high = range_of(atom)
            ends = lo * low, lo * high, hi * low, hi * high
            lo, hi = min(ends), max(ends)
        least, most = least + lo, most + hi
    return least, most


def written(terms: Terms, text_of: Callable[[Atom], str]) -> str:
    """A polynomial in Python's syntax."""
    text = ""
    for monomial, factor in terms.items():
        factors = [] if monomial and abs(factor) == 1 else [str(abs(factor))]
        is_negated = factor < 0 and not text
        is_bound = is_negated or len(factors) + len(monomial) > 1
        for atom in monomial:
            factors.append(
                f"({text_of(atom)})" if is_bound and atom.kind == "floor" else text_of(atom)
            )
        if text:
            text += " + " if factor > 0 else " - "
        elif is_negated:
            text = "-"
        text += "*".join(factors)
    return text


def applied(kind: str, args: Sequence[Dim], text_of: Callable[[Dim], str] = str) -> str:
    """The text of an atom that is no symbol."""
    if kind != "floor":
        return f"{kind}({', '.join(map(text_of, args))})"
    return " // ".join(text_of(arg) if _is_primary(arg) else f"({text_of(arg)})" for arg in args)


def _is_primary(dim: Dim) -> bool:
    return isinstance(dim, int) or (dim.atom is not None and dim.atom.kind != "floor")


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def from_atom(atom: Atom) -> Dim:
    return atom.lo if atom.lo == atom.hi else polynomial({(atom,): 1})


def symbol(text: str) -> Expr:
    made = from_atom(Atom("symbol", (), text, 0, LARGEST_SIZE))
    assert isinstance(made, Expr)
    return made


def symbols(dim: object) -> frozenset[str]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def atoms(dim: Dim) -> Iterator[Atom]:
    """All of them, also those within others."""
    for monomial in terms_of(dim):
        for atom in monomial:
            yield atom
            for arg in atom.args:
                yield from atoms(arg)


def has_division(dim: Dim) -> bool:
    return any(atom.kind == "floor" for atom in atoms(dim))


def lowest(dim: Dim) -> int:
    return dim.lo if isinstance(dim, Expr) else dim


def highest(dim: Dim) -> int:
    return dim.hi if isinstance(dim, Expr) else dim


def total(dims: Iterable[Dim]) -> Dim:
    """Their sum, in one step however many they are."""
    terms: dict[Monomial, int] = defaultdict(int)
    for dim in dims:
        for monomial, factor in terms_of(dim).items():
            terms[monomial] += factor
    return polynomial(terms)


def product(dims: Sequence[Dim]) -> Dim:
    result: Dim = math.prod(dim for dim in dims if isinstance(dim, int))
    for dim in dims:
        if isinstance(dim, Expr):
            result = dim * result
    return result


@lru_cache(maxsize=8192)
def _add(a: Expr, b: Dim) -> Dim:
    return total((a, b)) if b else a


@lru_cache(maxsize=8192)
def _multiply(a: Expr, b: Dim) -> Dim:
    if b == 1:
        return a
    if len(a.terms) * len(terms_of(b)) > limits.FORMULA_TERMS:
        raise TooComplexError
    terms: dict[Monomial, int] = defaultdict(int)
    for left, x in a.terms.items():
        for right, y in terms_of(b).items():
            # An atom that is 0 or 1 is its own square.
            added = [atom for atom in right if (atom.lo, atom.hi) != (0, 1) or atom not in left]
            terms[tuple(sorted([*left, *added], key=_text))] += x * y
    return polynomial(terms)
