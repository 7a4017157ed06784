"""Kinds of symbol, and formulas for people.

A symbol's first character gives its kind. A name from the model stands bare if it is an identifier
and in quotes otherwise, so that no name can pass for a formula or for a fresh symbol.
"""

import ast
import keyword
import re
from functools import lru_cache

from onnxfix.shapes.algebra import without_broadcasts
from onnxfix.shapes.expr import Atom, Dim, Expr, TooComplexError, applied, symbol, symbols, written

UNPROVEN = "?"  # we do not know this size
VARIES = "!"  # it depends on the data, as the length of NonZero does
FED = "$"  # the caller gives it as the value of an input
_FRESH = UNPROVEN + VARIES + FED
OPERATOR = re.compile(r"(\*\*|//|[-+*/%(),])")
_PLACEHOLDER = re.compile(
    r"[\W_]*|[-+]?\d+(\.0*)?L?|[<(]?(none|null|nil|nan|n/a|unk|unknown|undefined)[>)]?", re.I
)


def is_placeholder(name: str) -> bool:
    """Whether a dim name only says "dynamic", so that two uses need not mean one size."""
    return _PLACEHOLDER.fullmatch(name.strip()) is not None


@lru_cache(maxsize=4096)
def is_misspelled(dim: int | str | None) -> bool:
    return dim < 0 if isinstance(dim, int) else dim is not None and is_placeholder(dim)


def named(name: str) -> Expr:
    usable = name.isidentifier() and not keyword.iskeyword(name) and name not in ("min", "max")
    return symbol(name if usable else repr(name))


def name_of(dim: Dim) -> str | None:
    """The input dim's name, if `dim` is just that."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return None if atom is None or atom.args or fresh_symbols(dim) else _unquoted(atom.text)


def names_in(dim: Dim) -> set[str]:
    """The names of the input dims that it follows."""
    return {_unquoted(text) for text in symbols(dim) if text[0] not in _FRESH}


def _unquoted(text: str) -> str:
    return text if text.isidentifier() else str(ast.literal_eval(text))


def fresh_symbols(dim: object) -> list[str]:
    return sorted(text for text in symbols(dim) if text[0] in _FRESH)


def is_newer(dim: object, count: int) -> bool:
    """Whether it holds a fresh symbol that is not among the first `count`."""
    return any(int(text[1:]) >= count for text in fresh_symbols(dim))


def has_kind(dim: Dim, kind: str) -> bool:
    return any(text[0] == kind for text in symbols(dim))


def readable(dim: Dim) -> int | str | None:
    """A dim for a message: None unless it follows from the inputs."""
    if isinstance(dim, int):
        return dim
    return None if fresh_symbols(dim) else name_of(dim) or _written(dim)


def formula(dim: Expr) -> str | None:
    """The dim in Python's syntax over the inputs' names, where it can be so written.

    A name stands as it is, dots and spaces included. One that holds an operator is in parentheses.
    """
    if fresh_symbols(dim):
        return None
    try:
        return name_of(dim) or _written(without_broadcasts(dim))
    except TooComplexError:
        return None


def _written(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) else written(dim.terms, _atom_text)


def _atom_text(atom: Atom) -> str:
    if atom.args:
        return applied(atom.kind, atom.args, _written)
    name = _unquoted(atom.text)
    return f"({name})" if OPERATOR.search(name) else name
