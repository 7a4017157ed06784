"""The element types of a node's outputs, as far as its schema settles them."""

from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.index import Node
from onnxfix.graph.schemas import Parameter, Schema, history
from onnxfix.shapes.call import Call
from onnxfix.shapes.rules import is_checked_version


def output_dtypes(call: Call) -> list[int]:
    node = call.node
    schema = node.schema or _nearest_schema(node)
    if schema is None:
        return [0] * len(node.outputs)
    variables = _variables(call, schema)
    return [_output_dtype(schema.output(at), variables) for at in range(len(node.outputs))]


def _output_dtype(parameter: Parameter | None, variables: dict[str, int]) -> int:
    if parameter is None:
        return 0
    if len(parameter.dtypes) == 1:
        return next(iter(parameter.dtypes))
    return variables.get(parameter.variable or "", 0)


def _variables(call: Call, schema: Schema) -> dict[str, int]:
    """The type that the inputs give each of the schema's variables."""
    variables: dict[str, int] = {}
    is_mistyped = False
    for position, fact in enumerate(call.inputs):
        parameter = schema.input(position)
        if parameter is None or not fact.dtype:
            continue
        if not fact.wrap and fact.dtype not in parameter.dtypes and call.node.schema:
            is_mistyped = True
        variable = parameter.variable
        if variable and variables.setdefault(variable, fact.dtype) != fact.dtype:
            variables[variable] = 0
            is_mistyped = True
    if is_mistyped:
        call.walker.facts.mixed_types.append(call.node)
        return {name: dtype or _prevailing(call, schema, name) for name, dtype in variables.items()}
    return variables


def _nearest_schema(node: Node) -> Schema | None:
    """For an operator that the model's opset lacks."""
    # Below opset 17 that is onnxruntime's own operator, whose inputs may differ in type.
    if node.op == "LayerNormalization" or not is_checked_version(node):
        return None
    return next(reversed(history(node.domain, node.proto.op_type)), None)


def _prevailing(call: Call, schema: Schema, variable: str) -> int:
    """An integer constant gives way to a computed input. Otherwise the type stays open."""
    typed = [
        (name, fact.dtype)
        for at, (name, fact) in enumerate(zip(call.node.inputs, call.inputs, strict=False))
        if fact.dtype and (parameter := schema.input(at)) and parameter.variable == variable
    ]
    computed = {dtype for name, dtype in typed if call.node.scope.constant(name) is None}
    are_integers = all(dtype in INTEGERS for _, dtype in typed)
    return computed.pop() if are_integers and len(computed) == 1 else 0
