"""Damage, contradictions and the last word of onnx's checker."""

import re
from collections import defaultdict

import onnx

from onnxfix.errors import UsageError
from onnxfix.findings import Severity
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.checker import first_refused_node
from onnxfix.graph.contrib import any_schema, is_onnxruntimes
from onnxfix.graph.index import Node
from onnxfix.graph.schemas import Schema
from onnxfix.rewrites.moves import is_legal, way_out
from onnxfix.rewrites.plan import nodes_text
from onnxfix.shapes.claims import plain_type

_CORRECT_IT = "no repair has one right answer, so correct it where the model is made"
_PREAMBLE = re.compile(r"\[\w+InferenceError\] |Inference error\(s\): |\(op_type:[^)]*\): ")


@rule("tensor-data", "error", requested=True)
def tensor_data(context: Context) -> Faults:
    """A weight holds more or fewer bytes than its shape and type need.

    The model is damaged, and has to be exported again.
    """
    for name, flaw in context.index.weights.flaws.items():
        yield Fault(f"tensor '{name}'", f"{flaw}; export the model again")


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
            yield Fault(node, f"it lacks {' and '.join(lacking)}; {_CORRECT_IT}")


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


@rule("contradiction", "error", requested=True)
def contradiction(context: Context) -> Faults:
    """A node cannot run on the shapes that reach it.

    It is reported once, where the conflict starts. In a branch that a run may avoid, it is a
    warning unless onnx's checker refuses it too. If `--dim` or `--input-shape` leads to it, nothing
    is written.
    """
    options, reported = context.options, set()
    for conflict in context.facts.conflicts:
        node, message = conflict.node, conflict.message
        if conflict.certain and (options.dims or options.input_shapes):
            raise UsageError(f"the graph cannot take these shapes. At {node}, {message}")
        if conflict.reachable and node not in reported and not context.has_error(node):
            reported.add(node)
            severity: Severity = "error" if conflict.certain or context.refusal else "warning"
            yield Fault(node, message, severity=severity, details=conflict.details)


@rule("onnx-checker", "error", requested=True)
def onnx_checker(context: Context) -> Faults:
    """onnx's full checker still refuses the model.

    This is the net below all other rules, so that exit 0 never goes with an invalid model. It runs
    without the weights, names the first node that the checker refuses, and speaks only if no other
    error remains. `--select` leaves it on.
    """
    errors = {finding.rule for finding in context.remaining_errors()}
    if errors - {"dynamic-size", "target"} or not context.refusal:
        return
    position = first_refused_node(context.model)
    node = None if position is None else context.index.main.nodes[position]
    cause = _PREAMBLE.sub("", context.refusal).partition(" ==> ")[0].rstrip(". ")
    if node and node.inputs:
        given = (
            f"'{n}' {plain_type(context.facts.get(node.scope, n))}" for n in node.inputs[:4] if n
        )
        cause = f"it gets {', '.join(given)}, and onnx's checker says: {cause}"
    else:
        cause = f"onnx's checker refuses it: {cause}"
    yield Fault(node or "the model", cause + _way_out(context, node))


def _way_out(context: Context, node: Node | None) -> str:
    if context.model.ir_version > onnx.IR_VERSION:
        return "; lower it with --target onnxruntime, or upgrade onnx"
    if node is None:
        return f"; {_CORRECT_IT}"
    patch = context.builder.patch(node)
    if not is_legal(patch, node.version) and (advice := way_out(patch)):
        return advice
    if scalar := next((value.open_rank for value in patch.inputs if value and value.open_rank), ""):
        return f"; it takes '{scalar}' for a scalar, so give --input-shape if that is wrong"
    return f"; {_CORRECT_IT}"
