"""Declared numbers that are neither proven nor refuted, as below a custom operator."""

from __future__ import annotations

from collections.abc import Iterator

from onnxfix.fixers.annotations.judge import Judge, Verdict
from onnxfix.fixers.annotations.repairs import redeclare, unsettled, without_axes
from onnxfix.fixers.annotations.writable import Writable
from onnxfix.fixers.flow import Flow, Vertex, measured, place
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Place
from onnxfix.graph.types import Declared
from onnxfix.shapes.claims import Claim
from onnxfix.shapes.expr import Dim, Expr, symbols
from onnxfix.shapes.symbols import UNPROVEN


@rule("unproven-size", "note")
def unproven_size(context: Context) -> Faults:
    """A declared number is not proven, and there is reason to doubt it.

    Below an operator whose shapes are not known, annotations normally stay. A number is cleared
    where the size may vary and reaches a Shape or Size, since onnxruntime would compute with it. So
    is one that follows an input size which an option has changed, one that its readers cannot take,
    or inside the graph one that was left from a static export. The type stays, and so does the rank
    unless it may change.
    """
    yield from _empty_by_name(context)
    suspects = [claim for claim in unsettled(context) if claim.is_unranked or claim.unproven_axes()]
    if not suspects:
        return
    resized, reshaped = _below_changed_inputs(context)
    for claim in suspects:
        value, old = place(claim.scope, claim.name), claim.declared
        if not (claim.unproven_axes() or value in resized):
            continue
        reason = "it rests on the old inputs" if value in resized else _doubt(context, claim)
        if not reason:
            continue
        new = without_axes(old, claim.unproven_axes() + _empty_axes(context, claim))
        if claim.is_unranked and (value in reshaped or _may_change_rank(context, claim)):
            new = old._replace(dims=None)
        if new != old:
            yield Fault(claim, f"{reason}: {old} -> {new}", redeclare(claim, new))


def _empty_by_name(context: Context) -> Faults:
    for claim in context.claims:
        if (axes := _empty_axes(context, claim)) and not claim.unproven_axes():
            old, new = claim.declared, without_axes(claim.declared, axes)
            reason = "it is empty only while input axes of one name are equal"
            yield Fault(claim, f"{reason}: {old} -> {new}", redeclare(claim, new))


def _empty_axes(context: Context, claim: Claim) -> list[int]:
    """A decoder's past is `length - length`, until its mask is fed longer than its tokens."""
    dims, scope, name = claim.declared.dims or (), claim.scope, claim.name
    if 0 not in dims or place(scope, name) not in context.derived(measured):
        return []
    apart = context.derived(Writable).fed_apart.get(scope, name)
    pairs = enumerate(zip(dims, claim.proven_dims(), strict=True))
    return [axis for axis, sizes in pairs if sizes == (0, 0) and apart.dim(axis) != 0]


def _may_change_rank(context: Context, claim: Claim) -> bool:
    """The checker demands a rank of an output, so that one goes only with an input's."""
    value = place(claim.scope, claim.name)
    return not claim.is_model_output and value in context.derived(_below_varying_ranks)


def _below_varying_ranks(context: Context) -> set[Vertex]:
    nodes = context.index.nodes("If", "Squeeze")
    turns = [node for node in nodes if node.op == "If" or not (node.input(1) or node.attributes)]
    return context.derived(Flow).downstream(turns)


def _doubt(context: Context, claim: Claim) -> str | None:
    value = place(claim.scope, claim.name)
    if value in context.derived(measured) and value in context.derived(_varying):
        return "its size may vary, and onnxruntime would fold these unproven numbers into a Shape"
    if not claim.is_model_output and value in context.derived(_below_stale_numbers):
        return "its numbers are not proven, and those before it are stale"
    demanded, proven = context.derived(_demanded_sizes), claim.proven_dims()
    for axis in claim.unproven_axes():
        size, allowed = (claim.declared.dims or ())[axis], demanded.get(proven[axis])
        if allowed and size not in allowed:
            return f"a node that reads it cannot take {size} on axis {axis}"
    return None


def _demanded_sizes(context: Context) -> dict[Dim | None, set[int]]:
    """The numbers that nodes allow for a size which is not proven."""
    return {
        dim: {size, 1} if relation == "broadcast" else {size}
        for a, relation, b in context.facts.conditions
        for dim, size in ((a, b), (b, a))
        if isinstance(size, int) and relation != "<=" and (relation, size) != ("broadcast", 1)
    }


def _varying(context: Context) -> set[Vertex]:
    """The values below a size that varies, or did before it was pinned."""
    main, inputs = context.index.main, context.original_inputs
    starts: list[Place] = [(main, name) for name, kind in inputs.items() if _is_dynamic(kind)]
    for scope, facts in context.facts.values.items():
        for name, fact in facts.items():
            if any(text[0] != UNPROVEN for dim in fact.shape or () for text in symbols(dim)):
                starts.append((scope, name))
    return context.derived(Flow).downstream(starts)


def _is_dynamic(kind: Declared) -> bool:
    return kind.dims is None or not all(isinstance(dim, int) and dim >= 0 for dim in kind.dims)


def _below_stale_numbers(context: Context) -> set[Vertex]:
    judge = context.derived(Judge)
    stale = [
        place(claim.scope, claim.name)
        for claim in unsettled(context)
        for dim, proven in zip(claim.declared.dims or (), claim.proven_dims(), strict=True)
        if isinstance(dim, int) and isinstance(proven, Expr)
        if judge.verdict(claim, dim, proven) is Verdict.REFUTED
    ]
    return context.derived(Flow).downstream(stale) if stale else set()


def _below_changed_inputs(context: Context) -> tuple[set[Vertex], set[Vertex]]:
    """What follows an input that lost a number or its rank, and what follows only the latter."""
    changed = dict(_changed_inputs(context))
    if not changed:
        return set(), set()
    flow = context.derived(Flow)
    reshaped = [value for value, keeps_rank in changed.items() if not keeps_rank]
    return flow.downstream(changed), flow.downstream(reshaped)


def _changed_inputs(context: Context) -> Iterator[tuple[Place, bool]]:
    for name, kind in context.inputs.items():
        old, new = context.original_inputs.get(name, kind).dims, kind.dims
        if old is None or old == new:
            continue
        if new is None or len(old) != len(new):
            yield (context.index.main, name), False
        elif any(isinstance(a, int) and a >= 0 and a != b for a, b in zip(old, new, strict=True)):
            yield (context.index.main, name), True
