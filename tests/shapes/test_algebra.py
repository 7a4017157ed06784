"""The algebra against plain integers."""

import operator
import random

import pytest

from onnxfix.shapes import algebra
from onnxfix.shapes.expr import Expr
from onnxfix.shapes.simplify import simplified
from onnxfix.shapes.symbols import formula, named

A, B, C = map(named, "abc")


def broadcast(a, b):
    if (a != b and 1 not in (a, b)) or min(a, b) < 0:
        raise ArithmeticError
    return b if a == 1 else a


def divide(a, b):
    if b <= 0:
        raise ArithmeticError
    return a // b


OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    *[(algebra.floordiv, divide)] * 2,
    (algebra.minimum, min),
    (algebra.maximum, max),
    (algebra.broadcast, broadcast),
]


def expression(rng, depth):
    """A size, and a function that computes it with plain integers."""
    if depth == 0 or rng.random() < 0.2:
        if rng.random() < 0.5:
            number = rng.randint(1, 9)
            return number, lambda sizes: number
        name = rng.choice("abc")
        return named(name), lambda sizes: sizes[name]
    symbolic, plain = rng.choice(OPERATIONS)
    (a, left), (b, right) = expression(rng, depth - 1), expression(rng, depth - 1)
    return symbolic(a, b), lambda sizes: plain(left(sizes), right(sizes))


@pytest.mark.parametrize("seed", range(2))
def test_values_formulas_bounds_and_order(seed):
    rng, checked = random.Random(seed), 0
    for _ in range(500):
        try:
            (a, plain_a), (b, plain_b) = expression(rng, 4), expression(rng, 2)
        except ZeroDivisionError:
            continue
        for _ in range(8):
            sizes = {name: rng.choice([0, 1, 1, 2, 3, 5, 8, 33]) for name in "abc"}
            try:
                x, y = plain_a(sizes), plain_b(sizes)
            except ArithmeticError:
                continue
            checked += 1
            assert algebra.evaluate(a, sizes) == x, (a, sizes)
            assert x <= y or not algebra.at_most(a, b), (a, b, sizes)
            assert x != y or not algebra.differ(a, b), (a, b, sizes)
            if isinstance(a, Expr):
                assert a.lo <= x <= a.hi
                assert algebra.evaluate(simplified(a), sizes) == x, (a, sizes)
                assert eval(formula(a), {}, sizes) == x, (a, sizes)
    assert checked > 1200


def test_equal_sizes_have_one_form():
    assert (A + B) * (A - B) == A * A - B * B
    assert algebra.floordiv(A * B * 6, B * 2) == A * 3
    assert algebra.floordiv((A + 1) * (B + 2), B + 2) == A + 1
    assert algebra.minimum(algebra.minimum(A, 512), algebra.minimum(600, A)) == algebra.minimum(
        A, 512
    )
    assert algebra.broadcast(algebra.minimum(A, 512), A) == A
    assert algebra.at_most(algebra.floordiv(C, 2), C)


def test_a_deep_network_keeps_a_short_formula():
    size = A
    for _ in range(5):
        size = algebra.floordiv(size + 2 - 3, 2) + 1
    assert formula(size) == "(a + 31) // 32"
