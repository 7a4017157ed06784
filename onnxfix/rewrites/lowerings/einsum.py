"""Einsum as Transposes and MatMuls."""

from typing import NamedTuple

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import along, arange, product, reshape, selected, transposed


class Term(NamedTuple):
    """An operand, with a letter for each axis."""

    value: Value
    letters: list[str]

    def arranged(self, letters: list[str]) -> Value:
        return transposed(self.value, [self.letters.index(letter) for letter in letters])

    def sizes(self, letters: list[str]) -> list[Size]:
        return [self.value.builder.size(self.value, self.letters.index(each)) for each in letters]


@lowers("Einsum", ROUNDING)
def einsum(op: Builder, *operands: Value, equation: str) -> Value:
    """The operands are multiplied from left to right."""
    terms, output = _parse(equation.replace(" ", ""), operands)
    result, *waiting = map(_diagonal, terms)
    while waiting:
        term = waiting.pop(0)
        needed = {*output, *(letter for later in waiting for letter in later.letters)}
        result = _contracted(result, term, needed)
    return _summed(result, set(output)).arranged(output)


def _parse(equation: str, operands: tuple[Value, ...]) -> tuple[list[Term], list[str]]:
    left, arrow, right = equation.partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise MisfitError("its equation has another number of operands")
    terms = [
        Term(x, _letters(text, x.rank - len(text.replace("...", ""))))
        for text, x in zip(texts, operands, strict=True)
    ]
    used = [letter for term in terms for letter in term.letters]
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    output = _letters(right, len({letter for letter in used if not letter.isalpha()}))
    if any(len(term.letters) != term.value.rank for term in terms) or set(output) - set(used):
        raise MisfitError("its equation does not fit its operands")
    return terms, output


def _letters(text: str, hidden: int) -> list[str]:
    """The axes of an ellipsis are numbered from the last, as broadcasting aligns them."""
    before, ellipsis, after = text.partition("...")
    numbered = map(str, range(hidden, 0, -1)) if ellipsis else ()
    return [*before, *numbered, *after]


def _diagonal(term: Term) -> Term:
    """With each letter once."""
    x, letters = term.value, list(term.letters)
    op = x.builder
    for axis in reversed(range(len(letters))):
        first = letters.index(letters[axis])
        if first != axis:
            places = arange(op, op.size(x, axis))
            is_on_it = op.Equal(along(places, first, x.rank), along(places, axis, x.rank))
            x = op.ReduceSum(selected(is_on_it, x, op.like(0, x)), [axis], keepdims=0)
            del letters[axis]
    return Term(x, letters)


def _summed(term: Term, needed: set[str]) -> Term:
    axes = [axis for axis, letter in enumerate(term.letters) if letter not in needed]
    if not axes:
        return term
    value = term.value.builder.ReduceSum(term.value, axes, keepdims=0)
    return Term(value, [letter for letter in term.letters if letter in needed])


def _contracted(a: Term, b: Term, needed: set[str]) -> Term:
    """[batch..., rows, inner] times [batch..., inner, columns]."""
    a, b = _summed(a, needed | _varying(b)), _summed(b, needed | _varying(a))
    shared = [letter for letter in a.letters if letter in b.letters]
    batch = [letter for letter in shared if letter in needed]
    inner = [letter for letter in shared if letter not in needed]
    a, b = _summed(a, needed | set(inner)), _summed(b, needed | set(inner))
    rows, columns = ([each for each in term.letters if each not in shared] for term in (a, b))
    left = _as_matrices(a, batch, rows, inner)
    right = _as_matrices(b, batch, inner, columns)
    y = left @ right if inner else left * right
    sizes = [*y.builder.sizes(y)[:-2], *a.sizes(rows), *b.sizes(columns)]
    return Term(reshape(y, sizes), batch + rows + columns)


def _varying(term: Term) -> set[str]:
    """The letters along which it is not just broadcast."""
    return {letter for letter, dim in zip(term.letters, term.value.shape, strict=True) if dim != 1}


def _as_matrices(term: Term, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    sizes = [*term.sizes(batch), product(term.sizes(rows)), product(term.sizes(columns))]
    return reshape(term.arranged(batch + rows + columns), sizes)
