"""Which values follow from constants and proven sizes. Large ones are not computed until needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.dtypes import BITS
from onnxfix.graph.index import Node, Place, Scope
from onnxfix.graph.roles import SETTINGS
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.evaluation import Array, can_evaluate, evaluate, is_defined, is_exact
from onnxfix.rewrites.operands import proven_array
from onnxfix.shapes import Fact
from onnxfix.shapes.facts import tensor_fact

_EAGER_BYTES = 1 << 16  # up to here a value is computed at once, since sizes may follow from it
_DEFERRED_NODES = 48  # behind one value, which all run again for each value that is stored


@dataclass(slots=True, eq=False)
class Known:
    fact: Fact  # with a number for each size
    load: Callable[[], Array]
    is_exact: bool = True
    is_deferred: bool = False  # `load` computes it
    weight: int = 0  # bytes of the largest stored tensor that it is computed from
    peak: int = 0  # bytes of the largest tensor that `load` holds
    cost: int = 0  # nodes that `load` runs

    @property
    def dims(self) -> list[int]:
        return [dim for dim in self.fact.shape or () if isinstance(dim, int)]

    @property
    def size(self) -> int:
        return _bytes(self.fact) or 0


class Constants:
    """One walk. What it computes goes back into the facts, so that more sizes become known."""

    def __init__(self, builder: Builder) -> None:
        self.builder, self.weights = builder, builder.index.weights
        self.computed: dict[Place, Known] = {}
        self._sharper: dict[Place, Fact] = {}
        # A branch that would fail may never run. With constants in it, it would not even load.
        failing = {
            conflict.node.scope for conflict in builder.facts.conflicts if not conflict.certain
        }
        for scope in (scope for scope in builder.index.scopes if scope not in failing):
            for node in scope.nodes:
                if node.op != "Constant" and scope.ambiguous.isdisjoint(node.outputs):
                    self._visit(node)

    def get(self, scope: Scope, name: str) -> Known | None:
        if known := self.computed.get((scope.home(name), name)):
            return known
        tensor = scope.constant(name)
        if tensor is None or (self.weights.is_outside(tensor) and not self.weights.has_data_files):
            return None
        fact = self.builder.facts.get(scope, name)
        size = _bytes(fact)
        if size is None or name in self.weights.flaws:
            return None
        return Known(fact, partial(self._read, tensor), weight=size, peak=size)

    def _read(self, tensor: TensorProto) -> Array:
        array = self.weights.array(tensor)
        if array is None:
            raise ModelError(f"the tensor '{tensor.name}' is damaged; export the model again")
        return array

    def _visit(self, node: Node) -> None:
        facts = self._output_facts(node)
        known: list[Known] | None = None
        if facts and all(fact.numbers is not None for fact in facts):
            sources = (self.computed.get((node.scope.home(name), name)) for name in node.inputs)
            exact = all(source.is_exact for source in sources if source)
            known = [Known(fact, partial(proven_array, fact), exact) for fact in facts]
        else:
            known = self._evaluated(node, facts)
        for name, value in zip(node.outputs, known or (), strict=False):
            self.computed[node.scope, name] = value
        if known:
            facts = [value.fact for value in known]
        for name, fact in zip(node.outputs, facts, strict=False):
            if name and fact != self.builder.facts.get(node.scope, name):
                self._sharper[node.scope, name] = fact

    def _output_facts(self, node: Node) -> list[Fact]:
        scope, facts = node.scope, self.builder.facts
        old = [facts.get(scope, name) for name in node.outputs]
        if not self._sharper or node.bodies or not node.schema:
            return old
        sharper = [self._sharper.get((scope.home(name), name)) for name in node.inputs]
        if not any(sharper):
            return old
        inputs = [fact or facts.input(node, at) for at, fact in enumerate(sharper)]
        return self.builder.walker.outputs_of(node, inputs)

    def _evaluated(self, node: Node, facts: list[Fact]) -> list[Known] | None:
        inputs = self._known_inputs(node)
        given = list(filter(None, inputs))
        if not given or "" in node.outputs or any(fact.shape is None for fact in facts):
            return None
        dtypes = {fact.dtype for fact in facts}.union(value.fact.dtype for value in given)
        if not can_evaluate(node, dtypes):
            return None
        exact = is_exact(node, dtypes) and all(value.is_exact for value in given)
        sizes = list(map(_bytes, facts))
        peak = max([*(value.peak for value in given), *filter(None, sizes)])
        may_be_huge = None in sizes and node.op in SETTINGS
        if peak <= _EAGER_BYTES and not may_be_huge:
            return self._now(node, inputs, facts, exact)
        cost = 1 + sum(value.cost for value in given)
        if None in sizes or cost > _DEFERRED_NODES:
            return None
        run = partial(_run, copy(node.proto), node.version, inputs)
        weight = max(value.weight for value in given)
        return [
            Known(fact, partial(_output, run, at, fact), exact, True, weight, peak, cost)
            for at, fact in enumerate(facts)
        ]

    def _known_inputs(self, node: Node) -> list[Known | None]:
        """Empty unless all that it has are known."""
        inputs = []
        for name in node.inputs:
            known = self.get(node.scope, name) if name else None
            if name and known is None:
                return []
            inputs.append(known)
        return inputs

    def _now(
        self, node: Node, inputs: list[Known | None], facts: list[Fact], exact: bool
    ) -> list[Known] | None:
        try:
            given = [value.load() for value in inputs if value]
            with np.errstate(all="ignore"):
                if not is_defined(node.op, given, facts[0].dtype):
                    return None
            results = _run(node.proto, node.version, inputs)
            arrays = [_as_proven(*pair) for pair in zip(results, facts, strict=True)]
        except Exception:  # the reference raises any kind; the runtime will have its own say
            return None
        known = []
        for array in arrays:
            fact = tensor_fact(numpy_helper.from_array(array), self.weights)
            known.append(Known(fact, array.view, exact, peak=array.nbytes))
        return known


def _bytes(fact: Fact) -> int | None:
    shape: Any = fact.shape
    if shape is None or fact.wrap or fact.dtype not in BITS:
        return None
    if not all(isinstance(dim, int) for dim in shape) or len(shape) > limits.RANK:
        return None
    return int(math.prod(shape) * BITS[fact.dtype] + 7) // 8


def _run(node: NodeProto, version: int, inputs: list[Known | None]) -> list[Array]:
    return evaluate(node, version, [value.load() if value else None for value in inputs])


def _output(run: Callable[[], list[Array]], position: int, fact: Fact) -> Array:
    try:
        return _as_proven(run()[position], fact)
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"a node cannot run on its constant inputs: {error}") from error


def _as_proven(array: Array, fact: Fact) -> Array:
    """The reference is not always right on types, and has to agree on the shape."""
    pairs = zip(fact.shape or (), array.shape, strict=True)
    if any(isinstance(dim, int) and dim != size for dim, size in pairs):
        raise ValueError(f"its result has the shape {list(array.shape)}, not {fact}")
    with np.errstate(over="ignore"):
        return array.astype(helper.tensor_dtype_to_np_dtype(fact.dtype), copy=False)
