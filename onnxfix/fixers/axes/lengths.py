"""Following a length, a height or a width: the model is to be what a dynamic export would be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from onnxfix.fixers.axes import layers
from onnxfix.fixers.axes.demands import Demands
from onnxfix.fixers.axes.factors import Merged, factors_of, is_open_at, regroup
from onnxfix.fixers.axes.follow import Change, Follower
from onnxfix.fixers.axes.leftovers import DOUBTS
from onnxfix.fixers.axes.numbers import Numbers
from onnxfix.fixers.axes.regrow import Regrower
from onnxfix.fixers.axes.signatures import RECURRENT, Signature, signature_of
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.index import Index, Node, Scope
from onnxfix.graph.patch import MisfitError
from onnxfix.graph.roles import SETTINGS
from onnxfix.shapes import Fact
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, total
from onnxfix.shapes.walk import Env

# Their signatures leave axes untied that do belong together.
_PARTLY_SIGNED = {*layers.NORMS, *layers.FIRST_AXIS} - {
    *layers.IMAGE_LAYERS,
    "com.microsoft.FusedConv",
}


def changed_axes(old: Fact, new: Fact) -> Iterator[tuple[int, Dim, Dim]]:
    for axis, (before, after) in enumerate(zip(old.shape or (), new.shape or (), strict=False)):
        if before != after:
            yield axis, before, after


class LengthFollower(Follower):
    def __init__(self, index: Index, changes: list[Change], pins: Mapping[str, int]) -> None:
        super().__init__(index, changes, pins)
        self.regrower = Regrower(self.sizes, self._step_of)
        self.demands = Demands(self.op, changes, pins)
        self.numbers = Numbers(changes)
        self.adapters = {
            "Expand": self._expand,
            "Resize": self._resize,
            "Slice": self._slice,
            "Split": self._split,
            "Squeeze": self._squeeze,
        }
        self.unknown: list[Node] = []  # custom operators that the changes reach
        self.merged: dict[str, Merged] = {}
        # What each old size has become so far: anywhere, and on each axis of a feature map.
        self.seen: dict[Dim, set[Dim]] = defaultdict(set)
        self.maps: dict[tuple[int, Dim], set[Dim]] = defaultdict(set)

    def plan(self) -> list[Step]:
        steps = super().plan()
        for name in self.index.main.outputs:
            self._check_output(name)
        return steps

    def adapt(self, step: Step) -> list[Fact]:
        node = step.node
        self.numbers.check(step)
        if any(
            fact.shape is None and name in self.reached
            for name, fact in zip(node.inputs, self.input_facts(step), strict=True)
        ):
            self._check_blindly(step)
            return self.infer(step)
        if self.input_facts(step) == step.old:
            return step.was
        for old, new in zip(step.old, self.input_facts(step), strict=True):
            for axis, before, after in changed_axes(old, new):
                self.seen[before].add(after)
                if node.op in layers.IMAGE_LAYERS or node.op == "Resize":
                    self.maps[axis, before].add(after)
        self._inherit_factors(step)
        if node.op not in ("Shape", "Size", "Identity"):
            self._rewrite(step)
        facts = self.demands.outputs(step.patch)
        if not facts and not node.schema:
            self.unknown.append(node)
        return facts

    def enter_bodies(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        """A subgraph has to take the new sizes as it is."""
        node, visits = step.node, len(self.new.visits)
        self.numbers.check(step)
        facts = self.new.outputs_of(node, self.input_facts(step))
        for body, env in dict(self.new.visits[visits:]).items():
            if body in node.bodies:
                before = old_bodies.get(body, env)
                self.reached.update(body.inputs)
                self.walk(
                    body,
                    *(
                        {name: of[name] for name in body.inputs if name in of}
                        for of in (before, env)
                    ),
                )
        return facts

    def _step_of(self, node: Node) -> Step:
        """A copy of the node as it is to be."""
        if step := self.steps.get(node):
            return Step(node, step.patch.copy(), step.old, step.was)
        patch = self.op.patch(node)
        inputs, outputs = (
            [v.fact if v else Fact() for v in of] for of in (patch.inputs, patch.outputs)
        )
        return Step(node, patch, inputs, outputs)

    def _rewrite(self, step: Step) -> None:
        node = step.node
        step.shape()
        changed = changed_axes(step.old[0], step.patch.fact())
        lengths = {axis: old for axis, old, _ in changed if isinstance(old, int)}
        if lengths and node.op in DOUBTS and (doubt := next(DOUBTS[node.op](step, lengths), None)):
            raise LostError(f"{doubt}, and a dynamic export may do that otherwise")
        if node.op in ("Reshape", "Flatten"):
            self._reshape(step)
            return
        if node.op in RECURRENT:
            self._drop_full_lengths(step)
        signature = signature_of(step)
        if signature is None or node.op in _PARTLY_SIGNED:
            self._check_untied(step, signature)
        if signature:
            self._check_single_steps(step, signature)
            self.regrower.tie(step, signature, self._told_sizes(step))
        if adapter := self.adapters.get(node.op):
            adapter(step)

    # Operators that are told sizes.

    def _reshape(self, step: Step) -> None:
        x, target = step.value(), step.result
        factors = list(factors_of(step.shape(), x.shape, self.merged.get(x.name, {})))
        shape, merged = regroup(factors, target) or (None, {})
        as_it_is, given = self.infer(step)[0].shape or (), step.patch.fact(1).value
        if step.node.op == "Reshape" and shape != as_it_is:
            written = step.setting(1, "shape")
            computed = [
                at for at, dim in enumerate(given or ()) if dim is None or dim != written[at]
            ]
            if shape and all(shape[at] == as_it_is[at] for at in computed):
                self.sizes.retarget(step, shape, "let its target follow the input")
            elif computed or (-1 in written and is_open_at(factors, target, written.index(-1))):
                merged = {}
            else:
                raise LostError(
                    f"it reshapes {step.name(0)} {step.old[0]} to {step.was[0]}, which has no one axis for the size that changes"
                )
        self.merged[step.node.outputs[0]] = merged

    def _inherit_factors(self, step: Step) -> None:
        """An axis keeps its factors as long as it keeps its size."""
        known = [self.merged[name] for name in step.node.inputs if name in self.merged]
        kept = {
            sizes: factors
            for merged in known
            for sizes, factors in merged.items()
            if all(other.get(sizes, factors) == factors for other in known)
        }
        present = {dim for fact in self.input_facts(step) for dim in fact.shape or ()}
        if kept := {sizes: factors for sizes, factors in kept.items() if sizes[1] in present}:
            self.merged.update(dict.fromkeys(step.node.outputs, kept))

    def _told_sizes(self, step: Step) -> dict[int | str, Dim]:
        """The changed sizes in the target of an Expand."""
        if step.node.op != "Expand":
            return {}
        old, new = (Fact(fact.value) for fact in (step.old[1], step.patch.fact(1)))
        count = len(old.shape or ())
        return {axis - count: dim for axis, _, dim in changed_axes(old, new) if dim is not None}

    def _expand(self, step: Step) -> None:
        x, old = step.value(), step.setting(1, "shape")
        target = list(step.patch.fact(1).value or ())
        for axis, before, _ in changed_axes(step.old[0], x.fact):
            at = axis - x.rank
            if -at <= len(target) and target[at] == old[at] == before != 1:
                target[at] = 1
                step.put(1, self.sizes.vector(target), "let its target follow the input")

    def _squeeze(self, step: Step) -> None:
        """Without axes, it would also drop a changed axis whenever that is 1."""
        if step.setting(1, "axes"):
            return
        ones = [axis for axis, dim in enumerate(step.shape()) if dim == 1]
        if step.node.version >= 13:
            step.put(1, self.sizes.vector(ones), "name the axes that it drops")
        else:
            step.patch.attributes["axes"] = ones
            step.reason = "name the axes that it drops"

    def _slice(self, step: Step) -> None:
        """One that takes all of an axis by naming its length."""
        changed = {axis: old for axis, old, _ in changed_axes(step.old[0], step.patch.fact())}
        cuts, ends = step.cuts(), step.patch.fact(2).value or step.node.get("ends") or ()
        if len(ends) != len(cuts):
            return
        whole = [at for at, cut in enumerate(cuts) if ends[at] == cut.end == changed.get(cut.axis)]
        if whole and not step.node.input(2):
            raise LostError(f"it ends at {ends[whole[0]]}; from opset 10 on, that can be rewritten")
        if whole:
            freed = [LARGEST_SIZE if at in whole else end for at, end in enumerate(ends)]
            step.put(
                2,
                self.op.cast(self.sizes.vector(freed), step.old[2].dtype),
                "let it run to the end",
            )

    def _split(self, step: Step) -> None:
        """One that takes apart what a Concat has joined."""
        node, x = step.node, step.value()
        axis = node.get("axis", 0) % x.rank
        if x.shape[axis] == step.shape()[axis] or (
            node.input(1) and step.patch.fact(1) != step.old[1]
        ):
            return
        old = step.setting(1, "split")
        if not old and step.shape()[axis] != len(node.outputs):
            return
        sizes = [
            next(iter(self.seen[n])) if len(self.seen.get(n, ())) == 1 and n != 1 else n
            for n in old
        ]
        if total(sizes) != x.shape[axis]:
            raise LostError(f"it cuts axis {axis} into parts that add up to {step.shape()[axis]}")
        if not node.input(1):
            raise LostError("its sizes are an attribute; with --opset 13 they can be rewritten")
        step.put(1, self.sizes.vector(sizes), "let its sizes follow the input")

    def _resize(self, step: Step) -> None:
        node, given = step.node, list(step.patch.fact(3).value or ())
        if not given or not step.has_sizes:
            return
        axes = [axis % step.rank() for axis in node.get("axes") or range(step.rank())]
        for at, (axis, size) in enumerate(zip(axes, step.setting(3, "sizes"), strict=True)):
            if given[at] == size and isinstance(size, int):
                given[at] = self._resized(step, axis, size)
        if tuple(given) != step.patch.fact(3).value:
            step.put(3, self.sizes.vector(given), "let its sizes follow the input")

    def _resized(self, step: Step, axis: int, size: int) -> Dim:
        """What a constant size of a Resize stands for."""
        old, new = step.shape()[axis], step.value().shape[axis]
        if size == old:
            return new if axis < 2 else size  # it changes later, if it meets a tensor that does
        readings = list(self.maps.get((axis, size), ()))
        if len(readings) == 1:
            return readings[0]
        is_ratio = old != new and isinstance(old, int) and (4 * size % old == 0 or old % size == 0)
        if readings or is_ratio:
            raise LostError(
                f"it resizes axis {axis} from {old} to {size}, which may be a size or a ratio"
            )
        return size

    def _drop_full_lengths(self, step: Step) -> None:
        axis = 1 if step.node.get("layout") else 0
        lengths, steps = step.patch.input(4), step.shape()[axis]
        is_fixed = lengths and (lengths.is_constant or lengths.numbers)
        if lengths and is_fixed and steps != step.value().shape[axis]:
            if set(lengths.numbers or ()) != {steps}:
                raise LostError(f"its sequence lengths {step.name(4)} are constants")
            step.put(4, None, "let it run through all steps")

    # What may hold the old size without a shape that shows it.

    def _check_blindly(self, step: Step) -> None:
        """A node on a tensor of unknown shape is taken only if it has no size of its own."""
        node = step.node
        is_told = any(setting.holds_sizes for setting in SETTINGS.get(node.op, {}).values())
        if is_told or node.op in ("Slice", "Split"):
            blind = next(at for at, fact in enumerate(self.input_facts(step)) if fact.shape is None)
            raise LostError(
                f"it may hold the old size, as the shape of {step.name(blind)} is not proven"
            )
        for at, fact in enumerate(step.old):
            fixed = {dim for dim in fact.shape or () if dim != 1} & (
                self.seen.keys() | self.numbers.given
            )
            if fixed and step.patch.fact(at) == fact and node.op not in layers.IMAGE_LAYERS:
                raise LostError(f"{step.name(at)} {fact} may hold the old size")

    def _check_untied(self, step: Step, signature: Signature | None) -> None:
        facts = list(zip(step.old, self.input_facts(step), strict=True))
        tied = signature.inputs if signature else {}
        untied = [
            (at, axis, before, after)
            for at, (old, new) in enumerate(facts)
            for axis, (before, after) in enumerate(
                zip(old.shape or (), new.shape or (), strict=False)
            )
            if at not in SETTINGS.get(step.node.op, ())
            and (at not in tied or tied[at][axis] is None)
        ]
        changed = {before for _, _, before, after in untied if before != after} - {1}
        for at, axis, before, _ in untied:
            if before in changed and facts[at][0] == facts[at][1]:
                raise LostError(f"axis {axis} of {step.name(at)} is fixed at {before}")

    def _check_single_steps(self, step: Step, signature: Signature) -> None:
        """At length 1, a table with a row for each position looks like one that is broadcast."""
        single = {
            labels[axis]
            for at, labels in signature.inputs.items()
            for axis, old, _ in changed_axes(step.old[at], step.patch.fact(at))
            if old == 1
        } - {None}
        for at, labels in signature.inputs.items() if single and signature.broadcasts else ():
            name = step.node.input(at)
            is_table = not self.old.is_data(name) and step.patch.fact(at) == step.old[at]
            if is_table and not single.isdisjoint(labels) and set(step.shape(at)) != {1}:
                raise LostError(
                    f"{step.name(at)} may hold one of many rows, as the axis was exported at 1"
                )

    def _check_output(self, name: str) -> None:
        """An output that was spread to the old size may have been meant to follow the new one."""
        output = self.op.value(name)
        for axis, size in enumerate(output.fact.shape or ()):
            if size != 1 and size in self.seen and self.index.main.producer(name):
                with suppress(LostError, MisfitError):
                    self.regrower.regrow(output, {axis: next(iter(self.seen[size]))})
                    break
        else:
            return
        error = LostError(
            f"axis {axis} of the output '{name}' stays {size}, which may or may not be meant"
        )
        error.node = self.index.main.producer(name)
        raise error
