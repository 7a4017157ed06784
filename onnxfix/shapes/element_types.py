"""The element types of a node's outputs, as far as its schema settles them."""

from collections import defaultdict

from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.index import Node
from onnxfix.graph.schemas import Schema, history
from onnxfix.shapes.call import Call
from onnxfix.shapes.rules import is_checked_version


def output_dtypes(call: Call) -> list[int]:
    node = call.node
    schema = node.schema or _nearest_schema(node)
    if schema is None:
        return [0] * len(node.outputs)
    shared: dict[str | None, list[int]] = defaultdict(list)
    for position, fact in enumerate(call.inputs):
        parameter = schema.input(position)
        if parameter and parameter.variable and fact.dtype:
            shared[parameter.variable].append(position)
    bound = {variable: _common_dtype(call, positions) for variable, positions in shared.items()}
    dtypes = []
    for position in range(len(node.outputs)):
        parameter = schema.output(position)
        if parameter and len(parameter.dtypes) == 1:
            dtypes.append(next(iter(parameter.dtypes)))
        else:
            dtypes.append(bound.get(parameter.variable, 0) if parameter else 0)
    return dtypes


def _nearest_schema(node: Node) -> Schema | None:
    """For an operator that the model's opset lacks."""
    # Below opset 17 that is onnxruntime's own operator, whose inputs may differ in type.
    if node.op == "LayerNormalization" or not is_checked_version(node):
        return None
    return next(reversed(history(node.domain, node.proto.op_type)), None)


def _common_dtype(call: Call, positions: list[int]) -> int:
    dtypes = {call.inputs[position].dtype for position in positions}
    if len(dtypes) > 1:
        node = call.node
        call.walker.facts.mixed_types.append(node)
        # An integer constant gives way to a computed input. Otherwise the type stays open.
        if dtypes <= INTEGERS.keys():
            computed = [p for p in positions if node.scope.constant(node.inputs[p]) is None]
            dtypes = {call.inputs[position].dtype for position in computed}
    return dtypes.pop() if len(dtypes) == 1 else 0
