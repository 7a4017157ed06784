"""Sequences and optionals."""

from collections.abc import Sequence

from onnxfix import limits
from onnxfix.graph.dtypes import FLOAT
from onnxfix.shapes.call import Call, UnprovenError, infers, replaced
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import Fact, type_fact
from onnxfix.shapes.symbols import fresh_symbols

SEQUENCE = ("sequence",)


def sequence_of(call: Call, items: Sequence[Fact], complete: bool = True) -> Fact:
    common = call.walker.facts.join(items, call.node)
    listed = tuple(items) if complete and len(items) <= limits.INTEGER_VALUES else None
    return Fact(common.shape, None, common.dtype, SEQUENCE, listed)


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
    items, new = call.x.items, call.input(1)
    if items is None:
        return sequence_of(call, [Fact(call.x.shape, None, call.x.dtype), new], complete=False)
    index = _index(call, 2, len(items))
    return sequence_of(call, [*items[:index], new, *items[index:]], complete=index is not None)


@infers("SequenceErase")
def erase(call: Call) -> Fact:
    items, index = list(call.x.items or ()), _index(call, 1, -1)
    if len(items) < 2 or index is None:
        return call.x._replace(items=None, wrap=SEQUENCE)
    del items[index]
    return sequence_of(call, items)


@infers("SequenceAt")
def at(call: Call) -> Fact:
    index = _index(call, 1, 0)
    return call.x.items[index] if call.x.items and index is not None else element_of(call, call.x)


@infers("SequenceLength")
def length(call: Call) -> Fact:
    return Fact((), None if call.x.items is None else (len(call.x.items),))


@infers("SplitToSequence")
def split_to_sequence(call: Call) -> Fact:
    x = call.x
    if x.shape is None:
        return Fact(None, None, x.dtype, SEQUENCE)
    axis = call.axis(call.get("axis", 0), len(x.shape))
    total, parts = x.shape[axis], call.input(1)
    sizes: Sequence[Dim | None] | None = None
    step = (parts.ints or [0])[0] if call.given(1) else 1
    if call.given(1) and parts.shape != ():
        sizes = parts.value
    elif isinstance(total, int) and 0 < total <= step * limits.INTEGER_VALUES:
        sizes = [min(step, total - start) for start in range(0, total, step)]
    if not call.get("keepdims", 1) and parts.shape in (None, ()):
        if call.given(1):  # the spec ignores keepdims here, and onnxruntime does not
            return Fact(None, None, x.dtype, SEQUENCE)
        shapes = [x.shape[:axis] + x.shape[axis + 1 :]] * len(sizes or [1])
    else:
        chunks = sizes or [None if call.given(1) else 1]
        shapes = [replaced(x.shape, axis, call.or_fresh(size)) for size in chunks]
    return sequence_of(call, [Fact(shape, None, x.dtype) for shape in shapes], complete=bool(sizes))


@infers("ConcatFromSequence")
def concat_from_sequence(call: Call) -> Fact:
    items, element = call.x.items, element_of(call, call.x)
    if element.shape is None:
        return element
    dims = list(element.shape)
    if call.get("new_axis", 0):
        dims.insert(call.axis(call.get("axis"), len(dims) + 1), len(items or ()) or call.fresh())
    else:
        axis = call.axis(call.get("axis"), len(dims))
        dims[axis] = sum((item.shape or ())[axis] for item in items) if items else call.fresh()
    return Fact(tuple(dims), None, element.dtype)


@infers("Optional")
def optional(call: Call) -> Fact:
    inner = call.x if call.given(0) else type_fact(call.get("type"), lambda _: call.fresh())
    if not inner.dtype:
        raise UnprovenError
    return Fact(inner.shape, None, inner.dtype, ("optional", *inner.wrap))


@infers("OptionalGetElement")
def get_element(call: Call) -> Fact:
    return call.x._replace(wrap=tuple(kind for kind in call.x.wrap if kind != "optional"))


@infers("OptionalHasElement")
def has_element(call: Call) -> Fact:
    return Fact(())
