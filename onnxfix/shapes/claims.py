"""The model's annotations, each beside what is proven about its value."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

from onnx import ValueInfoProto

from onnxfix.graph.index import Index, Scope
from onnxfix.graph.types import Declared, declared
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import UNKNOWN, Fact, Facts, Shape
from onnxfix.shapes.symbols import FED, UNPROVEN, has_kind, name_of

Role = Literal["input", "output", "value_info"]


@dataclass(slots=True, eq=False)
class Claim:
    scope: Scope
    entry: ValueInfoProto
    role: Role
    name: str
    declared: Declared
    fact: Fact
    is_settled: bool  # it declares just what is proven, as most do, or is not ours to judge

    @property
    def is_model_output(self) -> bool:
        return self.role == "output" and self.scope.parent is None

    @property
    def is_unranked(self) -> bool:
        """Whether it declares a rank where none is proven."""
        return self.declared.dims is not None and self.fact.shape is None

    def proven_dims(self) -> tuple[Dim | None, ...]:
        """One for each declared dim."""
        count, shape = len(self.declared.dims or ()), self.fact.shape
        if shape is None or len(shape) != count or self.fact.wrap != self.declared.wrap:
            return (None,) * count
        return shape

    def unproven_axes(self) -> list[int]:
        """Those with a declared number that the facts neither prove nor refute."""
        dims, shape = self.declared.dims or (), self.fact.shape
        if shape is not None and len(shape) != len(dims):
            return []
        return [
            axis
            for axis, (dim, proven) in enumerate(zip(dims, self.proven_dims(), strict=True))
            if isinstance(dim, int) and dim >= 0 and dim != proven and self.is_open(proven)
        ]

    def is_open(self, proven: Dim | None) -> bool:
        """Whether any size may be declared for it. On an output, the author knows what is fed."""
        if proven is None or has_kind(proven, UNPROVEN):
            return True
        return self.is_model_output and has_kind(proven, FED)

    def __str__(self) -> str:
        return f"{self.role} '{self.name}'{self.scope.where}"


def has_foreign_owner(scope: Scope) -> bool:
    """An operator such as BeamSearch takes its settings from what its subgraphs declare."""
    owner = scope.owner
    return owner is not None and (bool(owner.domain) or has_foreign_owner(owner.scope))


def collect_claims(index: Index, facts: Facts) -> list[Claim]:
    """All but the model's own inputs, which are given. The model's outputs come first."""

    @cache
    def exact(wrap: tuple[str, ...], dtype: int, shape: Shape | None) -> Declared | None:
        kind = plain_type(Fact(shape, None, dtype, wrap))
        return None if kind.dims is None or None in kind.dims else kind

    claims = []
    for scope in index.scopes:
        graph, is_foreign = scope.graph, has_foreign_owner(scope)
        groups: dict[Role, list[ValueInfoProto]] = {
            "output": graph.output[:] if graph is not None else [],
            "input": graph.input[:] if graph is not None and scope.parent else [],
            "value_info": scope.proto.value_info[:],
        }
        for role, entries in groups.items():
            for entry in entries:
                name, kind = entry.name, declared(entry.type)
                fact = UNKNOWN if "sparse_tensor" in kind.wrap else facts.get(scope, name)
                is_settled = is_foreign or kind == exact(fact.wrap, fact.dtype, fact.shape)
                claims.append(Claim(scope, entry, role, name, kind, fact, is_settled))
    return claims


def plain_type(fact: Fact) -> Declared:
    """With numbers and the inputs' names for its dims, and the others unset."""
    if fact.shape is None:
        return Declared(fact.wrap, fact.dtype, None)
    dims = tuple(dim if isinstance(dim, int) else name_of(dim) for dim in fact.shape)
    return Declared(fact.wrap, fact.dtype, dims)
