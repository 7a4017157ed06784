"""Operators that are told a length: the constants that have one reading are rewritten."""

from __future__ import annotations

from collections import defaultdict

from onnxfix.fixers.axes.layers import IMAGE_LAYERS
from onnxfix.fixers.axes.signatures import RECURRENT
from onnxfix.fixers.axes.sizes import Sizes
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.shapes import Fact
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, total

_MAP_READERS = {*IMAGE_LAYERS, "Resize"}
_FOLLOW = "let its sizes follow the input"


class Retelling:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        # What each old size has become so far: anywhere, and on each axis of a feature map.
        self.seen: dict[Dim, set[Dim]] = defaultdict(set)
        self._maps: dict[tuple[int, Dim], set[Dim]] = defaultdict(set)
        self._rewrites = {
            "Expand": self._expand,
            "Resize": self._resize,
            "Slice": self._slice,
            "Split": self._split,
            "Squeeze": self._squeeze,
            **dict.fromkeys(RECURRENT, self._recurrent),
        }

    def note(self, step: Step) -> None:
        for before, after in zip(step.old, step.new, strict=True):
            self.note_sizes(before, after, step.node.op in _MAP_READERS)

    def note_sizes(self, before: Fact, after: Fact, is_map: bool = False) -> None:
        for axis, (old, new) in enumerate(zip(before.shape or (), after.shape or (), strict=False)):
            if old != new:
                self.seen[old].add(new)
                if is_map:
                    self._maps[axis, old].add(new)

    def rewrite(self, step: Step) -> None:
        if step.node.op in self._rewrites:
            self._rewrites[step.node.op](step)

    def _expand(self, step: Step) -> None:
        old, target = step.setting(1, "shape"), list(step.patch.fact(1).value or ())
        for axis, size in step.changed().items():
            at = axis - step.rank() + len(target)
            if at >= 0 and size != 1 and target[at] == old[at] == size:
                target[at] = 1
                step.put(1, self.sizes.vector(target), _FOLLOW)

    def _squeeze(self, step: Step) -> None:
        """Without axes, it would also drop a changed axis whenever that is 1."""
        if step.setting(1, "axes"):
            return
        ones = [axis for axis, dim in enumerate(step.shape()) if dim == 1]
        if not set(ones).isdisjoint(step.changed()):
            raise LostError("it drops an axis that is no longer 1")
        squeezed = step.op.Squeeze(step.value(), ones) if ones else step.value()
        step.replace([squeezed], "name the axes that it drops")

    def _slice(self, step: Step) -> None:
        """One that runs to the end of an axis by naming its length."""
        cuts, changed = step.cuts(), step.changed()
        ends = list(step.patch.fact(2).value or step.node.get("ends") or [None] * len(cuts))
        whole = [
            at
            for at, cut in enumerate(cuts)
            if cut.axis in changed and cut.is_forward and ends[at] == cut.end == changed[cut.axis]
        ]
        for at in whole:
            ends[at] = LARGEST_SIZE
        if whole and step.node.input(2):
            freed = step.op.cast(self.sizes.vector(ends), step.old[2].dtype)
            step.put(2, freed, "let it run to the end")
        elif whole:
            step.patch.attributes["ends"] = ends
            step.reason = "let it run to the end"

    def _split(self, step: Step) -> None:
        """One that takes apart what a Concat has joined."""
        node, axis = step.node, step.node.get("axis", 0) % step.rank()
        if axis not in step.changed() or not step.is_fixed(1):
            return
        old, length = step.setting(1, "split"), step.shape()[axis]
        if not old and length != len(node.outputs):
            return
        parts = [self._successor(size) for size in old]
        if total(parts) != step.value().shape[axis]:
            raise LostError(f"it cuts axis {axis} into parts that add up to {length}")
        if not node.input(1):
            raise LostError("its sizes are an attribute; with --opset 13 they can be rewritten")
        step.put(1, self.sizes.vector(parts), _FOLLOW)

    def _successor(self, size: Dim) -> Dim:
        """What an old size has become, if that is one thing."""
        readings = list(self.seen.get(size, ()))
        return readings[0] if len(readings) == 1 and size != 1 else size

    def _resize(self, step: Step) -> None:
        given = step.patch.fact(3).value
        if not given or not step.has_sizes:
            return
        axes = [axis % step.rank() for axis in step.node.get("axes") or range(step.rank())]
        sizes = tuple(
            self._resized(step, axis, old) if isinstance(old, int) and old == new else new
            for axis, old, new in zip(axes, step.setting(3, "sizes"), given, strict=True)
        )
        if sizes != given:
            step.put(3, self.sizes.vector(sizes), _FOLLOW)

    def _resized(self, step: Step, axis: int, size: int) -> Dim:
        """What a constant size of a Resize stands for."""
        old, new = step.shape()[axis], step.value().shape[axis]
        if size == old:
            return new if axis < 2 else size  # it changes later, if it meets a tensor that does
        readings = list(self._maps.get((axis, size), ()))
        if len(readings) == 1:
            return readings[0]
        is_ratio = isinstance(old, int) and (4 * size % old == 0 or old % size == 0)
        if readings or (old != new and is_ratio):
            raise LostError(f"it resizes axis {axis} from {old} to {size}, which may be a ratio")
        return size

    def _recurrent(self, step: Step) -> None:
        """Sequence lengths that are the whole length."""
        steps = step.changed().get(1 if step.node.get("layout") else 0)
        lengths = step.node.input(4)
        if steps and lengths and step.is_fixed(4) and not step.op.walker.is_data(lengths):
            if set(step.value(4).numbers or ()) != {steps}:
                raise LostError(f"its sequence lengths {step.name(4)} are constants")
            step.put(4, None, "let it run through all steps")
