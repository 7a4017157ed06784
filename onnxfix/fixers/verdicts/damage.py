"""Weights and nodes that cannot work."""

from onnxfix.errors import UsageError
from onnxfix.findings import Severity
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.sources import branch_advice


@rule("tensor-data", "error", requested=True)
def tensor_data(context: Context) -> Faults:
    """A weight holds more or fewer bytes than its shape and type need.

    The model is damaged, and has to be exported again.
    """
    for name, flaw in context.index.weights.flaws.items():
        yield Fault(f"tensor '{name}'", f"{flaw}; export the model again")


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
            yield Fault(
                node, message + branch_advice(node), severity=severity, details=conflict.details
            )
