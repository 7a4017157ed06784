"""What a rule gets to look at."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from onnx import NodeProto

from onnxfix import limits
from onnxfix.findings import Finding
from onnxfix.graph.checker import checkable, refusal_of
from onnxfix.graph.editor import Editor, Outdated
from onnxfix.graph.index import Index, Node
from onnxfix.graph.types import Declared, declared
from onnxfix.options import Options
from onnxfix.rewrites.builder import Builder, Objection
from onnxfix.shapes import Facts, infer
from onnxfix.shapes.claims import Claim, collect_claims

Derived = TypeVar("Derived")
_CACHED = {
    "refusal": Outdated.NOTHING,
    "claims": Outdated.CLAIMS,
    "index": Outdated.INDEX,
    **dict.fromkeys(("facts", "builder", "inputs", "input_dim_names", "_derived"), Outdated.FACTS),
}


@dataclass
class Batching:
    """How far `--dynamic-batch` has come, and what a verification needs to know of it."""

    inputs: dict[str, int] = field(default_factory=dict)  # the batch axis of each
    outputs: dict[str, int] = field(default_factory=dict)
    size: int | None = None  # the only one that the original takes
    is_followed: bool = False


class Context:
    """The model in its present state. What is derived from it is computed on first use."""

    def __init__(self, index: Index, options: Options, invalid_text: dict[str, bytes]) -> None:
        self.index, self.options, self.target = index, options, options.runtime
        self.model, self.weights = index.model, index.weights
        self.findings: list[Finding] = []
        self.invalid_text = invalid_text  # spelled with escapes until the run ends
        self.original_inputs, self.original_ops = self.inputs, set(index.by_op)
        self.batching = Batching()
        self.samples: list[dict[str, Any]] = []  # of --inputs
        self._faulty: dict[int, NodeProto] = {}  # by proto, which outlives the index

    @cached_property
    def index(self) -> Index:
        return Index(self.model, self.weights)

    @cached_property
    def inputs(self) -> dict[str, Declared]:
        return {entry.name: declared(entry.type) for entry in self.model.graph.input}

    @cached_property
    def input_dim_names(self) -> set[str]:
        return {d for kind in self.inputs.values() for d in kind.dims or () if isinstance(d, str)}

    @property
    def scalars(self) -> Collection[str]:
        """The inputs whose empty shape is taken at its word, as a compiler does for all."""
        is_strict = self.target.static_outputs or self.target.folds
        return self.inputs if is_strict else self.options.input_shapes

    @cached_property
    def facts(self) -> Facts:
        return infer(self.index, scalars=self.scalars)

    @cached_property
    def claims(self) -> list[Claim]:
        return collect_claims(self.index, self.facts)

    @cached_property
    def builder(self) -> Builder:
        """For repairs, which are exact."""
        return Builder(self.index, self.facts)

    def rewriter(
        self, objection: Objection | None = None, opsets: Mapping[str, int] | None = None
    ) -> Builder:
        """A builder for what an option asks for, which need not be exact."""
        is_unsafe = self.options.unsafe_fixes
        return Builder(
            self.index, self.facts, opsets, objection, "approximate" if is_unsafe else "rounding"
        )

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}

    def derived(self, analysis: Callable[[Context], Derived]) -> Derived:
        """The result of an analysis that several rules need, kept until nodes or inputs change."""
        if analysis not in self._derived:
            self._derived[analysis] = analysis(self)
        return self._derived[analysis]  # type: ignore[no-any-return]

    @cached_property
    def refusal(self) -> str | None:
        """Why onnx's full checker refuses the model."""
        model = checkable(self.index)
        if len(self.model.graph.node) > limits.NODES_BESIDE_CHECKER:
            self._forget(Outdated.INDEX)
            gc.collect()  # nodes and their scopes refer to each other
        return refusal_of(model)

    def likeness(self, node: Node) -> Hashable:
        """Equal for nodes that differ only in names. Layers repeat, so most have their like."""
        facts, scope = self.facts, node.scope
        return (
            node.op,
            node.version,
            *[facts.get(scope, name) if name else None for name in node.inputs],
            *map(bool, node.outputs),
            *[attribute.SerializeToString() for attribute in node.attributes.values()],
        )

    def remaining_errors(self) -> list[Finding]:
        return [f for f in self.findings if f.severity == "error" and not f.fixed]

    def has_error(self, node: Node) -> bool:
        """Whether an earlier rule has left an error at this node."""
        return id(node.proto) in self._faulty

    def record(self, finding: Finding, location: object) -> None:
        self.findings.append(finding)
        if isinstance(location, Node) and finding.severity == "error" and not finding.fixed:
            self._faulty[id(location.proto)] = location.proto

    def commit(self, editor: Editor) -> None:
        """Complete the editor's changes, and forget what they outdate."""
        index, outdated = editor.commit(), editor.outdated
        if outdated < Outdated.FACTS and editor.reformed and not self._facts_hold(editor.reformed):
            outdated = Outdated.FACTS
        if editor.reformed:
            self._derived.clear()
        self._forget(outdated)
        self.index = index
        if outdated == Outdated.INDEX:
            self.original_inputs = self.inputs | self.original_inputs

    def _forget(self, outdated: Outdated) -> None:
        for name, level in _CACHED.items():
            if outdated >= level:
                vars(self).pop(name, None)

    def _facts_hold(self, nodes: list[Node]) -> bool:
        """Whether these nodes give in their new form what they gave before."""
        troubled = {conflict.node for conflict in self.facts.conflicts}
        if not troubled.union(self.facts.mixed_types).isdisjoint(nodes):
            return False
        inferred = {}
        for node in nodes:
            if (key := self.likeness(node)) not in inferred:
                inputs = [self.facts.get(node.scope, name) for name in node.inputs]
                inferred[key] = (
                    None if node.bodies else self.builder.walker.outputs_of(node, inputs)
                )
            if inferred[key] != [self.facts.get(node.scope, name) for name in node.outputs]:
                return False
        return True
