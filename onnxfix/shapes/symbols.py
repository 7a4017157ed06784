"""Kinds of symbol, and formulas for people.

A symbol's first character gives its kind. A name from the model stands bare if it is an identifier
and in quotes otherwise, so that no name can pass for a formula or for a fresh symbol.
"""

import ast
import keyword
import re
from functools import lru_cache

from onnxfix.shapes.expr import Dim, Expr, symbol, symbols

UNPROVEN = "?"  # we do not know this size
VARIES = "!"  # it depends on the data, as the length of NonZero does
FED = "$"  # the caller gives it as the value of an input
_FRESH = UNPROVEN + VARIES + FED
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
    if isinstance(dim, int) or dim.text not in dim.symbols or dim.text[0] in _FRESH:
        return None
    return dim.text if dim.text.isidentifier() else str(ast.literal_eval(dim.text))


def fresh_symbols(dim: object) -> list[str]:
    return sorted(text for text in symbols(dim) if text[0] in _FRESH)


def has_kind(dim: Dim, kind: str) -> bool:
    return any(text[0] == kind for text in symbols(dim))


def readable(dim: Dim) -> int | str | None:
    """A dim for a message: None unless it follows from the inputs."""
    if isinstance(dim, int):
        return dim
    return None if fresh_symbols(dim) else name_of(dim) or dim.text


def formula(dim: Expr) -> str | None:
    """The dim in Python's syntax over the inputs' names, where it can be so written."""
    if not all(text.isidentifier() for text in dim.symbols):
        return None
    if "broadcast(" not in dim.text:
        return dim.text
    return ast.unparse(_SpellBroadcast().visit(ast.parse(dim.text)))


class _SpellBroadcast(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) != "broadcast":
            return node
        sizes = ", ".join(map(ast.unparse, node.args))
        # The larger one, except that 0 with 1 gives 0.
        return ast.parse(f"max({sizes}) * min({sizes}, 1)", mode="eval").body
