"""Where the batch sits in a tensor, and moving it to another place."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from onnxfix.fixers.axes.sizes import Sizes, with_shape
from onnxfix.fixers.axes.step import LostError
from onnxfix.graph.patch import Value
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Shape


class Place(NamedTuple):
    """The axis runs through the batch `outer` times: once if it is batch x heads."""

    axis: int
    outer: Dim = 1
    is_chosen: bool = False  # by us, among several that are right

    def ahead(self, shape: Shape) -> Dim:
        """How often the elements run through the batch."""
        return product(shape[: self.axis]) * self.outer


Places: TypeAlias = dict[int, Place]  # of the inputs that hold the batch, by position


def places_in(shape: Shape, ahead: Dim, size: Dim) -> list[Place]:
    """Where a Reshape to `shape` can leave a factor of that size, with `ahead` before it."""
    found = []
    for axis, dim in enumerate(shape):
        outer = exact_quotient(ahead, product(shape[:axis]))
        if outer is not None and exact_quotient(dim, outer * size) is not None:
            found.append(Place(axis, outer))
    return found


def quotient(a: Dim, b: Dim) -> Dim:
    if (result := exact_quotient(a, b)) is None:
        raise LostError("its sizes do not divide by the exported one")
    return result


class Batch:
    """Shapes are given as they were exported, with `size` rows."""

    def __init__(self, symbol: Dim, size: int, sizes: Sizes) -> None:
        self.symbol, self.size, self.sizes, self.op = symbol, size, sizes, sizes.op
        self.may_move = size == 1  # only then is a tensor as it was exported one row

    def grown(self, shape: Shape, axis: int) -> Shape:
        """With all rows. A scalar becomes a list."""
        shape = shape or (1,)
        return replaced(shape, axis, quotient(shape[axis], self.size) * self.symbol)

    def reorder(self, x: Value, before: Dim, after: Dim, shape: Shape) -> Value:
        """Change how many elements are ahead of the batch, and give the result a shape."""
        if before == after:
            return self.sizes.reshape(x, shape)
        self._require_freedom()
        if (passed := exact_quotient(after, before)) is not None:
            groups = (before, self.symbol, passed)
        elif (passed := exact_quotient(before, after)) is not None:
            groups = (after, passed, self.symbol)
        else:
            return self.reorder(self.reorder(x, before, 1, shape), 1, after, shape)
        x = self.sizes.reshape(x, (*groups, quotient(product(shape), product(groups))))
        return self.sizes.reshape(self.op.Transpose(x, perm=[0, 2, 1, 3]), shape)

    def move(self, x: Value, shape: Shape, source: Place, place: Place) -> Value:
        self._require_freedom()
        return self.reorder(
            x, source.ahead(shape), place.ahead(shape), self.grown(shape, place.axis)
        )

    def stack(self, x: Value, shape: Shape, source: Place | None, row: Shape) -> Value:
        """The rows on a new first axis, each in the shape `row`. Without a place, all are `x`."""
        self._require_freedom()
        if source is None:
            return self.sizes.expand(self.sizes.reshape(x, (1, *row)), (self.symbol, *row))
        return self.reorder(x, source.ahead(shape), 1, (self.symbol, *row))

    def repeat(self, x: Value, shape: Shape, place: Place) -> Value:
        """A tensor that is the same for each row, with a batch in that place."""
        grown = self.grown(shape, place.axis)
        if shape[place.axis] == 1:
            return self.sizes.expand(x, grown)
        if place.outer == 1:
            repeats = replaced([1] * len(shape), place.axis, self.symbol)
            return with_shape(self.op.Tile(x, self.sizes.vector(repeats)), grown)
        return self.reorder(self.stack(x, shape, None, shape), 1, place.ahead(shape), grown)

    def _require_freedom(self) -> None:
        if not self.may_move:
            raise LostError("the batch meets another axis")
