"""Who defines and who reads each value, in the main graph, its subgraphs and the functions."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.schemas import Schema, find_schema
from onnxfix.graph.tensors import constant_tensor
from onnxfix.graph.weights import Weights

Attributes = dict[str, AttributeProto]
Place: TypeAlias = "tuple[Scope | None, str]"  # a value, by the scope that defines it
_NO_ATTRIBUTES: Attributes = {}  # shared, so never changed
_SCALAR_FIELDS = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.TYPE_PROTO: "tp",
}
_LIST_FIELDS = {
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
}


def attribute_value(attribute: AttributeProto | None, default: Any = None) -> Any:
    """None where the value is not here to read, as in a reference to a function's attribute."""
    if attribute is None:
        return default
    kind = attribute.type
    if attribute.ref_attr_name:
        return None
    if kind in _SCALAR_FIELDS:
        return getattr(attribute, _SCALAR_FIELDS[kind])
    return getattr(attribute, _LIST_FIELDS[kind])[:] if kind in _LIST_FIELDS else None


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class Node:
    __slots__ = (
        "attributes", "bodies", "domain", "inputs", "op", "outputs", "proto", "schema", "scope",
        "version",
    )  # fmt: skip

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto, self.scope = proto, scope
        self.bodies: tuple[Scope, ...] = ()
        self.refresh()

    def refresh(self) -> None:
        proto, op_type = self.proto, sys.intern(self.proto.op_type)
        self.domain: str = proto.domain and plain_domain(proto.domain)
        # With its domain, so that no table takes a custom "Split" for ONNX's.
        self.op: str = f"{self.domain}.{op_type}" if self.domain else op_type
        self.version: int = self.scope.opsets.get(self.domain, 0)
        self.schema: Schema | None = find_schema(self.domain, op_type, self.version)
        self.inputs: list[str] = proto.input[:]
        self.outputs: list[str] = proto.output[:]
        listed = proto.attribute[:]
        self.attributes: Attributes = (
            {sys.intern(a.name): a for a in listed} if listed else _NO_ATTRIBUTES
        )

    def get(self, name: str, default: Any = None) -> Any:
        return attribute_value(self.attributes.get(name), default)

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def body(self, attribute: str) -> Scope | None:
        return next((body for body in self.bodies if body.attribute == attribute), None)

    def reads(self) -> list[str]:
        """Its inputs, and what its subgraphs take from outside."""
        if not self.bodies:
            return self.inputs
        return self.inputs + [name for body in self.bodies for name in body.captures]

    @property
    def label(self) -> str:
        name, output = self.proto.name, next(filter(None, self.outputs), "")
        return f"{self.op} '{name}'" if name else f"{self.op} -> '{output}'"

    def __str__(self) -> str:
        return self.label + self.scope.where


class Scope:
    """A graph or a function's body."""

    def __init__(
        self,
        proto: GraphProto | FunctionProto,
        index: Index,
        owner: Node | None = None,
        attribute: str = "",
    ) -> None:
        self.proto, self.index, self.owner, self.attribute = proto, index, owner, attribute
        self.parent = owner.scope if owner else None
        self.root: Scope = self.parent.root if self.parent else self
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        if self.depth > limits.NESTING:
            raise ModelError(f"subgraphs are nested more than {limits.NESTING} deep")
        index.scopes.append(self)
        self.graph = proto if isinstance(proto, GraphProto) else None
        self.opsets: dict[str, int] = (
            self.parent.opsets
            if self.parent
            else {plain_domain(entry.domain): entry.version for entry in self.importer.opset_import}
        )
        self.nodes = [Node(node, self) for node in proto.node]
        self._find_values()
        for node in self.nodes:
            if node.attributes:
                self._find_bodies(node)

    def _find_values(self) -> None:
        proto = self.proto
        tensors: list[TensorProto] = []
        self.sparse: list[str] = []
        if isinstance(proto, GraphProto):
            self.inputs = [value.name for value in proto.input]
            self.outputs = [value.name for value in proto.output]
            self.sparse = [tensor.values.name for tensor in proto.sparse_initializer]
            tensors = proto.initializer[:]
        else:
            self.inputs, self.outputs = proto.input[:], proto.output[:]
        stored = [tensor.name for tensor in tensors]
        self.initializers = dict(zip(stored, tensors, strict=True))
        self.input_names = set(self.inputs)
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        given = self.input_names.union(stored, self.sparse)
        self.defined = given.union(self.producers)
        made = [name for node in self.nodes for name in node.outputs if name]
        self.ambiguous = given.intersection(made)  # defined twice, so nothing is known of them
        if len(made) > len(self.producers) or len(stored) > len(self.initializers):
            self.ambiguous.update(n for n, count in Counter(made + stored).items() if count > 1)

    def _find_bodies(self, node: Node) -> None:
        for name, value in node.attributes.items():
            if value.HasField("g"):
                node.bodies += (Scope(value.g, self.index, node, name),)
            elif value.type == AttributeProto.GRAPHS:
                node.bodies += tuple(Scope(body, self.index, node, name) for body in value.graphs)

    @property
    def input_entries(self) -> list[ValueInfoProto]:
        """A function has none."""
        return [] if self.graph is None else self.graph.input[:]

    @property
    def importer(self) -> ModelProto | FunctionProto:
        """What holds its opset imports."""
        root = self.root.proto
        return root if isinstance(root, FunctionProto) else self.index.model

    @cached_property
    def captures(self) -> list[str]:
        read = [name for node in self.nodes for name in node.reads()] + self.outputs
        return [name for name in dict.fromkeys(read) if name and name not in self.defined]

    @cached_property
    def is_sorted(self) -> bool:
        pending = set(self.producers)
        for node in self.nodes:
            if not pending.isdisjoint(node.reads()):
                return False
            pending.difference_update(node.outputs)
        return True

    def family(self) -> Iterator[Scope]:
        """This scope and all that are nested in it."""
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.family()

    def home(self, name: str) -> Scope | None:
        """The scope that defines a value which this one reads."""
        scope: Scope | None = self
        while scope is not None and name not in scope.defined:
            scope = scope.parent
        return scope

    def producer(self, name: str) -> Node | None:
        home = self.home(name)
        return home.producers.get(name) if home else None

    def constant(self, name: str) -> TensorProto | None:
        """The tensor behind a value that no caller can override."""
        home = self.home(name)
        if home is None or name in home.ambiguous or name in self.index.trained:
            return None
        if name in home.initializers:
            fixed = name not in home.input_names or self.index.model.ir_version in (1, 2, 3)
            return home.initializers[name] if fixed else None
        node = home.producers.get(name)
        if node and node.op == "Constant" and len(node.attributes) == 1:
            return constant_tensor(*next(iter(node.attributes.items())))
        return None

    @property
    def label(self) -> str:
        return self.where.removeprefix(" in ") or "the graph"

    @cached_property
    def where(self) -> str:
        if self.owner:
            return f" in {self.attribute} of {self.owner}"
        return "" if self.graph is not None else f" in function '{self.proto.name}'"


class Index:
    def __init__(self, model: ModelProto, weights: Weights) -> None:
        self.model, self.weights = model, weights
        self.scopes: list[Scope] = []  # each before those nested in it
        self.main = Scope(model.graph, self)
        self.functions = {(f.domain, f.name, f.overload): Scope(f, self) for f in model.functions}
        self.trained = {b.key for info in model.training_info for b in info.update_binding}
        self.by_op: dict[str, list[Node]] = defaultdict(list)
        self._nodes = [node for scope in self.scopes for node in scope.nodes]
        for node in self._nodes:
            self.by_op[node.op].append(node)

    def nodes(self, *ops: str) -> list[Node]:
        """The nodes of these operators, or all, in their order."""
        if not ops:
            return list(self._nodes)
        found = self.by_op.keys() & ops
        if len(found) <= 1:
            return [node for op in found for node in self.by_op[op]]
        return [node for node in self._nodes if node.op in found]

    @cached_property
    def without_schema(self) -> list[Node]:
        """The nodes whose operator their opset does not have."""
        return [node for node in self.nodes() if node.schema is None]

    @property
    def roots(self) -> list[Scope]:
        return [self.main, *self.functions.values()]

    def imported(self, domain: str) -> int | None:
        """The version in which the model imports it, or else one of its functions."""
        return next((root.opsets[domain] for root in self.roots if domain in root.opsets), None)

    def callee(self, node: Node) -> Scope | None:
        if not self.functions or node.schema:
            return None
        return self.functions.get((node.proto.domain, node.proto.op_type, node.proto.overload))

    @cached_property
    def uses(self) -> Counter[Place]:
        """How often each value is read or returned, by the scope that defines it."""
        counts: Counter[Place] = Counter()
        for scope in self.scopes:
            names = [name for node in scope.nodes for name in node.inputs] + scope.outputs
            names += self.named_elsewhere(scope)
            counts.update([(scope if n in scope.defined else scope.home(n), n) for n in names])
        return counts

    def named_elsewhere(self, scope: Scope) -> list[str]:
        """Values that quantization annotations or training refer to."""
        notes = scope.graph.quantization_annotation if scope.graph is not None else ()
        names = [entry.value for note in notes for entry in note.quant_parameter_tensor_names]
        names += [note.tensor_name for note in notes]
        if scope is not self.main:
            return names
        for info in self.model.training_info:
            names += [b.key for b in (*info.initialization_binding, *info.update_binding)]
            names += Scope(info.algorithm, Index(ModelProto(), self.weights)).captures
        return names

    @cached_property
    def feeds(self) -> list[str]:
        """The inputs that a caller has to give."""
        stored = self.main.initializers.keys() | self.main.sparse
        return [name for name in self.main.inputs if name not in stored]
