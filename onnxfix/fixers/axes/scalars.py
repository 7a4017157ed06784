"""Scalars that are the exported length, such as the divisor of a mean."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from onnxfix.fixers.axes.follow import Change
from onnxfix.fixers.axes.leftovers import follows_from, is_about
from onnxfix.fixers.axes.signatures import BROADCASTS, ELEMENTWISE, signature_of
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.shapes.expr import product

_ARITHMETIC = {*BROADCASTS, "Clip"}
_SUMS = {"CumSum", "Einsum", "Gemm", "MatMul", *REDUCTIONS} - {"ReduceMax", "ReduceMin"}
_KEEP_SUMS = {*_ARITHMETIC, *ELEMENTWISE, "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
# The inputs that count elements, by operator.
_COUNTS = {
    "DFT": (1,),
    "Loop": (0,),
    "OneHot": (1,),
    "ReverseSequence": (1,),
    "TopK": (1,),
    "com.microsoft.GroupQueryAttention": (5, 6),
}
_COMMON = 6  # up to this, a number is in most models for other reasons: 0.5, 2, HardSwish's 6
_WHITE = 255  # pixels are divided by it, also where there are 256 of them in a row


class Scalars:
    def __init__(self, changes: list[Change]) -> None:
        self.given = {old for *_, old, new in changes if old != new}
        self.summed: dict[str, set[int]] = {}  # how many terms each value is a sum of
        self.widths: set[object] = set()  # the last axes that do not change

    def check(self, step: Step) -> None:
        node = step.node
        summed = {count for name in node.inputs for count in self.summed.get(name, ())}
        if node.op in _SUMS:
            self.summed[node.outputs[0]] = set(self._terms(step))
        elif summed and node.op in _KEEP_SUMS:
            self.summed[node.outputs[0]] = summed
        if step.old and step.old[0].dim(-1) == step.patch.fact().dim(-1):
            self.widths.add(step.old[0].dim(-1))
        if node.op in _COUNTS:
            self._refuse(step, _COUNTS[node.op], self._lengths(step), set())
        elif node.op in _ARITHMETIC and step.was[0].value is None:
            # Attention divides by the root of a head's width, which may happen to be the length.
            lengths = {n for n in self._lengths(step) if n > _COMMON and n * n not in self.widths}
            self._refuse(step, range(len(step.old)), lengths, summed)

    def _lengths(self, step: Step) -> set[int]:
        sizes = [old for at in range(len(step.old)) for old in step.changed(at).values()]
        return self.given | {old for old in sizes if isinstance(old, int)}

    def _terms(self, step: Step) -> Iterator[int]:
        is_known = all(fact.shape is not None for fact in (step.old[0], step.new[0], *step.was))
        signature = signature_of(step) if is_known else None
        if signature is None:
            return
        for at, labels in signature.inputs.items():
            axes = zip(labels, step.shape(at), step.value(at).shape, strict=True)
            summed = [(old, new) for label, old, new in axes if not signature.is_parallel(label)]
            changed = [old for old, new in summed if old != new]
            for count in (*changed, product(changed), product([old for old, _ in summed])):
                if changed and isinstance(count, int) and count > 0:
                    yield count

    def _refuse(
        self, step: Step, positions: Iterable[int], lengths: set[int], summed: set[int]
    ) -> None:
        for at in positions:
            numbers = set(step.patch.fact(at).value or ()) if step.is_fixed(at) else set()
            if len(numbers) > 2:  # a width and a height
                continue
            for number in numbers:
                if length := _source(number, lengths, summed):
                    raise LostError(
                        f"its constant {step.name(at)} is {number:g}, which may have been worked"
                        f" out from the old size {length}"
                    )


def _source(number: object, lengths: set[int], summed: set[int]) -> int | None:
    """The size that a number may come from."""
    if not isinstance(number, int | float):
        return None
    for count in sorted(summed):
        ratios = math.sqrt(count), count / max(count - 1, 1)  # of a norm, and of a variance
        if follows_from(number, count) or any(is_about(number, ratio) for ratio in ratios):
            return count
    if is_about(number, _WHITE):
        return None
    return min((length for length in lengths if follows_from(number, length)), default=None)
