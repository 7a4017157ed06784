"""Which values follow from which, across subgraphs and functions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from onnxfix.fixers.context import Context
from onnxfix.graph.index import Node, Place, Scope

Vertex: TypeAlias = "Place | Node"


def place(scope: Scope, name: str) -> Place:
    return scope.home(name), name


def places(scope: Scope, names: Iterable[str]) -> list[Place]:
    return [place(scope, name) for name in names if name]


class Flow:
    def __init__(self, context: Context) -> None:
        self._sources: dict[Vertex, list[Vertex]] = defaultdict(list)
        self._readers: dict[Vertex, list[Vertex]] = defaultdict(list)
        for node in context.index.nodes():
            read, written = places(node.scope, node.inputs), places(node.scope, node.outputs)
            for body in filter(None, (*node.bodies, context.index.callee(node))):
                read += places(body, body.outputs)
                written += places(body, body.inputs)
            self._sources[node] += read
            self._readers[node] += written
            for value in read:
                self._readers[value].append(node)
            for value in written:
                self._sources[value].append(node)

    def upstream(self, starts: Iterable[Vertex]) -> set[Vertex]:
        """These, and all that they follow from."""
        return _reached(starts, self._sources)

    def downstream(self, starts: Iterable[Vertex]) -> set[Vertex]:
        """These, and all that follows from them."""
        return _reached(starts, self._readers)


def _reached(starts: Iterable[Vertex], edges: Mapping[Vertex, list[Vertex]]) -> set[Vertex]:
    pending, reached = list(starts), set()
    while pending:
        vertex = pending.pop()
        if vertex not in reached:
            reached.add(vertex)
            pending += edges.get(vertex, ())
    return reached


def measured(context: Context) -> set[Vertex]:
    """The values whose declared sizes onnxruntime may fold into the result of a Shape or Size."""
    nodes = context.index.nodes("Shape", "Size")
    return context.derived(Flow).upstream(nodes) if nodes else set()
