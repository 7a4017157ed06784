"""Declared shapes that only onnx's own inference objects to."""

from __future__ import annotations

from onnxfix.findings import Severity, shape_text
from onnxfix.fixers.annotations.onnx_view import OnnxView
from onnxfix.fixers.annotations.repairs import redeclare, unsettled, without_axes
from onnxfix.fixers.flow import measured, place
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes.claims import Claim


@rule("rejected-shape", "error")
def rejected_shape(context: Context) -> Faults:
    """onnx's checker rejects a declared shape that the graph does not refute.

    onnx counts some sizes differently from the runtimes, as for an Einsum that broadcasts, and such
    a model runs although the checker refuses it. The numbers at issue are cleared, which suits
    both. They stay where they keep onnxruntime from folding a wrong number into a Shape.
    """
    if "InferenceError" not in (context.refusal or "") or not (view := context.derived(OnnxView)):
        return
    options, has_culprit = context.options, False
    severity: Severity = "note" if options.reshapes_inputs or options.opset else "error"
    for claim in context.claims:
        old, inferred = claim.declared, view.dims(claim.scope, claim.name)
        if inferred is None or (new := _agreeable(claim, inferred)) == old:
            continue
        has_culprit = True
        if _may_change(context, claim):
            message = f"onnx infers {shape_text(_numbers(inferred))}: {old} -> {new}"
            yield Fault(claim, message, redeclare(claim, new), severity)
    if not has_culprit:
        yield from _contradicting_each_other(context, severity)


def _numbers(dims: tuple[DeclaredDim, ...]) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in dims]


def _agreeable(claim: Claim, inferred: tuple[DeclaredDim, ...]) -> Declared:
    old = claim.declared
    if old.dims is None:
        return old
    if len(old.dims) == len(inferred):
        pairs = enumerate(zip(_numbers(old.dims), _numbers(inferred), strict=True))
        return without_axes(old, [axis for axis, (a, b) in pairs if None not in (a, b) and a != b])
    if not claim.is_model_output:
        return old._replace(dims=None)
    # The checker wants a rank here, and a false one is no repair.
    return old._replace(dims=(None,) * len(inferred)) if claim.is_unranked else old


def _may_change(context: Context, claim: Claim) -> bool:
    if claim.name in context.facts.any_rank:
        return False  # onnx takes an input with an empty shape for a scalar
    # onnxruntime would go by onnx's count, in a Shape or for the results of a subgraph.
    if claim.scope.parent and any(map(context.facts.is_disputed, claim.fact.shape or ())):
        return False
    return place(claim.scope, claim.name) not in context.derived(measured)


def _contradicting_each_other(context: Context, severity: Severity) -> Faults:
    """The checker takes the model without annotations, so some mislead its inference."""
    for claim in unsettled(context):
        old = claim.declared
        if not claim.is_model_output and (new := without_axes(old, claim.unproven_axes())) != old:
            message = f"the unproven annotations contradict each other: {old} -> {new}"
            yield Fault(claim, message, redeclare(claim, new), severity)
