"""If nodes whose condition is proven."""

from __future__ import annotations

from contextlib import suppress

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.index import Scope
from onnxfix.graph.patch import MisfitError
from onnxfix.rewrites.inline import Body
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
    covered: set[Scope] = set()  # the next round sees what lies inside
    for node in context.index.nodes("If"):
        branch = node.body(taken_branch(context.facts.input(node)) or "")
        if branch is None or node.scope in covered or len(branch.outputs) != len(node.outputs):
            continue
        others = {scope for body in node.bodies if body is not branch for scope in body.family()}
        if (always or failing & others) and not branch.inputs:
            patch = context.builder.patch(node)
            with suppress(MisfitError):
                patch.replace(*Body(patch.builder, branch.proto).inline())
                covered.update(others, branch.family())
                yield Fault(node, f"it always takes {branch.attribute}; replace it by that", patch)
