"""Shorter forms of sizes whose parts cancel, as the lengths of x[:2] and x[2:] do."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

from onnxfix import limits
from onnxfix.shapes.algebra import floordiv, substitute
from onnxfix.shapes.expr import Atom, Dim, Expr, TooComplexError, atoms, from_atom, symbol

_SMALL = 16  # sizes below this are tried one by one
_ANY = symbol("#")
_MOST_ATOMS = 6


@lru_cache(maxsize=8192)
def simplified(dim: Expr) -> Dim:
    if len(dim.text) > 2 * limits.FORMULA_LENGTH:
        return dim
    try:
        forms = [*_with_fewer_extremes(dim), *_with_other_halves(dim)]
    except (TooComplexError, ZeroDivisionError):
        return dim
    best = min([dim, *forms], key=lambda form: (len(list(atoms(form))), len(str(form))))
    return simplified(best) if best is not dim and isinstance(best, Expr) else best


def _with_other_halves(dim: Expr) -> Iterator[Dim]:
    """n - n // 2 is (n + 1) // 2."""
    subtracted = (atom for monomial, factor in dim.terms.items() if factor < 0 for atom in monomial)
    for atom in dict.fromkeys(subtracted):
        match atom.kind, atom.args:
            case "floor", (top, int(divisor)) if divisor % 2 == 0:
                half = divisor // 2
                yield substitute(
                    dim, {atom.text: floordiv(top, half) - floordiv(top + half, divisor)}
                )


def _with_fewer_extremes(dim: Expr) -> Iterator[Dim]:
    extremes = [atom for atom in dict.fromkeys(atoms(dim)) if atom.kind in ("min", "max")]
    if len(extremes) > _MOST_ATOMS:
        return
    for a, b in combinations(extremes, 2):
        yield _without_pair(dim, a, b)
    inner = (atom for extreme in extremes for arg in extreme.args for atom in atoms(arg))
    variables = [a for a in dict.fromkeys(inner) if a.kind in ("symbol", "floor") and a.lo >= 0]
    for atom in variables[:_MOST_ATOMS]:
        yield _as_when_large(dim, atom)


def _without_pair(dim: Expr, a: Atom, b: Atom) -> Dim:
    """Two extremes whose arguments lie equally far apart are given by one another."""
    if len(a.args) != 2 or len(b.args) != 2:
        return dim
    for x, y in (b.args, b.args[::-1]):
        shift = x - a.args[0]
        if shift == y - a.args[1]:
            same_kind = from_atom(a) + shift
            return substitute(dim, {b.text: same_kind if a.kind == b.kind else x + y - same_kind})
    return dim


def _as_when_large(dim: Expr, atom: Atom) -> Dim:
    """The form that it has once this atom is large, if that is right for small values too."""
    general = substitute(dim, {atom.text: _ANY})
    large = _at(_at(general, _ANY + _SMALL), _ANY - _SMALL)
    if large != general and all(_at(large, n) == _at(general, n) for n in range(atom.lo, _SMALL)):
        return _at(large, from_atom(atom))
    return dim


def _at(dim: Dim, value: Dim) -> Dim:
    return substitute(dim, {_ANY.text: value})
