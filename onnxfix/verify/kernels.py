"""Keep onnxruntime's quantized kernels to their operators' mathematics, where they are the judge.

MatMulNBits may quantize its activations. On processors with AVX2 and without VNNI, products of
uint8 and int8 are summed in pairs in 16 bits, which overflow. Either moves a network's outputs by
far more than rounding does.
"""

from collections import defaultdict
from itertools import count

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxfix.graph.index import Index, Node, Scope
from onnxfix.shapes import infer

_N_BITS = "com.microsoft.MatMulNBits"
# The position of each weight, and of its zero point.
_WEIGHTS = {
    "MatMulInteger": [(1, 3)],
    "QLinearMatMul": [(3, 5)],
    "QLinearConv": [(3, 5)],
    "com.microsoft.QGemm": [(3, 5)],
    "com.microsoft.MatMulIntegerToFloat": [(1, 5)],
    "com.microsoft.DynamicQuantizeMatMul": [(1, 3)],
    "com.microsoft.QAttention": [(1, 7)],
    "com.microsoft.DynamicQuantizeLSTM": [(1, 9), (2, 11)],
}
INEXACT = (_N_BITS, *_WEIGHTS)


def make_exact(index: Index) -> None:
    """Edits a throwaway copy of a model, and leaves its index out of date."""
    for node in index.nodes(_N_BITS):
        if "accuracy_level" in node.attributes:
            node.attributes["accuracy_level"].i = 0
    facts, names = infer(index), (f"onnxfix_unsigned_{number}" for number in count())
    added: dict[Scope, dict[Node, list[NodeProto]]] = defaultdict(lambda: defaultdict(list))
    for node in index.nodes(*_WEIGHTS):
        for pair in _WEIGHTS[node.op]:
            activation, weight = (facts.input(node, at).dtype for at in (0, pair[0]))
            is_mixed = weight == TensorProto.INT8 and activation != TensorProto.INT8
            if is_mixed and "" in node.scope.opsets:
                for position in pair:
                    added[node.scope][node] += _unsigned(node, position, next(names))
    for scope in reversed(index.scopes):  # inner ones first, since their owners are copied
        if not (before := added.get(scope)):
            continue
        protos = [proto for node in scope.nodes for proto in (*before[node], node.proto)]
        old = len(scope.proto.node)
        scope.proto.node.extend(protos)
        del scope.proto.node[:old]


def _unsigned(node: Node, position: int, name: str) -> list[NodeProto]:
    """Adding 128 to a weight and to its zero point leaves their difference as it is."""
    signed, inputs = node.input(position), node.proto.input
    inputs.extend([""] * (position + 1 - len(inputs)))
    inputs[position] = name
    offset = numpy_helper.from_array(np.array(128, np.int32 if signed else np.uint8))
    if not signed:
        return [helper.make_node("Constant", [], [name], value=offset)]
    return [
        helper.make_node("Constant", [], [f"{name}_offset"], value=offset),
        helper.make_node("Cast", [signed], [f"{name}_wide"], to=TensorProto.INT32),
        helper.make_node("Add", [f"{name}_wide", f"{name}_offset"], [f"{name}_sum"]),
        helper.make_node("Cast", [f"{name}_sum"], [name], to=TensorProto.UINT8),
    ]
