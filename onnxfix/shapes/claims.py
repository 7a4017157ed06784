"""The model's annotations, each beside what is proven about its value."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from onnx import ValueInfoProto

from onnxfix.graph.index import Index, Scope
from onnxfix.graph.types import Declared, DeclaredDim, declared
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import UNKNOWN, Fact, Facts
from onnxfix.shapes.symbols import name_of

Role = Literal["input", "output", "value_info"]


@dataclass(slots=True, eq=False)
class Claim:
    scope: Scope
    entry: ValueInfoProto
    role: Role
    name: str
    declared: Declared
    fact: Fact

    @property
    def is_model_output(self) -> bool:
        return self.role == "output" and self.scope.parent is None

    def proven_dims(self) -> tuple[Dim | None, ...]:
        """One for each declared dim."""
        count, shape = len(self.declared.dims or ()), self.fact.shape
        comparable = shape is not None and len(shape) == count
        return (
            shape
            if shape and comparable and self.fact.wrap == self.declared.wrap
            else (None,) * count
        )

    def __str__(self) -> str:
        return f"{self.role} '{self.name}'{self.scope.where}"


def collect_claims(index: Index, facts: Facts) -> list[Claim]:
    """All but the model's own inputs, which are given. The model's outputs come first."""
    claims = []
    for scope in index.scopes:
        graph = scope.graph
        groups: dict[Role, list[ValueInfoProto]] = {
            "output": graph.output[:] if graph is not None else [],
            "input": graph.input[:] if graph is not None and scope.parent else [],
            "value_info": scope.proto.value_info[:],
        }
        for role, entries in groups.items():
            for entry in entries:
                name, kind = entry.name, declared(entry.type)
                fact = UNKNOWN if "sparse_tensor" in kind.wrap else facts.get(scope, name)
                claims.append(Claim(scope, entry, role, name, kind, fact))
    return claims


def plain(dim: Dim | None) -> DeclaredDim:
    """What is written by default: a number, an input's name, or nothing."""
    return dim if dim is None or isinstance(dim, int) else name_of(dim)


def plain_type(fact: Fact) -> Declared:
    return Declared(
        fact.wrap, fact.dtype, None if fact.shape is None else tuple(map(plain, fact.shape))
    )
