"""onnx's full checker, on a model without weights."""

from bisect import bisect_left
from copy import copy

from onnx import ModelProto, checker, shape_inference

from onnxfix.graph.contrib import DOMAIN, ENDED, is_onnxruntimes
from onnxfix.graph.index import Index, Node
from onnxfix.graph.types import declared
from onnxfix.graph.weights import Weights

REFUSALS = (
    checker.ValidationError,
    shape_inference.InferenceError,
    RuntimeError,
    ValueError,
    IndexError,
)


def find_refusal(model: ModelProto) -> str | None:
    """Why the checker refuses the model, apart from what runtimes accept.

    That is inputs and outputs without a shape, and onnxruntime's operators in the default domain.
    """
    return refusal_of(checkable(Index(model, Weights())))


def checkable(index: Index) -> ModelProto:
    """The model, or a copy in which onnxruntime's operators are in its own domain."""
    if not any(map(_is_set_aside, index.without_schema)):
        return index.model
    index = Index(copy(index.model), Weights())
    for node in filter(_is_set_aside, index.without_schema):
        node.proto.domain = DOMAIN
        for root in (node.scope, index.main):
            root.importer.opset_import.add(domain=DOMAIN, version=1)
    return index.model


def _is_set_aside(node: Node) -> bool:
    # The checker passes ATen and those that have ended, but prints a warning to stdout.
    return is_onnxruntimes(node) or node.op in ENDED or node.op == "ATen"


def first_refused_node(model: ModelProto) -> int | None:
    """The position of the first node of the main graph with which the checker refuses it."""
    count = len(model.graph.node)

    def is_refused(kept: int) -> bool:
        head = copy(model)
        head.graph.value_info.extend(head.graph.output)
        del head.graph.node[kept:], head.graph.output[:]
        return find_refusal(head) is not None

    kept = bisect_left(range(count + 1), True, key=is_refused)
    return kept - 1 if 0 < kept <= count else None


def refusal_of(model: ModelProto) -> str | None:
    shapeless = [
        entry.type.tensor_type
        for entry in (*model.graph.input, *model.graph.output)
        if entry.type.HasField("tensor_type") and declared(entry.type).dims is None
    ]
    serialized = stand_in = model.SerializeToString()
    if shapeless:
        for tensor in shapeless:
            tensor.shape.SetInParent()
        stand_in = model.SerializeToString()
        for tensor in shapeless:
            tensor.ClearField("shape")
    try:
        checker.check_model(stand_in)  # these two are its full check, in less memory
        shape_inference.infer_shapes(serialized, check_type=True, strict_mode=True)
    except REFUSALS as error:
        # After the first faulty node, the lines are about what follows from it.
        first, *_ = str(error).strip().split("\n(op_type:")
        return " ".join(first.split())[:500]
    return None
