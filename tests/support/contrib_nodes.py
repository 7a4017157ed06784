"""One of onnxruntime's own operators in a model, lowered, and judged by onnxruntime."""

from dataclasses import dataclass

import numpy as np
from judges import assert_valid, run
from lowered import Case, assert_close, operators, rewritten
from onnx import defs, helper, numpy_helper

from onnxfix.graph.contrib import ENDED

# Those in the default domain, with an opset in which onnxruntime runs them.
DEFAULT_DOMAIN = {
    **dict.fromkeys(ENDED, 9),
    **dict.fromkeys(["LayerNormalization", "MemcpyToHost", "SimplifiedLayerNormalization"], 16),
}
# An opset, and whether the leading sizes of the fed inputs are left open.
VARIANTS = [(11, True), (23, False)]
_RANDOM = np.random.default_rng(0)


@dataclass
class Fed:
    """An input of the model. Plain arrays become initializers."""

    array: np.ndarray
    open_axes: tuple = (0,)


def floats(*shape, dtype="f4"):
    return _RANDOM.standard_normal(shape).astype(dtype)


def ints(low, high, *shape, dtype="i4"):
    return _RANDOM.integers(low, high, shape).astype(dtype)


def u8(*shape):
    return ints(0, 256, *shape, dtype="u1")


def s8(*shape):
    """Seven bits, since onnxruntime's products with uint8 saturate on some processors."""
    return ints(-64, 64, *shape, dtype="i1")


def scales(*shape, dtype="f4"):
    return _RANDOM.uniform(0.01, 0.03, shape).astype(dtype)


class Node:
    """`outputs` has a 1 for each that is asked for. A `twin` stands in where the CPU has no kernel."""

    def __init__(self, op, *inputs, outputs="1", twin=None, **attributes):
        self.op, self.inputs, self.outputs, self.attributes = op, inputs, outputs, attributes
        self.twin = twin
        self.feeds = {f"x{at}": x.array for at, x in enumerate(inputs) if isinstance(x, Fed)}

    def __str__(self):
        given = "".join("0" if x is None else "1" for x in self.inputs)
        return "-".join([self.op, given, *self.attributes])

    def model(self, opset, is_dynamic=False, like=None):
        """`like` are arrays that give the outputs their types and ranks."""
        names = ["" if x is None else f"x{at}" for at, x in enumerate(self.inputs)]
        outputs = [f"y{at}" if flag == "1" else "" for at, flag in enumerate(self.outputs)]
        domain = "" if self.op in DEFAULT_DOMAIN else "com.microsoft"
        node = helper.make_node(self.op, names, outputs, domain=domain, **self.attributes)
        graph = helper.make_graph([node], "g", [], [])
        for name, x in zip(names, self.inputs, strict=True):
            if isinstance(x, Fed):
                axes = x.open_axes if is_dynamic else ()
                dims = [f"{name}_{at}" if at in axes else d for at, d in enumerate(x.array.shape)]
                graph.input.append(_entry(name, x.array, dims))
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        for at, name in enumerate(filter(None, outputs)):
            typed = like and _entry(name, like[at], [None] * like[at].ndim)
            graph.output.append(typed or helper.make_empty_tensor_value_info(name))
        imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=imports)

    def expected(self):
        if isinstance(self.twin, Node):
            return self.twin.expected()
        if self.twin:
            return self.twin(*(x.array if isinstance(x, Fed) else x for x in self.inputs))
        return run(self.model(DEFAULT_DOMAIN.get(self.op, 21)), self.feeds)

    def lowered(self, opset, is_dynamic, like, **options):
        case = Case(str(self), self.model(opset, is_dynamic, like), self.feeds, like)
        return rewritten(case, lower=["contrib"], **options)


def _entry(name, array, dims):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), dims)


def assert_lowered_rightly(node, variants=VARIANTS, **options):
    expected = node.expected()
    for opset, is_dynamic in variants:
        model, grade = node.lowered(opset, is_dynamic, expected, **options)
        assert_valid(model)
        assert all(defs.has(op) for op in operators(model))
        assert_close(run(model, node.feeds, optimize=is_dynamic), expected, grade)
