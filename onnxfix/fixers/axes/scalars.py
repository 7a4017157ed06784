"""Scalars that are the exported length, such as the divisor of a mean."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnxfix.fixers.axes.follow import Change
from onnxfix.fixers.axes.signatures import BROADCASTS, ELEMENTWISE, signature_of
from onnxfix.fixers.axes.step import LostError, Step, is_proven
from onnxfix.graph.dtypes import FLOATS, INTEGERS
from onnxfix.graph.patch import Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.shapes.expr import Dim, product

_ARITHMETIC = {*BROADCASTS, "Clip"}
_SUMS = {"CumSum", "Einsum", "Gemm", "MatMul", *REDUCTIONS} - {"ReduceMax", "ReduceMin"}
_INDEXERS = {"ArgMax": 0, "ArgMin": 0, "MaxPool": 1, "NonZero": 0, "TopK": 1}  # by which output
_MOVES = {
    *ELEMENTWISE,
    *"Expand Flatten Gather GatherElements GatherND Reshape Slice Split Squeeze".split(),
    *("Transpose", "Unsqueeze"),
}
# The inputs that count elements, by operator.
_COUNTS = {
    "DFT": (1,),
    "Loop": (0,),
    "OneHot": (1,),
    "ReverseSequence": (1,),
    "TopK": (1,),
    "Trilu": (1,),
    "com.microsoft.GroupQueryAttention": (5, 6),
}
_COMMON = 6  # up to this, a number is in most models for other reasons: 0.5, 2, HardSwish's 6
_DISTINCT = 1000  # from here on, n / (n - 1) passes for 1
_ELEMENTS = 256  # of a constant that is read
_WHITE = 255  # pixels are divided by it, also where there are 256 of them in a row


def follows_from(number: object, length: object) -> bool:
    """Whether it is the length or the last index, or divides by one of them."""
    if not isinstance(number, int | float) or not isinstance(length, int):
        return False
    return any(is_about(number, n) for n in (length, length - 1) if n > 1)


def is_about(number: float, size: float) -> bool:
    """The size or its inverse, as float16 may hold it."""
    return any(math.isclose(abs(number), each, rel_tol=6e-4) for each in (size, 1 / size))


class Scalars:
    def __init__(self, changes: list[Change]) -> None:
        self.given = {change.old for change in changes if change.old != change.new}
        self.seen: set[int] = set()  # all old sizes so far, and their products within a tensor
        self.widths: set[object] = set()  # the last axes that do not change
        # The old sizes that each value is a sum over or an index into.
        self.counts: dict[str, set[int]] = defaultdict(set)

    def check(self, step: Step) -> None:
        node, lengths = step.node, self.given | _changed_sizes(step)
        self._note(step)
        if node.op == "Gemm" and node.get("alpha", 1) != 1:
            _refuse("its alpha", node.get("alpha"), set(), self.counts[node.outputs[0]])
        elif node.op in _COUNTS:
            _refuse_inputs(step, _COUNTS[node.op], lengths, set())
        elif node.op in _ARITHMETIC and not is_proven(step.was[0]):
            if node.op in ("Div", "Mod", "Mul") and step.was[0].dtype in INTEGERS:
                lengths |= self.seen  # between coordinates and a flat index
            # Attention divides by the root of a head's width, which may happen to be the length.
            lengths = {n for n in lengths if n > _COMMON and n * n not in self.widths}
            _refuse_inputs(step, range(len(step.old)), lengths, self.counts[node.outputs[0]])

    def _note(self, step: Step) -> None:
        node = step.node
        changed = step.changed() if step.old else {}
        self.seen |= _whole_numbers([*changed.values(), product(list(changed.values()))])
        if step.old and step.old[0].dim(-1) == step.patch.fact().dim(-1):
            self.widths.add(step.old[0].dim(-1))
        outputs, counts = node.outputs, set[int]()
        if node.op in _SUMS:
            counts = set(self._terms(step))
        elif node.op in _INDEXERS and _searches_a_changed_axis(step):
            outputs, counts = outputs[_INDEXERS[node.op] :], set(self.seen)
        elif node.op in _ARITHMETIC or node.op == "Concat":
            counts = counts.union(*(self.counts[name] for name in node.inputs))
        elif node.op in _MOVES:
            counts = self.counts[node.input(0)]
        self.counts.update(dict.fromkeys(filter(None, outputs), counts))

    def _terms(self, step: Step) -> Iterator[int]:
        is_known = all(fact.shape is not None for fact in (step.old[0], step.new[0], *step.was))
        signature = signature_of(step) if is_known else None
        if signature is None:
            return
        for at, labels in signature.inputs.items():
            axes = zip(labels, step.shape(at), step.value(at).shape, strict=True)
            summed = [(old, new) for label, old, new in axes if not signature.is_parallel(label)]
            changed = [old for old, new in summed if old != new]
            if changed:
                terms, whole = [old for old, _ in summed], step.shape(at)
                counts = [*changed, *map(product, (changed, terms, whole))]
                yield from (count for count in counts if isinstance(count, int) and count > 0)


def _whole_numbers(sizes: Iterable[Dim]) -> set[int]:
    return {size for size in sizes if isinstance(size, int) and size > 1}


def _changed_sizes(step: Step) -> set[int]:
    return _whole_numbers(old for at in range(len(step.old)) for old in step.changed(at).values())


def _searches_a_changed_axis(step: Step) -> bool:
    node, changed = step.node, step.changed()
    if not changed or node.op in ("MaxPool", "NonZero"):
        return bool(changed)
    return node.get("axis", -1 if node.op == "TopK" else 0) % step.rank() in changed


def _refuse_inputs(
    step: Step, positions: Iterable[int], lengths: set[int], counts: set[int]
) -> None:
    for at in positions:
        if not (step.node.input(at) and step.is_fixed(at)):
            continue
        x = _unfolded_source(step.value(at))
        if len(numbers := _numbers(x)) <= 2:  # a width and a height
            for number in numbers:
                _refuse(f"its constant {x.label}", number, lengths, counts)


def _unfolded_source(x: Value) -> Value:
    """The constant of which it is a function, such as the root, or else itself."""
    source = x
    while source.numbers is None and (node := x.builder.scope.producer(source.name)):
        if node.op not in ELEMENTWISE:
            break
        source = x.builder.value(node.input(0))
    return x if source.tensor is None else source


def _numbers(x: Value) -> set[float]:
    """Of a small constant. The facts do not hold those of float16."""
    is_small = x.tensor is not None and math.prod(x.tensor.dims) <= _ELEMENTS
    array = x.array() if is_small and x.fact.dtype in FLOATS else None
    return set(x.numbers or ()) if array is None else set(map(float, array.flat))


def _refuse(what: str, number: float, lengths: set[int], counts: set[int]) -> None:
    sources = [count for count in counts if _follows_from_sum(number, count)]
    if not (is_about(number, _WHITE) or is_about(number, _WHITE / 2)):
        sources += [n for n in lengths if follows_from(number, n) or _is_centre(number, n)]
    if sources:
        raise LostError(
            f"{what} is {number:g}, which may have been worked out from the old size {min(sources)}"
        )


def _follows_from_sum(number: float, count: int) -> bool:
    ratios = [math.sqrt(count)]  # of a norm
    if 1 < count < _DISTINCT:
        ratios.append(count / (count - 1))  # of a variance
    return follows_from(number, count) or any(is_about(number, ratio) for ratio in ratios)


def _is_centre(number: float, length: int) -> bool:
    """Coordinates are divided by it. Only one that ends in a half stands out."""
    return length % 2 == 0 and length > 2 * _COMMON and is_about(number, (length - 1) / 2)
