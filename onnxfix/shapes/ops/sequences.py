"""Sequences and optionals."""

from collections.abc import Sequence

from onnx import TypeProto

from onnxfix import limits
from onnxfix.graph.dtypes import FLOAT
from onnxfix.shapes.algebra import ceildiv, exact_quotient
from onnxfix.shapes.call import Call, UnprovenError, replaced
from onnxfix.shapes.expr import Dim, total
from onnxfix.shapes.facts import Chunks, Fact, Shape, type_fact
from onnxfix.shapes.rules import infers
from onnxfix.shapes.symbols import fresh_symbols

SEQUENCE = ("sequence",)
_LISTED = limits.INTEGER_VALUES  # elements that are followed one by one


def sequence_of(call: Call, items: Sequence[Fact]) -> Fact:
    if not items:
        raise UnprovenError
    like = _sequence_like(call, items, len(items))
    return like._replace(items=tuple(items), length=None) if len(items) <= _LISTED else like


def _sequence_like(call: Call, samples: Sequence[Fact], length: Dim | None) -> Fact:
    """A sequence each of whose elements is like one of these."""
    common = call.walker.facts.join(samples, call.node)
    return Fact(common.shape, None, common.dtype, SEQUENCE, None, length)


def length_of(sequence: Fact) -> Dim | None:
    return sequence.length if sequence.items is None else len(sequence.items)


def element_of(call: Call, sequence: Fact) -> Fact:
    """Any one element. A fresh symbol in a sequence may stand for another size in each."""
    shape = sequence.shape and tuple(
        call.fresh() if fresh_symbols(d) else d for d in sequence.shape
    )
    return Fact(shape, None, sequence.dtype, sequence.wrap[1:])


def _index(call: Call, position: int, default: int) -> int | None:
    index = call.input(position).first if call.given(position) else default
    return index if isinstance(index, int) else None


@infers("SequenceEmpty")
def empty(call: Call) -> Fact:
    return Fact(None, None, call.get("dtype", FLOAT), SEQUENCE, ())


@infers("SequenceConstruct")
def construct(call: Call) -> Fact:
    return sequence_of(call, call.inputs)


@infers("SequenceInsert")
def insert(call: Call) -> Fact:
    x, new, length = call.x, call.input(1), length_of(call.x)
    index = _index(call, 2, len(x.items or ()))
    if x.items is not None and index is not None:
        return sequence_of(call, [*x.items[:index], new, *x.items[index:]])
    samples = [Fact(x.shape, None, x.dtype)] if x.items is None else x.items
    return _sequence_like(call, [*samples, new], None if length is None else length + 1)


@infers("SequenceErase")
def erase(call: Call) -> Fact:
    items, index, length = list(call.x.items or ()), _index(call, 1, -1), length_of(call.x)
    if len(items) < 2 or index is None or index not in range(-len(items), len(items)):
        rest = None if length is None else length - 1
        return Fact(call.x.shape, None, call.x.dtype, SEQUENCE, None, rest)
    del items[index]
    return sequence_of(call, items)


@infers("SequenceAt")
def at(call: Call) -> Fact:
    x, index = call.x, call.input(1).first
    if x.items and isinstance(index, int) and index in range(-len(x.items), len(x.items)):
        return x.items[index]
    element = element_of(call, x)
    if not isinstance(x.pattern, Chunks) or not isinstance(index, Dim) or element.shape is None:
        return element
    axis, whole, step = x.pattern
    if isinstance(index, int) and index < 0:
        index += ceildiv(whole, step)
    elif not call.is_size(index):
        return element
    call.note_sizes(whole - index * step - 1)
    size = 1 if step == 1 else call.minimum(step, whole - index * step)
    return element._replace(shape=replaced(element.shape, axis, size))


@infers("SequenceLength")
def length(call: Call) -> Fact:
    return Fact((), (length_of(call.x),))


@infers("SplitToSequence")
def split_to_sequence(call: Call) -> Fact:
    x, parts = call.x, call.input(1)
    drops_axis = not call.get("keepdims", 1) and parts.shape in (None, ())
    # The spec ignores keepdims beside a size, and onnxruntime does not.
    if x.shape is None or (drops_axis and call.given(1)):
        return Fact(None, None, x.dtype, SEQUENCE)
    axis = call.axis(call.get("axis", 0), len(x.shape))
    if drops_axis:
        item, count = Fact(x.shape[:axis] + x.shape[axis + 1 :], None, x.dtype), x.shape[axis]
        if isinstance(count, int) and 0 < count <= _LISTED:
            return sequence_of(call, [item] * count)
        return _sequence_like(call, [item], count)
    if not call.given(1) or parts.shape == ():
        return _in_steps(call, axis, parts.first if call.given(1) else 1)
    if parts.value:
        return sequence_of(call, [_piece(call, axis, size) for size in call.dims(1)])
    return _sequence_like(call, [_piece(call, axis, None)], parts.dim(0))


def _piece(call: Call, axis: int, size: Dim | None) -> Fact:
    return Fact(replaced(call.shape(), axis, call.or_fresh(size)), None, call.x.dtype)


def _in_steps(call: Call, axis: int, step: object) -> Fact:
    whole = call.shape()[axis]
    if not isinstance(step, Dim) or step == 0 or not call.is_size(step):
        return _sequence_like(call, [_piece(call, axis, None)], None)
    if isinstance(whole, int) and isinstance(step, int) and 0 < whole <= step * _LISTED:
        sizes = [min(step, whole - start) for start in range(0, whole, step)]
        return sequence_of(call, [_piece(call, axis, size) for size in sizes])
    piece = _piece(call, axis, step if exact_quotient(whole, step) is not None else None)
    sequence = _sequence_like(call, [piece], ceildiv(whole, step))
    return sequence._replace(pattern=Chunks(axis, whole, step))


@infers("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Fact:
    element = element_of(call, call.x)
    if element.shape is None:
        return element
    dims = list(element.shape)
    if call.get("new_axis", 0):
        dims.insert(call.axis(call.get("axis"), len(dims) + 1), call.or_fresh(length_of(call.x)))
    else:
        axis = call.axis(call.get("axis"), len(dims))
        dims[axis] = call.or_fresh(_joined_length(call.x, element.shape, axis))
    return Fact(tuple(dims), None, element.dtype)


def _joined_length(sequence: Fact, shape: Shape, axis: int) -> Dim | None:
    if sequence.items:
        return total((item.shape or shape)[axis] for item in sequence.items)
    if isinstance(sequence.pattern, Chunks) and sequence.pattern.axis == axis:
        return sequence.pattern.total
    if sequence.length is None or fresh_symbols(shape[axis]):
        return None
    return sequence.length * shape[axis]


@infers("Optional")
def optional(call: Call) -> Fact:
    inner = (
        call.x
        if call.given(0)
        else type_fact(call.get("type", TypeProto()), lambda _: call.fresh())
    )
    if not inner.dtype:
        raise UnprovenError
    return Fact(inner.shape, None, inner.dtype, ("optional", *inner.wrap))


@infers("OptionalGetElement")
def get_element(call: Call) -> Fact:
    return call.x._replace(wrap=tuple(kind for kind in call.x.wrap if kind != "optional"))


@infers("OptionalHasElement")
def has_element(call: Call) -> Fact:
    return Fact(())
