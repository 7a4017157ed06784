"""The changes to a model's nodes and values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.index import Index, Node, Scope
from onnxfix.graph.patch import Const, New, Operand, Patch


class Names:
    """Hands out names that nothing else has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.last: dict[str, int] = defaultdict(int)

    def fresh(self, base: str) -> str:
        name = base
        while name in self.taken:
            self.last[base] += 1
            name = f"{base}_{self.last[base]}"
        self.taken.add(name)
        return name


def arrange(field: Any, wanted: list[Any]) -> None:
    """Keep only these items of a repeated field, in this order, without copying any."""
    position = {id(item): at for at, item in enumerate(wanted)}
    field.sort(key=lambda item: position.get(id(item), len(wanted)))
    del field[len(wanted) :]


def remove(field: Any, unwanted: Callable[[Any], bool]) -> None:
    kept = [item for item in field if not unwanted(item)]
    if len(kept) < len(field):
        arrange(field, kept)


def rename(scope: Scope, names: Mapping[str, str], reads_from: int = 0) -> None:
    """Rename values of a scope, there and in the subgraphs of its nodes from `reads_from` on."""
    for position, node in enumerate(scope.nodes):
        node.proto.output[:] = [names.get(name, name) for name in node.proto.output]
        if position < reads_from:
            continue
        node.proto.input[:] = [names.get(name, name) for name in node.proto.input]
        for body in node.bodies:
            if seen := {old: new for old, new in names.items() if old not in body.defined}:
                rename(body, seen)
    graph = scope.graph
    if graph is None:
        return
    entries: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for entry in entries + [tensor.values for tensor in graph.sparse_initializer]:
        entry.name = names.get(entry.name, entry.name)
    for note in graph.quantization_annotation:
        note.tensor_name = names.get(note.tensor_name, note.tensor_name)
        for parameter in note.quant_parameter_tensor_names:
            parameter.value = names.get(parameter.value, parameter.value)


class Editor:
    """Applies patches, keeps the index true where that is cheap, and sweeps up at `commit`."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.index_is_stale = False
        self._replacements: dict[Scope, dict[Node, list[NodeProto]]] = defaultdict(dict)
        self._stored: dict[tuple[Scope, Const | New], str] = {}
        self._released: list[tuple[Scope | None, str]] = []
        self._dropped_entries: dict[Scope, dict[int, ValueInfoProto]] = defaultdict(dict)
        self._dropped_inputs: set[str] = set()

    @cached_property
    def names(self) -> Names:
        scopes = self.index.scopes
        taken = {name for scope in scopes for name in (*scope.defined, *scope.outputs)}
        taken.update(entry.name for scope in scopes for entry in scope.proto.value_info)
        return Names(taken)

    def apply(self, patch: Patch) -> None:
        node, proto = patch.node, patch.node.proto
        before: list[NodeProto] = []
        after: list[NodeProto] = []
        inputs = [self._operand(node, operand, before) for operand in patch.inputs]
        if patch.then:
            result, inner = patch.outputs[0], self.names.fresh(f"{patch.outputs[0]}_inner")
            last = New(patch.then.op, inner, *patch.then.inputs, **patch.then.attributes)
            self._emit(node, last, result, after)
            patch.outputs[0] = inner
        self.release(node.scope, set(node.inputs).difference(inputs))
        proto.input[:] = inputs
        if patch.outputs != node.outputs or patch.op != proto.op_type:
            self._forget(node.scope, set(node.outputs).difference(patch.outputs, _outputs(after)))
            proto.output[:], proto.op_type = patch.outputs, patch.op
            self.index_is_stale = True
        for position in reversed(range(len(proto.attribute))):
            attribute = proto.attribute[position]
            if patch.attributes.get(attribute.name) is not attribute:
                del proto.attribute[position]
        proto.attribute.extend(
            _attribute(name, value)
            for name, value in patch.attributes.items()
            if value is not node.attributes.get(name)
        )
        node.refresh()
        if before or after:
            self.replace(node, [*before, proto, *after])

    def replace(self, node: Node, protos: list[NodeProto]) -> None:
        """Let these take the node's place. They have to be in the scope's proto already."""
        self._replacements[node.scope][node] = protos
        self.index_is_stale = True

    def release(self, scope: Scope, names: Iterable[str]) -> None:
        """Values that lost a reader. Those that have none left go at `commit`."""
        self._released += [(scope.home(name), name) for name in names if name]

    def drop_entry(self, scope: Scope, entry: ValueInfoProto) -> None:
        self._dropped_entries[scope][id(entry)] = entry

    def drop_input(self, name: str) -> None:
        self._dropped_inputs.add(name)

    def commit(self) -> Index:
        """Returns the index of the edited model, which is a new one if the structure changed."""
        for scope, replacements in self._replacements.items():
            wanted = [p for node in scope.nodes for p in replacements.get(node, [node.proto])]
            arrange(scope.proto.node, wanted)
        for scope, entries in self._dropped_entries.items():
            arrange(
                scope.proto.value_info, [e for e in scope.proto.value_info if id(e) not in entries]
            )
        index = self.index
        vars(index).pop("uses", None)
        remove(index.model.graph.input, lambda entry: entry.name in self._dropped_inputs)
        if self.index_is_stale:
            index = Index(index.model, index.weights)
        if self._released and self._sweep(index):
            index = Index(index.model, index.weights)
        return index

    def _sweep(self, index: Index) -> bool:
        """Remove what only the replaced inputs needed. Returns whether that took any node."""
        scopes = {id(scope.proto): scope for scope in index.scopes}
        pending = [(scopes.get(id(home.proto)), name) for home, name in self._released if home]
        uses = index.uses.copy()
        gone: dict[Scope, set[str]] = defaultdict(set)
        took_nodes = False
        while pending:
            home, name = pending.pop()
            if not home or uses[home, name] or name in gone[home] or name in home.input_names:
                continue
            node = home.producers.get(name)
            if node is None:
                gone[home].add(name)
            elif _is_removable(node) and not any(uses[home, out] for out in node.outputs):
                gone[home].update(filter(None, node.outputs))
                took_nodes = True
                for read in filter(None, node.inputs):
                    uses[home.home(read), read] -= 1
                    pending.append((home.home(read), read))
        for scope, names in gone.items():
            self._drop(scope, names)
        return took_nodes

    def _drop(self, scope: Scope, names: set[str]) -> None:
        """Remove values, with the nodes that produce them and their annotations."""
        if not names.isdisjoint(scope.producers):
            remove(scope.proto.node, lambda node: not names.isdisjoint(node.output))
        if scope.graph is not None:
            remove(scope.graph.initializer, lambda tensor: tensor.name in names)
            remove(scope.graph.sparse_initializer, lambda tensor: tensor.values.name in names)
        self._forget(scope, names)
        scope.defined -= names
        for name in names:
            scope.initializers.pop(name, None)

    def _forget(self, scope: Scope, names: set[str]) -> None:
        if names:
            remove(scope.proto.value_info, lambda entry: entry.name in names)

    def _operand(self, node: Node, operand: Operand, emitted: list[NodeProto]) -> str:
        if isinstance(operand, str):
            return operand
        scope = node.scope
        if (scope, operand) not in self._stored:  # patches come in the order of their nodes
            suffix = "const" if isinstance(operand, Const) else operand.op.lower()
            name = self.names.fresh(f"{next(filter(None, node.outputs), node.op)}_{suffix}")
            self._stored[scope, operand] = name
            if isinstance(operand, New):
                self._emit(node, operand, name, emitted)
            elif scope.graph is not None and self.index.model.ir_version >= 4:
                scope.initializers[name] = _fill(scope.graph.initializer.add(name=name), operand)
                scope.defined.add(name)
            else:
                self._emit(
                    node, New("Constant", value=_fill(TensorProto(), operand)), name, emitted
                )
        return self._stored[scope, operand]

    def _emit(self, node: Node, new: New, output: str, emitted: list[NodeProto]) -> None:
        inputs = [self._operand(node, operand, emitted) for operand in new.inputs]
        proto = node.scope.proto.node.add(op_type=new.op, input=inputs, output=[output])
        proto.attribute.extend(_attribute(name, value) for name, value in new.attributes.items())
        emitted.append(proto)


def _outputs(protos: list[NodeProto]) -> list[str]:
    return [name for proto in protos for name in proto.output]


def _is_removable(node: Node) -> bool:
    # A custom operator may have effects, and a subgraph may hold one.
    return not node.domain and not node.bodies and node.schema is not None


def _fill(tensor: TensorProto, const: Const) -> TensorProto:
    tensor.data_type = const.dtype
    tensor.dims.extend(const.shape)
    with np.errstate(over="ignore"):  # Clip's float limits become infinite in float16
        tensor.raw_data = np.array(const.values, NUMPY[const.dtype]).tobytes()
    return tensor


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        copy = AttributeProto()
        copy.CopyFrom(value)
        copy.name = name
        return copy
    return helper.make_attribute(name, value)
