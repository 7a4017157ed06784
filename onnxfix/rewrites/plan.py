"""Fitting many nodes: which of them are rewritten, and which refuse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from onnxfix.errors import MALFORMED
from onnxfix.findings import Grade
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.patch import MisfitError, Patch
from onnxfix.graph.sources import branch_advice
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.inline import Body
from onnxfix.rewrites.lowering import loosest
from onnxfix.shapes.control import taken_branch


@dataclass
class Plan:
    """Both by operator."""

    patches: dict[str, list[Patch]] = field(default_factory=lambda: defaultdict(list))
    refusals: dict[str, dict[Node, str]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def all_patches(self) -> list[Patch]:
        return [patch for patches in self.patches.values() for patch in patches]

    @property
    def grade(self) -> Grade:
        return loosest("exact", *(patch.grade for patch in self.all_patches))


def plan(builder: Builder, nodes: Iterable[Node]) -> Plan:
    """`nodes` come in the index's order. What an inlined body holds is left to the next round."""
    found, inlined = Plan(), set[Scope]()
    for node in nodes:
        if node.scope in inlined or node.scope.root in inlined:
            continue
        try:
            patch = builder.at(node.scope).fit(builder.patch(node))
        except MisfitError as error:
            found.refusals[node.op][node] = str(error)
            continue
        except MALFORMED as error:
            found.refusals[node.op][node] = f"its attributes or inputs are malformed ({error!r})"
            continue
        if patch.changes_anything:
            found.patches[node.op].append(patch)
        if patch.replacement is not None:
            inlined.update(scope for body in node.bodies for scope in body.family())
            if builder.index.callee(node):
                inlined.update(builder.index.functions.values())
    return found


def decided_ifs(builder: Builder, among: Callable[[Node], object] = bool) -> list[Patch]:
    """Each If whose condition is proven, as its branch. Those within wait for the next round."""
    patches, covered = [], set[Scope]()
    for node in builder.index.nodes("If"):
        branch = node.body(taken_branch(builder.facts.input(node)) or "")
        if branch is None or node.scope in covered or not among(node):
            continue
        if not branch.inputs and len(branch.outputs) == len(node.outputs):
            patch = builder.patch(node)
            with suppress(MisfitError):
                patches.append(patch.replace(*Body(patch.builder, branch.proto).inline()))
                covered.update(scope for body in node.bodies for scope in body.family())
    return patches


def first_reason(refusals: dict[Node, str]) -> str:
    node, reason = next(iter(refusals.items()))
    return reason if "--input-value" in reason else reason + branch_advice(node)


def nodes_text(nodes: Iterable[Node | None]) -> str:
    """Nodes of one operator."""
    first, *others = nodes
    return f"{first} and {len(others)} more" if others else str(first)
