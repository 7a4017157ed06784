"""Carry the edits of a mirror's proto back into the caller's graphsurgeon Graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter

from onnxfix.graph.types import declared
from onnxfix.run.surgeon import GraphMirror, InConstant, kind_of

Tensors = dict[str, gs.Tensor]


class Carrier:
    def __init__(self, mirror: GraphMirror) -> None:
        self.mirror = mirror

    def carry_back(self) -> None:
        graph, model = self.mirror.graph, self.mirror.model
        if graph.ir_version is not None or model.ir_version != onnx.IR_VERSION:
            graph.ir_version = model.ir_version
        functions = list(map(self._function, model.functions))
        self._body(model.graph, graph, {})
        _set_imports(graph, model.opset_import[:])
        graph.functions = functions

    def _source(self, proto: Any) -> Any:
        return self.mirror.sources.get(id(proto), (None, None))[1]

    def _is_untouched(self, proto: Any) -> bool:
        return bool(self.mirror.exported.get(id(proto)) == proto.SerializeToString())

    def _function(self, proto: FunctionProto) -> gs.Function:
        function = self._source(proto)
        if function is None:
            defaults = {a.name: self._attribute(a, {}) for a in proto.attribute_proto}
            function = gs.Function(proto.name, attrs=dict.fromkeys(proto.attribute) | defaults)
        if (function.name, function.domain or "") != (proto.name, proto.domain):
            function.name, function.domain = proto.name, proto.domain
        self._body(proto, function, {})
        _set_imports(function, proto.opset_import[:])
        return function

    def _body(self, proto: GraphProto | FunctionProto, graph: gs.Graph, outer: Tensors) -> None:
        old = self.mirror.tensors.get(id(graph), {})
        own, nodes = self._constants(proto, old)
        inputs, outputs = _names(proto.input), _names(proto.output)
        for name in (*inputs, *(name for node in nodes for name in node.output)):
            if name and name not in own:
                own[name] = _variable(name, old.get(name))
        visible = outer | own
        updated = [self._node(node, visible) for node in nodes]
        kept = set(map(id, updated))
        _disconnect([node for node in graph.nodes if id(node) not in kept])
        graph.nodes[:] = updated
        graph.inputs[:] = [visible[name] for name in inputs]
        graph.outputs[:] = [_named(name, visible) for name in outputs]
        if isinstance(proto, GraphProto):
            graph.name = proto.name
            _set_types(proto, own, visible)

    def _constants(self, proto: Any, old: Tensors) -> tuple[Tensors, list[NodeProto]]:
        """The constants of a body, and its nodes without those that only stand for one."""
        own, nodes = {}, []
        for node in proto.node:
            if isinstance(source := self._source(node), gs.Constant) and self._is_untouched(node):
                own[source.name] = source
            else:
                nodes.append(node)
        if isinstance(proto, GraphProto):
            for tensor in proto.initializer:
                own[tensor.name] = self._initializer(tensor, old.get(tensor.name))
            for sparse in proto.sparse_initializer:
                own[sparse.values.name] = OnnxImporter.import_tensor(sparse)
        return own, nodes

    def _initializer(self, proto: TensorProto, old: gs.Tensor | None) -> gs.Constant:
        if old is not None and self._source(proto) is old and self._is_untouched(proto):
            return old
        new = self._constant(proto)
        if old is None:
            return new
        old.to_constant(new._values, export_dtype=new._export_dtype)
        return old

    def _constant(self, proto: TensorProto) -> gs.Constant:
        weights = self.mirror.weights
        payload = weights.payload(proto)
        # Arrays can be shared. An unloaded constant cannot: its export renames its proto.
        if isinstance(payload, InConstant) and isinstance(payload.constant._values, np.ndarray):
            constant = payload.constant.copy()
            constant.values = constant.values.reshape(proto.dims[:])
        else:
            own = TensorProto()
            own.CopyFrom(weights.whole(proto))
            constant = OnnxImporter.import_tensor(own)
        constant.name = proto.name
        return constant

    def _node(self, proto: NodeProto, visible: Tensors) -> gs.Node:
        node = self._source(proto)
        if not isinstance(node, gs.Node):
            node = gs.Node(proto.op_type)
        node.op = proto.op_type
        if (node.name or "", node.domain or "") != (proto.name, proto.domain):
            node.name, node.domain = proto.name, proto.domain or None
        _connect(node.inputs, proto.input[:], visible)
        _connect(node.outputs, proto.output[:], visible)
        attributes = {a.name: self._attribute(a, visible) for a in proto.attribute}
        node.attrs.clear()
        node.attrs.update(attributes)
        return node

    def _attribute(self, attribute: AttributeProto, visible: Tensors) -> Any:
        if attribute.HasField("g"):
            graph = self._source(attribute.g)
            if graph is None:  # a copy, as inside a branch that replaced its If
                graph = gs.Graph(name=attribute.g.name)
            self._body(attribute.g, graph, visible)
            return graph
        if self._is_untouched(attribute):
            return self._source(attribute)
        if attribute.HasField("t") and not attribute.ref_attr_name:
            return self._constant(attribute.t)
        return OnnxImporter.import_attributes([attribute], {}, {}, 0, None).get(attribute.name)


def _names(entries: Any) -> list[str]:
    return [entry.name if isinstance(entry, ValueInfoProto) else entry for entry in entries]


def _variable(name: str, old: gs.Tensor | None) -> gs.Variable:
    if isinstance(old, gs.Constant):
        return old.to_variable(shape=list(old.shape))
    return gs.Variable(name) if old is None else old


def _named(name: str, visible: Tensors) -> gs.Tensor:
    """A faulty model may read what nothing defines."""
    if name and name not in visible:
        visible[name] = gs.Variable(name)
    return visible[name] if name else gs.Variable.empty()


def _connect(tensors: list[gs.Tensor], names: list[str], visible: Tensors) -> None:
    is_same = [tensor.name for tensor in tensors] == names and all(
        tensor is visible.get(tensor.name, tensor) for tensor in tensors
    )
    if not is_same:
        tensors.clear()
        tensors.extend([_named(name, visible) for name in names])


def _disconnect(nodes: list[gs.Node]) -> None:
    for node in nodes:
        node.inputs.clear()
        node.outputs.clear()
        for value in node.attrs.values():
            if isinstance(value, gs.Graph):
                _disconnect(value.nodes)


def _set_imports(graph: gs.Graph, imports: list[onnx.OperatorSetIdProto]) -> None:
    graph.import_domains = imports
    opset = next((entry.version for entry in imports if not entry.domain), graph.opset)
    for each in (graph, *graph.subgraphs(recursive=True)):
        each.opset = opset


def _set_types(proto: GraphProto, own: Tensors, visible: Tensors) -> None:
    entries = {entry.name: entry for entry in (*proto.value_info, *proto.input, *proto.output)}
    for name in own.keys() | entries.keys():
        tensor = visible.get(name)
        if not isinstance(tensor, gs.Variable):
            continue
        if name not in entries:  # its annotation was removed, if it had one
            tensor.dtype = tensor.shape = None
        elif (kind := declared(entries[name].type)) != kind_of(tensor):
            if kind.dtype:
                imported = OnnxImporter.import_tensor(entries[name])
                tensor.dtype, tensor.type = imported.dtype, imported.type
            tensor.shape = None if kind.dims is None else list(kind.dims)
