"""Declared dim names as sizes, and sizes as names."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from onnx import GraphProto

from onnxfix import limits
from onnxfix.graph.types import DeclaredDim, declared
from onnxfix.shapes.algebra import ceildiv, exact_quotient, floordiv, maximum, minimum
from onnxfix.shapes.expr import Dim, Expr, TooComplexError, lowest, product
from onnxfix.shapes.symbols import OPERATOR, formula, is_placeholder, named

# Optimum long labelled a decoder's mask for one new token, and callers feed it any number of them.
_MISLABELLED = {"past_sequence_length + 1": "past_sequence_length + sequence_length"}
_HIGHEST_POWER = 8


class DimNames:
    """The names of the inputs' dims. One that is a formula over the others is that formula."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        own = {name: named(name) for name in names if not is_placeholder(name)}
        plain = {name: dim for name, dim in own.items() if not OPERATOR.search(name)}
        self.given: dict[str, Dim] = dict(own)
        for name in own.keys() - plain.keys():
            meaning = parse(_MISLABELLED.get(name, name), plain) or parse(name, plain)
            if isinstance(meaning, Expr):
                self.given[name] = meaning
        by_length = sorted(self.given, key=len, reverse=True)
        self._spelled: dict[Dim, DeclaredDim] = {self.given[name]: name for name in by_length}

    @classmethod
    def of_inputs(cls, graph: GraphProto) -> DimNames:
        dims = (dim for entry in graph.input for dim in declared(entry.type).dims or ())
        return cls(dim for dim in dims if isinstance(dim, str))

    def meaning(self, name: str) -> Dim | None:
        """The size that a declared name stands for. None unless it follows from the inputs."""
        return parse(name, self.given)

    def spell(self, dim: Dim | None) -> DeclaredDim:
        """A number, an input's name or a formula over those. None if it has no such form."""
        if not isinstance(dim, Expr):
            return dim
        if dim not in self._spelled:
            text = formula(dim)
            # An input's name may look like this formula, and stand for another size.
            self._spelled[dim] = None if text in self.given else text
        return self._spelled[dim]


def parse(text: str, names: Mapping[str, Dim]) -> Dim | None:
    """A name, or a formula over names in Python's or sympy's syntax. None for any other text."""
    if text in names:
        return names[text]
    if len(text) > 4 * limits.FORMULA_LENGTH or is_placeholder(text):
        return None
    try:
        source, operands = _with_plain_operands(text, names)
        return _value(ast.parse(source, mode="eval").body, operands).whole()
    except (SyntaxError, ValueError, TooComplexError, RecursionError):
        return None


def _with_plain_operands(text: str, names: Mapping[str, Dim]) -> tuple[str, dict[str, Dim]]:
    """The text with an identifier for each name or number, and what those stand for."""
    tokens = OPERATOR.split(text)
    source, operands = [], {}
    while tokens:
        token = tokens.pop(0).strip()
        is_called = tokens[:1] == ["("]
        if token == "(" and (count := _enclosed_name(tokens, names)):
            token, tokens[:count] = "".join(tokens[:count]), []
            source.append("(")
        elif not token or OPERATOR.fullmatch(token) or (is_called and token in _FUNCTIONS):
            source.append(token)
            continue
        source.append(f"_{len(source)}")
        operands[source[-1]] = names[token] if token in names else int(token)
    return "".join(source), operands


def _enclosed_name(tokens: list[str], names: Mapping[str, Dim]) -> int:
    """How many tokens make a name that reaches to a closing parenthesis."""
    ends = (at for at, token in enumerate(tokens) if token == ")")
    return next((at for at in ends if "".join(tokens[:at]) in names), 0)


class _Fraction(NamedTuple):
    """sympy divides exactly, and rounds afterwards."""

    top: Dim
    bottom: Dim = 1

    def whole(self) -> Dim:
        quotient = self.top if self.bottom == 1 else exact_quotient(self.top, self.bottom)
        if quotient is None:
            raise ValueError
        return quotient


def _add(a: _Fraction, b: _Fraction) -> _Fraction:
    return _Fraction(a.top * b.bottom + b.top * a.bottom, a.bottom * b.bottom)


def _negate(a: _Fraction) -> _Fraction:
    return _Fraction(-a.top, a.bottom)


def _multiply(a: _Fraction, b: _Fraction) -> _Fraction:
    return _Fraction(a.top * b.top, a.bottom * b.bottom)


def _divide(a: _Fraction, b: _Fraction) -> _Fraction:
    if isinstance(b.top, int) and b.top <= 0:
        raise ValueError
    return _multiply(a, _Fraction(b.bottom, b.top))


def _floor_divide(a: _Fraction, b: _Fraction) -> _Fraction:
    return _Fraction(floordiv(*_divide(a, b)))


def _modulo(a: _Fraction, b: _Fraction) -> _Fraction:
    return _add(a, _negate(_multiply(_floor_divide(a, b), b)))


def _power(a: _Fraction, b: _Fraction) -> _Fraction:
    base, exponent = a.whole(), b.whole()
    if exponent not in range(_HIGHEST_POWER + 1) or len(str(base)) > limits.FORMULA_LENGTH:
        raise ValueError
    return _Fraction(product([base] * lowest(exponent)))


_OPERATORS = {
    ast.Add: _add,
    ast.Sub: lambda a, b: _add(a, _negate(b)),
    ast.Mult: _multiply,
    ast.Div: _divide,
    ast.FloorDiv: _floor_divide,
    ast.Mod: _modulo,
    ast.Pow: _power,
}
# Python's, sympy's and PyTorch's names, with the number of arguments; 0 is any number.
_BY_NAMES: dict[str, tuple[int, Callable[..., _Fraction]]] = {
    "floor FloorToInt": (1, lambda a: _Fraction(floordiv(*a))),
    "ceil ceiling CeilToInt": (1, lambda a: _Fraction(ceildiv(*a))),
    "IntTrueDiv": (2, _divide),
    "FloorDiv": (2, _floor_divide),
    "Mod PythonMod": (2, _modulo),
    "min Min": (0, lambda *args: _Fraction(reduce(minimum, (a.whole() for a in args)))),
    "max Max": (0, lambda *args: _Fraction(reduce(maximum, (a.whole() for a in args)))),
}
_FUNCTIONS = {name: entry for names, entry in _BY_NAMES.items() for name in names.split()}


def _value(node: ast.expr, operands: dict[str, Dim]) -> _Fraction:
    match node:
        case ast.Name(name) if name in operands:
            return _Fraction(operands[name])
        case ast.UnaryOp(ast.USub(), operand):
            return _negate(_value(operand, operands))
        case ast.BinOp(left, operator, right):
            return _OPERATORS[type(operator)](_value(left, operands), _value(right, operands))
        case ast.Call(ast.Name(name), args, []) if name in _FUNCTIONS and args:
            count, function = _FUNCTIONS[name]
            if count in (0, len(args)):
                return function(*(_value(arg, operands) for arg in args))
    raise ValueError
