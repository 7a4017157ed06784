"""Random graphs that onnxruntime runs, without annotations."""

import numpy as np
from judges import data, session
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
INPUTS = {"x": ("N", 4, "H"), "z": ("M", 4, "H")}
# Every graph runs at the first four. The others may be too small for it.
SIZES = [
    dict(zip("NMH", sizes, strict=True))
    for sizes in ((1, 1, 6), (2, 2, 7), (3, 1, 12), (1, 5, 8), (1, 1, 1), (0, 1, 6), (2, 2, 0))
]
ALWAYS = 4
BOUNDS = [0, 1, 2, 3, 5, -1, -2, -4, 100, -100, 10**9, 2**63 - 1, -(2**63)]
STEPS = []


def feeds_at(sizes):
    shapes = {name: [sizes.get(dim, dim) for dim in dims] for name, dims in INPUTS.items()}
    return {"x": data(*shapes["x"]), "z": 0.5 - data(*shapes["z"])}


def step(weight=1):
    """A way to make a float tensor from `x`, whose rank is known, and a random axis of it."""
    return lambda function: STEPS.extend([function] * weight)


class Graph:
    def __init__(self, rng):
        self.rng, self.opset = rng, rng.choice([11, 13, 15, 17, 19, 19, 21])
        self.nodes, self.constants, self.functions = [], [], []
        self.ranks, self.count, self.depth = {"x": 3, "z": 3}, 0, 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def add(self, op, *inputs, outputs=1, **attributes):
        """Returns any one of the outputs."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return self.rng.choice(results)

    def along(self, op, x, axes, **attributes):
        if self.opset < 13:
            return self.add(op, x, axes=axes, **attributes)
        return self.add(op, x, axes, **attributes)

    def constant(self, value):
        self.constants.append(numpy_helper.from_array(np.array(value), self.name()))
        return self.constants[-1].name

    def body(self, inputs, make):
        """`inputs` are (type, dims), and `make` turns their names into (name, type) of outputs."""
        outer, self.nodes = self.nodes, []
        entries = [helper.make_tensor_value_info(self.name(), *kind) for kind in inputs]
        self.depth += 1
        try:
            results = make(*(entry.name for entry in entries))
            outputs = [helper.make_tensor_value_info(*result, None) for result in results]
            return helper.make_graph(self.nodes, self.name(), entries, outputs)
        finally:
            self.nodes, self.depth = outer, self.depth - 1

    def other(self):
        return self.rng.choice(list(self.ranks))

    def length(self, x, axis):
        return self.add("Gather", self.add("Shape", x), [axis])

    def size(self):
        """A list of one integer, computed from shapes."""
        rng, add = self.rng, self.add
        name = rng.choice([name for name, rank in self.ranks.items() if rank])
        size = self.length(name, rng.randrange(self.ranks[name]))
        match rng.randrange(6):
            case 0:
                return add(
                    rng.choice(["Add", "Sub", "Mul", "Div", "Mod"]), size, [rng.randint(1, 4)]
                )
            case 1:
                return add(rng.choice(["Add", "Sub", "Min", "Max"]), size, self.size())
            case 2:
                scale = np.float32([rng.choice([0.5, 1.5, 2, 3, 0.3])])
                scaled = add(rng.choice(["Mul", "Div"]), add("Cast", size, to=FLOAT), scale)
                return add("Cast", add(rng.choice(["Floor", "Ceil", "Identity"]), scaled), to=INT64)
            case 3:
                return add("Where", self.test(), [2], add(rng.choice(["Neg", "Abs"]), size))
        return size

    def test(self):
        op = self.rng.choice(["Less", "Equal", "Greater"])
        return self.add(op, self.size(), [self.rng.randint(0, 4)])

    def bound(self):
        return self.size() if self.rng.random() < 0.4 else [self.rng.choice(BOUNDS)]

    def window(self):
        rng = self.rng
        padding = [{"pads": [rng.randint(0, 1), rng.randint(0, 1)]}, {"auto_pad": "SAME_UPPER"}, {}]
        kernel, stride = rng.randint(1, 3), rng.randint(1, 3)
        return {"kernel_shape": [kernel], "strides": [stride]} | rng.choice(padding)

    def step(self, x, rank):
        return self.rng.choice(STEPS)(self, x, rank, self.rng.randrange(-rank, rank or 1))

    def model(self, outputs):
        inputs = [helper.make_tensor_value_info(n, FLOAT, dims) for n, dims in INPUTS.items()]
        outputs = [ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        domains = {"": self.opset, "com.microsoft": 1, "local": 1}
        imports = [helper.make_opsetid(*entry) for entry in domains.items()]
        model = helper.make_model(graph, opset_imports=imports, functions=self.functions)
        model.ir_version = 10 if self.opset > 19 else 9
        return model


@step(3)
def sliced(g, x, rank, axis):
    return g.add("Slice", x, g.bound(), g.bound(), [axis], [g.rng.choice([1, 1, 2, 3, -1, -2])])


@step()
def surplus(g, x, rank, axis):
    """As a decoder cuts the past out of its mask."""
    end = g.add("Sub", g.length("z", 0), g.length("x", 0))
    part = g.add("Slice", x, [0], end, [axis])
    return g.add("Add", x, g.add("Cast", g.length(part, axis), to=FLOAT))


@step(2)
def unary(g, x, rank, axis):
    ops = ["Relu", "Neg", "Identity", "Softmax", "Softsign", "HardSwish", "Gelu", "Dropout"]
    return g.add(g.rng.choice(ops), x)


@step(3)
def broadcast(g, x, rank, axis):
    reduced = g.along("ReduceSum", x, [axis], keepdims=g.rng.randint(0, 1))
    other = g.rng.choice([g.other(), g.other(), reduced, data(4, 1)])
    return g.add(g.rng.choice(["Add", "Mul", "Max"]), *g.rng.sample([x, other], 2))


@step(3)
def mean(g, x, rank, axis):
    """Its values depend on what Shape or Size returns."""
    count = g.length(x, axis) if g.rng.random() < 0.8 else g.add("Size", x)
    return g.add("Div", g.along("ReduceSum", x, [axis]), g.add("Cast", count, to=FLOAT))


@step(2)
def rearranged(g, x, rank, axis):
    choices = [
        lambda: g.add("Transpose", x, perm=g.rng.sample(range(rank), rank)),
        lambda: g.add("Flatten", x, axis=axis),
        lambda: g.along("Unsqueeze", x, [axis]),
        lambda: g.add("Squeeze", x),
        lambda: g.add("Tile", x, [g.rng.randint(1, 2) for _ in range(rank)]),
        lambda: g.add("Gather", x, g.rng.choice([0, [0, -1]]), axis=axis),
    ]
    return g.rng.choice(choices)()


@step(2)
def reshaped(g, x, rank, axis):
    if g.rng.random() < 0.5:
        return g.add("Reshape", x, g.rng.choice([[-1], [0, -1], [-1, 2], [0, 0, -1], [-1, 2, 2]]))
    return g.add("Reshape", x, g.add("Concat", *g.rng.sample([g.size(), [-1]], 2), axis=0))


@step()
def joined(g, x, rank, axis):
    return g.add("Concat", x, g.other(), axis=axis)


@step()
def product(g, x, rank, axis):
    return g.add("MatMul", x, g.add("Transpose", g.other(), perm=[0, 2, 1]))


@step()
def split(g, x, rank, axis):
    count = g.rng.randint(1, 3)
    return g.add("Split", x, axis=axis, outputs=count, num_outputs=count if g.opset > 17 else None)


@step(2)
def sized(g, x, rank, axis):
    choices = [
        lambda: g.add("Pad", x, g.add("Concat", g.size(), [0] * (2 * rank - 1), axis=0)),
        lambda: g.add("Expand", x, g.add("Concat", g.size(), [1] * rank, axis=0)),
        lambda: g.add("ConstantOfShape", g.size()),
        lambda: g.add(
            "Range", *(g.add("Squeeze", g.size()) for _ in "ab"), g.rng.choice([1, 2, -1])
        ),
        lambda: g.add("NonZero", g.add("Relu", x)),
    ]
    return g.add("Cast", g.rng.choice(choices)(), to=FLOAT)


@step(2)
def pooled(g, x, rank, axis):
    op = g.rng.choice(["MaxPool", "AveragePool"])
    # onnxruntime departs from the spec where no window fits.
    return g.add(
        op, g.add("Pad", x, [0, 0, 1, 0, 0, 2]), ceil_mode=g.rng.randint(0, 1), **g.window()
    )


@step()
def convolved(g, x, rank, axis):
    window = g.window()
    weights = data(4, 4, *window["kernel_shape"])
    return g.add(g.rng.choice(["Conv", "ConvTranspose"]), x, weights, **window)


@step()
def resized(g, x, rank, axis):
    scales = np.float32([1] * (rank - 1) + [g.rng.choice([0.5, 2, 1.5, 0.7])])
    return g.add("Resize", x, np.float32([]), scales)


@step(2)
def through_a_sequence(g, x, rank, axis):
    parts = g.add("SplitToSequence", x, g.rng.randint(1, 3), axis=axis)
    if g.rng.random() < 0.3:
        parts = g.add("SequenceInsert", parts, x)
    if g.rng.random() < 0.3:
        return g.add("SequenceAt", parts, g.rng.choice([0, -1]))
    return g.add("ConcatFromSequence", parts, axis=axis)


@step(2)
def hidden(g, x, rank, axis):
    """The same tensor, by a way on which inference loses its sizes."""
    if g.rng.random() < 0.6:
        return g.add(g.rng.choice(["SampleOp", "SampleOp", "QuickGelu"]), x, domain="com.microsoft")
    zero = g.add("Cast", g.add("ReduceSum", g.add("Sub", x, x), keepdims=0), to=INT64)
    return g.add("Reshape", x, g.add("Add", g.add("Shape", x), zero))


@step()
def branched(g, x, rank, axis):
    then, otherwise = (g.body([], lambda: [(g.step(x, rank), FLOAT)]) for _ in "ab")
    return g.add("If", g.test(), then_branch=then, else_branch=otherwise)


@step(2)
def looped(g, x, rank, axis):
    def make(count, condition, state):
        carried = g.rng.choice([g.add("Neg", state), g.add("Concat", state, x, axis=axis)])
        stacked = g.add("Relu", g.step(x, rank))
        return [(g.add("Identity", condition), BOOL), (carried, FLOAT), (stacked, FLOAT)]

    body = g.body([(INT64, []), (BOOL, []), (FLOAT, None)], make)
    # The judge can only tell whether a Loop of the main graph ran.
    trips = g.add("Squeeze", g.add("Add", g.add("Mod", g.size(), [3]), [min(g.depth, 1)]))
    return g.add("Loop", trips, True, x, body=body, outputs=2)


@step()
def called(g, x, rank, axis):
    nodes = [
        helper.make_node("Concat", ["a", "a"], ["both"], axis=axis),
        helper.make_node("Size", ["both"], ["count"]),
        helper.make_node("Cast", ["count"], ["scale"], to=FLOAT),
        helper.make_node("Mul", ["both", "scale"], ["b"]),
    ]
    imports, name = [helper.make_opsetid("", g.opset)], g.name()
    g.functions.append(helper.make_function("local", name, ["a"], ["b"], nodes, imports))
    return g.add(name, x, domain="local")


def random_graph(rng, steps=7):
    """A step is kept if it runs with one rank. The last results are the outputs, without types."""
    graph, made = Graph(rng), []
    for _ in range(steps):
        before = graph.nodes[:], graph.constants[:], graph.functions[:]
        x = rng.choice(list(graph.ranks)[-3:])
        try:
            name = graph.step(x, graph.ranks[x])
            runner = session(graph.model([name]))
            results = [runner.run(None, feeds_at(sizes))[0] for sizes in SIZES[:ALWAYS]]
            (rank,) = {result.ndim for result in results}
        except Exception:
            graph.nodes, graph.constants, graph.functions = before
            continue
        made.append(name)
        if all(0 < result.size < 2000 and np.isfinite(result).all() for result in results):
            graph.ranks[name] = rank
    read = {name for node in graph.nodes for name in node.input}
    outputs = [name for name in made if name not in read or rng.random() < 0.15]
    return graph.model(outputs or [graph.add("Relu", "x")])
