"""Which of the proven sizes may be declared. onnxruntime acts on a number, even on a true one."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from onnxfix.fixers.annotations.onnx_view import OnnxView
from onnxfix.fixers.context import Context
from onnxfix.fixers.flow import Flow, Vertex, place
from onnxfix.graph.index import Node, Scope
from onnxfix.graph.types import DeclaredDim
from onnxfix.shapes import Facts, infer
from onnxfix.shapes.expr import Dim, lowest, symbol
from onnxfix.shapes.facts import Fact


def wants_numbers(context: Context) -> bool:
    """Whether an option asks for a number wherever one is proven."""
    return context.options.reshapes_inputs or context.target.static_outputs


class Writable:
    def __init__(self, context: Context) -> None:
        self.context, self.facts = context, context.facts

    def dim(self, scope: Scope, name: str, axis: int) -> DeclaredDim:
        """A number, an input's name, or nothing."""
        proven = self.facts.get(scope, name).dim(axis)
        if isinstance(proven, int):
            return proven if self._is_safe(scope, name, axis, proven) else None
        spelled = self.facts.names.spell(proven)
        if not isinstance(spelled, str) or spelled not in self.facts.names.given:
            return None
        return spelled if self._is_safe_name(scope, name, axis, spelled) else None

    def dims(self, scope: Scope, name: str) -> tuple[DeclaredDim, ...] | None:
        shape = self.facts.get(scope, name).shape
        if shape is None:
            return None
        return tuple(self.dim(scope, name, axis) for axis in range(len(shape)))

    def length(self, scope: Scope, name: str) -> int | None:
        """Of a result of Shape. There are many, and only a Loop can take harm from one."""
        length = self.facts.get(scope, name).dim(0)
        if not isinstance(length, int):
            return None
        is_risky = place(scope, name) in self._around_idle_loops
        return None if is_risky and not self._is_safe(scope, name, 0, length) else length

    def _is_safe_name(self, scope: Scope, name: str, axis: int, dim: str) -> bool:
        """onnxruntime shares buffers by names, though it lets input axes of one name differ."""
        is_asked = self.context.options.annotate or self.context.target.plain_dim_names
        if is_asked or self._input_axes[dim] == 1 or self._is_output(scope, name):
            return True
        inferred = self.context.derived(OnnxView).dims(scope, name) or ()
        return dim in inferred[axis : axis + 1]

    def _is_safe(self, scope: Scope, name: str, axis: int, size: int) -> bool:
        inferred = self.context.derived(OnnxView).dims(scope, name) or ()
        if axis < len(inferred) and isinstance(inferred[axis], int):
            return inferred[axis] == size  # the checker refuses any other, even the true one
        if place(scope, name) in self._before_conflicts:
            return False
        if self.context.options.annotate:
            return True
        if place(scope, name) in self._around_idle_loops:
            return False
        if self._is_output(scope, name) and self.context.index.uses[scope, name] == 1:
            return True  # no node reads it
        return self.fed_apart.get(scope, name).dim(axis) == size

    def _is_output(self, scope: Scope, name: str) -> bool:
        return scope is self.context.index.main and name in self._outputs

    @cached_property
    def _outputs(self) -> set[str]:
        return set(self.context.index.main.outputs)

    @cached_property
    def _input_axes(self) -> Counter[DeclaredDim]:
        """How many have each dim."""
        return Counter(dim for kind in self.context.inputs.values() for dim in kind.dims or ())

    @cached_property
    def _before_conflicts(self) -> set[Vertex]:
        """onnxruntime refuses sizes that do not fit, even in a branch that is never taken."""
        nodes = [conflict.node for conflict in self.facts.conflicts if not conflict.certain]
        return self.context.derived(Flow).upstream(nodes) if nodes else set()

    @cached_property
    def _around_idle_loops(self) -> set[Vertex]:
        """After no iteration, onnxruntime shapes a Loop's empty results by what it can infer."""
        idle = list(filter(self._may_idle, self.context.index.nodes("Loop")))
        if not idle or wants_numbers(self.context):
            return set()
        flow = self.context.derived(Flow)
        return flow.upstream(idle) | flow.downstream(idle)

    def _may_idle(self, loop: Node) -> bool:
        stacked = loop.outputs[max(len(loop.inputs) - 2, 0) :]
        trips = [self.facts.get(loop.scope, name).dim(0) for name in stacked if name]
        return any(count is None or lowest(count) < 1 for count in trips)

    @cached_property
    def fed_apart(self) -> Facts:
        """The facts if input axes of one name differ, as onnxruntime lets them."""
        index, seen = self.context.index, set[Dim]()
        inputs: dict[str, Fact] = {}
        for name in index.feeds:
            fact = self.facts.get(index.main, name)
            shape: list[Dim] = []
            for dim in fact.shape or ():
                is_own = isinstance(dim, int) or (dim.atom is not None and dim not in seen)
                shape.append(dim if is_own else symbol(repr(f"{name}[{len(shape)}]")))
                seen.add(dim)
            if tuple(shape) != (fact.shape or ()):
                inputs[name] = fact._replace(shape=tuple(shape))
        return infer(index, inputs, self.context.scalars) if inputs else self.facts
