"""Random graphs at batch 1, full of axes of size 1 and of sizes that a later batch will have.

    python random_rows.py FIRST_SEED COUNT

`--dynamic-batch` has to refuse each, or to give for each row what the original gives.
"""

import math
import random
import sys
from collections import Counter

import numpy as np
from judges import assert_valid, build, run
from onnx import numpy_helper

import onnxfix

SIZES = (1, 1, 2, 3, 4)


class Writer:
    """A subclass sets `inputs`, the shapes by name, and `values`, which end with the output."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([13, 18, 21])
        self.lines, self.constants = [], {}

    def model(self):
        name, shape = self.values[-1]
        inputs = ", ".join(f"float{list(dims)} {x}" for x, dims in self.inputs.items())
        kind = f"float{list(shape)}" if shape else "float"
        body = "\n".join(self.lines)
        model = build(
            f"g ({inputs}) => ({kind} y) {{ {body}\n y = Identity({name}) }}", self.opset, 10
        )
        for name, array in self.constants.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model

    def shape(self, least, most):
        return [self.random.choice(SIZES) for _ in range(self.random.randint(least, most))]

    def const(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def ints(self, items):
        return self.const(np.array(items, np.int64))

    def floats(self, shape):
        return self.const(self.numbers.standard_normal(shape).astype(np.float32))

    def node(self, op, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def axis(self, shape):
        return self.random.randrange(-len(shape), len(shape))


class Graph(Writer):
    """Each method adds a node or a few, and returns the name and the shape of the result."""

    def __init__(self, seed):
        super().__init__(seed)
        self.inputs = {name: (1, *self.shape(0, 3)) for name in "xz"[: self.random.randint(1, 2)]}
        self.values = list(self.inputs.items())
        makers = [name for name in dir(self) if name.startswith("make_")]
        count = len(self.values) + self.random.randint(1, 7)
        while len(self.values) < count:
            x, shape = self.random.choice([self.values[-1]] * 3 + self.values)
            made = getattr(self, self.random.choice(makers))(x, list(shape))
            if made and len(made[1]) <= 5 and math.prod(made[1]) < 2000:
                self.values.append((made[0], tuple(made[1])))

    def partner(self, fits, shape):
        """A value whose shape fits, or else a constant of the given one."""
        found = [value for value in self.values if fits(value[1])]
        if found and self.random.random() < 0.8:
            return self.random.choice(found)
        return self.floats(shape), tuple(shape)

    def like(self, shape):
        return self.partner(lambda other: other == tuple(shape), shape)[0]

    def make_transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return shape and (self.node(f"Transpose<perm={order}>", x), [shape[at] for at in order])

    def make_reshape(self, x, shape):
        target, rest = [], math.prod(shape)
        for _ in range(self.random.randint(0, 3)):
            target.append(self.random.choice([n for n in (1, *SIZES, 6) if rest % n == 0]))
            rest //= target[-1]
        target.insert(self.random.randint(0, len(target)), rest)
        written = list(target)
        if self.random.random() < 0.4:
            written[self.axis(target)] = -1
        return self.node("Reshape", x, self.ints(written)), target

    def make_like(self, x, shape):
        other, target = self.partner(lambda other: math.prod(other) == math.prod(shape), shape)
        return self.node("Reshape", x, self.node("Shape", other)), target

    def make_filled(self, x, shape):
        zeros = self.node("ConstantOfShape", self.node("Shape", x))
        return self.node("Add", zeros, self.floats(shape[1:])), shape

    def make_flatten(self, x, shape):
        axis = self.random.randint(0, len(shape))
        result = [math.prod(shape[:axis]), math.prod(shape[axis:])]
        return shape and (self.node(f"Flatten<axis={axis}>", x), result)

    def make_squeeze(self, x, shape):
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        if not ones or self.random.random() < 0.3:
            return self.node("Squeeze", x), [size for size in shape if size != 1]
        axis = self.random.choice(ones)
        return self.node("Squeeze", x, self.ints([axis])), shape[:axis] + shape[axis + 1 :]

    def make_unsqueeze(self, x, shape):
        axis = self.random.randint(0, len(shape))
        return self.node("Unsqueeze", x, self.ints([axis])), [*shape[:axis], 1, *shape[axis:]]

    def make_reduce(self, x, shape):
        if not shape:
            return None
        axis, keep = self.axis(shape), self.random.randint(0, 1)
        result = np.zeros(shape).sum(axis, keepdims=keep).shape
        return self.node(f"ReduceSum<keepdims={keep}>", x, self.ints([axis])), result

    def make_mix(self, x, shape):
        if not shape:
            return self.node("Tanh", x), shape
        axis = self.axis(shape)
        if self.random.random() < 0.5:
            return self.node(f"Softmax<axis={axis}>", x), shape
        return self.node("CumSum", x, self.ints(axis)), shape

    def make_broadcast(self, x, shape):
        some = [self.random.choice([1, size]) for size in shape[self.random.randint(0, 2) :]]
        other, sizes = self.partner(lambda other: _result(np.add, shape, other) is not None, some)
        pair = self.random.sample([x, other], 2)
        op = self.random.choice(["Add", "Sub", "Mul", "Max"])
        return self.node(op, *pair), np.broadcast_shapes(shape, sizes)

    make_another_broadcast = make_broadcast

    def make_expand(self, x, shape):
        target = [*self.shape(0, 1), *(self.random.choice(SIZES) if n == 1 else n for n in shape)]
        return target and (self.node("Expand", x, self.ints(target)), target)

    def make_matmul(self, x, shape):
        if not shape:
            return None
        weights = [*self.shape(0, 1), shape[-1], self.random.choice(SIZES)]
        other, sizes = self.partner(
            lambda other: _result(np.matmul, shape, other) is not None, weights
        )
        result = _result(np.matmul, shape, sizes)
        return result is not None and (self.node("MatMul", x, other), result)

    def make_gemm(self, x, shape):
        if len(shape) != 2:
            return None
        other, sizes = self.partner(lambda other: other[1:] == (shape[1],), [3, shape[1]])
        result = [shape[0], sizes[0]]
        bias = self.like(result[self.random.randint(0, 1) :])
        return self.node("Gemm<transB=1, alpha=0.5>", x, other, bias), result

    def make_einsum(self, x, shape):
        other, sizes = self.partner(lambda other: 0 < len(other) < 4, self.shape(1, 2))
        letters = dict(zip("abcde", shape, strict=False))
        left, right = "".join(letters), ""
        for size, new in zip(sizes, "uvw", strict=False):
            same = [letter for letter in left if letters[letter] == size and letter not in right]
            right += self.random.choice([*same, *same, new])
            letters[right[-1]] = size
        kept = [letter for letter in letters if self.random.random() < 0.8]
        self.random.shuffle(kept)
        op = f'Einsum<equation="{left},{right}->{"".join(kept)}">'
        return shape and (self.node(op, x, other), [letters[letter] for letter in kept])

    def indices(self, length, shape):
        """Constant ones, or the position of some value's largest elements."""
        found = [value for value in self.values if value[1] and value[1][-1] <= length]
        if shape is not None or not found:
            shape = self.shape(0, 2) if shape is None else shape
            return self.ints(self.numbers.integers(-length, length, shape)), shape
        other, sizes = self.random.choice(found)
        distinct = self.node("Add", other, self.floats(sizes))
        return self.node("ArgMax<axis=-1, keepdims=0>", distinct), list(sizes[:-1])

    def make_gather(self, x, shape):
        if not shape:
            return None
        axis = self.axis(shape) % len(shape)
        indices, sizes = self.indices(shape[axis], self.random.choice([None, self.shape(0, 2)]))
        source = self.random.choice([x, x, self.floats(shape)])
        result = [*shape[:axis], *sizes, *shape[axis + 1 :]]
        return self.node(f"Gather<axis={axis}>", source, indices), result

    def make_gather_elements(self, x, shape):
        if not shape:
            return None
        axis, sizes = self.axis(shape), [self.random.randint(1, size) for size in shape]
        return self.node(
            f"GatherElements<axis={axis}>", x, self.indices(shape[axis], sizes)[0]
        ), sizes

    def make_coordinates(self, x, shape):
        if not shape:
            return None
        depth = self.random.randint(1, len(shape))
        listed = [1] * self.random.randint(1, 2)
        at = np.reshape([self.random.randrange(-n, n) for n in shape[:depth]], [*listed, depth])
        picked = [*listed, *shape[depth:]]
        if self.random.random() < 0.5:
            return self.node("GatherND", x, self.ints(at)), picked
        return self.node("ScatterND", x, self.ints(at), self.like(picked)), shape

    def make_concat(self, x, shape):
        if not shape:
            return None
        axis, other = self.axis(shape), self.like(shape)
        shape[axis] *= 2
        return self.node(f"Concat<axis={axis}>", x, other), shape

    def make_slice(self, x, shape):
        if not shape:
            return None
        axis = self.axis(shape)
        start = self.random.randrange(shape[axis])
        end = self.random.randint(start + 1, shape[axis] + 1)
        shape[axis] = min(end, shape[axis]) - start
        return self.node("Slice", x, *(self.ints([n]) for n in (start, end, axis))), shape

    def make_tile_or_pad(self, x, shape):
        more = [self.random.choice([0, 0, 0, 1]) for _ in shape]
        if self.random.random() < 0.5:
            result = [size + n for size, n in zip(shape, more, strict=True)]
            return shape and (self.node("Pad", x, self.ints(more + [0] * len(shape))), result)
        result = [size * (n + 1) for size, n in zip(shape, more, strict=True)]
        return shape and (self.node("Tile", x, self.ints([n + 1 for n in more])), result)

    def make_conv(self, x, shape):
        if len(shape) != 3:
            return None
        return self.node("Conv", x, self.floats([2, shape[1], 1])), [shape[0], 2, shape[2]]


def _result(function, a, b):
    try:
        return function(np.zeros(a), np.zeros(b)).shape
    except ValueError:
        return None


def check(seed):
    """Returns why it was refused, or "right"."""
    graph = Graph(seed)
    model = graph.model()
    try:
        result = onnxfix.fix(model, dynamic_batch=True)
    except onnxfix.UsageError as error:
        return str(error).partition(": ")[2].partition(",")[0].partition(".")[0]
    assert result.ok, result.findings
    assert_valid(result.model)
    for batch in (1, 2, 3, 4):
        feeds = {
            name: graph.numbers.standard_normal((batch, *shape[1:])).astype(np.float32)
            for name, shape in graph.inputs.items()
        }
        rows = [
            np.atleast_1d(run(model, {name: x[at : at + 1] for name, x in feeds.items()})[0])
            for at in range(batch)
        ]
        (y,) = run(result.model, feeds, optimize=batch == 3)
        grown = [axis for axis, size in enumerate(np.shape(y)) if size != rows[0].shape[axis]]
        if grown:
            expected = np.concatenate(rows, grown[0])
            np.testing.assert_allclose(y, expected, 1e-3, 1e-3, strict=True)
        else:  # it does not depend on the inputs, or there is one row
            np.testing.assert_allclose([np.atleast_1d(y)] * batch, rows, 1e-3, 1e-3)
    return "right"


def tally(check, first, count):
    outcomes = Counter()
    for each in range(first, first + count):
        try:
            outcomes[check(each)] += 1
        except Exception as failure:
            outcomes["FAILED"] += 1
            print(each, repr(failure)[:400])
    print(*(f"{n:6} {outcome}" for outcome, n in outcomes.most_common()), sep="\n")


if __name__ == "__main__":
    tally(check, *map(int, sys.argv[1:]))
