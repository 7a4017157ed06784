"""Making up names, and renaming values."""

from __future__ import annotations

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from onnx import FunctionProto, GraphProto, NodeProto

Renamer = Callable[[str], str]


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = Counter(taken)
        self._last: dict[str, int] = defaultdict(int)

    def fresh(self, base: str) -> str:
        name = base
        while self._taken[name] > 0:
            self._last[base] += 1
            name = f"{base}_{self._last[base]}"
        self._taken[name] = 1
        return name

    def free(self, names: Iterable[str]) -> None:
        """Each of these has one bearer less."""
        self._taken.subtract(names)


def identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "dim"
    return f"dim_{name}" if name[0].isdigit() else name


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nested_nodes(node: NodeProto) -> Iterator[NodeProto]:
    for graph in subgraphs(node):
        for inner in graph.node:
            yield inner
            yield from nested_nodes(inner)


def rename(
    body: GraphProto | FunctionProto,
    outer: Mapping[str, str],
    own: Renamer = str,
    nested: Renamer = str,
) -> None:
    """Rename the definitions in `body` by `own`, and those in its subgraphs by `nested`.

    Each reader follows the latest definition above it, and else goes by `outer`.
    """
    defined = {name: own(name) for name in _given(body)}
    visible = ChainMap(defined, outer)  # type: ignore[arg-type]
    for node in body.node:
        node.input[:] = [visible.get(name, name) for name in node.input]
        for subgraph in subgraphs(node):
            rename(subgraph, visible, nested, nested)
        defined.update({name: own(name) for name in node.output if name})
        node.output[:] = [defined.get(name, name) for name in node.output]
    if isinstance(body, GraphProto):
        _rename_entries(body, visible)


def _given(body: GraphProto | FunctionProto) -> list[str]:
    if isinstance(body, FunctionProto):
        return []
    stored = [*body.initializer, *(tensor.values for tensor in body.sparse_initializer)]
    return list(dict.fromkeys([entry.name for entry in body.input] + [t.name for t in stored]))


def _rename_entries(graph: GraphProto, names: Mapping[str, str]) -> None:
    for entry in (*graph.input, *graph.output, *graph.value_info):
        entry.name = names.get(entry.name, entry.name)
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        tensor.name = names.get(tensor.name, tensor.name)
    for note in graph.quantization_annotation:
        note.tensor_name = names.get(note.tensor_name, note.tensor_name)
        for parameter in note.quant_parameter_tensor_names:
            parameter.value = names.get(parameter.value, parameter.value)
