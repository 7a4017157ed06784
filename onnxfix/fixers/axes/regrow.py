"""Tensors that were made for the exported length, made again for any length."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from onnxfix.fixers.axes.place import places_in
from onnxfix.fixers.axes.scalars import follows_from
from onnxfix.fixers.axes.signatures import SUMMED, Label, Signature, signature_of
from onnxfix.fixers.axes.sizes import Sizes, with_shape
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.fixers.axes.tables import Wanted, elements, is_first_position, remake, resized
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Value
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Shape

Asked: TypeAlias = Mapping[Label, tuple[Dim, Dim]]  # the old and the new sizes
_DEPTH = 100  # nodes between a tensor and the constants that it is made from


def _fixed(x: Value, wanted: Wanted) -> LostError:
    axis = min(wanted)
    return LostError(f"axis {axis} of {x.label} is fixed at {x.shape[axis]}")


def _lagging(step: Step, signature: Signature, asked: Asked) -> dict[int, dict[int, Dim]]:
    """The sizes that each input lacks."""
    moving, fixed = {}, []
    for at, labels in signature.inputs.items():
        axes = zip(labels, step.shape(at), step.value(at).shape, strict=True)
        for axis, (label, old, new) in enumerate(axes):
            if label is not None and old != new:
                moving[label] = old, new
            elif label is not None and isinstance(old, int):
                fixed.append((at, axis, label, old))
    moving.update(asked)
    lagging: dict[int, dict[int, Dim]] = {}
    for at, axis, label, size in fixed:
        is_spread = size == 1 and signature.broadcasts
        if label in moving and moving[label][0] == size and not is_spread:
            lagging.setdefault(at, {})[axis] = moving[label][1]
    return lagging


class Regrower:
    def __init__(self, sizes: Sizes, step_of: Callable[[Node], Step]) -> None:
        self.sizes, self.op, self.step_of = sizes, sizes.op, step_of
        self._made: dict[tuple[str, frozenset[tuple[int, Dim]]], Value] = {}
        self._origins: dict[Value, tuple[Value, Wanted]] = {}
        self._depth = 0

    def tie(self, step: Step, signature: Signature, asked: Asked) -> None:
        """Give the new size to each axis that is tied to one which has it, or is `asked` to."""
        # A mask that grows along one axis grows along the other too, so this may take two turns.
        while lagging := _lagging(step, signature, asked):
            for at, wanted in lagging.items():
                x, labels = step.value(at), signature.inputs[at]
                if x.is_constant and any(labels[axis] == SUMMED for axis in wanted):
                    raise _fixed(x, wanted)  # weights
                step.put(at, self.regrow(x, wanted), "remake a tensor that had the old size")

    def regrow(self, x: Value, wanted: Wanted) -> Value:
        if x in self._origins:
            x, earlier = self._origins[x]
            wanted = {**earlier, **wanted}
        key = x.name, frozenset(wanted.items())
        if key not in self._made:
            if not x.name or self._depth > _DEPTH or x.builder.scope is not self.op.scope:
                raise _fixed(x, wanted)
            self._depth += 1
            try:
                self._made[key] = self._constant(x, wanted) if x.tensor else self._again(x, wanted)
            finally:
                self._depth -= 1
            self._origins[self._made[key]] = x, wanted
        return self._made[key]

    def remade(self) -> set[str]:
        return {name for name, _ in self._made}

    def _constant(self, x: Value, wanted: Wanted) -> Value:
        array = elements(x)
        if array is None or not array.size or array.dtype.kind not in "biuf":
            raise _fixed(x, wanted)
        if (table := remake(self.sizes, array, wanted)) is None:
            raise LostError(f"{_fixed(x, wanted)}, with values that were worked out for that size")
        return table

    def _again(self, x: Value, wanted: Wanted) -> Value:
        node = self.op.scope.producer(x.name)
        if node is None:
            raise LostError(f"{_fixed(x, wanted)}; give that input a new shape too")
        step, shape = self.step_of(node), resized(x.shape, wanted)
        made = None
        if len(node.outputs) == 1 and step.patch.replacement is None:
            made = self._sized(step, x, wanted) or self._tied(step, wanted)
        if made is None or len(made.fact.shape or ()) != len(shape):
            raise _fixed(x, wanted)
        for axis, dim in enumerate(made.shape):
            if axis not in wanted and dim in wanted.values():  # the other side of a mask
                shape = resized(shape, {axis: dim})
        return with_shape(made, shape)

    def _sized(self, step: Step, x: Value, wanted: Wanted) -> Value | None:
        """By an operator that is told the size of its result."""
        node, op, sizes, shape = step.node, self.op, self.sizes, resized(x.shape, wanted)
        if node.op == "ConstantOfShape":
            fill = step.was[0].first
            if any(follows_from(fill, x.shape[axis]) for axis in wanted):
                return None
            return op.again(step.patch, sizes.vector(shape))[0]
        if node.op == "Range":
            start, stride = step.patch.fact(0).first, step.patch.fact(2).first
            if stride != 1 or not is_first_position(start, x.number(0)):
                return None
            limit = op.cast(sizes.scalar(wanted[0] + int(start)), x.dtype)
            return with_shape(op.Range(step.value(), limit, step.value(2)), shape)
        if node.op == "Resize" and step.has_sizes:
            listed = sizes.vector([shape[axis] for axis in node.get("axes") or range(len(shape))])
            return op.again(step.patch, *step.patch.inputs[:3], listed)[0]
        if node.op == "Reshape":
            return self._reshaped(step.value(), x, wanted)
        return self._cut(step, wanted) if node.op == "Slice" else None

    def _reshaped(self, source: Value, x: Value, wanted: Wanted) -> Value | None:
        passed = {}
        for axis, dim in wanted.items():
            places = places_in(source.shape, product(x.shape[:axis]), x.shape[axis])
            if len(places) != 1 or source.shape[places[0].axis] != x.shape[axis]:
                return None
            passed[places[0].axis] = dim
        grown = self.regrow(source, passed)
        if grown.shape != resized(source.shape, passed):
            return None
        return self.sizes.reshape(grown, resized(x.shape, wanted))

    def _cut(self, step: Step, wanted: Wanted) -> Value | None:
        """The start of a longer table."""
        cuts, table = step.cuts(), step.value()
        starts = {cut.axis for cut in cuts if (cut.start, cut.stride) == (0, 1)}
        longer = {axis for axis in starts if table.shape[axis] != step.result[axis]}
        if not longer >= wanted.keys() or step.new != step.old:
            return None
        cuts = [cut._replace(end=wanted.get(cut.axis, cut.end)) for cut in cuts]
        return self.sizes.slice(table, cuts)

    def _tied(self, step: Step, wanted: Wanted) -> Value | None:
        """By the same node, on inputs that are made again."""
        node, signature = step.node, signature_of(step)
        if signature is None:
            return None
        labels = signature.outputs[0]
        asked = {
            label: (step.result[axis], wanted[axis])
            for axis, label in enumerate(labels)
            if label is not None and axis in wanted
        }
        is_tiled = node.op == "Tile" and all(step.shape()[axis] == 1 for axis in wanted)
        if len(asked) < len(wanted) and not is_tiled:
            return None
        self.tie(step, signature, asked)
        lengths = {step.result[axis] for axis in wanted}
        kept = [x for at in signature.inputs if (x := step.value(at)).name]
        if len(kept) < len(signature.inputs) and any(self._rests_on(x, lengths) for x in kept):
            return None
        if node.op == "Slice":
            cuts = [cut for cut in step.cuts() if cut.axis not in wanted]
            return self.sizes.slice(step.value(), cuts) if cuts else self.op.Identity(step.value())
        if node.op == "Expand" or is_tiled:
            step.patch.set_input(1, self.sizes.vector(self._spread(step, wanted)))
        result = self.op.again(step.patch, *step.patch.inputs)[0]
        if result and any(result.fact.dim(axis) != dim for axis, dim in wanted.items()):
            return None
        return result

    def _spread(self, step: Step, wanted: Wanted) -> Shape:
        """The new repeats of a Tile, or target of an Expand."""
        if step.node.op == "Tile":
            return resized(step.value(1).fact.value or (), wanted)
        x, result = step.value(), self.op.value(step.node.outputs[0])
        own = {axis: dim for axis, dim in enumerate(x.shape, result.rank - x.rank) if dim != 1}
        return resized(result.shape, {**own, **wanted})

    def _rests_on(self, x: Value, lengths: set[Dim]) -> bool:
        """Whether what stays as it is may come from a length, as in `positions / positions[-1]`."""
        is_number = len(set(x.fact.value or ())) == 1
        if is_number and any(follows_from(x.fact.first, length) for length in lengths):
            return True
        names, seen = [x.name], set()
        while names and not self.op.walker.is_data(x.name):
            node = self.op.scope.producer(names.pop())
            sources = [name for name in node.inputs if name and name not in seen] if node else []
            if any(lengths.intersection(self.op.value(name).fact.shape or ()) for name in sources):
                return True
            seen.update(sources)
            names += sources
        return False
