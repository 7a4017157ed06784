"""Declared shapes that the facts refute."""

from __future__ import annotations

from onnxfix.findings import Severity, names_text
from onnxfix.fixers.annotations.judge import Judge, Verdict
from onnxfix.fixers.annotations.repairs import dims_fault, unsettled
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.shapes import Facts
from onnxfix.shapes.claims import Claim
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import fresh_symbols, names_in, readable

_LONGEST_FORMULA = 60  # in a message


@rule("stale-shape", "error")
def stale_shape(context: Context) -> Faults:
    """An output or value_info declares a shape that the graph refutes.

    That is a wrong rank or number, a number where the size varies, or one name for two sizes that
    can differ. onnxruntime folds Shape from such claims and returns wrong results without a
    warning. What is refuted is replaced by what is proven. A name that is right as the model is
    normally fed, such as one side of a broadcast, stays on an output; inside the graph it is
    cleared, with a note.
    """
    # After a change of the inputs, following it is no fault of the model's.
    severity: Severity = "note" if context.options.reshapes_inputs else "error"
    for claim in unsettled(context):
        old, shape = claim.declared.dims, claim.fact.shape
        if old is None or shape is None or claim.declared.wrap != claim.fact.wrap:
            continue
        if len(old) != len(shape):
            dims = context.derived(Writable).dims(claim.scope, claim.name) or ()
            yield dims_fault(claim, dims, f"its rank is {len(shape)}, not {len(old)}", severity)
        elif fault := _wrong_dims(context, claim, shape, severity):
            yield fault


def _wrong_dims(
    context: Context, claim: Claim, shape: tuple[Dim, ...], severity: Severity
) -> Fault | None:
    judge, dims = context.derived(Judge), list(claim.declared.dims or ())
    verdicts = [judge.verdict(claim, *pair) for pair in zip(dims, shape, strict=True)]
    intolerable = Verdict.REFUTED if claim.role == "output" else Verdict.DOUBTFUL
    worst = max(verdicts, default=Verdict.STANDS)
    if worst < intolerable:
        return None
    first = verdicts.index(worst)
    message = f"axis {first} {_truth(context.facts, shape[first], dims[first])}"
    for axis, verdict in enumerate(verdicts):
        if verdict >= intolerable:
            dims[axis] = context.derived(Writable).dim(claim.scope, claim.name, axis)
    return dims_fault(claim, dims, message, severity if worst is Verdict.REFUTED else "note")


def _truth(facts: Facts, proven: Dim, declared: object) -> str:
    if fresh := fresh_symbols(proven):
        cause = f"is decided at run time, by {facts.origins[fresh[0]] or 'an input'}"
    elif len(str(readable(proven))) > _LONGEST_FORMULA:
        cause = f"changes with {names_text(sorted(names_in(proven)))}"
    else:
        return f"is {readable(proven)}, not {declared}"
    return f"{cause}, so it is not always {declared}"
