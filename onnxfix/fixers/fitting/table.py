"""The graph, held against the target's table."""

from __future__ import annotations

from onnxfix.findings import count_text
from onnxfix.fixers.fitting.advice import error_text
from onnxfix.fixers.fitting.objection import KNOWN_BUG, Objector
from onnxfix.fixers.folds import next_fold
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Node
from onnxfix.rewrites.plan import nodes_text, plan


@rule("target", "error", repeats=True, requested=True)
def target(context: Context) -> Faults:
    """The target cannot take a node: its operator, version, type, rank, form or a variable input.

    The node is folded where it follows from constants and proven sizes, and else written in what
    the target has. A target that needs it has the whole graph folded first. A rewrite that only
    steers clear of a runtime's bug is a note. Each operator that remains is an error, with its
    count and a way out.
    """
    if not context.target.name:
        return
    if context.target.folds and (fold := next_fold(context)):
        yield fold
        return
    objector = Objector(context.target, context.index)
    reasons = {
        node: reason
        for node in context.index.nodes()
        if not context.has_error(node) and (reason := objector(context.builder.patch(node)))
    }
    if reasons:
        yield from list(_folded(context, reasons)) or _rewritten(context, objector, reasons)


def _folded(context: Context, reasons: dict[Node, str]) -> Faults:
    """The refused nodes that can be constants, or else their inputs that can."""
    from onnxfix.rewrites.folding import Folding

    folding, causes, wanted = Folding(context.builder), [], []
    for node in reasons:
        is_constant = all(folding.can_fold(node.scope, name) for name in filter(None, node.outputs))
        names = node.outputs if is_constant else node.inputs
        if found := [(node.scope, name) for name in names if folding.can_fold(node.scope, name)]:
            causes.append(node)
            wanted += found
    if patches := folding.only(wanted):
        count = count_text(len(patches), "node")
        message = f"{reasons[causes[0]]}; replace {count} by constants"
        yield Fault(nodes_text(causes), message, patches)


def _rewritten(context: Context, objector: Objector, reasons: dict[Node, str]) -> Faults:
    planned = plan(context.rewriter(objector), reasons)
    for patches in planned.patches.values():
        nodes = [patch.node for patch in patches if patch.node]
        message = f"{reasons[nodes[0]]}; rewrite {count_text(len(nodes), 'node')}"
        is_precaution = all(KNOWN_BUG in reasons[node] for node in nodes)
        yield Fault(nodes_text(nodes), message, patches, "note" if is_precaution else None)
    for op, refusals in planned.refusals.items():
        if error := error_text(context, objector, refusals):
            yield Fault(nodes_text(refusals), error, details={"op": op, "count": len(refusals)})
