"""The walk that frees axes: each node at the exported sizes and at the new ones, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from onnxfix.errors import MALFORMED
from onnxfix.fixers.axes.sizes import Sizes
from onnxfix.fixers.axes.step import CallError, LostError, MixedError, Step, StuckError, is_proven
from onnxfix.graph.index import Index, Node, Scope
from onnxfix.graph.patch import MisfitError
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.legality import fits
from onnxfix.shapes import UNKNOWN, Fact, Facts
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import Dim, TooComplexError
from onnxfix.shapes.walk import Env, Walker


class Change(NamedTuple):
    """One axis of an input."""

    name: str
    axis: int
    old: int
    new: Dim


class Follower:
    """A subclass says what each node that the changes reach is to become."""

    def __init__(self, index: Index, changes: list[Change], pins: Mapping[str, int]) -> None:
        self.index = index
        self.old, self.new = Walker(index), Walker(index)
        self.new.facts.origins = self.old.facts.origins  # so that no two unknown sizes are one
        before = self.old.declared_inputs(scalars=index.main.inputs)
        after = dict(before)
        for name, axis, old, new in changes:
            for env, dim in ((before, old), (after, new)):
                env[name] = env[name]._replace(shape=replaced(env[name].shape or (), axis, dim))
        self.inputs = before, after
        self.facts = Facts()  # the new ones, which the builder gives to each value
        self.op = Builder(index, self.facts)
        self.op.walker.facts.origins = self.old.facts.origins
        self.sizes = Sizes(self.op, pins)
        self.reached = {change.name for change in changes if change.old != change.new}
        self.steps: dict[Node, Step] = {}

    def adapt(self, step: Step) -> list[Fact]:
        """Rewrite the node if it needs that. Returns the new facts of its outputs."""
        raise NotImplementedError

    def enter_bodies(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        """The same for an If, a Loop or a Scan."""
        raise NotImplementedError

    def enter_function(self, step: Step, callee: Scope, before: Env, after: Env) -> list[Fact]:
        self.walk(callee, before, after)
        return [after.get(name, UNKNOWN) for name in callee.outputs]

    def plan(self) -> list[Step]:
        """The nodes that change."""
        before, after = self.inputs
        for name in self.index.feeds:
            self.sizes.note(name, after[name])
        self.walk(self.index.main, before, after)
        return [step for step in self.steps.values() if step.reason]

    def walk(self, scope: Scope, before: Env, after: Env) -> None:
        self.old.enter(scope, before)
        self.new.enter(scope, after)
        self.facts.values[scope] = after
        try:
            for node in scope.nodes:
                after.update(zip(node.outputs, self._visit(node), strict=False))
                after.pop("", None)
                if scope is self.index.main:
                    for name in filter(None, node.outputs):
                        self.sizes.note(name, after.get(name, UNKNOWN))
        except LostError as error:
            error.node = error.node or node
            raise
        finally:
            self.old.stack.pop()
            self.new.stack.pop()

    def _visit(self, node: Node) -> list[Fact]:
        old, visits = [self.old.lookup(name) for name in node.inputs], len(self.old.visits)
        was = self.old.step(node, old)[: len(node.outputs)]
        for conflict in self.old.facts.conflicts:
            if conflict.certain and node.scope is self.index.main:
                raise StuckError(conflict.message)
        self.old.facts.conflicts.clear()
        if self.reached.isdisjoint(node.reads()):
            return was
        was += [UNKNOWN] * (len(node.outputs) - len(was))
        step = self.steps[node] = Step(node, self.op.patch(node), old, was)
        facts = self.pass_node(step, dict(self.old.visits[visits:]))
        facts = facts + [UNKNOWN] * (len(node.outputs) - len(facts))
        if step.reason and node.scope is not self.index.main:
            raise LostError("it holds the old size, and subgraphs are not rewritten")
        for name, fact, before in zip(node.outputs, facts, was, strict=False):
            if name and (fact != before or not is_proven(fact)):
                self.reached.add(name)
        return facts

    def pass_node(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        """The new facts of the outputs of any kind of node."""
        node = step.node
        if callee := self.index.callee(node):
            return self._call(step, callee)
        if node.schema and not fits(node, node.version):
            raise LostError("it does not have the form of its opset")
        try:
            return self.enter_bodies(step, old_bodies) if node.bodies else self.adapt(step)
        except MisfitError as error:
            raise LostError(str(error)) from error
        except TooComplexError as error:
            raise LostError("its sizes have too long a formula") from error
        except MALFORMED as error:
            raise LostError("its inputs or attributes are malformed") from error

    def _call(self, step: Step, callee: Scope) -> list[Fact]:
        """A function stays one if it takes the new sizes as it is."""
        nodes = [node for scope in callee.family() for node in scope.nodes]
        if any(value.ref_attr_name for node in nodes for value in node.attributes.values()):
            raise CallError("it calls a local function")
        before = dict(zip(callee.inputs, step.old, strict=False))
        after = dict(zip(callee.inputs, step.new, strict=False))
        self.reached.update(callee.inputs)
        try:
            return self.enter_function(step, callee, before, after)
        except MixedError:
            raise
        except LostError as error:
            raise CallError("it calls a local function") from error
