"""The walk over a graph, node by node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeAlias

from onnxfix import limits
from onnxfix.errors import MALFORMED
from onnxfix.graph.dtypes import NAMES
from onnxfix.graph.index import Attributes, Index, Node, Scope
from onnxfix.graph.tensors import constant_tensor
from onnxfix.graph.types import DeclaredDim, declared
from onnxfix.shapes import control, loops, ops  # noqa: F401 - they register their rules
from onnxfix.shapes.bounds import Bounds
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.element_types import output_dtypes
from onnxfix.shapes.expr import Dim, Expr, TooComplexError, symbols
from onnxfix.shapes.facts import (
    UNKNOWN,
    Conflict,
    Fact,
    Facts,
    constant_fact,
    tensor_fact,
    type_fact,
)
from onnxfix.shapes.fallback import infer_with_onnx
from onnxfix.shapes.names import DimNames
from onnxfix.shapes.reach import from_any_rank, from_data
from onnxfix.shapes.rules import RULES, as_list, rule_for
from onnxfix.shapes.simplify import simplified
from onnxfix.shapes.symbols import UNPROVEN, VARIES
from onnxfix.shapes.values import FOLLOWED, element_count, stored_as

Env: TypeAlias = dict[str, Fact]


def infer(
    index: Index, inputs: Mapping[str, Fact] | None = None, scalars: Collection[str] = ()
) -> Facts:
    """The facts that follow from the declared inputs, or from `inputs` where it names them.

    An input with an empty shape may have any rank, unless it is among `scalars`.
    """

    def walked(bounds: Bounds) -> Walker:
        walker = Walker(index)
        walker.facts.bounds = bounds
        walker.walk(index.main, walker.declared_inputs(scalars) | dict(inputs or {}))
        return walker

    walker = walked(Bounds())
    if walker.facts.bounds.doubts:
        # dynamo computes sizes first, before the Conv that shows how large the input must be.
        given = walker.facts.names.given.values()
        learned = walker.facts.bounds.of_symbols(text for dim in given for text in symbols(dim))
        if any(map(learned.is_size, walker.facts.bounds.doubts)):
            walker = walked(learned)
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
        self.measured: set[Dim] = set()  # what Shape has returned
        self.resized: dict[tuple[Dim, float], Dim] = {}  # by scales that have no formula
        # Answers by question. Those from where `certain` is False recorded no conditions.
        self._known: dict[bool, dict[tuple[Any, ...], list[Fact]]] = {True: {}, False: {}}

    def declared_inputs(self, scalars: Collection[str]) -> Env:
        main, env, scalars = self.index.main, {}, set(scalars)
        names = self.facts.names = DimNames.of_inputs(self.index.model.graph)
        for entry in self.index.model.graph.input:
            if main.constant(entry.name) is not None:
                continue
            kind = declared(entry.type)
            if kind.dims == () and self.is_fed(entry.name) and entry.name not in scalars:
                kind = kind._replace(dims=None)  # many models pass any rank this way
            unnamed = UNPROVEN if "sequence" in kind.wrap else VARIES

            def dim_of(dim: DeclaredDim, unnamed: str = unnamed) -> Dim:
                return names.given[str(dim)] if dim in names.given else self.facts.fresh(unnamed)

            env[entry.name] = self.bounded(type_fact(kind, dim_of), None)
        return env

    def is_fed(self, name: str) -> bool:
        main = self.index.main
        return name in main.input_names and not (name in main.initializers or name in main.sparse)

    def is_data(self, name: str) -> bool:
        """Whether it is computed from the contents of the inputs, not just from their shapes."""
        if self.facts.data is None:
            self.facts.data = from_data(self.index)
        return name in self.facts.data

    def walk(self, scope: Scope, env: Env) -> list[Fact]:
        """Extends `env`, which holds the scope's inputs. Returns the facts of its outputs."""
        self.enter(scope, env)
        for node in scope.nodes:
            self.step(node, [env.get(name) or self.lookup(name) for name in node.inputs])
        outputs = [self.lookup(name) for name in scope.outputs]
        self.stack.pop()
        return outputs

    def walk_body(self, body: Scope, inputs: Sequence[Fact]) -> list[Fact]:
        return self.walk(body, dict(zip(body.inputs, inputs, strict=False)))

    @contextmanager
    def within(self, **state: Any) -> Iterator[None]:
        """Set some of the walker's fields for a while."""
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    @contextmanager
    def perhaps(self, reachable: bool = True) -> Iterator[None]:
        """For a body that may not run. What it shows about sizes does not hold outside it."""
        mark = self.facts.bounds.mark()
        with self.within(certain=False, reachable=self.reachable and reachable):
            try:
                yield
            finally:
                if self.facts.bounds.mark() > mark:
                    self.facts.bounds.forget_since(mark)
                    self._known[False].clear()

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
        outputs = self._outputs(node, inputs)
        env, ambiguous = self.stack[-1], node.scope.ambiguous
        for name, fact in zip(node.outputs, outputs, strict=False):
            if name and name not in ambiguous:
                env[name] = fact
        return outputs

    def outputs_of(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        """For any node, in the graph or not. It may never run, so nothing is learned from it."""
        with self.perhaps():
            return self._outputs(node, inputs)

    def _outputs(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        attributes = node.attributes if self.arguments is None else self._bound(node.attributes)
        if node.op == "Constant":
            return [self._constant(attributes)]
        if node.bodies or (self.index.functions and self.index.callee(node)):
            outputs = control.infer_nested(Call(self, node, inputs, attributes))
            return [self.bounded(fact, node) for fact in outputs]
        if node.domain == "ai.onnx.ml":  # their attributes hold whole forests, too large for a key
            return self._apply(Call(self, node, inputs, attributes))
        if node.op in RULES or node.schema:
            return self._remembered(node, inputs, attributes)
        return []

    def finish(self) -> Facts:
        visited = {scope for scope, _ in self.visits}
        for scope in self.index.functions.values():
            if scope not in visited:
                with self.perhaps(reachable=False):
                    self.walk(scope, {})
        visits = defaultdict(list)
        for scope, env in self.visits:
            visits[scope].append(env)
        for scope in self.index.scopes:
            self.facts.values[scope] = self._common(scope, visits[scope] or [{}])
        self.facts.any_rank = from_any_rank(self.index, self.facts)
        return self.facts

    def _common(self, scope: Scope, envs: list[Env]) -> Env:
        if len(envs) == 1:
            return envs[0]
        return {
            name: self.facts.join([e.get(name, UNKNOWN) for e in envs], scope.producers.get(name))
            for name in envs[0]
        }

    def _bound(self, attributes: Attributes) -> Attributes:
        arguments = self.arguments or {}
        return {
            name: arguments[reference] if reference else attribute
            for name, attribute in attributes.items()
            if not (reference := attribute.ref_attr_name) or reference in arguments
        }

    def _constant(self, attributes: Attributes) -> Fact:
        if len(attributes) != 1:
            return UNKNOWN
        [(name, attribute)] = attributes.items()
        if (tensor := constant_tensor(name, attribute)) is not None:
            return tensor_fact(tensor, self.index.weights)
        if attribute.HasField("sparse_tensor"):
            sparse = attribute.sparse_tensor
            return self.bounded(Fact(tuple(sparse.dims), None, sparse.values.data_type), None)
        return UNKNOWN

    def _remembered(self, node: Node, inputs: list[Fact], attributes: Attributes) -> list[Fact]:
        """Layers repeat, so most nodes ask a question that was answered before."""
        key: tuple[Any, ...] = (node.op, node.version, len(node.outputs), *inputs)
        if "" in node.inputs:
            key += tuple(map(bool, node.inputs))
        for name, attribute in attributes.items():
            key += name, attribute.SerializeToString()
        known = self._known[self.certain]
        outputs = known.get(key)
        if outputs is None:
            before = self._records()
            outputs = self._apply(Call(self, node, inputs, attributes))
            if before == self._records():
                known[key] = outputs
        return outputs

    def _records(self) -> tuple[int, int, int]:
        """How much has been recorded that belongs to one node alone."""
        return len(self.facts.origins), len(self.facts.mixed_types), len(self.facts.conflicts)

    def _apply(self, call: Call) -> list[Fact]:
        node, made = call.node, len(self.facts.origins)
        dtypes = output_dtypes(call)
        try:
            result = (rule_for(node, call.attributes) or infer_with_onnx)(call)
        except ConflictError as error:
            result = []
            conflict = Conflict(node, str(error), error.details, self.certain, self.reachable)
            self.facts.conflicts.append(conflict)
        except (UnprovenError, TooComplexError, *MALFORMED):
            result = []
        outputs = as_list(result)
        outputs += [UNKNOWN] * (len(dtypes) - len(outputs))
        outputs = [self.bounded(f, node, dtype) for f, dtype in zip(outputs, dtypes, strict=False)]
        if self.facts.disputed:
            self._pass_dispute_on(call.inputs, made)
        return outputs

    def _pass_dispute_on(self, inputs: Sequence[Fact], made: int) -> None:
        facts = self.facts
        dims = (dim for fact in inputs for dim in (*(fact.shape or ()), *(fact.value or ())))
        if any(map(facts.is_disputed, dims)):
            facts.disputed.update(islice(reversed(facts.origins), len(facts.origins) - made))

    def bounded(self, fact: Fact, node: Node | None, default_dtype: int = 0) -> Fact:
        """The fact within our limits, and with elements that its type can hold."""
        dtype = fact.dtype or default_dtype
        if type(dtype) is not int or dtype not in NAMES:
            dtype = 0
        if fact.shape is None or len(fact.shape) > limits.RANK:
            return fact._replace(shape=None, value=None, dtype=dtype, pattern=None)
        shape, value = tuple([self._size(dim, node) for dim in fact.shape]), fact.value
        if value is not None:
            is_followed = len(value) <= FOLLOWED.get(dtype, -1) and len(value) == element_count(
                shape
            )
            value = tuple([_element(item, dtype) for item in value]) if is_followed else None
        return Fact(shape, value, dtype, *fact[3:])

    def _size(self, dim: Any, node: Node | None) -> Dim:
        if isinstance(dim, Expr):
            dim = simplified(dim)
        if isinstance(dim, Expr) and len(dim.text) <= limits.FORMULA_LENGTH:
            return dim
        return dim if type(dim) is int and 0 <= dim < 2**63 else self.facts.fresh(UNPROVEN, node)


def _element(item: Any, dtype: int) -> Any:
    return stored_as(simplified(item) if isinstance(item, Expr) else item, dtype)
