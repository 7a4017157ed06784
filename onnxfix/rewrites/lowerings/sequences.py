"""Sequences of a known length. Their readers get the tensors themselves."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, lowers
from onnxfix.rewrites.lowerings.common import constant, cut, elements, joined, stacked
from onnxfix.rewrites.lowerings.control import require_room

Item = Callable[[], Value]  # it is only cut out of its tensor for who reads it
_EDITS = ("SequenceInsert", "SequenceErase", "Identity")


@lowers("SequenceAt", EXACT)
def sequence_at(op: Builder, sequence: Value, index: Value) -> Value:
    """The sequence goes once it has no reader left."""
    items = _items(_maker(sequence))
    return items[_place(index, len(items), len(items) - 1)]()


@lowers("SequenceLength", EXACT)
def sequence_length(op: Builder, sequence: Value) -> Value:
    return op.const(len(_items(_maker(sequence))))


@lowers("ConcatFromSequence", EXACT)
def concat_from_sequence(op: Builder, sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    tensors = _tensors(_maker(sequence))
    return stacked(tensors, axis) if new_axis else joined(tensors, axis)


@lowers("SplitToSequence SequenceInsert SequenceErase", EXACT)
def constructed(op: Builder, *inputs: Value, **attributes: int) -> Value:
    """As a SequenceConstruct."""
    return op.SequenceConstruct(*_tensors(op.lowered))


def _tensors(patch: Patch) -> list[Value]:
    items = _items(patch)
    if not items:
        raise MisfitError("its sequence is empty")
    return [item() for item in items]


def _maker(sequence: Value) -> Patch:
    node = sequence.builder.scope.producer(sequence.name)
    if node is None:
        raise MisfitError(f"the length of the sequence {sequence.label} is not proven")
    return sequence.builder.patch(node)


def _items(patch: Patch) -> list[Item]:
    """Of the sequence that the node gives."""
    edits = []
    while patch.op in _EDITS:
        edits.append(patch)
        patch = _maker(patch.required())
    items = _first_items(patch)
    for edit in reversed(edits):
        count = len(items)
        if edit.op == "SequenceInsert":
            items.insert(_place(edit.input(2), count, count), partial(edit.required, 1))
        elif edit.op == "SequenceErase":
            del items[_place(edit.input(1), count, count - 1)]
    return items


def _first_items(patch: Patch) -> list[Item]:
    if patch.op == "SplitToSequence":
        return _chunks(patch)
    if patch.op in ("SequenceConstruct", "SequenceEmpty"):
        return [partial(patch.required, at) for at in range(len(patch.inputs))]
    advice = (
        f", which has to be unrolled (--lower {patch.op})"
        if patch.op in ("Loop", "Scan", "SequenceMap")
        else ""
    )
    raise MisfitError(f"its sequence comes out of {patch.op}{advice}")


def _place(index: Value | None, count: int, last: int) -> int:
    place: int = constant(index, "position")[0] if index else last
    if not -count <= place <= last or last < 0:
        raise MisfitError(f"its sequence has no position {place}")
    return place + count if place < 0 else place


def _chunks(patch: Patch) -> list[Item]:
    op, x, split, axis = patch.builder, patch.required(), patch.input(1), patch.get("axis", 0)
    bounds: list[Size]
    if split and split.rank:
        bounds = [0, *accumulate(elements(op.cast(split, INT64)))]
    else:
        length, step = x.number(axis), constant(split, "split")[0] if split else 1
        if step <= 0:
            raise MisfitError("its chunks are not of a positive size")
        require_room(length // step, 1)
        bounds = [*range(0, length, step), length]
    if patch.get("keepdims", 1) or (split and split.rank):
        return [partial(cut, x, axis, start, end) for start, end in pairwise(bounds)]
    if split:
        raise MisfitError("ONNX and onnxruntime disagree on keepdims=0 with a chunk size")
    return [partial(op.Gather, x, start, axis=axis) for start in bounds[:-1]]
