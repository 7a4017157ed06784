"""The one way to change a model. It records what its edits outdate."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from typing import Any

from google.protobuf.message import Message
from onnx import ValueInfoProto, helper

from onnxfix.graph.fields import remove
from onnxfix.graph.index import Index, Node, Place, Scope, plain_domain
from onnxfix.graph.insertion import Insertion
from onnxfix.graph.names import Names, rename
from onnxfix.graph.patch import Patch
from onnxfix.graph.sweep import drop_orphans, sweep
from onnxfix.graph.types import Declared, declare, type_proto


class Outdated(IntEnum):
    """What has to be derived again. Each includes those before it."""

    NOTHING, CLAIMS, FACTS, INDEX = range(4)


class Editor:
    """Takes the repairs of one rule. The model is whole again after `commit`."""

    def __init__(self, index: Index) -> None:
        self.index, self.outdated = index, Outdated.NOTHING
        self.reformed: list[Node] = []  # changed where they stand, so the facts may still hold
        self._patches: dict[Scope, dict[Node, Patch]] = defaultdict(dict)
        self._has_replaced = False
        self._released: list[Place] = []
        self._dropped: dict[tuple[Scope, str], dict[int, Message]] = defaultdict(dict)
        self._renamed: dict[Scope, Counter[str]] = defaultdict(Counter)

    @cached_property
    def names(self) -> Names:
        scopes = self.index.scopes
        defined = [name for scope in scopes for name in scope.defined]
        mentioned = {entry.name for scope in scopes for entry in scope.proto.value_info}
        mentioned.update(name for scope in scopes for name in scope.outputs)
        return Names([*defined, *mentioned.difference(defined)])

    @cached_property
    def _node_names(self) -> Names:
        return Names(node.proto.name for node in self.index.nodes())

    @cached_property
    def _input_entries(self) -> dict[int, ValueInfoProto]:
        return {id(entry): entry for scope in self.index.scopes for entry in scope.input_entries}

    def _outdate(self, what: Outdated) -> None:
        self.outdated = max(self.outdated, what)

    def apply(self, patch: Patch) -> None:
        assert patch.node is not None
        self._patches[patch.node.scope][patch.node] = patch

    def release(self, scope: Scope, names: Iterable[str]) -> None:
        """Values that lost a reader. Those that have none left go at `commit`."""
        self._released += [(scope.home(name), name) for name in names if name]

    def rename(self, scope: Scope, name: str, definitions: int = 1) -> None:
        """Give fresh names to the first so many definitions of a value, and their readers."""
        self._renamed[scope][name] = definitions
        self._outdate(Outdated.INDEX)

    def set_label(self, bearer: Scope | Node, name: str) -> None:
        """The name of a graph or a node, which nothing refers to."""
        bearer.proto.name = name

    def declare(self, entry: ValueInfoProto, new: Declared) -> None:
        declare(entry.type, new)
        self._outdate(Outdated.FACTS if id(entry) in self._input_entries else Outdated.CLAIMS)

    def add_entry(self, scope: Scope, name: str, new: Declared) -> None:
        scope.proto.value_info.add(name=name, type=type_proto(new))
        self._outdate(Outdated.CLAIMS)

    def drop(self, scope: Scope, field: str, item: Message) -> None:
        """Remove one item of the scope's "value_info", "input", "initializer" or "node"."""
        self._dropped[scope, field][id(item)] = item
        self._outdate(Outdated.CLAIMS if field == "value_info" else Outdated.INDEX)

    def pass_output(self, scope: Scope, position: int, op: str, **attributes: int) -> None:
        """Put a node between a graph's value and that output of it."""
        graph = self.open(scope.graph)
        output = graph.output[position]
        result = self.names.fresh(f"{output.name}_{op.lower()}")
        graph.node.append(helper.make_node(op, [output.name], [result], **attributes))  # type: ignore[arg-type]
        output.name = result

    def set_import(self, root: Scope, domain: str, version: int | None) -> None:
        """Import the domain once, or for None not at all."""
        imports = self.open(root.importer).opset_import
        kept = next((entry for entry in imports if plain_domain(entry.domain) == domain), None)
        if version is None:
            kept = None
        else:
            kept = kept or imports.add(domain=domain)
            kept.version = version
        remove(imports, lambda entry: plain_domain(entry.domain) == domain and entry is not kept)

    def set_ir_version(self, version: int) -> None:
        model = self.index.model
        if (model.ir_version < 4) != (version < 4):  # that decides which inputs are constants
            self._outdate(Outdated.FACTS)
        model.ir_version = version

    def open(self, part: Any) -> Any:
        """A part of the model, for a change that no other method makes. It outdates everything."""
        self._outdate(Outdated.INDEX)
        return part

    def commit(self) -> Index:
        """Returns the index of the edited model, which is a new one if the structure changed."""
        # An outer patch may copy a subgraph, and may rename what the inner ones have written.
        scopes = sorted(self._patches, key=lambda scope: scope.depth)
        insertions = [self._insert(scope) for scope in scopes]
        for insertion in reversed(insertions):
            self._finish(insertion)
        for (scope, field), items in self._dropped.items():
            remove(getattr(scope.proto, field), lambda item, items=items: id(item) in items)  # type: ignore[misc]
        for scope, counts in self._renamed.items():
            self._rename(scope, counts)
        index = self.index
        vars(index).pop("uses", None)
        if self.outdated is Outdated.INDEX:
            index = Index(index.model, index.weights)
        if self._released:
            index = self._sweep(index)
        if self._has_replaced and drop_orphans(self.index, index):
            index = Index(index.model, index.weights)
        return index

    def _insert(self, scope: Scope) -> Insertion:
        insertion, patches = Insertion(scope, self.names, self._node_names), self._patches[scope]
        for node in filter(patches.__contains__, scope.nodes):  # in order, as they may share values
            patch, reads, op = patches[node], set(node.reads()), node.op
            insertion.apply(patch, node)
            self.reformed.append(node)
            self.release(scope, reads if patch.replacement else reads.difference(node.reads()))
            self._has_replaced |= patch.replacement is not None
            if node.op != op:
                self._outdate(Outdated.INDEX)
        return insertion

    def _finish(self, insertion: Insertion) -> None:
        insertion.finish()
        if insertion.adds_or_removes:
            self._outdate(Outdated.INDEX)
        for domain, version in insertion.imports.items():
            self.set_import(insertion.scope.root, domain, version)

    def _rename(self, scope: Scope, counts: Counter[str]) -> None:
        def next_name(name: str) -> str:
            counts[name] -= 1
            return self.names.fresh(name) if counts[name] >= 0 else name

        rename(scope.proto, {}, next_name)

    def _sweep(self, index: Index) -> Index:
        scopes = {id(scope.proto): scope for scope in index.scopes}
        released = [(scopes.get(id(home.proto)), name) for home, name in self._released if home]
        self._outdate(Outdated.CLAIMS)
        if not sweep(index, released):
            return index
        self._outdate(Outdated.INDEX)
        return Index(index.model, index.weights)
