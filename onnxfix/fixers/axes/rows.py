"""Following a batch: each row is to give what the exported model gives for that row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxfix.fixers.axes.follow import Change, Follower
from onnxfix.fixers.axes.passage import pass_through, reshape
from onnxfix.fixers.axes.place import Batch, Place
from onnxfix.fixers.axes.sizes import with_shape
from onnxfix.fixers.axes.step import CallError, CrossedError, LostError, MixedError, Step, is_proven
from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.index import Index, Scope
from onnxfix.graph.roles import SETTINGS
from onnxfix.shapes import Fact
from onnxfix.shapes.walk import Env


class RowFollower(Follower):
    """The shape of each tensor is the exported one, with at most one axis grown by the batch."""

    def __init__(self, index: Index, changes: list[Change], pins: Mapping[str, int]) -> None:
        super().__init__(index, changes, pins)
        self.batch = Batch(changes[0].new, changes[0].old, self.sizes)
        self.places = {change.name: Place(change.axis) for change in changes}
        self.outputs = set(index.main.outputs)

    def adapt(self, step: Step) -> list[Fact]:
        op = step.node.op
        inputs = step.node.inputs[:1] if op == "CastLike" else step.node.inputs
        if op in ("Shape", "Size"):
            return self._measure(step)
        places = {at: self.places[name] for at, name in enumerate(inputs) if name in self.places}
        counts = [at for at in range(len(inputs)) if at not in places and not step.is_fixed(at)]
        if not places:
            return self._count(step, counts) if counts else step.was
        if op not in ("Reshape", "Expand", "Resize", "Slice"):  # these may well count the rows
            self._freeze(step, counts)
        if op in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            return self._leave(step, [reshape(step, self.batch, places)])
        return self._leave(step, pass_through(step, self.batch, places))

    def enter_bodies(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        if step.node.op != "If" or step.node.input(0) in self.places or not step.is_fixed(0):
            raise LostError("the batch enters a subgraph")
        found = set()
        for body in step.node.bodies:
            self.walk(body, {}, {})
            found.add(tuple(self.places.get(name) for name in body.outputs))
            for name in body.defined:
                self.places.pop(name, None)
        places = found.pop()
        if found or None in places:
            raise LostError("its branches hold the batch in different ways")
        return self._leave(step, places)

    def enter_function(self, step: Step, callee: Scope, before: Env, after: Env) -> list[Fact]:
        outer, arguments = self.places, zip(callee.inputs, step.node.inputs, strict=False)
        self.places = {formal: outer[name] for formal, name in arguments if name in outer}
        try:
            facts = super().enter_function(step, callee, before, after)
        finally:
            inner, self.places = self.places, outer
        return self._leave(step, [inner.get(name) for name in callee.outputs], facts)

    def _leave(
        self, step: Step, places: Sequence[Place | None], others: Sequence[Fact] = ()
    ) -> list[Fact]:
        """Record where the outputs have the batch, and give their facts."""
        facts = list(others or step.was)
        for at, (name, place) in enumerate(zip(step.node.outputs, places, strict=False)):
            if not (name and place):
                continue
            shape = step.was[at].shape
            is_output = name in self.outputs and step.node.scope is self.index.main
            if is_output and shape and shape[place.axis] != self.batch.size:
                place = self._to_front(step, at, place)
            grown = None if shape is None else self.batch.grown(shape, place.axis)
            facts[at] = Fact(grown, None, step.was[at].dtype)
            self.places[name] = place
            self.reached.add(name)
        return facts

    def _to_front(self, step: Step, position: int, place: Place) -> Place:
        """An output in which the batch has no axis to itself gives one row after the other."""
        shape, patch = step.was[position].shape or (), step.patch
        if (place.axis, place.outer) == (0, 1):
            return place
        if self.index.callee(step.node):
            raise CallError("it calls a local function")
        if step.node.bodies:
            raise LostError(f"it leaves the batch inside axis {place.axis} of an output")
        results = list(patch.replacement or step.op.again(patch, *patch.inputs))
        if result := results[position]:
            result = with_shape(result, self.batch.grown(shape, place.axis))
            results[position] = self.batch.move(result, shape, place, Place(0))
        step.replace(results, "put the rows of its result one after the other")
        return Place(0)

    # The number of rows as a value.

    def _measure(self, step: Step) -> list[Fact]:
        facts = step.infer()
        if step.node.input(0) in self.places and (step.rank() == 0 or facts[0].value is None):
            raise LostError("it measures a scalar, which becomes a list of rows")
        return facts

    def _count(self, step: Step, counts: list[int]) -> list[Fact]:
        """A node that reads the number of rows, but no row."""
        facts = step.infer()
        keeps_shapes = [fact.shape for fact in facts] == [fact.shape for fact in step.was]
        if keeps_shapes and all(map(is_proven, facts)):
            return facts
        if (axis := self._copied_axis(step, counts, facts)) is not None:
            return self._leave(step, [Place(axis)])
        self._freeze(step, counts)
        return step.was

    def _copied_axis(self, step: Step, counts: list[int], facts: list[Fact]) -> int | None:
        """Where a ConstantOfShape or an Expand makes the same for each row."""
        if (step.node.op, counts) not in (("ConstantOfShape", [0]), ("Expand", [1])):
            return None
        for axis, dim in enumerate(step.result):
            if dim == self.batch.size and facts[0].shape == self.batch.grown(step.result, axis):
                return axis
        return None

    def _freeze(self, step: Step, counts: list[int]) -> None:
        """Sizes that count the rows become what they were when it was exported."""
        for at in counts:
            old, setting = step.old[at], SETTINGS.get(step.node.op, {}).get(at)
            may_freeze = setting and (setting.holds_sizes or self.batch.may_move)
            if not (may_freeze and old.value and old.dtype in INTEGERS):
                raise LostError("it computes with the batch size")
            frozen = self.sizes.reshape(self.sizes.vector(old.value), step.shape(at))
            step.put(at, step.op.cast(frozen, old.dtype), "give it the sizes of one row")


class MixingFinder(RowFollower):
    """For a model that takes any batch. Where the batch is lost, the rest is still looked at."""

    is_one_batch = True  # else rows may meet those of another batch, as texts meet images

    def pass_node(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        try:
            return super().pass_node(step, old_bodies)
        except MixedError:
            raise
        except LostError as error:
            if isinstance(error, CrossedError) and self.is_one_batch:
                raise MixedError(str(error), error.node) from error
            return step.was
