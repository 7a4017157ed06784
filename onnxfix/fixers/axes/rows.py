"""Following a batch: each row is to give what the exported model gives for that row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxfix.fixers.axes.follow import CallError, Change, Follower, MixedError
from onnxfix.fixers.axes.place import Batch, Place, places_in
from onnxfix.fixers.axes.regrow import elements
from onnxfix.fixers.axes.signatures import Label, Signature, signature_of
from onnxfix.fixers.axes.sizes import with_shape
from onnxfix.fixers.axes.stacked import STACKERS, Stack
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.index import Index, Scope
from onnxfix.graph.patch import Value
from onnxfix.graph.roles import SETTINGS
from onnxfix.shapes import Fact
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import LARGEST_SIZE, product
from onnxfix.shapes.walk import Env

_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
Places = dict[int, Place]  # of the inputs that hold the batch, by position


class RowFollower(Follower):
    def __init__(self, index: Index, changes: list[Change], pins: Mapping[str, int]) -> None:
        super().__init__(index, changes, pins)
        size, symbol = changes[0].old, changes[0].new
        assert isinstance(size, int)
        self.batch = Batch(symbol, size, self.sizes)
        self.places = {change.name: Place(change.axis) for change in changes}
        self.outputs = set(index.main.outputs)

    def adapt(self, step: Step) -> list[Fact]:
        node = step.node
        places = {
            at: self.places[name] for at, name in enumerate(node.inputs) if name in self.places
        }
        if node.op in ("Shape", "Size"):
            return self._measure(step)
        if node.op == "CastLike":
            places.pop(1, None)
        counts = [
            at
            for at, fact in enumerate(step.old)
            if at not in places and step.patch.fact(at).value != fact.value
        ]
        if not places:
            return self._count(step, counts) if counts else self._leave(step, [])
        if node.op not in ("Reshape", "Expand", "Resize", "Slice"):
            self._freeze(step, counts)
        if node.op in _RESHAPES:
            return self._leave(step, [self._reshape(step, places)])
        return self._leave(step, self._pass_through(step, places))

    def enter_bodies(self, step: Step, old_bodies: dict[Scope, Env]) -> list[Fact]:
        node = step.node
        if node.op != "If" or node.input(0) in self.places or step.patch.fact() != step.old[0]:
            raise LostError("the batch enters a subgraph")
        found = set()
        for body in node.bodies:
            self.walk(body, {}, {})
            found.add(tuple(self.places.get(name) for name in body.outputs))
            for name in body.defined:
                self.places.pop(name, None)
        places = [place for place in found.pop() if place]
        if found or len(places) < len(node.outputs):
            raise LostError("its branches hold the batch in different ways")
        return self._leave(step, places)

    def enter_function(self, step: Step, callee: Scope, before: Env, after: Env) -> list[Fact]:
        outer, arguments = self.places, zip(callee.inputs, step.node.inputs, strict=False)
        self.places = {formal: outer[name] for formal, name in arguments if name in outer}
        facts = super().enter_function(step, callee, before, after)
        inner, self.places = self.places, outer
        places = [inner.get(name) for name in callee.outputs]
        return self._leave(step, places, facts)

    def _leave(
        self, step: Step, places: Sequence[Place | None], others: Sequence[Fact] = ()
    ) -> list[Fact]:
        """Record where the outputs have the batch, and give their facts."""
        facts = list(others or step.was)
        for at, (name, place) in enumerate(zip(step.node.outputs, places, strict=False)):
            if not (name and place):
                continue
            shape, dtype = step.was[at].shape, step.was[at].dtype
            is_output = name in self.outputs and step.node.scope is self.index.main
            if is_output and shape and shape[place.axis] != self.batch.size:
                place = self._to_front(step, at, place)
            facts[at] = Fact(
                None if shape is None else self.batch.grown(shape, place.axis), None, dtype
            )
            self.places[name] = place
            self.reached.add(name)
        return facts

    def _to_front(self, step: Step, position: int, place: Place) -> Place:
        """An output in which the batch has no axis to itself gives one row after the other."""
        shape, patch = step.was[position].shape or (), step.patch
        if place[:2] == (0, 1):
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
        facts = self.infer(step)
        if step.node.input(0) in self.places and (step.rank() == 0 or facts[0].value is None):
            raise LostError("it measures a tensor whose rank changes")
        return facts

    def _count(self, step: Step, counts: list[int]) -> list[Fact]:
        """A node that reads the number of rows, but no row."""
        facts, node = self.infer(step), step.node
        if all(new.value is not None and None not in new.value for new in facts):
            if [fact.shape for fact in facts] == [fact.shape for fact in step.was]:
                return facts
        if node.op in ("ConstantOfShape", "Expand", "Tile") and counts == [len(step.old) - 1]:
            changed = [at for at, dim in enumerate(step.result) if dim != facts[0].dim(at)]
            is_copied = len(changed) == 1 and (self.batch.may_move or node.op != "Tile")
            if is_copied and facts[0].shape == self.batch.grown(step.result, changed[0]):
                if node.op == "Tile" or step.result[changed[0]] == self.batch.size:
                    return self._leave(step, [Place(changed[0])])
        self._freeze(step, counts)
        return step.was

    def _freeze(self, step: Step, counts: list[int]) -> None:
        """Sizes that count the rows become what they were for one row."""
        for at in counts:
            old = step.old[at]
            is_setting = at in SETTINGS.get(step.node.op, {}) and old.dtype in INTEGERS
            if not (is_setting and self.batch.may_move and old.value):
                raise LostError("it computes with the batch size")
            frozen = self.sizes.reshape(self.sizes.vector(old.value), step.shape(at))
            step.put(at, step.op.cast(frozen, old.dtype), "give it the sizes of one row")

    # Nodes that only change the shape.

    def _reshape(self, step: Step, places: Places) -> Place:
        if list(places) != [0]:
            raise LostError("its target differs from row to row")
        if step.node.input(1):
            step.setting(1, "shape")
        place, target, batch = places[0], step.result or (1,), self.batch
        ahead, as_it_is = place.ahead(step.shape()), self.infer(step)[0].shape
        if isinstance(product(target), int) and product(target) != product(step.shape()):
            raise LostError("it holds another dynamic axis at one size too; pin that with --dim")
        options = places_in(target, ahead, batch.size)
        if not options:
            moved = batch.reorder(step.value(), ahead, 1, batch.grown(target, 0))
            step.replace([moved], "move the batch to the front")
            return Place(0, 1, True)

        is_merged = (step.shape() or (0,))[place.axis] != batch.size
        alone = [option for option in options if target[option.axis] == batch.size]
        kept = [
            option for option in alone or options if batch.grown(target, option.axis) == as_it_is
        ]
        best = min(kept or alone or options, key=lambda option: option.outer != 1)
        if not kept:
            shape, reason = batch.grown(target, best.axis), "let its result follow the batch"
            if step.node.op == "Reshape":
                self.sizes.retarget(step, shape, reason)
            else:
                step.replace([self.sizes.reshape(step.value(), shape)], reason)
        is_open = is_merged or (len(alone) > 1 and step.node.op == "Reshape")
        return best._replace(is_chosen=place.is_chosen or (is_open and batch.may_move))

    # All other nodes.

    def _pass_through(self, step: Step, places: Places) -> list[Place]:
        signature = signature_of(step)
        if signature is None or not places.keys() <= signature.inputs.keys():
            raise LostError("it is not known to treat each row on its own")
        self._refuse_mixing(step, signature, places)
        held = [
            (labels[place.axis], place.outer)
            for at, place in places.items()
            if (labels := signature.inputs[at])
        ]
        label, outer = held[0] if len(held) == len(places) else (None, 1)
        if (
            label is not None
            and len(set(held)) == 1
            and self._suits(step, signature, places, label)
        ):
            return self._along(step, signature, places, label, Place(0, outer))
        if step.node.op in STACKERS:
            return self._stacked(step, places)
        for label in signature.outputs[0]:
            if label is not None and self._suits(step, signature, places, label):
                return self._along(step, signature, places, label, Place(0, 1, True))
        if step.rank() == 0 and list(places) == [0] and not step.result:
            return [Place(0)] * len(step.was)
        raise LostError("the batch meets another axis")

    def _refuse_mixing(self, step: Step, signature: Signature, places: Places) -> None:
        """A node that works along the batch axis itself was not meant to be run row by row."""
        node = step.node
        for at, place in places.items():
            labels, shape = signature.inputs[at], step.shape(at)
            if not labels or place.is_chosen or shape[place.axis] != self.batch.size:
                continue
            if signature.is_parallel(labels[place.axis]):
                continue
            picks = node.op.startswith(("Gather", "Scatter"))
            is_listed = picks and (at > 0 or step.rank(1) > 0) and node.op != "GatherElements"
            if is_listed and self.batch.may_move:
                continue  # it names row 0, as it would name each row of a larger batch
            if picks and node.input(1) in self.reached:
                raise LostError("it picks rows of the batch")
            verb = "drops" if picks or node.op in ("Slice", "Split") else "mixes"
            raise MixedError(
                f"it {verb} rows, as it works along axis {place.axis} of {step.name(at)}"
            )

    def _suits(self, step: Step, signature: Signature, places: Places, label: Label) -> bool:
        """Whether the batch can pass on the axes with that label."""
        if not signature.is_parallel(label):
            return False
        sizes = {
            at: step.shape(at)[labels.index(label)]
            for at, labels in signature.inputs.items()
            if label in labels
        }
        whole = step.was[0].dim(signature.outputs[0].index(label)) or sizes.get(0)
        may_be_one = signature.broadcasts or label == "rows"
        return all(sizes.get(at) == whole for at in places) and all(
            size == whole or (size == 1 and may_be_one) for size in sizes.values()
        )

    def _along(
        self, step: Step, signature: Signature, places: Places, label: Label, like: Place
    ) -> list[Place]:
        """Give each input its batch on the axis with that label."""
        for at, labels in signature.inputs.items():
            if label not in labels:
                continue
            place, shape = like._replace(axis=labels.index(label)), step.shape(at)
            if at in places and places[at][:2] != place[:2]:
                moved = self.batch.move(step.value(at), shape, places[at], place)
                step.put(at, moved, f"move the batch to axis {place.axis} of {step.name(at)}")
            elif at not in places and (shape[place.axis] != 1 or not signature.broadcasts):
                repeated = self._repeated(step, at, place)
                step.put(at, repeated, f"repeat {step.name(at)} for each row of the batch")
        is_chosen = like.is_chosen or all(place.is_chosen for place in places.values())
        found = [Place(labels.index(label), like.outer, is_chosen) for labels in signature.outputs]
        if step.node.op in ("Expand", "Resize", "Slice"):
            self._free_sizes(step, found[0].axis)
        return found

    def _repeated(self, step: Step, position: int, place: Place) -> Value:
        x, shape = step.value(position), step.shape(position)
        if self.batch.size == 1:
            return self.batch.repeat(x, shape, place)
        if shape[place.axis] == 1:
            return x  # it stood for all rows already
        if not _is_uniform(x, place.axis):
            raise LostError(f"{step.name(position)} is not the same for each row")
        row = step.op.Gather(x, [0], axis=place.axis)
        return self.sizes.expand(row, self.batch.grown(shape, place.axis))

    def _free_sizes(self, step: Step, axis: int) -> None:
        """The sizes of an Expand or a Resize, or the bounds of a Slice."""
        node, shape = step.node, self.batch.grown(step.result, axis)
        reason = "let its result follow the batch"
        if node.op == "Slice":
            self._free_slice(step, axis)
        elif self.infer(step)[0].shape == shape:
            return
        elif node.op == "Expand":
            step.put(1, self.sizes.vector(replaced(step.result, axis, 1)), reason)
        elif step.has_sizes:
            axes = node.get("axes") or range(len(shape))
            step.put(3, self.sizes.vector([shape[at] for at in axes]), reason)
        elif node.input(3) or self.input_facts(step)[1:] != step.old[1:]:
            raise LostError("its sizes or scales depend on the batch size")

    def _free_slice(self, step: Step, axis: int) -> None:
        cuts = [
            cut._replace(start=0, end=LARGEST_SIZE) if cut.axis == axis else cut
            for cut in step.cuts()
        ]
        is_whole = self.infer(step)[0].dim(axis) == step.value().shape[axis]
        if is_whole and self.input_facts(step)[1:] == step.old[1:]:
            return
        step.replace([self.sizes.slice(step.value(), cuts)], "let it take all rows")

    def _stacked(self, step: Step, places: Places) -> list[Place]:
        stack = Stack(step, self.batch, places)
        results, found = list(STACKERS[step.node.op](stack)), []
        for at, (result, fact) in enumerate(zip(results, step.was, strict=True)):
            if result and fact.shape is None:
                raise LostError("the shape of its result is not proven")
            shape = fact.shape or (1,)
            place = self._own_axis(step, places, shape)
            if result:
                grown = self.batch.grown(shape, place.axis)
                results[at] = self.batch.reorder(result, stack.ahead, place.ahead(shape), grown)
            found.append(place)
        step.replace(results, "apply it to each row of the batch")
        return found

    def _own_axis(self, step: Step, places: Places, shape: tuple[object, ...]) -> Place:
        """The axis of a result on which an input had the batch alone, or else the first."""
        for at, place in places.items():
            if step.rank(at) == len(shape) and shape[place.axis] == step.shape(at)[place.axis] == 1:
                return place
        return Place(0, 1, True)


def _is_uniform(x: Value, axis: int) -> bool:
    """Whether it is the same all along that axis."""
    producer, source = x.builder.scope.producer(x.name), x
    if producer and producer.op == "ConstantOfShape":
        return True
    if producer and producer.op == "Expand":
        source = x.builder.value(producer.input(0))
        axis -= x.rank - source.rank
    array = elements(source)
    return array is not None and (axis < 0 or bool((array == array.take([0], axis)).all()))
