"""One verification, from the two models to the verdict."""

from __future__ import annotations

from onnxfix.findings import Verification
from onnxfix.fixers.rule import Context
from onnxfix.storage.read import Stored
from onnxfix.verify import session
from onnxfix.verify.feeds import MISMATCH


def verify(original: Stored, repaired: Stored, context: Context) -> Verification:
    if any(finding.rule == MISMATCH for finding in context.findings):
        return Verification("inconclusive", "the given inputs do not fit, so nothing was run")
    if context.invalid_text:
        return Verification("inconclusive", "onnxruntime cannot be fed names that are not UTF-8")
    batching = context.batching
    rows = session.Rows(batching.inputs, batching.outputs, batching.size) if batching.size else None
    return session.verify(original, repaired, context.samples, rows)
