"""Rewrites of the constants that hard-code the batch size."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnxfix.fixers.axes.place import LostError, Place
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.shapes import Fact
from onnxfix.shapes.call import replaced
from onnxfix.shapes.expr import LARGEST_SIZE, Dim, Expr
from onnxfix.shapes.facts import Shape

_COMPARED_ELEMENTS = 1 << 20


@dataclass
class Batch:
    symbol: Expr
    size: int  # that the model was exported with
    count: Value  # computes [batch] in the graph


@dataclass
class Rewrite:
    """A patch for a node, with the facts that its inputs then have."""

    batch: Batch
    node: Node
    inputs: list[Fact]
    patch: Patch | None = None
    reason: str = ""

    @property
    def op(self) -> Builder:
        return self.batch.count.builder

    def value(self, position: int) -> Value:
        """An input, with the fact that it has after the rewrites above it."""
        return Value(self.op, self.inputs[position], self.node.inputs[position])

    def put(self, position: int, operand: Value, fact: Fact, reason: str) -> None:
        self.patch = (self.patch or self.op.patch(self.node)).set_input(position, operand)
        self.inputs[position], self.reason = fact, reason

    def _spread(self, values: list[int], axis: int, unit: int = 1) -> Value:
        """The values, with batch x unit at one position."""
        return self.op.vector(*values[:axis], self.batch.count * unit, *values[axis + 1 :])

    def set_entries(
        self, position: int, entries: dict[int, int], axis: int | None, unit: Dim
    ) -> Value:
        """A list of sizes with some entries made numbers, and the one at `axis` batch x unit."""
        old = self.inputs[position].value or ()
        kept = [at for at in range(len(old)) if at not in entries and at != axis]
        values = [entries.get(at, old[at] if type(old[at]) is int else 0) for at in range(len(old))]
        if axis is not None and not isinstance(unit, int):
            raise LostError("it merges the batch with a dynamic axis")
        new = self.op.vector(*values) if axis is None else self._spread(values, axis, unit)  # type: ignore[arg-type]
        mask = [int(at in kept and type(old[at]) is not int) for at in range(len(old))]
        return self.value(position) * mask + new if any(mask) else new

    def reshape_to(self, shape: Shape, place: Place) -> None:
        """`shape` is the result with the batch in it."""
        old = self.inputs[1].value
        if old is None or len(old) != len(shape):
            raise LostError("its target is not known")
        numbers = {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, int)}
        others = [
            old[axis] for axis in range(len(old)) if axis not in numbers and axis != place.axis
        ]
        if -1 in others or None in others:  # another axis is the open one
            operand = self.set_entries(1, numbers, place.axis, place.unit)
        else:
            operand = self.set_entries(1, numbers | {place.axis: -1}, None, 1)
        self.put(
            1,
            operand,
            Fact((len(shape),), shape, INT64),
            f"let axis {place.axis} of its target follow the batch",
        )

    def free_size(self, position: int, axis: int, place: Place) -> None:
        """In the target of an Expand or the sizes of a Resize."""
        sizes, whole = self.inputs[position], place.unit * self.batch.symbol
        if sizes.value is None or axis < 0 or sizes.value[axis] != place.unit * self.batch.size:
            return
        if self.node.op == "Expand":
            if sizes.value[axis] == 1:
                return
            operand = self.set_entries(position, {axis: 1}, None, 1)
        else:
            operand = self.set_entries(position, {}, axis, place.unit)
        fact = sizes._replace(value=replaced(sizes.value, axis, whole))
        self.put(position, operand, fact, f"let axis {axis} of its sizes follow the batch")

    def free_slice(self, place: Place) -> None:
        """A Slice that takes all rows by naming their number."""
        node, inputs, rank = self.node, self.inputs, len(self.inputs[0].shape or ())
        if not node.input(2) or (starts := inputs[1].value) is None or not inputs[2].value:
            return
        axes = inputs[3].ints if node.input(3) else range(len(starts))
        for at, axis in enumerate(axes or ()):
            end = inputs[2].value[at]
            if (
                axis % rank == place.axis
                and starts[at] == 0
                and end == place.unit * self.batch.size
            ):
                fact = inputs[2]._replace(value=replaced(inputs[2].value, at, LARGEST_SIZE))
                if fact.ints:
                    self.put(2, self.op.proven(fact), fact, "let it take all rows")
                return

    def repeat_rows(self, position: int, axis: int, place: Place) -> None:
        """Give a value that was made for the exported batch a row for each row of any batch."""
        fact, operand = self.inputs[position], self.node.inputs[position]
        shape, rows = fact.shape or (), place.unit * self.batch.size
        if not 0 <= axis < len(shape) or shape[axis] != rows:
            raise LostError(f"'{operand}' has no axis that matches the batch")
        repeats = self._spread([1] * len(shape), axis)
        if rows == 1:
            new = self.op.Expand(self.value(position), repeats)
        elif self.batch.size == 1 and place.outer == 1:
            new = self.op.Tile(self.value(position), repeats)
        elif isinstance(place.unit, int) and self._rows_are_equal(operand, axis):
            row = self.op.Gather(self.value(position), [0], axis=axis)
            new = self.op.Expand(row, self._spread([1] * len(shape), axis, place.unit))
        else:
            raise LostError(f"'{operand}' holds other values for each row")
        grown = Fact(replaced(shape, axis, place.unit * self.batch.symbol), None, fact.dtype)
        self.put(position, new, grown, f"repeat '{operand}' for each row of the batch")

    def _rows_are_equal(self, name: str, axis: int) -> bool:
        scope = self.node.scope
        producer, tensor = scope.producer(name), scope.constant(name)
        if producer and producer.op == "ConstantOfShape":
            return True
        if producer and producer.op == "Expand":
            tensor = scope.constant(producer.input(0))
            rank = len(self.inputs[self.node.inputs.index(name)].shape or ())
            axis -= rank - len(tensor.dims) if tensor else 0
        if tensor is None or math.prod(tensor.dims) > _COMPARED_ELEMENTS:
            return False
        array = scope.index.weights.array(tensor)
        return array is not None and (axis < 0 or bool((array == array.take([0], axis)).all()))

    def offset_indices(self, place: Place) -> None:
        """Constant indices into row 0 become indices into each row."""
        op, indices, given = self.op, self.inputs[1], self.value(1)
        shape = indices.shape or ()
        by_rows = self.node.op != "Gather"
        if self.batch.size != 1 or place.outer != 1 or not isinstance(place.unit, int):
            raise LostError("it picks rows of the batch")
        if len(shape) <= by_rows or shape[0] != 1 or indices.dtype != INT64:
            raise LostError("it picks rows of the batch")
        starts = op.Range(0, op.Reshape(self.batch.count, []) * place.unit, place.unit)
        starts = op.Reshape(starts, [-1] + [1] * (len(shape) - 1))
        inside = op.Mod(given, place.unit)
        if by_rows:
            depth = shape[-1]
            if not isinstance(depth, int):
                raise LostError("its indices have no fixed depth")
            first = [1] + [0] * (depth - 1)
            inside, starts = given + (inside - given) * first, starts * first
        fact = Fact(replaced(shape, 0, self.batch.symbol), None, INT64)
        self.put(1, inside + starts, fact, "apply its indices to each row of the batch")
