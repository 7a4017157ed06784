"""Writing patches into one scope."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxfix.graph.dtypes import FLOATS
from onnxfix.graph.fields import arrange, remove
from onnxfix.graph.index import Node, Scope, plain_domain
from onnxfix.graph.names import Names, nested_nodes, rename, subgraphs
from onnxfix.graph.patch import Patch, Value, as_attribute


class Insertion:
    def __init__(self, scope: Scope, names: Names, node_names: Names) -> None:
        self.scope, self.names, self.node_names = scope, names, node_names
        self.imports: dict[str, int] = {}  # that the new nodes need
        self._successors: dict[Node, list[NodeProto]] = {}
        self._named: dict[Value, str] = {}
        self._written: set[Patch] = set()
        self._constants: dict[bytes, str] = {}
        self._forwarded: dict[str, str] = {}  # outputs whose readers now read another value
        self._forgotten: set[str] = set()
        self._outputs = set(scope.outputs)
        self._pinned = self._outputs.union(scope.index.named_elsewhere(scope))
        self._protos: list[NodeProto] = []  # of the patch at hand
        self._base = ""  # and what its new values are named after

    @property
    def adds_or_removes(self) -> bool:
        return bool(self._successors)

    def apply(self, patch: Patch, node: Node) -> None:
        self._protos, self._base = [], next(filter(None, node.outputs), node.op)
        outputs = node.outputs
        if patch.replacement is None:
            self._write_all([patch], node)
            self._forgotten.update(set(outputs).difference(node.outputs))
        else:
            self._replace(node, patch.replacement)
        is_in_place = len(self._protos) == 1 and self._protos[0] is node.proto
        if not is_in_place or outputs != node.outputs:
            self._successors[node] = self._protos

    def finish(self) -> None:
        body = self.scope.proto
        if self._successors:
            successors = (self._successors.get(node, [node.proto]) for node in self.scope.nodes)
            arrange(body.node, [proto for protos in successors for proto in protos])
        if gone := self._forgotten.union(self._forwarded):
            remove(body.value_info, lambda entry: entry.name in gone)
        if self._forwarded:
            for old in (name for name in self.scope.producers if name in self._forwarded):
                new = self._forwarded[old]  # in this order, a chain is resolved from its start
                self._forwarded[old] = self._forwarded.get(new, new)
            rename(body, self._forwarded)

    def _replace(self, node: Node, values: list[Value | None]) -> None:
        for body in node.bodies:  # so that what is inlined can keep its names
            for inner in body.family():
                self.names.free(inner.defined)
                self.node_names.free(each.proto.name for each in inner.nodes)
        given = {name: value for name, value in zip(node.outputs, values, strict=False) if name}
        self._forgotten.update(name for name in node.outputs if given.get(name) is None)
        copies = {}
        for name, value in given.items():
            if value is None:
                continue
            if value.name or value in self._named:
                copies[name] = value
            elif value.source:
                self._named[value] = name
            else:
                self._store(value, name)
                if value.hint:  # a weight of an inlined body, which its nodes may read too
                    self._named[value] = name
        self._write_all(_sources(given.values()), node)
        for name, value in copies.items():
            self._copy(self._name(value), name)

    def _copy(self, source: str, name: str) -> None:
        if name in self._pinned:
            self._add(op_type="Identity", input=[source], output=[name])
        else:
            self._forwarded[name] = source

    def _write_all(self, last: Iterable[Patch], node: Node) -> None:
        patches = list(self._in_order(last))
        # The last heir stays the same proto, with its name, metadata and unknown fields.
        heirs = [p for p in patches if p.node is node or (p.op == node.op and not p.template)]
        for patch in patches:
            inputs = [self._name(value) for value in patch.inputs]
            captures = {name: self._name(value) for name, value in patch.captures.items()}
            is_heir = bool(heirs) and patch is heirs[-1]
            proto = node.proto if is_heir else self._new_proto(patch, node)
            self._protos.append(proto)
            proto.op_type, proto.input[:] = patch.op_type, inputs
            proto.output[:] = [self._name(value) for value in patch.outputs]
            _set_attributes(proto, node.proto if is_heir else patch.template, patch)
            if is_heir:
                node.refresh()
                continue
            for subgraph in subgraphs(proto):
                rename(subgraph, captures, self.names.fresh, self.names.fresh)

    def _in_order(self, last: Iterable[Patch]) -> Iterator[Patch]:
        """Each after its sources. An unrolled loop is too deep for recursion."""
        stack = [(patch, False) for patch in reversed(list(last))]
        while stack:
            patch, is_ready = stack.pop()
            if is_ready:
                yield patch
            elif patch not in self._written:
                self._written.add(patch)
                sources = _sources([*patch.inputs, *patch.captures.values()])
                stack += [(patch, True), *((source, False) for source in reversed(sources))]

    def _new_proto(self, patch: Patch, node: Node) -> NodeProto:
        proto: NodeProto = self.scope.proto.node.add()
        if patch.template:
            proto.CopyFrom(patch.template)
        if name := proto.name or (node.proto.name and f"{node.proto.name}_{patch.op_type}"):
            proto.name = self.node_names.fresh(name)
        if patch.domain:
            proto.domain = patch.domain
        if patch.domain not in self.scope.opsets:
            self.imports[patch.domain] = patch.version
        for domain in {plain_domain(inner.domain) for inner in nested_nodes(proto)}:
            if domain not in self.scope.opsets:
                self.imports[domain] = self.scope.index.imported(domain) or 1
        return proto

    def _add(self, **fields: object) -> NodeProto:
        self._protos.append(self.scope.proto.node.add(**fields))
        return self._protos[-1]

    def _name(self, value: Value | None) -> str:
        if value is None:
            return ""
        if value.name:
            return value.name
        if value not in self._named and value.source:
            # Not in lower case, as QNN makes up such names itself.
            base = value.hint or f"{self._base}_{value.source.op_type}"
            self._named[value] = self.names.fresh(base)
        elif value not in self._named:
            self._named[value] = self._stored_once(value)
        return self._named[value]

    def _stored_once(self, value: Value) -> str:
        assert value.tensor is not None
        if value.hint:
            return self._store(value, self.names.fresh(value.hint))
        key = value.tensor.SerializeToString()
        if key not in self._constants:
            self._constants[key] = self._store(value, self.names.fresh(f"{self._base}_const"))
        return self._constants[key]

    def _store(self, value: Value, name: str) -> str:
        assert value.tensor is not None
        scope = self.scope
        has_node = value.tensor.data_type in FLOATS or (value.builder.version() or 0) >= 9
        wants_node = has_node and name in self._outputs  # as compilers do
        # IR 3 would want an initializer among the inputs.
        if scope.graph is not None and scope.index.model.ir_version >= 4 and not wants_node:
            tensor = scope.initializers[name] = scope.graph.initializer.add()
            tensor.CopyFrom(value.tensor)
            tensor.name = name
            scope.defined.add(name)
        elif has_node:
            self._add_constant(value.tensor, name)
        else:  # before opset 9, a Constant holds only floats
            wide = self.names.fresh(f"{name}_double")
            self._add_constant(numpy_helper.from_array(np.asarray(value.array(), "f8")), wide)
            to = helper.make_attribute("to", value.tensor.data_type)
            self._add(op_type="Cast", input=[wide], output=[name], attribute=[to])
        return name

    def _add_constant(self, tensor: TensorProto, name: str) -> None:
        value = helper.make_attribute("value", tensor)
        value.t.name = name
        self._add(op_type="Constant", output=[name], attribute=[value])


def _sources(values: Iterable[Value | None]) -> list[Patch]:
    return [value.source for value in values if value and value.source]


def _set_attributes(proto: NodeProto, origin: NodeProto | None, patch: Patch) -> None:
    """Those that `proto` has from `origin`, and the patch still wants, stay where they are."""
    kept = [patch.attributes.get(old.name) is old for old in origin.attribute] if origin else []
    for position in reversed(range(len(kept))):
        if not kept[position]:
            del proto.attribute[position]
    present = {attribute.name for attribute in proto.attribute}
    proto.attribute.extend(
        as_attribute(name, value) for name, value in patch.attributes.items() if name not in present
    )
