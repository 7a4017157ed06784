"""Operators of onnxruntime's own."""

from collections import defaultdict

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.contrib import any_schema, is_onnxruntimes
from onnxfix.graph.index import Node
from onnxfix.graph.schemas import Schema
from onnxfix.rewrites.plan import nodes_text


@rule("needs-onnxruntime", "note")
def needs_onnxruntime(context: Context) -> Faults:
    """An operator of onnxruntime's own stands in the default domain.

    Its optimizer writes SimplifiedLayerNormalization there, and LayerNormalization below opset 17.
    onnxruntime runs such a model, and onnx's checker and most other runtimes refuse it.
    """
    by_op = defaultdict(list)
    for node in filter(is_onnxruntimes, context.index.without_schema):
        by_op[node.op].append(node)
    for nodes in by_op.values():
        message = "only onnxruntime has it in this opset; for other runtimes, use --lower contrib"
        yield Fault(nodes_text(nodes), message)


@rule("contrib-form", "error")
def contrib_form(context: Context) -> Faults:
    """An operator of onnxruntime's own lacks an input, output or attribute that it needs.

    This is only checked with a target, since a newer onnxruntime may need less.
    """
    if not context.options.target:
        return
    for node in context.index.without_schema:
        if (schema := any_schema(node)) and (lacking := _lacking(node, schema)):
            yield Fault(node, f"it lacks {' and '.join(lacking)}; add that where the model is made")


def _lacking(node: Node, schema: Schema) -> list[str]:
    return [
        f"the {side} {formal.name}"
        for side, names, formals in (
            ("input", node.inputs, schema.inputs),
            ("output", node.outputs, schema.outputs),
        )
        for position, formal in enumerate(formals)
        if formal.required and not any(names[position : position + 1])
    ] + [f"the attribute {name}" for name in sorted(schema.required.difference(node.attributes))]
