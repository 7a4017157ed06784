"""What a node demands of the new sizes. A demand that only the old size meets is refused."""

from __future__ import annotations

from collections.abc import Mapping

from onnxfix.fixers.axes.follow import Change
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.index import Node
from onnxfix.graph.patch import as_proto
from onnxfix.shapes import Fact
from onnxfix.shapes.algebra import substitute
from onnxfix.shapes.expr import Dim, Expr, symbols
from onnxfix.shapes.symbols import fresh_symbols, readable
from onnxfix.shapes.walk import Walker


class Demands:
    def __init__(self, walker: Walker, changes: list[Change], pins: Mapping[str, int]) -> None:
        self.walker = walker
        sizes = {new.text: old for *_, old, new in changes if isinstance(new, Expr)}
        # Networks that halve their input take multiples of a stride, or one more than that.
        self.trials = [
            {
                text: pins.get(text, old * times + more if old != 1 else times)
                for text, old in sizes.items()
            }
            for times, more in ((2, 0), (4, -3))
        ]

    def outputs(self, step: Step) -> list[Fact]:
        """Of the node as it is to be."""
        found, patch = self.walker.facts, step.patch
        found.conflicts.clear()
        node = Node(as_proto(patch, list(map(bool, patch.outputs))), step.node.scope)
        facts = self.walker.step(node, step.new)
        if found.conflicts:
            raise LostError("it cannot take the new size")
        for a, relation, b in sorted(found.conditions, key=str):
            if relation != "<=" and not any(_may_hold(a, b, sizes) for sizes in self.trials):
                sides = sorted((a, b), key=lambda dim: isinstance(dim, int))
                mine, needed = (readable(dim) or "a size that changes" for dim in sides)
                raise LostError(f"it needs {mine} to be {needed}")
        found.conditions.clear()
        return facts


def _may_hold(a: Dim, b: Dim, sizes: Mapping[str, Dim]) -> bool:
    if fresh_symbols(a) or fresh_symbols(b):
        return isinstance(a, Expr) and isinstance(b, Expr)
    left, right = ({text for text in symbols(dim) if text in sizes} for dim in (a, b))
    if not (left or right) or (left - right and right - left):
        return True  # the caller has to choose sizes that agree
    values: dict[str, Dim] = dict.fromkeys(symbols(a) & symbols(b), 1)
    values.update((text, sizes[text]) for text in left | right)
    difference = substitute(a - b, values)
    return difference == 0 or isinstance(difference, Expr)
