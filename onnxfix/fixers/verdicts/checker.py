"""The last word, which is that of onnx's checker."""

import re

import onnx

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.checker import first_refused_node
from onnxfix.graph.index import Node
from onnxfix.graph.sources import branch_advice
from onnxfix.rewrites.legality import way_out
from onnxfix.shapes.claims import plain_type

_CORRECT_IT = "no repair has one right answer, so correct it where the model is made"
_PREAMBLE = re.compile(r"\[\w+InferenceError\] |Inference error\(s\): |\(op_type:[^)]*\): ")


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
    if node and any(node.inputs):
        names = filter(None, node.inputs[:4])
        given = (f"'{name}' {plain_type(context.facts.get(node.scope, name))}" for name in names)
        cause = f"it gets {', '.join(given)}, and onnx's checker says: {cause}"
    else:
        cause = f"onnx's checker refuses it: {cause}"
    yield Fault(node or "the model", f"{cause}; {_way_out(context, node)}")


def _way_out(context: Context, node: Node | None) -> str:
    if context.model.ir_version > onnx.IR_VERSION:
        return "lower its IR version with --target onnxruntime, or upgrade onnx"
    if node is None:
        return _CORRECT_IT
    patch = context.builder.patch(node)
    if advice := way_out(patch):
        return advice
    scalars = [value.open_rank for value in patch.inputs if value and value.open_rank]
    if scalars and node.op != "If":
        return f"it takes '{scalars[0]}' for a scalar, so give --input-shape if that is wrong"
    return _CORRECT_IT + branch_advice(node)
