"""Writing new nodes: `op.X(...)` gives X in the scope's opset, or in other operators.

Nodes are built off the graph, so a refusal (a MisfitError) changes nothing. docs/architecture.md
has a worked example.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper

from onnxfix.findings import Grade
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.index import Index, Node, Scope
from onnxfix.graph.patch import MisfitError, Patch, Value, as_proto
from onnxfix.graph.weights import Weights
from onnxfix.rewrites.convert import convert, is_alike
from onnxfix.rewrites.legality import require_allowed_types
from onnxfix.rewrites.lowering import WRITTEN_IN, Attempt, lower
from onnxfix.rewrites.operands import as_attributes, as_inputs, as_tensor, proven_array
from onnxfix.shapes import UNKNOWN, Fact, Facts
from onnxfix.shapes.expr import Dim, symbol, symbols
from onnxfix.shapes.facts import tensor_fact
from onnxfix.shapes.symbols import name_of
from onnxfix.shapes.walk import Walker

Operand: TypeAlias = Any  # a Value, None, a number, an array, or a list of numbers and sizes
Size: TypeAlias = int | Value  # a Value is int64[1]
Objection: TypeAlias = Callable[[Patch], str | None]  # why a node may not be written so

_UNIMPORTED = {"": 13}  # for a model that has no standard operator yet


class Builder:
    def __init__(
        self,
        index: Index,
        facts: Facts,
        opsets: Mapping[str, int] | None = None,
        objection: Objection | None = None,
        loosest: Grade = "exact",
    ) -> None:
        """`opsets` are written in place of the scopes' own."""
        self.index, self.facts, self.scope = index, facts, index.main
        self.opsets, self.objection, self.loosest = opsets or {}, objection, loosest
        self.unknown = Value(self, UNKNOWN)
        self.attempts: list[Attempt] = []  # the rewrites under way, outermost first
        self.memo: dict[Any, Any] = {}  # what the rewrites of one round share
        self._literals: dict[tuple[Scope, str, int], Value] = {}
        self._by_scope: dict[Scope, Builder] = {}
        # Its own findings on nodes that may never be written stay out of the model's facts.
        self.walker = Walker(index)
        self.walker.facts = Facts(origins=dict(facts.origins))

    def at(self, scope: Scope) -> Builder:
        if scope not in self._by_scope:
            self._by_scope[scope] = copy(self)
            self._by_scope[scope].scope = scope
        return self._by_scope[scope]

    def version(self, domain: str = "") -> int | None:
        """The opset that is being written."""
        version = self.opsets.get(domain) or self.scope.opsets.get(domain)
        return version or self.index.imported(domain) or _UNIMPORTED.get(domain)

    # What the graph has.

    def value(self, name: str) -> Value:
        tensor = self.scope.constant(name)
        return Value(
            self,
            self.facts.get(self.scope, name),
            name,
            tensor=tensor,
            is_constant=tensor is not None,
            open_rank=self.facts.any_rank.get(name, ""),
        )

    def patch(self, node: Node) -> Patch:
        """The node as it stands, to be changed."""
        op = self.at(node.scope)
        inputs = [op.value(name) if name else None for name in node.inputs]
        patch = Patch(
            op, node.proto.op_type, node.domain, node.version, inputs, dict(node.attributes)
        )
        patch.node = node
        patch.outputs = [
            Value(op, self.facts.get(node.scope, name), name, patch) if name else None
            for name in node.outputs
        ]
        return patch

    # Constants.

    def stored(self, tensor: TensorProto, hint: str = "") -> Value:
        fact = tensor_fact(tensor, self.index.weights)
        return Value(self, fact, tensor=tensor, hint=hint, is_constant=True)

    def const(self, data: Any, dtype: int = 0) -> Value:
        if not _is_literal(data):
            return self.stored(as_tensor(data, dtype))
        key = self.scope, repr(data), dtype  # by its text, since 0.0 == -0.0 == False
        if key not in self._literals:
            self._literals[key] = self.stored(as_tensor(data, dtype))
        return self._literals[key]

    def like(self, data: Any, other: Value) -> Value:
        """A constant of the other's type."""
        if other.fact.dtype:
            return self.const(data, other.fact.dtype)
        return self.CastLike(self.const(np.asarray(data)), other)

    # Sizes. Each is a number where it is proven, and else computed in the graph.

    def size(self, x: Value, axis: int) -> Size:
        dim = x.fact.dim(axis)
        return dim if isinstance(dim, int) else self.Gather(self.Shape(x), [axis])

    def sizes(self, x: Value) -> list[Size]:
        if all(isinstance(dim, int) for dim in x.shape):
            return [self.size(x, axis) for axis in range(x.rank)]
        whole = self.Shape(x)
        return [d if isinstance(d, int) else self.Gather(whole, [i]) for i, d in enumerate(x.shape)]

    def pins(self, dim: Dim) -> str:
        """The end of a message: how a size could become a number."""
        names = [name_of(symbol(text)) for text in sorted(symbols(dim))]
        if None in names:
            return ", which does not follow from the inputs' sizes"
        return "; pin it with " + " ".join(f"--dim {shlex.quote(f'{name}=...')}" for name in names)

    def vector(self, *parts: Size) -> Value:
        """Numbers and int64 lists, joined."""
        values = [part if isinstance(part, Value) else self.const([part], INT64) for part in parts]
        if len(values) <= 1:
            return values[0] if values else self.const([], INT64)
        return self.Concat(*values, axis=0)

    def cast(self, x: Size, dtype: int) -> Value:
        if isinstance(x, int):
            return self.const([x], dtype)
        if x.fact.dtype == dtype:
            return x
        return self.Cast(x, to=dtype)

    # Nodes.

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *operands, **attributes: self.several(op_type, 1, *operands, **attributes)[0]

    def several(self, op: str, count: int, /, *operands: Operand, **attributes: Any) -> list[Value]:
        """A node with so many outputs. `op` may have a domain, as in "com.microsoft.Gelu"."""
        domain, _, op_type = op.rpartition(".")
        patch = Patch(self, op_type, domain, 1 if domain else WRITTEN_IN, [], {})
        patch.inputs = as_inputs(self, patch.schema, list(operands))
        patch.attributes = as_attributes(patch.schema, attributes)
        return [value or self.unknown for value in self.write(patch, [True] * count)]

    def again(self, patch: Patch, *operands: Operand, **attributes: Any) -> list[Value | None]:
        """The same node on these inputs, with these attributes changed, or for None removed."""
        kept = {name: value for name, value in patch.attributes.items() if name not in attributes}
        twin = Patch(self, patch.op_type, patch.domain, patch.version, [], {})
        twin.inputs = as_inputs(self, patch.schema, list(operands))
        twin.attributes = kept | as_attributes(patch.schema, attributes)
        return self.write(twin, list(map(bool, patch.outputs)))

    def write(self, patch: Patch, wanted: Sequence[bool]) -> list[Value | None]:
        """The outputs of a new node: constants where they are proven, or else of what fits here."""
        self.add_outputs(patch, wanted)
        if all(value.numbers is not None for value in filter(None, patch.outputs)):
            return [value and self.proven(value.fact) for value in patch.outputs]
        x = patch.input()
        if patch.op in ("Shape", "Size") and x and x.open_rank:
            raise MisfitError(
                f"it needs a shape that rests on the empty shape of '{x.open_rank}', which"
                f" onnxruntime folds; say what that means with --input-shape {x.open_rank}=any,"
                f" or {x.open_rank}= for a scalar"
            )
        results = self.fit(patch).results
        for result, promised in zip(results, patch.outputs, strict=False):
            if result and promised and result.source and promised.fact.shape is not None:
                result.fact = promised.fact  # its parts may prove less than the whole
        return results

    def proven(self, fact: Fact) -> Value:
        """The constant for a fact whose elements are all known."""
        return self.const(proven_array(fact))

    def fit(self, patch: Patch) -> Patch:
        """The node in the opset that is being written, or what replaces it if that cannot be."""
        version = self.version(patch.domain) or patch.version
        try:
            if patch.node is None and is_alike(patch.domain, patch.op_type, patch.version, version):
                patch.version = version
            fitted = patch if version == patch.version else convert(patch.copy(), version)
            if patch.node is None and fitted.replacement is None and fitted.schema:
                require_allowed_types(fitted)
            if fitted.replacement is not None or self.objection is None:
                return fitted
            reason = self.objection(fitted)
        except MisfitError as error:
            reason = str(error)
        return fitted if reason is None else lower(patch, reason)

    def add_outputs(self, patch: Patch, wanted: Sequence[bool]) -> None:
        given = [value for value in patch.inputs if value]
        is_constant = bool(given) and all(value.is_constant for value in given)
        open_rank = next((value.open_rank for value in given if value.open_rank), "")
        facts = self.infer(patch, wanted) + [UNKNOWN] * len(wanted)
        patch.outputs = [
            Value(self, fact, source=patch, is_constant=is_constant) if is_wanted else None
            for is_wanted, fact in zip(wanted, facts, strict=False)
        ]
        for value in filter(None, patch.outputs):
            value.open_rank = open_rank if value.fact.shape is None else ""

    def infer(self, patch: Patch, wanted: Sequence[bool]) -> list[Fact]:
        protos = (value for value in patch.attributes.values() if isinstance(value, AttributeProto))
        if any(attribute.type == AttributeProto.GRAPH for attribute in protos):
            return []  # its subgraphs read values that are not in the graph yet
        node = Node(as_proto(patch, wanted), _empty_scope(patch.domain, patch.version))
        return self.walker.outputs_of(node, [patch.fact(at) for at in range(len(patch.inputs))])

    # For the rewrite that is under way.

    @property
    def lowered(self) -> Patch:
        """The node that it replaces."""
        return self.attempts[-1].patch

    def loosen(self, grade: Grade) -> None:
        """This case of it is not as exact as it is in general."""
        self.attempts[-1].loosen(grade)


def _is_literal(data: Any) -> bool:
    items = data if type(data) is list else [data]
    return all(isinstance(item, int | float) for item in items)


@lru_cache(maxsize=64)
def _empty_scope(domain: str, version: int) -> Scope:
    return Index(ModelProto(opset_import=[helper.make_opsetid(domain, version)]), Weights()).main
