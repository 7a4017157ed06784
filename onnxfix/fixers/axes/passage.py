"""How a batch gets through one node, and what the node's other inputs need for that."""

from __future__ import annotations

from dataclasses import dataclass

from onnxfix.fixers.axes.place import Batch, Place, Places, places_in
from onnxfix.fixers.axes.signatures import Label, Signature, signature_of
from onnxfix.fixers.axes.stacked import STACKERS, Stack
from onnxfix.fixers.axes.step import CrossedError, LostError, MixedError, Step
from onnxfix.fixers.axes.tables import is_uniform
from onnxfix.graph.patch import Value
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, product

_MOVES = ("Concat", "Pad", "Slice", "Split", "Tile")
_FOLLOW = "let its result follow the batch"


def reshape(step: Step, batch: Batch, places: Places) -> Place:
    """For a node that keeps the elements in their order."""
    if list(places) != [0]:
        raise LostError("its target differs from row to row")
    if step.node.input(1):
        step.setting(1, "shape")  # it has to be proven
    place, source, target = places[0], step.shape() or (1,), step.result or (1,)
    if isinstance(product(target), int) and product(target) != product(source):
        raise LostError("it also holds another dynamic axis at one size; pin that with --dim")
    options = places_in(target, place.ahead(source), batch.size)
    if not options:
        moved = batch.reorder(step.value(), place.ahead(source), 1, batch.grown(target, 0))
        step.replace([moved], "move the batch to the front")
        return Place(0, is_chosen=True)
    alone = [option for option in options if target[option.axis] == batch.size]
    options, as_it_is = alone or options, step.infer()[0].shape
    kept = [option for option in options if batch.grown(target, option.axis) == as_it_is]
    best = min(kept or options, key=lambda option: option.outer != 1)
    if not kept and step.node.op == "Reshape":
        batch.sizes.retarget(step, batch.grown(target, best.axis), _FOLLOW)
    elif not kept:
        step.replace([batch.sizes.reshape(step.value(), batch.grown(target, best.axis))], _FOLLOW)
    is_open = source[place.axis] != batch.size or (len(alone) > 1 and step.node.op == "Reshape")
    return best._replace(is_chosen=place.is_chosen or (is_open and batch.may_move))


def pass_through(step: Step, batch: Batch, places: Places) -> list[Place]:
    """On the axis where it is if it can, else on an axis of its own, else on any that will do."""
    signature = signature_of(step)
    if signature is None or not places.keys() <= signature.inputs.keys():
        if "DynamicQuantize" in step.node.op:
            raise LostError("it computes one scale for all rows; free the batch before quantizing")
        raise LostError("it is not known to treat each row on its own")
    passage = _Passage(step, batch, places, signature)
    passage.refuse_mixing()
    held = {(passage.label(at), place.outer) for at, place in places.items()}
    label, outer = held.pop()
    if not held and label is not None and passage.suits(label):
        return passage.along(label, outer, all(place.is_chosen for place in places.values()))
    if batch.size != 1 and passage.is_crossed():
        raise CrossedError("it mixes rows, since each row meets all others")
    if step.node.op in STACKERS:
        return Stack(step, batch, places).apply()
    for label in signature.outputs[0]:
        if label is not None and passage.suits(label):
            return passage.along(label, 1, True)
    if list(places) == [0] and step.shape() == step.result == ():
        return [Place(0)] * len(step.was)
    raise LostError("the batch meets another axis")


@dataclass
class _Passage:
    step: Step
    batch: Batch
    places: Places
    signature: Signature

    def label(self, position: int) -> Label | None:
        """Of the axis on which an input has the batch."""
        labels = self.signature.inputs[position]
        return labels[self.places[position].axis] if labels else None

    def is_crossed(self) -> bool:
        """Whether the result has the batch on two axes."""
        labels = {self.label(at) for at in self.places}
        return sum(map(self.signature.is_parallel, labels)) > 1

    def refuse_mixing(self) -> None:
        """A node that works along the batch axis itself was not meant to be run row by row."""
        step, op = self.step, self.step.node.op
        picks = op.startswith(("Gather", "Scatter"))
        for at, place in self.places.items():
            is_alone = step.old[at].dim(place.axis) == self.batch.size and not place.is_chosen
            # With several rows, a merged axis holds them all. Only a move may keep them apart.
            is_merged = self.batch.size != 1 and not picks and op not in _MOVES
            if not (is_alone or is_merged) or self.signature.is_parallel(self.label(at)):
                continue
            if picks and step.rank(1) and self.batch.may_move:
                continue  # it lists row 0, as it would list each row of a larger batch
            if picks and step.op.value(step.node.input(1)).tensor is None:
                raise LostError("it picks rows of the batch")
            verb = "drops" if picks or op in ("Slice", "Split") else "mixes"
            raise MixedError(
                f"it {verb} rows, since it works on axis {place.axis} of {step.name(at)}"
            )

    def _sizes(self, label: Label) -> dict[int, Dim]:
        tied = self.signature.inputs.items()
        return {
            at: self.step.shape(at)[labels.index(label)] for at, labels in tied if label in labels
        }

    def _whole(self, label: Label) -> Dim | None:
        result = self.step.was[0].dim(self.signature.outputs[0].index(label))
        return self._sizes(label).get(0) if result is None else result

    def suits(self, label: Label) -> bool:
        """Whether the batch can pass on the axes with that label."""
        if not self.signature.is_parallel(label):
            return False
        sizes, whole = self._sizes(label), self._whole(label)
        allowed = {whole, 1} if self.signature.broadcasts or label == "rows" else {whole}
        return all(sizes.get(at) == whole for at in self.places) and allowed >= set(sizes.values())

    def along(self, label: Label, outer: Dim, is_chosen: bool) -> list[Place]:
        """Give each input its batch on the axis with that label."""
        step, whole = self.step, self._whole(label)
        for at, size in self._sizes(label).items():
            place = Place(self.signature.inputs[at].index(label), outer)
            source = self.places.get(at)
            is_spread = size == 1 and (self.signature.broadcasts or whole != 1)
            if source and (source.axis, source.outer) != (place.axis, outer):
                moved = self.batch.move(step.value(at), step.shape(at), source, place)
                step.put(at, moved, "move the batch to the axis that it works row by row on")
            elif not (source or is_spread):
                step.put(at, self._repeated(at, place), "repeat a constant for each row")
        found = [Place(labels.index(label), outer, is_chosen) for labels in self.signature.outputs]
        if step.node.op == "Slice":
            self._free_slice(found[0].axis)
        elif step.node.op in ("Expand", "Resize"):
            self._free_sizes(found[0].axis)
        return found

    def _repeated(self, position: int, place: Place) -> Value:
        x, shape = self.step.value(position), self.step.shape(position)
        if self.batch.size == 1:
            return self.batch.repeat(x, shape, place)
        if not is_uniform(x, place.axis):
            raise LostError(f"{self.step.name(position)} is not the same for each row")
        row = self.step.op.Gather(x, [0], axis=place.axis)
        return self.batch.sizes.expand(row, self.batch.grown(shape, place.axis))

    def _free_sizes(self, axis: int) -> None:
        """Those of an Expand or a Resize."""
        step, vector = self.step, self.batch.sizes.vector
        shape = self.batch.grown(step.result, axis)
        if step.infer()[0].shape == shape:
            return
        if step.node.op == "Expand":
            step.put(1, vector(replaced(step.result, axis, 1)), _FOLLOW)
        elif step.has_sizes:
            axes = step.node.get("axes") or range(len(shape))
            step.put(3, vector([shape[at] for at in axes]), _FOLLOW)
        elif step.node.input(3) or step.new[1:] != step.old[1:]:
            raise LostError("its sizes or scales depend on the batch size")

    def _free_slice(self, axis: int) -> None:
        step = self.step
        is_whole = step.infer()[0].dim(axis) == step.value().shape[axis]
        if not is_whole or step.new[1:] != step.old[1:]:
            whole = {"start": 0, "end": LARGEST_SIZE}
            cuts = [cut._replace(**whole) if cut.axis == axis else cut for cut in step.cuts()]
            step.replace([self.batch.sizes.slice(step.value(), cuts)], "let it take all rows")
