"""What the nodes that read an input say about the values that it should have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from onnxfix.graph.dtypes import BOOL
from onnxfix.graph.index import Index, Node
from onnxfix.shapes import Facts

# Their output has the elements of their input.
_PASSING = set(
    """Cast Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze StringNormalizer
    StringSplit Tile Transpose Unsqueeze ai.onnx.ml.ArrayFeatureExtractor
    com.microsoft.Tokenizer""".split()
)
_LOOKUPS = ("Gather", "GatherElements", "com.microsoft.GatherBlockQuantized")
_EMBEDDING = "com.microsoft.EmbedLayerNormalization"
_ORDERINGS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_VOCABULARIES = """cats_strings cats_int64s keys_strings keys_int64s pool_strings pool_int64s
    string_vocabulary int64_vocabulary""".split()


class Uses:
    def __init__(self, index: Index, facts: Facts) -> None:
        self.facts = facts
        self._index = index
        self._readers: dict[str, list[tuple[Node, int]]] = defaultdict(list)
        for node in index.nodes():
            for position, name in enumerate(node.inputs):
                self._readers[name].append((node, position))

    def _of(self, name: str) -> Iterator[tuple[Node, int]]:
        """The nodes that get the input's elements, each with the position."""
        pending, seen = [name], {name}
        while pending:
            for node, position in self._readers[pending.pop()]:
                yield node, position
                passed = []
                if callee := self._index.callee(node):
                    passed = callee.inputs[position : position + 1]
                elif node.op in _PASSING and (position == 0 or node.op == "Concat"):
                    passed = node.outputs
                pending += [value for value in passed if value not in seen]
                seen.update(passed)

    def table_size(self, name: str) -> int | None:
        """The rows of the smallest table that the input is an index into."""
        sizes = []
        for node, position in self._of(name):
            if node.op in _LOOKUPS and position == 1:
                axis = node.get("gather_axis", node.get("axis", 0))
                sizes.append(self.facts.input(node).dim(axis))
            elif node.op == _EMBEDDING and position < 2:
                sizes.append(self.facts.input(node, 2 + 2 * position).dim(0))
        return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)

    def vocabulary(self, name: str) -> list[Any]:
        """The words or categories that the input is looked up among."""
        for node, _ in self._of(name):
            for words in filter(None, map(node.get, _VOCABULARIES)):
                return [w.decode(errors="replace") if isinstance(w, bytes) else w for w in words]
        return []

    def cases(self, name: str) -> list[Any]:
        """For an input of one number: values on both sides of each constant it is compared with."""
        cases: list[Any] = []
        for node, position in self._of(name):
            if node.op == "Cast" and node.get("to") == BOOL:
                cases += [1, 0]
            elif node.op == "Equal" or node.op in _ORDERINGS:
                limit = self.facts.input(node, 1 - position).first
                if isinstance(limit, int | float):
                    cases += [limit] if node.op == "Equal" else [limit + 1, limit - 1]
        cases = list(dict.fromkeys(cases))
        if len(cases) == 1:  # half of one sample rate is another
            cases.append(cases[0] // 2 if cases[0] else 1)
        return cases
