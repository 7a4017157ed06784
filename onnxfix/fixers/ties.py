"""Inputs whose element type a node does not take, and the type that each should have.

One walk decides them all, since each choice settles the type of what follows.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from onnxfix.fixers.context import Context
from onnxfix.graph.contrib import any_schema
from onnxfix.graph.dtypes import (
    BITS,
    BOOL,
    FLOAT,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    INTEGERS,
    NAMES,
    NUMPY,
)
from onnxfix.graph.index import Node, Place, Scope
from onnxfix.graph.schemas import Parameter, Schema
from onnxfix.graph.types import all_entries, declared

_PREFERRED = (INT64, INT32, FLOAT, TensorProto.DOUBLE)


class Retyping(NamedTuple):
    node: Node
    changes: dict[int, tuple[int, int]]  # by position: the type that it has, and should have
    clashing: list[int]  # the positions that must agree and do not

    @property
    def is_among_floats(self) -> bool:
        return all(FLOATS.issuperset(change) for change in self.changes.values())


def retypings(context: Context) -> list[Retyping]:
    options = context.options
    # A newer onnxruntime may take more types, so its own operators are left alone by default.
    holds_contrib = bool(options.unsafe_fixes or options.target)
    if context.facts.mixed_types or (holds_contrib and context.index.without_schema):
        return _Walk(context).run(holds_contrib)
    return []


def disputed(context: Context) -> set[str]:
    """Values whose declared type may be the intended one, as long as types clash."""
    found = context.derived(retypings)
    names = {retyping.node.inputs[at] for retyping in found for at in retyping.changes}
    return names.union(context.index.main.outputs) if found else names


class _Walk:
    def __init__(self, context: Context) -> None:
        self.context, self.facts = context, context.facts
        self.settled: dict[Place, int] = {}
        self.declared = {
            (scope.home(entry.name), entry.name): declared(entry.type).dtype
            for scope, entry in all_entries(context.index)
        }

    def run(self, holds_contrib: bool) -> list[Retyping]:
        found = []
        for node in self.context.index.nodes():
            schema = any_schema(node) if holds_contrib else node.schema
            if schema and node.inputs and (retyping := self._visit(node, schema)):
                found.append(retyping)
        return found

    def _dtype(self, scope: Scope, name: str) -> int:
        fact = self.facts.get(scope, name)
        return 0 if fact.wrap else self.settled.get((scope.home(name), name), fact.dtype)

    def _visit(self, node: Node, schema: Schema) -> Retyping | None:
        groups: dict[object, dict[int, int]] = defaultdict(dict)
        for position, name in enumerate(node.inputs):
            formal = schema.input(position)
            if formal and name and (dtype := self._dtype(node.scope, name)):
                groups[formal.variable or position][position] = dtype
        retyping = Retyping(node, {}, [])
        for variable, dtypes in groups.items():
            results = [n for at, n in enumerate(node.outputs) if _variable(schema, at) == variable]
            formal = schema.input(min(dtypes))
            assert formal is not None
            wanted = _allowed(self._agreed(node, dtypes, results), formal)
            if len(set(dtypes.values())) > 1:
                retyping.clashing.extend(dtypes)
            if wanted:
                changes = {at: (dtype, wanted) for at, dtype in dtypes.items() if dtype != wanted}
                retyping.changes.update(changes)
                self.settled.update({(node.scope, name): wanted for name in results})
        return retyping if retyping.changes else None

    def _agreed(self, node: Node, dtypes: dict[int, int], results: list[str]) -> int:
        """The type that inputs which must agree are meant to have, or 0."""
        kinds = set(dtypes.values())
        if len(kinds) == 1:
            return min(kinds)
        stated = {self.declared.get((node.scope, name)) for name in results} & kinds
        if len(stated) == 1 and kinds <= FLOATS:
            return min(filter(None, stated))
        if len(kinds) == 2 and FLOAT in kinds and kinds & HALVES:
            return min(kinds & HALVES)  # a conversion to half precision missed the other
        computed = {t for at, t in dtypes.items() if node.scope.constant(node.inputs[at]) is None}
        return min(computed) if len(computed) == 1 and computed <= FLOATS else _widest(kinds)


def _variable(schema: Schema, position: int) -> str | None:
    formal = schema.output(position)
    return formal.variable if formal else None


def _is_small_float(dtype: int) -> bool:
    return "float" in NAMES.get(dtype, "") and BITS[dtype] < 32


def _widest(dtypes: set[int]) -> int:
    plain = {FLOAT if _is_small_float(dtype) else dtype for dtype in dtypes}
    if not plain <= NUMPY.keys():
        return 0
    floats = plain & FLOATS
    widest = np.result_type(*(NUMPY[dtype] for dtype in floats or plain))
    return int(helper.np_dtype_to_tensor_dtype(widest))


def _allowed(dtype: int, formal: Parameter) -> int:
    """The nearest type that the input takes, or 0."""
    if dtype in formal.dtypes or not dtype:
        return dtype
    if dtype not in NUMPY and not _is_small_float(dtype):
        return 0
    is_whole = dtype in INTEGERS or dtype == BOOL
    # Floats give way to integers only where the input is a count, an index or a flag.
    order = _PREFERRED if is_whole else (*_PREFERRED[2:], *_PREFERRED[:2])
    return next((other for other in (*order, BOOL) if other in formal.dtypes), 0)
