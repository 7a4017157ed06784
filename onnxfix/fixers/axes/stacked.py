"""Operators applied to a stack of rows: the batch gets a first axis of its own for one node.

This is for a node that has no axis on which the batch could pass through it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import TypeAlias

from onnxfix.fixers.axes.layers import einsum_terms
from onnxfix.fixers.axes.place import Batch, Place, Places
from onnxfix.fixers.axes.signatures import BROADCASTS, reduced_axes
from onnxfix.fixers.axes.sizes import with_shape
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Shape


@dataclass
class Stack:
    step: Step
    batch: Batch
    places: Places
    ahead: Dim = 1  # of the batch in the results

    def apply(self) -> list[Place]:
        """Replace the node. Its results get their exported rank again."""
        step, found = self.step, []
        results = list(STACKERS[step.node.op](self))
        for at, (result, fact) in enumerate(zip(results, step.was, strict=True)):
            if result and fact.shape is None:
                raise LostError("the shape of its result is not proven")
            shape = fact.shape or (1,)
            found.append(place := self._place_in(shape))
            if result:
                grown = self.batch.grown(shape, place.axis)
                results[at] = self.batch.reorder(result, self.ahead, place.ahead(shape), grown)
        step.replace(results, "apply it to each row of the batch")
        return found

    def _place_in(self, shape: Shape) -> Place:
        """The axis of a result on which an input had the batch alone, or else the first."""
        for at, place in self.places.items():
            source = self.step.shape(at)
            if len(source) == len(shape) and source[place.axis] == shape[place.axis] == 1:
                return place
        return Place(0, is_chosen=True)

    def rows(self, position: int = 0, row: Shape | None = None) -> Value:
        """An input, with a first axis for the batch."""
        shape, place = self.step.shape(position), self.places.get(position)
        return self.batch.stack(self.step.value(position), shape, place, row or shape)

    def operand(self, position: int, rank: int, row: Shape | None = None) -> Value:
        """An input that is broadcast. It only needs that axis if it holds the batch."""
        row = row or self.step.shape(position)
        if position not in self.places:
            return self.batch.sizes.reshape(self.step.value(position), row)
        return self.rows(position, (*[1] * (rank - len(row)), *row))

    def merged(self, axis: int) -> Value:
        """The first input, with one row after the other along an axis."""
        x, shape = self.step.value(), self.step.shape()
        if 0 in self.places:
            return self.batch.move(x, shape, self.places[0], Place(axis))
        return self.batch.repeat(x, shape, Place(axis))

    def shifted(self, indices: Value, length: Dim) -> Value:
        """Stacked indices into one row, as indices into what `merged` gives."""
        sizes, op = self.batch.sizes, self.step.op
        size = sizes.scalar(length)
        shape = (self.batch.symbol, *[1] * (indices.rank - 1))
        starts = sizes.reshape(sizes.count(self.batch.symbol) * size, shape)
        return with_shape(op.Mod(op.cast(indices, INT64), size) + starts, indices.shape)


Stacker: TypeAlias = Callable[[Stack], Sequence[Value | None]]
STACKERS: dict[str, Stacker] = {}


def _stacks(ops: Iterable[str]) -> Callable[[Stacker], Stacker]:
    def register(stacker: Stacker) -> Stacker:
        STACKERS.update(dict.fromkeys(ops, stacker))
        return stacker

    return register


@_stacks(BROADCASTS - {"PRelu"})
def _broadcast(stack: Stack) -> Sequence[Value | None]:
    step = stack.step
    operands = [stack.operand(at, len(step.result)) for at in range(len(step.old))]
    return step.op.again(step.patch, *operands)


@_stacks(["Expand"])
def _expand(stack: Stack) -> Sequence[Value]:
    shape = stack.step.result
    return [stack.batch.sizes.expand(stack.operand(0, len(shape)), (stack.batch.symbol, *shape))]


@_stacks(["MatMul"])
def _matmul(stack: Stack) -> Sequence[Value]:
    step = stack.step
    rank = max(step.rank(0), step.rank(1), 2)
    column = (*step.shape(1), 1) if step.rank(1) == 1 else None
    return [stack.operand(0, rank) @ stack.operand(1, rank, column)]


@_stacks(["Gemm"])
def _gemm(stack: Stack) -> Sequence[Value]:
    node, op = stack.step.node, stack.step.op

    def factor(position: int, attribute: str) -> Value:
        x = stack.operand(position, 2)
        order = [0, 2, 1] if x.rank == 3 else [1, 0]
        return op.Transpose(x, perm=order) if node.get(attribute) else x

    def scaled(x: Value, attribute: str) -> Value:
        return x if node.get(attribute, 1) == 1 else x * node.get(attribute)

    result = scaled(factor(0, "transA") @ factor(1, "transB"), "alpha")
    return [result + scaled(stack.operand(2, 2), "beta") if node.input(2) else result]


@_stacks(["Einsum"])
def _einsum(stack: Stack) -> Sequence[Value]:
    step = stack.step
    terms, result = einsum_terms(step)
    letter = min(set(ascii_lowercase).difference(*terms))
    terms = [letter + term if at in stack.places else term for at, term in enumerate(terms)]
    operands = [stack.operand(at, step.rank(at)) for at in range(len(terms))]
    return [step.op.Einsum(*operands, equation=f"{','.join(terms)}->{letter}{result}")]


@_stacks(REDUCTIONS)
def _reduction(stack: Stack) -> Sequence[Value]:
    step = stack.step
    axes = [axis + 1 for axis in reduced_axes(step)]
    if not axes:
        raise LostError("it has no axis to reduce")
    return step.op.several(step.node.op, 1, stack.rows(), axes)


@_stacks(["Slice"])
def _slice(stack: Stack) -> Sequence[Value]:
    cuts = [cut._replace(axis=cut.axis + 1) for cut in stack.step.cuts()]
    return [stack.batch.sizes.slice(stack.rows(), cuts)]


@_stacks(["CumSum"])
def _cumulative(stack: Stack) -> Sequence[Value | None]:
    step = stack.step
    return step.op.again(step.patch, stack.rows(), step.setting(1, "axis")[0] % step.rank() + 1)


_FIRST = "ArgMax ArgMin Split Concat GatherElements ScatterElements".split()
_LAST = (
    "Softmax LogSoftmax Hardmax LpNormalization TopK LayerNormalization RMSNormalization".split()
)


@_stacks([*_FIRST, *_LAST])
def _along_axis(stack: Stack) -> Sequence[Value | None]:
    step, node = stack.step, stack.step.node
    default = 0 if node.op in _FIRST else -1
    if node.op.endswith("max") and node.version < 13:
        default = 1
    count = len(step.old) if node.op.endswith(("Concat", "Elements")) else 1
    if max(stack.places) >= count:
        raise LostError("its weights or settings differ from row to row")
    operands = [*map(stack.rows, range(count)), *step.patch.inputs[count:]]
    return step.op.again(step.patch, *operands, axis=node.get("axis", default) % step.rank() + 1)


@_stacks(["Gather"])
def _gather(stack: Stack) -> Sequence[Value]:
    step, op = stack.step, stack.step.op
    axis = step.node.get("axis", 0) % step.rank()
    if 1 not in stack.places:
        return [op.Gather(stack.rows(), step.value(1), axis=axis + 1)]
    stack.ahead = product(step.shape()[:axis])
    if 0 not in stack.places:
        return [op.Gather(step.value(), stack.rows(1), axis=axis)]
    indices = stack.shifted(stack.rows(1), step.shape()[axis])
    return [op.Gather(stack.merged(axis), indices, axis=axis)]


@_stacks(["GatherND", "ScatterND"])
def _by_coordinates(stack: Stack) -> Sequence[Value | None]:
    step, op = stack.step, stack.step.op
    if step.node.get("batch_dims"):
        raise LostError("its inputs hold the batch in different ways")
    indices = stack.rows(1)
    if step.node.op == "GatherND" and 0 not in stack.places:
        return [op.GatherND(step.value(), indices)]
    first = [1] + [0] * (indices.number(-1) - 1)  # only that coordinate moves
    moved = stack.shifted(indices, step.shape()[0]) - indices
    indices = with_shape(indices + moved * first, indices.shape)
    return op.again(step.patch, stack.merged(0), indices, *map(stack.rows, range(2, len(step.old))))
