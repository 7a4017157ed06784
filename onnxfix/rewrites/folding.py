"""Which of the known values are stored, in place of the nodes that compute them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnxfix import limits
from onnxfix.findings import Grade
from onnxfix.graph.dtypes import FLOATS
from onnxfix.graph.index import Node, Place, Scope
from onnxfix.graph.patch import Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.constants import Constants, Known
from onnxfix.rewrites.lowering import loosest

_WEIGHT_BYTES = 1 << 16


class Folding:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.index = builder, builder.index
        self.constants = Constants(builder)
        self.growth = 0  # in bytes, of the patches so far

    def can_fold(self, scope: Scope, name: str) -> bool:
        """Whether a node computes the value, and a constant can take its place."""
        return (scope.home(name), name) in self.constants.computed

    def only(self, values: Iterable[tuple[Scope, str]]) -> list[Patch]:
        """The patches for these values, whatever their size."""
        producers = (scope.producer(name) for scope, name in values if self.can_fold(scope, name))
        return [self._patch(node) for node in dict.fromkeys(producers) if node]

    def everything(self, spent: int = 0) -> list[Patch]:
        """The patches for all values, after earlier rounds have added `spent` bytes.

        Past the limit none of those that grow the file is stored, so that a second run does alike.
        """
        patches = self._all(may_grow=True)
        return patches if spent + self.growth <= limits.FOLDING_GROWTH else self._all(False)

    def _all(self, may_grow: bool) -> list[Patch]:
        self.growth = 0
        read: set[Place] = set()  # by a node that stays
        patches = []
        for scope in reversed(self.index.scopes):
            pinned = {*scope.outputs, *self.index.named_elsewhere(scope)}
            read.update((scope.home(name), name) for name in pinned)
            for node in reversed(scope.nodes):
                outputs = [name for name in node.outputs if (scope, name) in read]
                patch = self._decide(node, outputs, pinned, may_grow)
                patches += [patch] if patch else []
                if patch is None or (node.op == "Identity" and outputs):
                    read.update((scope.home(name), name) for name in node.inputs)
        return patches[::-1]

    def _decide(
        self, node: Node, read: list[str], pinned: set[str], may_grow: bool
    ) -> Patch | None:
        scope = node.scope
        if node.op == "Constant":
            return self._to_initializer(node, pinned)
        if not node.outputs or not self.can_fold(scope, node.outputs[0]):
            return None
        if node.op == "Identity" and read and pinned.isdisjoint(read):
            patch = self.builder.patch(node)
            patch.grade = _grade(self.constants.computed[scope, read[0]])
            return patch.replace(patch.input())  # a weight stays one, and is not read
        values = [self.constants.computed[scope, name] for name in read]
        large = [v for v in values if math.prod(v.dims) > limits.INTEGER_VALUES]
        if not all(map(_is_worth_storing, large)):
            return None
        growth = sum(value.size for value in large) - self._freed(node) if large else 0
        if growth > 0 and not may_grow:
            return None
        self.growth += max(growth, 0)
        return self._patch(node, read)

    def _to_initializer(self, node: Node, pinned: set[str]) -> Patch | None:
        scope = node.scope
        tensor = scope.constant(node.outputs[0]) if len(node.outputs) == 1 else None
        has_initializers = scope.graph is not None and self.index.model.ir_version >= 4
        if tensor is None or not has_initializers or node.outputs[0] in pinned:
            return None
        patch = self.builder.patch(node)
        return patch.replace(patch.builder.stored(tensor) if patch.needs(0) else None)

    def _freed(self, node: Node) -> int:
        """The bytes of the stored tensors that only this node needs, also through other nodes."""
        freed, pending = 0, [node]
        while pending:
            reader = pending.pop()
            for name in reader.inputs:
                home = reader.scope.home(name)
                if home is None or self.index.uses[home, name] > 1:
                    continue
                if self.can_fold(home, name) and len(home.producers[name].outputs) == 1:
                    pending.append(home.producers[name])
                elif home.constant(name) is not None and (known := self.constants.get(home, name)):
                    freed += known.size
        return freed

    def _patch(self, node: Node, read: list[str] | None = None) -> Patch:
        patch = self.builder.patch(node)
        values: list[Value | None] = []
        for position, name in enumerate(node.outputs):
            known = self.constants.computed[node.scope, name]
            is_read = patch.needs(position) if read is None else name in read
            values.append(self._stored(patch.builder, known) if is_read else None)
            if is_read:
                patch.grade = loosest(patch.grade, _grade(known))
        return patch.replace(*values)

    def _stored(self, op: Builder, known: Known) -> Value:
        if not known.is_deferred:
            return op.const(known.load())
        return op.stored(self.index.weights.derived(known.fact.dtype, known.dims, known.load))


def _grade(value: Known) -> Grade:
    """A runtime packs a matrix once it is a constant, and then sums in another order."""
    is_matrix = value.fact.dtype in FLOATS and sum(dim > 1 for dim in value.dims) > 1
    return "exact" if value.is_exact and not is_matrix else "rounding"


def _is_worth_storing(value: Known) -> bool:
    """A weight is not unpacked or widened, and none is loaded that would take much memory."""
    widens_weight = _WEIGHT_BYTES < value.weight < value.size
    return value.peak <= limits.FOLDED_BYTES and not widens_weight
