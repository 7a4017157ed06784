"""Working on a tensor of any rank through tensors of a low one."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Size
from onnxfix.rewrites.lowerings.common import product, reshape, transposed


class View(NamedTuple):
    """The elements of `value`, in their order, taken for a tensor of these sizes."""

    value: Value
    sizes: list[Size]

    def shaped(self, sizes: Sequence[Size]) -> Value:
        """As a real tensor. A new Reshape that only led here is skipped."""
        source = self.value.source
        is_new_reshape = source and source.op == "Reshape" and not self.value.name
        return reshape(source.required() if source and is_new_reshape else self.value, sizes)

    def merged(self, groups: Sequence[Sequence[int]]) -> Value:
        """With one axis for each group of neighbouring axes."""
        return self.shaped([product([self.sizes[axis] for axis in group]) for group in groups])

    def around(self, axis: int) -> Value:
        """With the axis as the middle one of three."""
        return self.merged([range(axis), [axis], range(axis + 1, len(self.sizes))])

    def along(self, axis: int, value: Value) -> View:
        """Of a value that was made from `around(axis)`, with another size in the middle."""
        size = value.builder.size(value, 1)
        return View(value, [*self.sizes[:axis], size, *self.sizes[axis + 1 :]])

    def repeated(self, axis: int, count: Size) -> View:
        """Along an axis of size 1."""
        return self.along(axis, self.value.builder.Expand(self.around(axis), [1, count, 1]))

    def transposed(self, order: Sequence[int]) -> View:
        """In one Transpose of the lowest possible rank or, if that is refused, in several."""
        sizes = [self.sizes[axis] for axis in order]
        runs = self._runs(order)
        if len(runs) <= 1:
            return View(self.value, sizes)
        present = sorted(runs)
        with suppress(MisfitError):
            return View(transposed(self.merged(present), list(map(present.index, runs))), sizes)
        value = self.value
        for place, run in enumerate(runs):
            at = present.index(run)
            if at != place:
                blocks = present[:place], present[place:at], [run], present[at + 1 :]
                groups = [[axis for each in block for axis in each] for block in blocks]
                value = transposed(View(value, self.sizes).merged(groups), [0, 2, 1, 3])
                present.insert(place, present.pop(at))
        return View(value, sizes)

    def _runs(self, order: Sequence[int]) -> list[list[int]]:
        """The axes that stay neighbours. Those of size 1 are left out."""
        kept = [axis for axis, size in enumerate(self.sizes) if size != 1]
        runs: list[list[int]] = []
        for axis in (axis for axis in order if axis in kept):
            if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs
