"""The shapes that onnx infers without annotations. The checker and onnxruntime go by those."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy

from onnx import GraphProto, ModelProto, ValueInfoProto, checker, shape_inference

from onnxfix.fixers.context import Context
from onnxfix.graph.checker import REFUSALS
from onnxfix.graph.index import Scope
from onnxfix.graph.names import subgraphs
from onnxfix.graph.types import DeclaredDim, declared


class OnnxView:
    """It is empty where the checker refuses the model for more than its annotations."""

    def __init__(self, context: Context) -> None:
        self._entries: dict[Scope, dict[str, ValueInfoProto]] = {}
        if any(not node.domain for node in context.index.without_schema):
            return  # the checker refuses those, or prints a warning to stdout
        main, bare = context.index.main, copy(context.model)
        try:
            _require_well_formed(bare)
            for scope, graph in _twins(main, bare.graph):
                _strip(graph, with_inputs=scope is not main)
            inferred = shape_inference.infer_shapes(bare, strict_mode=True)
        except REFUSALS:
            return
        for scope, graph in _twins(main, inferred.graph):
            entries = (*graph.input, *graph.output, *graph.value_info)
            self._entries[scope] = {entry.name: entry for entry in entries}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def dims(self, scope: Scope, name: str) -> tuple[DeclaredDim, ...] | None:
        entry = self._entries.get(scope.home(name) or scope, {}).get(name)
        return None if entry is None else declared(entry.type).dims


def _require_well_formed(model: ModelProto) -> None:
    """onnx's inference can crash on a node that the checker would refuse."""
    ends = model.graph.output[:]
    del model.graph.output[:]  # they may still lack their types and shapes
    checker.check_model(model)
    model.graph.output.extend(ends)


def _strip(graph: GraphProto, with_inputs: bool) -> None:
    del graph.value_info[:]
    for entry in graph.output:
        entry.ClearField("type")
    for entry in graph.input:
        if with_inputs and entry.type.HasField("tensor_type"):
            entry.type.tensor_type.ClearField("shape")


def _twins(scope: Scope, graph: GraphProto) -> Iterator[tuple[Scope, GraphProto]]:
    """Each scope with its graph in a copy of the model."""
    yield scope, graph
    for position, node in enumerate(scope.nodes):
        if node.bodies:
            for body, twin in zip(node.bodies, subgraphs(graph.node[position]), strict=False):
                yield from _twins(body, twin)
