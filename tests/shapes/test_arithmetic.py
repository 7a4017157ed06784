"""Random arithmetic on sizes, and the shapes that are made of it, against onnxruntime."""

import random

import numpy as np
import pytest
from proofs import check, graph, shape_of

RUNS = [{"A": a, "B": b} for a, b in ((0, 3), (1, 1), (2, 0), (3, 2), (7, 12), (20, 5), (4, 4))]
SIZES = "s = Shape(x)  a = Gather(s, zero)  b = Gather(s, one)"
CONSTANTS = {"zero": [0], "one": [1], "end": [2**63 - 1]}


class Program:
    def __init__(self, rng):
        self.rng, self.lines, self.constants = rng, [SIZES], dict(CONSTANTS)

    def add(self, op, *inputs):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        return name

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def integer(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice(["a", "b", self.constant([rng.randint(-4, 5)])])
        x = self.integer(depth - 1)
        match rng.randrange(6):
            case 0 | 1:
                return self.add(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), x, self.integer(0))
            case 2:
                op = rng.choice(["Div", "Mod", "Mod<fmod=1>"])
                return self.add(op, x, self.constant([rng.choice([2, 3, 4, 8, -2])]))
            case 3:
                return self.add(rng.choice(["Neg", "Abs", "Sign"]), x)
            case 4:
                return self.add("Where", self.condition(depth - 1), x, self.integer(0))
        rounded = self.add(rng.choice(["Floor", "Ceil", "Round", "Identity"]), self.real(x))
        return self.add("Cast<to=7>", rounded)

    def real(self, integer):
        x = self.add("Cast<to=1>", integer)
        for _ in range(self.rng.randint(1, 3)):
            number = np.float32([self.rng.choice([0.5, 1.5, 2, 3, 0.3, -1, -0.25, 7])])
            x = self.add(self.rng.choice(["Add", "Sub", "Mul", "Div"]), x, self.constant(number))
        return x

    def condition(self, depth):
        rng = self.rng
        if depth and rng.random() < 0.5:
            op = rng.choice(["And", "Or", "Xor"])
            return self.add("Not", self.add(op, self.condition(depth - 1), self.condition(0)))
        op = rng.choice(["Less", "Equal", "Greater", "LessOrEqual", "GreaterOrEqual"])
        return self.add(op, self.integer(depth), self.integer(0))

    def tensor(self):
        rng, size = self.rng, self.integer(self.rng.randint(0, 3))
        step = self.constant([rng.choice([1, 1, 2, 3, -1, -2])])
        if rng.random() < 0.3:
            start, limit, delta = (self.add("Squeeze", v) for v in (self.integer(0), size, step))
            return self.add("Range", start, limit, delta)
        bounds = [size, rng.choice([self.integer(1), "end"])]
        rng.shuffle(bounds)
        part = self.add("Slice", "x", *bounds, "one", step)
        return self.add("Concat<axis=1>", part, self.add("Slice", "x", "zero", size, "one"))


@pytest.mark.parametrize("seed", range(2))
def test_values_and_sizes_are_true(seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(60):
        program = Program(rng)
        program.tensor()
        accepted += check(graph("float[A,B] x", " ".join(program.lines), **program.constants), RUNS)
    assert accepted > 300


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("n = Neg(b)  y = Slice(x, n, end, one)", ["A", "B"]),
        (
            "w = Concat<axis=1>(x, z)  n = Neg(b)  t = Slice(w, n, end, one)  y = Add(t, x)",
            ["A", "B"],
        ),
        (
            "p = Slice(x, two, end, one)  q = Slice(x, zero, two, one)  y = Concat<axis=1>(p, q)",
            ["A", "B"],
        ),
        (
            "m = Mod(b, four)  d = Sub(four, m)  r = Mod(d, four)  p = Concat<axis=0>(zero, zero, zero, r)  y = Pad(x, p)",
            ["A", "4*((B + 3) // 4)"],
        ),
        ("h = Div(b, two)  n = Sub(b, h)  y = ConstantOfShape(n)", ["(B + 1) // 2"]),
        ("c = Less(a, b)  n = Where(c, a, b)  y = ConstantOfShape(n)", ["min(A, B)"]),
        (
            "i = Unsqueeze(one, one)  t = ScatterND(s, i, a)  y = ConstantOfShape(t)",
            ["A", "A"],
        ),
        (
            "p = Concat<axis=0>(one, zero)  t = Pad(s, p, two)  y = ConstantOfShape(t)",
            [2, "A", "B"],
        ),
        (
            "n = Add(a, b)  f = Squeeze(a)  l = Squeeze(n)  d = Squeeze(one)  r = Range(f, l, d)  m = Neg(one)  t = Gather(r, m)  y = ConstantOfShape(t)",
            ["A + B - 1"],
        ),
    ],
)
def test_formulas_of_common_idioms_are_short(nodes, shape):
    model = graph("float[A,B] x, float[A,3] z", f"{SIZES} {nodes}", two=[2], four=[4], **CONSTANTS)
    assert shape_of(model) == shape
    assert check(model, RUNS) >= 4


def test_a_later_conv_shortens_an_earlier_division():
    nodes = "s = Shape<start=2>(x)  d = Sub(s, three)  n = Div(d, three)  y = ConstantOfShape(n)  c = Conv(x, w)"
    assert shape_of(graph("float[1,1,A] x", nodes, three=[3], w=(1, 1, 5))) == ["A // 3 - 1"]


def test_a_computed_zero_in_a_reshape_target_copies():
    for size in ("Div(b, two)", "Sub(b, one)"):
        nodes = f"{SIZES} n = {size}  m = Neg(one)  t = Concat<axis=0>(n, m)  y = Reshape(x, t)"
        assert (
            check(
                graph("float[A,B] x", nodes, two=[2], **CONSTANTS),
                [{"A": 6, "B": 1}, {"A": 6, "B": 4}],
            )
            == 2
        )


def test_zero_and_minus_zero_stay_apart():
    nodes = "a = Neg(plus)  b = Neg(minus)  c = Abs(minus)  d = Mul(plus, half)  e = Ceil(half)"
    floats = {"plus": np.float32(0), "minus": np.float32(-0.0), "half": np.float32(-0.5)}
    assert check(graph("float[1] x", nodes, **floats), [{}]) == 1
