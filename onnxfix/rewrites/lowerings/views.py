"""Working on a tensor of any rank through tensors of a low one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, WRITTEN_IN
from onnxfix.rewrites.lowerings.common import product, reshape, transposed
from onnxfix.shapes import Fact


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


def is_too_high(value: Value) -> bool:
    """Whether a tensor of its rank is refused as such."""
    rank = len(value.fact.shape or ())
    return _refuses_rank(value.builder, rank) and not _refuses_rank(value.builder, 1)


def _refuses_rank(op: Builder, rank: int) -> bool:
    if (_refuses_rank, rank) not in op.memo:
        x, target = Value(op, Fact((2,), None, FLOAT)), op.const([2] + [1] * (rank - 1))
        trial = Patch(op, "Reshape", "", op.version() or WRITTEN_IN, [x, target], {})
        op.add_outputs(trial, [True])
        op.memo[_refuses_rank, rank] = op.objection and op.objection(trial)
    return bool(op.memo[_refuses_rank, rank])


def view_of(value: Value) -> View:
    """For a high tensor, the one that was noted when its node was merged."""
    op = value.builder
    if not is_too_high(value):
        return View(value, op.sizes(value))
    if value.tensor is not None:
        flat = copy(value.tensor)
        flat.dims[:] = [math.prod(flat.dims)]
        return View(op.stored(flat, value.name), op.sizes(value))
    unmade = f"{value.label} comes with that rank", EXACT
    made, grade = op.memo.get((op.scope, value.name), unmade)
    if not isinstance(made, View):
        raise MisfitError(made)
    op.loosen(grade)
    return made
