"""Random graphs: each shape that `--annotate` writes is the one that onnxruntime produces."""

import random

import numpy as np
import pytest
from judges import data, declared_dims, false_claims, onnxruntime, real_shapes
from onnx import helper, numpy_helper

import onnxfix

RUNS = [
    {"x": data(n, 4, h), "z": data(m, 4, h)}
    for n, m, h in ((2, 2, 7), (3, 1, 12), (1, 5, 9), (1, 1, 6))
]
BOUNDS = [0, 1, 2, 3, 5, -1, -2, -4, 100, -100, 10**9, 2**63 - 1, -(2**63)]


class Builder:
    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], []
        self.ranks = {"x": 3, "z": 3}

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [self.constant(value) if not isinstance(value, str) else value for value in inputs]
        results = [f"v{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return self.rng.choice(results)

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.array(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def size(self):
        """A list of one integer, computed from shapes."""
        rng = self.rng
        name = rng.choice([name for name, rank in self.ranks.items() if rank])
        size = self.add("Gather", self.add("Shape", name), [rng.randrange(self.ranks[name])])
        match rng.randrange(5):
            case 0:
                return self.add(
                    rng.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]),
                    size,
                    [rng.randint(1, 4)],
                )
            case 1:
                return self.add(rng.choice(["Add", "Sub", "Min", "Max"]), size, self.size())
            case 2:
                scale = np.float32([rng.choice([0.5, 1.5, 2, 3, 0.3])])
                scaled = self.add(rng.choice(["Mul", "Div"]), self.add("Cast", size, to=1), scale)
                return self.add(
                    "Cast", self.add(rng.choice(["Floor", "Ceil", "Identity"]), scaled), to=7
                )
            case 3:
                test = self.add(
                    rng.choice(["Less", "Equal", "Greater"]), size, [rng.randint(-1, 4)]
                )
                return self.add("Where", test, [2], self.add(rng.choice(["Neg", "Abs"]), size))
        return size

    def bound(self):
        return self.size() if self.rng.random() < 0.4 else [self.rng.choice(BOUNDS)]

    def step(self):
        rng, add = self.rng, self.add
        x = rng.choice(list(self.ranks)[-4:])
        rank = self.ranks[x]
        axis, other = rng.randrange(-rank, rank or 1), rng.choice(list(self.ranks))
        window = {"kernel_shape": [rng.randint(1, 3)], "strides": [rng.randint(1, 3)]}
        window |= rng.choice(
            [{"pads": [rng.randint(0, 1), rng.randint(0, 1)]}, {"auto_pad": "SAME_UPPER"}, {}]
        )
        weights = data(4, 4, window["kernel_shape"][0])
        count = rng.randint(1, 3)
        return rng.choice(
            [
                *[
                    lambda: add(
                        "Slice",
                        x,
                        self.bound(),
                        self.bound(),
                        [axis],
                        [rng.choice([1, 1, 2, 3, -1, -2])],
                    )
                ]
                * 4,
                lambda: add("Concat", x, other, axis=axis),
                lambda: add("Add", x, other),
                lambda: add("MatMul", x, add("Transpose", other, perm=[0, 2, 1])),
                lambda: add("Split", x, axis=axis, num_outputs=count, outputs=count),
                lambda: add("Reshape", x, rng.choice([[-1], [0, -1], [-1, 2], [0, 0, -1]])),
                lambda: add("Reshape", x, add("Concat", self.size(), [-1], axis=0)),
                lambda: add("Transpose", x, perm=rng.sample(range(rank), rank)),
                lambda: add("Flatten", x, axis=axis),
                lambda: add("Unsqueeze", x, [axis]),
                lambda: add("Squeeze", x),
                lambda: add("ReduceSum", x, [axis], keepdims=rng.randint(0, 1)),
                lambda: add("Tile", x, [rng.randint(1, 2) for _ in range(rank)]),
                lambda: add("Pad", x, add("Concat", self.size(), [1], axis=0), "", [axis]),
                lambda: add("Expand", x, add("Concat", self.size(), [1] * rank, axis=0)),
                lambda: add("ConstantOfShape", self.size()),
                lambda: add(
                    "Cast",
                    add(
                        "Range",
                        *(add("Squeeze", self.size()) for _ in "ab"),
                        rng.choice([1, 2, -1]),
                    ),
                    to=1,
                ),
                lambda: add("Cast", add("NonZero", add("Relu", x)), to=1),
                lambda: add(
                    rng.choice(["MaxPool", "AveragePool"]), x, ceil_mode=rng.randint(0, 1), **window
                ),
                lambda: add(rng.choice(["Conv", "ConvTranspose"]), x, weights, **window),
                lambda: add(
                    "Resize", x, "", np.float32([1] * (rank - 1) + [rng.choice([0.5, 2, 1.5, 0.7])])
                ),
                lambda: add(
                    "SequenceAt", add("SplitToSequence", x, 2, axis=axis), rng.choice([0, -1])
                ),
            ]
        )()

    def model(self):
        inputs = [
            helper.make_tensor_value_info(n, 1, [d, 4, "H"]) for n, d in (("x", "N"), ("z", "M"))
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, [], self.constants)
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def random_model(rng):
    """Each step is kept only if onnxruntime runs it at every size, with one rank and no empty result."""
    builder, shapes = Builder(rng), None
    for _ in range(14):
        count = len(builder.nodes)
        try:
            name = builder.step()
            found = real_shapes(builder.model(), RUNS)
            found = [
                run | {n: a.shape for n, a in feeds.items()}
                for run, feeds in zip(found, RUNS, strict=True)
            ]
            (rank,) = {len(run[name]) for run in found}
        except Exception:
            del builder.nodes[count:]
            continue
        last = builder.nodes[-1]
        if "Pool" in last.op_type and min(run[last.input[0]][-1] for run in found) < 3:
            del builder.nodes[count:]  # onnxruntime departs from the spec where no window fits
            continue
        shapes = found
        if all(0 < np.prod(run[name]) < 5000 for run in found):
            builder.ranks[name] = rank
    return builder.model(), shapes


@pytest.mark.skipif(onnxruntime.__version__.startswith("1.20"), reason="it aborts on some graphs")
@pytest.mark.parametrize("seed", range(8))
def test_no_false_claim(seed):
    formulas = 0
    for number in range(25):
        model, shapes = random_model(random.Random(f"{seed} {number}"))
        if shapes is None:
            continue
        result = onnxfix.fix(model, annotate=True, split="keep")
        assert [f for f in result.findings if f.rule == "contradiction"] == [], number
        assert false_claims(result.model, RUNS, shapes) == [], number
        formulas += sum("(" in str(dims) for dims in declared_dims(result.model).values())
    assert formulas > 20
