"""One node on the way: as it was at the exported sizes, and as it is to be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxfix.graph.index import Node
from onnxfix.graph.patch import Patch, Value
from onnxfix.graph.sources import branch_advice
from onnxfix.rewrites.builder import Builder
from onnxfix.shapes import Fact
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import Shape


class LostError(Exception):
    """An axis cannot be followed through a node. The text says why."""

    def __init__(self, message: str, node: Node | None = None) -> None:
        super().__init__(message)
        self.node = node

    @property
    def explained(self) -> str:
        """With the way out, where an input decides whether the node runs."""
        return f"{self}{branch_advice(self.node) if self.node else ''}"


class MixedError(LostError):
    """The node is known to combine rows of a batch, or to drop some."""


class CrossedError(LostError):
    """The batch meets itself on another axis."""


class CallError(LostError):
    """An axis enters a local function, which has to be inlined first."""


class StuckError(LostError):
    """The graph does not run at the exported sizes either."""


def is_proven(fact: Fact) -> bool:
    """Whether all its elements are, as those of a computed shape."""
    return fact.value is not None and None not in fact.value


class Cut(NamedTuple):
    """What a Slice takes of one axis."""

    axis: int
    start: Any
    end: Any
    stride: Any

    @property
    def is_forward(self) -> bool:
        return isinstance(self.stride, int) and self.stride > 0


@dataclass
class Step:
    node: Node
    patch: Patch  # its inputs have their new facts
    old: list[Fact]  # of the inputs, at the exported sizes
    was: list[Fact]  # of the outputs, likewise
    reason: str = ""  # for the patch, if that changes anything

    @property
    def op(self) -> Builder:
        return self.patch.builder

    @property
    def new(self) -> list[Fact]:
        """Of the inputs, at the new sizes."""
        return [self.patch.fact(at) for at in range(len(self.old))]

    def infer(self) -> list[Fact]:
        """What the node gives on them."""
        return self.op.walker.outputs_of(self.node, self.new)

    def changed(self, position: int = 0) -> dict[int, Dim]:
        """The old sizes of the input's axes that have a new one, by axis."""
        shapes = self.old[position].shape or (), self.patch.fact(position).shape or ()
        pairs = enumerate(zip(*shapes, strict=False))
        return {axis: old for axis, (old, new) in pairs if old != new}

    def is_fixed(self, position: int) -> bool:
        """Whether all that is known of an input is as it was."""
        return position >= len(self.old) or self.patch.fact(position) == self.old[position]

    def value(self, position: int = 0) -> Value:
        return self.patch.required(position)

    def put(self, position: int, value: Value | None, reason: str) -> None:
        self.patch.set_input(position, value)
        self.reason = reason

    def replace(self, results: Sequence[Value | None], reason: str) -> None:
        self.patch.replace(*results)
        self.reason = reason

    def name(self, position: int) -> str:
        return f"'{self.node.input(position)}'"

    # As it was exported.

    def shape(self, position: int = 0) -> Shape:
        fact = self.old[position]
        if fact.shape is None:
            raise LostError(f"the shape of {self.name(position)} is not proven")
        return fact.shape

    def rank(self, position: int = 0) -> int:
        return len(self.shape(position))

    @property
    def result(self) -> Shape:
        if not self.was or self.was[0].shape is None:
            raise LostError("the shape of its result is not proven")
        return self.was[0].shape

    def setting(self, position: int, attribute: str) -> list[Any]:
        """The elements of an input, or of the attribute that holds them at older opsets."""
        if not self.node.input(position):
            return list(self.node.get(attribute, ()))
        if (elements := self.old[position].value) is None:
            is_stored = self.node.input(position) in self.node.scope.initializers
            advice = " (it is also an input; --unsafe-fixes makes it a constant)"
            message = f"the value of {self.name(position)} is not proven"
            raise LostError(message + advice if is_stored else message)
        return list(elements)

    def bounds(self, position: int, attribute: str, count: int) -> list[Any]:
        """The same, with None for each element that is not proven."""
        if self.node.input(position) and self.old[position].value is None:
            return [None] * count
        return self.setting(position, attribute)

    def cuts(self) -> list[Cut]:
        axes = self.setting(3, "axes") or range(len(self.setting(1, "starts")))
        starts, ends = self.bounds(1, "starts", len(axes)), self.bounds(2, "ends", len(axes))
        strides = self.bounds(4, "steps", len(axes)) or [1] * len(axes)
        listed = zip(axes, starts, ends, strides, strict=True)
        return [Cut(axis % self.rank(), *rest) for axis, *rest in listed]

    @property
    def has_sizes(self) -> bool:
        """Whether a Resize is told the very sizes of its result."""
        policy = self.node.get("keep_aspect_ratio_policy", b"stretch")
        return bool(policy == b"stretch" and self.node.input(3) and self.shape(3) != (0,))

    @property
    def scales(self) -> Sequence[Any]:
        """Of a Resize or an Upsample, as far as they are proven."""
        return self.node.get("scales") or self.old[min(2, len(self.old) - 1)].value or ()

    def pads(self) -> dict[int, tuple[Any, Any]]:
        """What a Pad adds before and after each axis."""
        axes = self.setting(3, "axes") or range(self.rank())
        pads = self.bounds(1, "pads", 2 * len(axes))
        return {a % self.rank(): (pads[at], pads[at + len(axes)]) for at, a in enumerate(axes)}
