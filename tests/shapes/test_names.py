"""Declared names as sizes. Python's own arithmetic is the judge."""

import math

import pytest

from onnxfix.shapes.algebra import broadcast, evaluate, floordiv, minimum
from onnxfix.shapes.names import DimNames, parse
from onnxfix.shapes.symbols import named

FUNCTIONS = {"floor": math.floor, "ceiling": math.ceil, "Max": max, "Min": min}
FUNCTIONS |= {"Mod": lambda a, b: a % b, "CeilToInt": math.ceil, "IntTrueDiv": lambda a, b: a / b}


@pytest.mark.parametrize(
    "text",
    [
        "h+w",
        "h*w - 1",
        "-h + 2*w",
        "((h - 1)//2) + 1",
        "floor(floor(h/2 - 1/2)/2)*floor(w/4) + 1",
        "ceiling(h/w)",
        "CeilToInt(IntTrueDiv(h, 3))",
        "Max(1, h, w - 3)*Min(h, 4)",
        "Mod(h, 3) + w % 2",
        "h**2",
        "(4*h + 2)/2",
    ],
)
def test_formulas_of_exporters(text):
    dim = DimNames("hw").meaning(text)
    for sizes in ({"h": 1, "w": 1}, {"h": 14, "w": 9}, {"h": 224, "w": 97}):
        assert evaluate(dim, sizes) == eval(text, FUNCTIONS, sizes)


@pytest.mark.parametrize(
    "text",
    [
        "x",
        "h + x",
        "h/2",
        "h w",
        "h +",
        "h//0",
        "h**w",
        "9**9**9",
        "floor()",
        "floor(h, w)",
        "h(w)",
        "h, w",
        "h.real",
        "1.5*h",
        "?",
        "-1",
        "4",
        "",
        "max(*h)",
        "(" * 300 + "h" + ")" * 300,
    ],
)
def test_other_text_means_nothing(text):
    assert DimNames("hw").meaning(text) is None


@pytest.mark.parametrize("name", ["p2o.Dim.0", "batch size", "in:0", "a-b", "n / 2", "f(x)", "min"])
def test_a_formula_over_any_name_is_read_back(name):
    names, size = DimNames([name, "h"]), named(name)
    for dim in (size, size * 2 - 1, floordiv(size + 3, 4) * named("h"), minimum(size, 7)):
        assert name in names.spell(dim)
        assert names.meaning(names.spell(dim)) == dim


def test_an_input_name_that_is_a_formula_is_that_formula():
    names = DimNames(["past+new", "past", "new", "other + 1"])
    assert names.meaning("past+new") == named("past") + named("new")
    assert names.spell(named("new") + named("past")) == "past+new"
    assert names.meaning("other + 1") == named("other + 1")
    assert parse("past+new", {"past": 3, "new": 5}) == 8


def test_the_mask_of_an_old_optimum_decoder_takes_any_number_of_tokens():
    names = DimNames(["past_sequence_length", "sequence_length", "past_sequence_length + 1"])
    sizes = {"past_sequence_length": 3, "sequence_length": 5}
    assert evaluate(names.meaning("past_sequence_length + 1"), sizes) == 8


def test_a_broadcast_is_spelled_in_plain_python():
    text = DimNames("ab").spell(broadcast(named("a"), named("b")))
    assert [eval(text, {"a": a, "b": b}) for a, b in ((1, 5), (5, 5), (0, 1))] == [5, 5, 0]
