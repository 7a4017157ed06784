"""The graph, held against the target's table."""

from __future__ import annotations

import shlex

from onnxfix.findings import count_text
from onnxfix.fixers.fitting.advice import deciding_inputs, dims_of, pins
from onnxfix.fixers.fitting.objection import DYNAMIC, NEEDS_CONSTANT, Objector
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch
from onnxfix.rewrites.plan import nodes_text, plan


@rule("target", "error", repeats=True, requested=True)
def target(context: Context) -> Faults:
    """The target cannot take a node: its operator, version, type, rank, form or a variable input.

    The node is folded where it follows from constants and proven sizes, and else written in what
    the target has. A target that needs it has the whole graph folded first. Each operator that
    remains is an error, with its count and a way out.
    """
    if not context.target.name:
        return
    objector = Objector(context.target, context.index)
    reasons = {
        node: reason
        for node in context.index.nodes()
        if not context.has_error(node) and (reason := objector(context.builder.patch(node)))
    }
    planned = plan(context.rewriter(objector), reasons)
    for patches in planned.patches.values():
        nodes = [patch.node for patch in patches if patch.node]
        message = f"{reasons[nodes[0]]}; rewrite {count_text(len(nodes), 'node')}"
        yield Fault(nodes_text(nodes), message, patches)
    for op, refusals in planned.refusals.items():
        if way_out := _way_out(context, objector, refusals):
            message = f"{next(iter(refusals.values()))}; {way_out}"
            yield Fault(nodes_text(refusals), message, details={"op": op, "count": len(refusals)})


def _way_out(context: Context, objector: Objector, refusals: dict[Node, str]) -> str | None:
    """None where the rule dynamic-size says all that is needed."""
    node, reason = next(iter(refusals.items()))
    first = context.builder.patch(node)
    options = [
        f"--input-value {shlex.quote(f'{name}=V')}"
        for name in deciding_inputs(context, refusals, objector.unwanted_variables(first))
    ]
    dims = dims_of(context, refusals) if _minds_sizes(first, reason) else set()
    if dims and context.target.static and not options:
        return None
    if dims or options:
        return f"add {' '.join([*options, pins(dims)]).strip()}"
    if first.domain and not first.schema and not first.domain.startswith("com.microsoft"):
        return "if you register it there, name it under `adds` in a target file of your own"
    return "export the model without it, or cut the model there"


def _minds_sizes(patch: Patch, reason: str) -> bool:
    """Whether static sizes could cure the node, by folding it or by letting a rewrite apply."""
    computes_sizes = any(value and value.fact.value for value in patch.outputs)
    if computes_sizes or patch.op in ("ConstantOfShape", "Range"):
        return True
    return any(part in reason for part in (DYNAMIC, NEEDS_CONSTANT, "--dim", "needs Shape"))
