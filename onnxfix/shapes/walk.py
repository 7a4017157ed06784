"""The walk over a graph, node by node."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from onnxfix import limits
from onnxfix.errors import MALFORMED
from onnxfix.graph.dtypes import NAMES
from onnxfix.graph.index import Attributes, Index, Node, Scope
from onnxfix.graph.tensors import constant_tensor
from onnxfix.graph.types import declared
from onnxfix.shapes import control, ops  # noqa: F401 - they register their rules
from onnxfix.shapes.any_rank import from_any_rank
from onnxfix.shapes.call import INFERENCES, Call, ConflictError, UnprovenError
from onnxfix.shapes.element_types import output_dtypes
from onnxfix.shapes.expr import Dim, Expr, TooComplexError
from onnxfix.shapes.facts import UNKNOWN, Conflict, Fact, Facts, constant_fact, type_fact
from onnxfix.shapes.fallback import infer_with_onnx
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.symbols import UNPROVEN, VARIES
from onnxfix.shapes.values import FOLLOWED, constant_values, stored_as

Env = dict[str, Fact]


def infer(
    index: Index, inputs: Mapping[str, Fact] | None = None, scalars: Collection[str] = ()
) -> Facts:
    """The facts that follow from the declared inputs, or from `inputs` where it names them.

    An input with an empty shape may have any rank, unless it is among `scalars`.
    """
    walker = Walker(index)
    walker.walk(index.main, walker.declared_inputs(scalars) | dict(inputs or {}))
    return walker.finish()


class Walker:
    def __init__(self, index: Index) -> None:
        self.index, self.facts = index, Facts()
        self.visits: list[tuple[Scope, Env]] = []  # a function is visited once for each call
        self.stack: list[Env] = []  # the scopes whose values the current node can read
        self.arguments: Attributes | None = None  # of the call that we are in
        self.certain = True  # every run gets here
        self.reachable = True  # some run may get here
        self.loop_depth = 0
        self.sizes: dict[Dim, None] = {}  # formulas that cannot be negative, in the order found
        self.measured: set[Dim] = set()  # what Shape has returned
        self.resized: dict[tuple[Dim, float], Dim] = {}  # by scales that have no formula
        self.fed = set(index.feeds)
        self._known: dict[tuple[Any, ...], list[Fact]] = {}

    def declared_inputs(self, scalars: Collection[str]) -> Env:
        main, env = self.index.main, {}
        names = self.facts.names = DimNames.of_inputs(self.index.model.graph)
        for entry in self.index.model.graph.input:
            if main.constant(entry.name) is not None:
                continue
            kind = declared(entry.type)
            if kind.dims == () and entry.name in self.fed and entry.name not in scalars:
                kind = kind._replace(dims=None)  # many models pass any rank this way
            unnamed = UNPROVEN if "sequence" in kind.wrap else VARIES

            def dim_of(dim: int | str | None, unnamed: str = unnamed) -> Dim:
                return names.given[str(dim)] if dim in names.given else self.facts.fresh(unnamed)

            env[entry.name] = self._bounded(type_fact(kind, dim_of), None)
        return env

    @cached_property
    def data(self) -> set[str]:
        """Values that are computed from the contents of the inputs, not just from their shapes."""
        names = self.fed.union(*(scope.inputs for scope in self.index.functions.values()))
        for node in self.index.nodes():
            if node.op not in ("Shape", "Size") and not names.isdisjoint(node.reads()):
                names.update(node.outputs, *(body.inputs for body in node.bodies))
        return names

    def walk(self, scope: Scope, env: Env) -> list[Fact]:
        """Extends `env`, which holds the scope's inputs. Returns the facts of its outputs."""
        self.enter(scope, env)
        for node in scope.nodes:
            self.step(node, [env.get(name) or self.lookup(name) for name in node.inputs])
        outputs = [self.lookup(name) for name in scope.outputs]
        self.stack.pop()
        return outputs

    def enter(self, scope: Scope, env: Env) -> None:
        for name in scope.initializers.keys() - env.keys():
            env[name] = constant_fact(scope, name)
        if scope.parent:  # so that a value which is not known here is not looked for outside
            env.update(dict.fromkeys(scope.defined - env.keys(), UNKNOWN))
        env.update(dict.fromkeys(scope.ambiguous, UNKNOWN))
        self.stack.append(env)
        self.visits.append((scope, env))

    def lookup(self, name: str) -> Fact:
        return next((env[name] for env in reversed(self.stack) if name in env), UNKNOWN)

    def step(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        outputs = self.outputs_of(node, inputs)
        env, ambiguous = self.stack[-1], node.scope.ambiguous
        for name, fact in zip(node.outputs, outputs, strict=False):
            if name and name not in ambiguous:
                env[name] = fact
        return outputs

    def outputs_of(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        attributes = node.attributes if self.arguments is None else self._bound(node.attributes)
        if node.op == "Constant":
            return [self._constant(attributes)]
        if node.bodies or (self.index.functions and self.index.callee(node)):
            return control.infer_nested(Call(self, node, inputs, attributes))
        if node.op in INFERENCES or node.schema:
            return self._remembered(node, inputs, attributes)
        return []

    def finish(self) -> Facts:
        self.certain = self.reachable = False
        visited = {scope for scope, _ in self.visits}
        for scope in self.index.functions.values():
            if scope not in visited:
                self.walk(scope, {})
        visits = defaultdict(list)
        for scope, env in self.visits:
            visits[scope].append(env)
        for scope in self.index.scopes:
            first, *others = visits[scope] or [{}]
            self.facts.values[scope] = first
            for name in first if others else ():
                seen = [env.get(name, UNKNOWN) for env in visits[scope]]
                first[name] = self.facts.join(seen, scope.producers.get(name))
        self.facts.any_rank = from_any_rank(self.index, self.facts)
        return self.facts

    def _bound(self, attributes: Attributes) -> Attributes:
        arguments = self.arguments or {}
        return {
            name: arguments[reference] if reference else attribute
            for name, attribute in attributes.items()
            if not (reference := attribute.ref_attr_name) or reference in arguments
        }

    def _constant(self, attributes: Attributes) -> Fact:
        for name, attribute in attributes.items() if len(attributes) == 1 else ():
            if (tensor := constant_tensor(name, attribute)) is not None:
                return Fact(*constant_values(tensor, self.index.weights))
            if attribute.HasField("sparse_tensor"):
                sparse = attribute.sparse_tensor
                return self._bounded(Fact(tuple(sparse.dims), None, sparse.values.data_type), None)
        return UNKNOWN

    def _remembered(self, node: Node, inputs: list[Fact], attributes: Attributes) -> list[Fact]:
        """Layers repeat, so most nodes ask a question that was answered before."""
        key = (
            node.op,
            node.version,
            len(node.outputs),
            tuple(map(bool, node.inputs)),
            *inputs,
            *attributes,
            *[attribute.SerializeToString() for attribute in attributes.values()],
        )
        outputs = self._known.get(key)
        if outputs is None:
            facts = self.facts
            before = len(facts.origins), len(facts.mixed_types)
            outputs, sound = self._apply(Call(self, node, inputs, attributes))
            if sound and before == (len(facts.origins), len(facts.mixed_types)):
                self._known[key] = outputs
        return outputs

    def _apply(self, call: Call) -> tuple[list[Fact], bool]:
        """The outputs, and whether the node is free of conflict."""
        node, sound = call.node, True
        dtypes = output_dtypes(call)
        try:
            result = INFERENCES.get(node.op, infer_with_onnx)(call)
        except ConflictError as error:
            result, sound = [], False
            conflict = Conflict(node, str(error), error.details, self.certain, self.reachable)
            self.facts.conflicts.append(conflict)
        except (UnprovenError, TooComplexError, *MALFORMED):
            result = []
        outputs = [result] if isinstance(result, Fact) else result
        outputs += [UNKNOWN] * (len(dtypes) - len(outputs))
        return [
            self._bounded(fact if fact.dtype else fact._replace(dtype=dtype), node)
            for fact, dtype in zip(outputs, dtypes, strict=False)
        ], sound

    def _bounded(self, fact: Fact, node: Node | None) -> Fact:
        """The fact within our limits, and with elements that its type can hold."""
        if type(fact.dtype) is not int or fact.dtype not in NAMES:
            fact = fact._replace(dtype=0)
        shape, value = fact.shape, fact.value
        if shape is None or len(shape) > limits.RANK:
            return fact._replace(shape=None, value=None)
        if not all(map(_is_writable, shape)):
            shape = tuple(d if _is_writable(d) else self.facts.fresh(UNPROVEN, node) for d in shape)
            return fact._replace(shape=shape, value=None)
        if value is None:
            return fact
        if len(value) > FOLLOWED.get(fact.dtype, -1) or len(value) != _count(shape):
            return fact._replace(value=None)
        return fact._replace(value=tuple(stored_as(item, fact.dtype) for item in value))


def _is_writable(dim: Any) -> bool:
    if isinstance(dim, Expr):
        return len(dim.text) <= limits.FORMULA_LENGTH
    return type(dim) is int and 0 <= dim < 2**63


def _count(shape: Sequence[Dim]) -> int:
    return math.prod(dim if isinstance(dim, int) else -1 for dim in shape)
