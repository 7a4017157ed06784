"""Random graphs that can be exported for any length, with other axes of the same size.

    python random_lengths.py FIRST_SEED COUNT

Freeing the length has to be refused, or to give what the export for another length gives.
"""

import math
import sys

import numpy as np
import random_rows
from judges import assert_valid, data, run

import onnxfix

T = "T"
LENGTHS = (8, 8, 8, 1, 2)  # at which they are exported


def exported_length(seed):
    return LENGTHS[seed % len(LENGTHS)]


class Graph(random_rows.Writer):
    """An axis is a tuple of factors, each a number or T. Only constants depend on the length."""

    def __init__(self, seed, length):
        super().__init__(seed)
        self.length, self.exported = length, exported_length(seed)
        axes = [(1,), (T,), (self.random.choice([2, 3, self.exported]),)]
        self.inputs = {"x": self.sizes(axes)}
        x, makers = "x", [name for name in dir(self) if name.startswith("make_")]
        for _ in range(self.random.randint(1, 6)):
            made = getattr(self, self.random.choice(makers))(x, list(axes))
            if made and 0 < len(made[1]) <= 5 and sum(a.count(T) for a in made[1]) <= 2:
                x, axes = made
        self.values = [(x, self.sizes(axes))]

    def sizes(self, axes):
        return [math.prod(self.length if n == T else n for n in axis) for axis in axes]

    def filled(self, array):
        return self.const(np.asarray(array, np.float32))

    def make_transpose(self, x, axes):
        order = self.random.sample(range(len(axes)), len(axes))
        return self.node(f"Transpose<perm={order}>", x), [axes[at] for at in order]

    def make_reshape(self, x, axes):
        grouped = [()]
        for factor in (n for axis in axes for n in axis):
            grouped[-1] += (factor,)
            grouped += [()] * self.random.choice([0, 1, 1, 1, 2])
        target = self.sizes(grouped)
        if self.random.random() < 0.4:
            target[self.axis(target)] = -1
        return self.node("Reshape", x, self.ints(target)), grouped

    make_another_reshape = make_reshape

    def make_reduce(self, x, axes):
        axis = self.axis(axes)
        total = self.node("ReduceSum", x, self.ints([axis]))
        if self.random.random() < 0.3:
            total = self.node("Div", total, self.filled(self.sizes(axes)[axis]))
        if self.random.random() < 0.5:
            spread = self.node("Expand", total, self.ints(self.sizes(axes)))
            return self.node("Sub", x, spread), axes
        axes[axis] = (1,)
        return total, axes

    def make_softmax(self, x, axes):
        return self.node(f"Softmax<axis={self.axis(axes)}>", x), axes

    def make_scores(self, x, axes):
        if len(axes) < 2:
            return None
        order = [*range(len(axes) - 2), len(axes) - 1, len(axes) - 2]
        scores = self.node("MatMul", x, self.node(f"Transpose<perm={order}>", x))
        axes[-1] = axes[-2]
        mask = np.tri(self.sizes(axes)[-1])
        return self.node("Mul", self.node("Tanh", scores), self.filled(mask)), axes

    def make_positions(self, x, axes):
        axis = self.axis(axes) % len(axes)
        size = self.sizes(axes)[axis]
        kinds = [np.arange(size), np.ones(size), np.linspace(0, 1, size), np.arange(size)[::-1]]
        column = self.random.choice(kinds).reshape(size, *[1] * (len(axes) - 1 - axis))
        return self.node("Add", x, self.node("Sin", self.filled(column))), axes

    def make_slice(self, x, axes):
        axis = self.axis(axes)
        bounds = ([0], [self.sizes(axes)[axis]], [axis])
        return self.node("Slice", x, *map(self.ints, bounds)), axes

    def make_concat(self, x, axes):
        axis = self.axis(axes)
        other = self.random.choice([x, self.filled(np.zeros(self.sizes(axes)))])
        joined = self.node(f"Concat<axis={axis}>", x, other)
        axes[axis] = (2, *axes[axis])
        return joined, axes

    def make_expand(self, x, axes):
        axes = [(self.random.choice([2, self.exported]),), *axes]
        return self.node("Expand", x, self.ints(self.sizes(axes))), axes


def check(seed):
    """Returns why it was refused, or "right"."""
    graph = Graph(seed, exported_length(seed))
    try:
        result = onnxfix.fix(graph.model(), input_shapes={"x": [1, T, *graph.inputs["x"][2:]]})
    except onnxfix.UsageError as error:
        return str(error).partition(". At ")[2].split()[0]
    assert result.ok, result.findings
    assert_valid(result.model)
    for length in (3, graph.length, 13):
        export = Graph(seed, length)
        feeds = {"x": data(*export.inputs["x"])}
        (y,), (expected,) = run(result.model, feeds, optimize=True), run(export.model(), feeds)
        np.testing.assert_allclose(y, expected, 1e-3, 1e-3, strict=True)
    return "right"


if __name__ == "__main__":
    random_rows.tally(check, *map(int, sys.argv[1:]))
