"""Following a length, a height or a width: the model is to be what a dynamic export would be."""

from __future__ import annotations

from collections.abc import Mapping

from onnxfix.fixers.axes import leftovers
from onnxfix.fixers.axes.demands import Demands
from onnxfix.fixers.axes.factors import Factor, Merged, factors_of, is_open_at, regroup
from onnxfix.fixers.axes.follow import Change, Follower
from onnxfix.fixers.axes.regrow import Asked, Regrower
from onnxfix.fixers.axes.scalars import Scalars
from onnxfix.fixers.axes.signatures import signature_of
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.fixers.axes.stragglers import Stragglers
from onnxfix.fixers.axes.told import Retelling
from onnxfix.graph.index import Index, Node, Scope
from onnxfix.shapes import UNKNOWN, Fact
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.walk import Env


class LengthFollower(Follower):
    def __init__(self, index: Index, changes: list[Change], pins: Mapping[str, int]) -> None:
        super().__init__(index, changes, pins)
        self.regrower, self.retelling = Regrower(self.sizes, self._step_of), Retelling(self.sizes)
        self.demands, self.scalars = Demands(self.new, changes, pins), Scalars(changes)
        self.unknown: list[Node] = []  # custom operators that the changes reach
        self.merged: dict[str, Merged] = {}

    def plan(self) -> list[Step]:
        steps = super().plan()
        before, _ = self.inputs
        outputs = [self.op.value(name) for name in self.index.main.outputs]
        for output in outputs:
            self.retelling.note_sizes(before.get(output.name, UNKNOWN), output.fact)
        Stragglers(self.regrower, self.retelling.seen).refuse(self.steps.values(), outputs)
        return steps

    def adapt(self, step: Step) -> list[Fact]:
        node = step.node
        self.scalars.check(step)
        self.retelling.note(step)
        pairs = zip(node.inputs, step.new, strict=True)
        if blind := [name for name, fact in pairs if fact.shape is None and name in self.reached]:
            leftovers.check_blindly(step, blind[0], self.retelling.seen.keys())
            return step.infer()
        if step.new == step.old:
            return step.was
        self._inherit_factors(step)
        if node.op in ("Reshape", "Flatten"):
            self._reshape(step)
        elif node.op not in ("Shape", "Size", "Identity"):
            self._rewrite(step)
        if step.patch.replacement:
            return [value.fact if value else UNKNOWN for value in step.patch.replacement]
        facts = self.demands.outputs(step)
        if not facts and not node.schema:
            self.unknown.append(node)
        return facts

    def enter_bodies(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        """A subgraph has to take the new sizes as it is."""
        self.scalars.check(step)
        visits = len(self.new.visits)
        facts = self.new.outputs_of(step.node, step.new)
        for body, env in dict(self.new.visits[visits:]).items():
            if body in step.node.bodies:
                self.reached.update(body.inputs)
                self.walk(body, _inputs(body, old_bodies.get(body, env)), _inputs(body, env))
        return facts

    def _step_of(self, node: Node) -> Step:
        """A copy of the node as it is to be."""
        if step := self.steps.get(node):
            return Step(node, step.patch.copy(), step.old, step.was)
        inputs = [self.facts.get(node.scope, name) for name in node.inputs]
        outputs = [self.facts.get(node.scope, name) for name in node.outputs]
        return Step(node, self.op.patch(node), inputs, outputs)

    def _rewrite(self, step: Step) -> None:
        signature = signature_of(step)
        leftovers.check(step, signature, self.sizes)
        if signature:
            self.regrower.tie(step, signature, _spread_sizes(step))
        self.retelling.rewrite(step)

    def _reshape(self, step: Step) -> None:
        x, target = step.value(), step.result
        factors = list(factors_of(step.shape(), x.shape, self.merged.get(x.name, {})))
        shape, self.merged[step.node.outputs[0]] = regroup(factors, target) or (None, {})
        as_it_is = step.infer()[0].shape or ()
        if step.node.op == "Flatten" or shape == as_it_is:
            return
        old, new = step.setting(1, "shape"), step.patch.fact(1).value or ()
        computed = [at for at, dim in enumerate(new) if dim is None or dim != old[at]]
        if shape and all(shape[at] == as_it_is[at] for at in computed):
            self.sizes.retarget(step, shape, "let its target follow the input")
        elif computed or self._is_open(step, factors, old):
            del self.merged[step.node.outputs[0]]
        else:
            raise LostError(
                f"{step.name(0)} {step.old[0]} becomes {step.was[0]}, and no single axis of that"
                " stands for the size that changes"
            )

    def _is_open(self, step: Step, factors: list[Factor], written: list[Dim]) -> bool:
        """Whether the -1 of a constant target stands for the one axis that changes."""
        if len(factors) != 1 or -1 not in written:
            return False
        factor, axis = factors[0], written.index(-1)
        if factor.was_single:  # a 1 in the target could be it as well
            is_doubtful = 1 in written
        else:
            is_doubtful = any(dim != 1 and dim in self.retelling.seen for dim in written)
        return not is_doubtful and is_open_at(factor, step.result, axis)

    def _inherit_factors(self, step: Step) -> None:
        """An axis keeps its factors as long as it keeps its size."""
        present = {dim for fact in step.new for dim in fact.shape or ()}
        kept: dict[tuple[Dim, Dim], tuple[Factor, ...]] = {}
        disputed = set()
        for name in step.node.inputs:
            for sizes, factors in self.merged.get(name, {}).items():
                if sizes[1] in present and kept.setdefault(sizes, factors) != factors:
                    disputed.add(sizes)
        if agreed := {sizes: kept[sizes] for sizes in kept.keys() - disputed}:
            self.merged.update(dict.fromkeys(step.node.outputs, agreed))


def _inputs(body: Scope, env: Env) -> Env:
    return {name: env[name] for name in body.inputs if name in env}


def _spread_sizes(step: Step) -> Asked:
    """The changed sizes in the target of an Expand, by their labels."""
    if step.node.op != "Expand":
        return {}
    pairs = list(zip(step.old[1].value or (), step.new[1].value or (), strict=False))
    return {
        at - len(pairs): (old, new) for at, (old, new) in enumerate(pairs) if new not in (old, None)
    }
