"""Damage, contradictions and the last word of onnx's checker."""

import onnx

from onnxfix.errors import UsageError
from onnxfix.findings import Severity
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.fixers.ties import disputed
from onnxfix.graph.dtypes import dtype_text


@rule("tensor-data", "error", requested=True)
def tensor_data(context: Context) -> Faults:
    """A weight holds more or fewer bytes than its shape and type need.

    The model is damaged, and has to be exported again.
    """
    for name, flaw in context.index.weights.flaws.items():
        yield Fault(f"tensor '{name}'", f"{flaw}; export the model again")


@rule("contradiction", "error", requested=True)
def contradiction(context: Context) -> Faults:
    """A node cannot run on the shapes or types that reach it.

    It is reported once, where the conflict starts. In a branch that a run may avoid, it is a
    warning unless onnx's checker refuses it too. If `--dim` or `--input-shape` leads to it, nothing
    is written.
    """
    options, facts = context.options, context.facts
    reported = set()
    for conflict in facts.conflicts:
        location = str(conflict.node)
        if conflict.certain and (options.dims or options.input_shapes):
            raise UsageError(
                f"the graph cannot take these shapes. At {location}, {conflict.message}"
            )
        if conflict.reachable and not (
            conflict.node in reported or context.has_error(conflict.node)
        ):
            reported.add(conflict.node)
            severity: Severity = "error" if conflict.certain or context.refusal else "warning"
            yield Fault(
                conflict.node, conflict.message, severity=severity, details=conflict.details
            )
    for node in dict.fromkeys(facts.mixed_types):
        if (
            not (node in reported or context.has_error(node))
            and context.derived(disputed).isdisjoint(node.inputs)
            and context.refusal
        ):
            types = [
                f"'{n}' is {dtype_text(facts.get(node.scope, n).dtype)}"
                for n in node.inputs[:6]
                if n
            ]
            yield Fault(node, f"its inputs must agree in type, but {' and '.join(types)}")


@rule("onnx-checker", "error", requested=True)
def onnx_checker(context: Context) -> Faults:
    """onnx's full checker still refuses the model.

    This is the net below all other rules, so that exit 0 never goes with an invalid model. It runs
    without the weights, and speaks only if no other error remains. `--select` leaves it on.
    """
    if any(f.rule != "dynamic-size" for f in context.remaining_errors()) or not context.refusal:
        return
    advice = ""
    if context.model.ir_version > onnx.IR_VERSION:
        advice = " Lower it with --target onnxruntime, or upgrade onnx."
    elif scalars := [name for name, kind in context.inputs.items() if kind.dims == ()]:
        advice = f" It takes '{scalars[0]}' for a scalar; if that is wrong, use --input-shape."
    yield Fault("the model", f"onnx's checker refuses it: {context.refusal.rstrip('.')}.{advice}")
