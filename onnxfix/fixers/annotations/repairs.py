"""What the rules on annotations share."""

from collections.abc import Collection, Sequence
from functools import partial

from onnxfix.findings import Severity, shape_text
from onnxfix.fixers.rule import Context, Fault, Repair
from onnxfix.graph.editor import Editor
from onnxfix.graph.types import Declared, DeclaredDim
from onnxfix.shapes.claims import Claim


def unsettled(context: Context) -> list[Claim]:
    return [claim for claim in context.claims if not claim.is_settled]


def redeclare(claim: Claim, new: Declared) -> Repair:
    return partial(Editor.declare, entry=claim.entry, new=new)


def without_axes(kind: Declared, axes: Collection[int]) -> Declared:
    """With these dims unset."""
    if kind.dims is None:
        return kind
    return kind._replace(dims=tuple(None if at in axes else d for at, d in enumerate(kind.dims)))


def dims_fault(
    claim: Claim, dims: Sequence[DeclaredDim], message: str, severity: Severity
) -> Fault:
    old = claim.declared
    return Fault(
        claim,
        f"{message}: {shape_text(old.dims)} -> {shape_text(dims)}",
        redeclare(claim, old._replace(dims=tuple(dims))),
        severity,
    )
