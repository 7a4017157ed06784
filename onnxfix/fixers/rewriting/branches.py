"""If nodes whose condition is proven."""

from __future__ import annotations

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Node
from onnxfix.rewrites.plan import decided_ifs
from onnxfix.shapes.control import taken_branch


@rule("constant-if", "warning", repeats=True, requested=True)
def constant_if(context: Context) -> Faults:
    """An If always takes the same branch.

    PyTorch exports `squeeze` as an If whose branches differ in rank, which TensorRT, tract and QNN
    refuse. For those targets, for `--fold` and for `--dynamic-batch`, the If is replaced by the
    branch that is taken. That is also done where pinned inputs leave the other branch unable to
    pass the checker.
    """
    options = context.options
    always = context.target.inline_if or options.dynamic_batch or options.fold
    is_pinned = options.reshapes_inputs or options.input_values
    if not (always or is_pinned) or not context.index.nodes("If"):
        return
    failing = {conflict.node.scope for conflict in context.facts.conflicts}

    def is_wanted(node: Node) -> bool:
        return always or any(not failing.isdisjoint(body.family()) for body in node.bodies)

    for patch in decided_ifs(context.builder, is_wanted):
        branch = taken_branch(patch.fact())
        yield Fault(patch.node, f"it always takes {branch}; replace it by that branch", patch)
