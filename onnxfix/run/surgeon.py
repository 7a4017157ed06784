"""Repair a graphsurgeon Graph in place.

The rules run on a proto without weights. Only what they changed is then carried back, so the
caller's references to other nodes and tensors stay valid.
"""

from __future__ import annotations

from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.importers.onnx_importer import OnnxImporter
from onnx_graphsurgeon.ir.tensor import SparseValues

from onnxfix.errors import ModelError
from onnxfix.graph.index import plain_domain
from onnxfix.graph.tensors import is_external, is_large, make_stub
from onnxfix.graph.types import Declared, declared, type_proto

_STUB = "#graphsurgeon:"
_WRAPS = {"sequence_type": ("sequence",), "sparse_tensor_type": ("sparse_tensor",)}
_UNDECLARED = Declared((), 0, None)


class Mirror:
    """A proto of the graph, and which part of it came from which object."""

    def __init__(self, graph: gs.Graph) -> None:
        self.graph = graph
        self.stubs: list[gs.Constant] = []
        self.sources: dict[int, tuple[Any, Any]] = {}  # by id: a proto, kept alive, and its object
        self.tensors: dict[int, dict[str, gs.Tensor]] = {}  # by id of the graph that defines them
        self.model = ModelProto(ir_version=graph.ir_version or onnx.IR_VERSION)
        try:
            self._export_imports(graph, self.model)
            self._export_body(graph, self.model.graph, set())
            for function in graph.functions:
                self._export_function(function, self.model.functions.add())
        except (TypeError, ValueError) as error:
            raise ModelError(f"the graph cannot be expressed in ONNX: {error}") from error

    def _export_imports(self, graph: gs.Graph, proto: ModelProto | FunctionProto) -> None:
        # As in graphsurgeon's export, `opset` wins, and each function's domain is imported.
        proto.opset_import.add(domain="", version=graph.opset)
        proto.opset_import.extend(e for e in graph.import_domains or () if plain_domain(e.domain))
        listed = {entry.domain for entry in proto.opset_import}
        for domain in sorted({function.domain for function in graph.functions} - listed):
            proto.opset_import.add(domain=domain, version=1)

    def _export_function(self, function: gs.Function, proto: FunctionProto) -> None:
        proto.name, proto.domain = function.name, function.domain or ""
        defaults = {name: value for name, value in function.attrs.items() if value is not None}
        proto.attribute.extend(name for name in function.attrs if name not in defaults)
        proto.attribute_proto.extend(OnnxExporter.export_attributes(defaults))
        self._export_imports(function, proto)
        self._export_body(function, proto, set())

    def _export_body(
        self, graph: gs.Graph, proto: GraphProto | FunctionProto, outer: set[int]
    ) -> None:
        self.sources[id(proto)] = proto, graph
        made = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
        read = [*(tensor for node in graph.nodes for tensor in node.inputs), *graph.outputs]
        own = {id(tensor): tensor for tensor in made if tensor.name}
        own |= {id(t): t for t in read if isinstance(t, gs.Constant) and id(t) not in outer}
        self.tensors[id(graph)] = {tensor.name: tensor for tensor in own.values()}
        for tensor in own.values():
            if self.tensors[id(graph)][tensor.name] is not tensor:
                raise ModelError(
                    f"several tensors are called '{tensor.name}'; give each its own name"
                )
        constants = [tensor for tensor in own.values() if isinstance(tensor, gs.Constant)]
        if isinstance(proto, FunctionProto):
            proto.input.extend(tensor.name for tensor in graph.inputs)
            proto.output.extend(tensor.name for tensor in graph.outputs)
            for tensor in constants:
                holder = proto.node.add(op_type="Constant", output=[tensor.name])
                self.sources[id(holder)] = holder, None
                self._export_constant(tensor, holder.attribute.add(name="value", type="TENSOR").t)
        else:
            self._export_values(graph, proto, list(own.values()), constants)
        visible = outer | own.keys() if any(node.attrs for node in graph.nodes) else outer
        for node in graph.nodes:
            self._export_node(node, proto.node.add(op_type=node.op), visible)

    def _export_values(
        self, graph: gs.Graph, proto: GraphProto, own: list[Any], constants: list[Any]
    ) -> None:
        proto.name = graph.name or ""
        ends = set(map(id, (*graph.inputs, *graph.outputs)))
        inner = [
            t
            for t in own
            if id(t) not in ends and isinstance(t, gs.Variable) and _kind(t) != _UNDECLARED
        ]
        for field, tensors in (
            (proto.input, graph.inputs),
            (proto.output, graph.outputs),
            (proto.value_info, inner),
        ):
            for tensor in tensors:
                kind = _kind(tensor)
                field.add(name=tensor.name, type=None if kind == _UNDECLARED else type_proto(kind))
        for tensor in constants:
            if isinstance(tensor._values, SparseValues):
                proto.sparse_initializer.append(tensor._values.tensor)
            else:
                self._export_constant(tensor, proto.initializer.add())

    def _export_constant(self, constant: gs.Constant, proto: TensorProto) -> None:
        dtype, lazy = (
            dtype_to_onnx(constant.export_dtype),
            getattr(constant._values, "tensor", None),
        )
        if is_large(dtype, constant.shape) or (lazy is not None and is_external(lazy)):
            make_stub(proto, dtype, constant.shape, f"{_STUB}{len(self.stubs)}")
            self.stubs.append(constant)
        else:
            proto.CopyFrom(OnnxExporter.export_tensor_proto(constant))
        proto.name = constant.name

    def _export_node(self, node: gs.Node, proto: NodeProto, visible: set[int]) -> None:
        proto.name, proto.domain = node.name or "", node.domain or ""
        proto.input.extend([tensor.name for tensor in node.inputs])
        proto.output.extend([tensor.name for tensor in node.outputs])
        self.sources[id(proto)] = proto, node
        for name, value in node.attrs.items():
            attribute = proto.attribute.add(name=name)
            self.sources[id(attribute)] = attribute, value
            if isinstance(value, gs.Graph):
                attribute.type = AttributeProto.GRAPH
                self._export_body(value, attribute.g, visible)
            elif isinstance(value, gs.Constant):
                attribute.type = AttributeProto.TENSOR
                self._export_constant(value, attribute.t)
            elif isinstance(value, list) and not value:
                attribute.type = AttributeProto.INTS
            else:
                attribute.CopyFrom(OnnxExporter.export_attributes({name: value})[0])

    def carry_back(self) -> None:
        if self.graph.ir_version is not None or self.model.ir_version != onnx.IR_VERSION:
            self.graph.ir_version = self.model.ir_version
        roots: list[tuple[Any, Any]] = [(self.model, self.model.graph)]
        for importer, body in roots + [(function, function) for function in self.model.functions]:
            graph = self._sync_body(body, {})
            graph.import_domains = importer.opset_import[:]
            opset = next((e.version for e in importer.opset_import if not e.domain), graph.opset)
            for each in (graph, *graph.subgraphs(recursive=True)):
                each.opset = opset

    def _source(self, proto: Any) -> Any:
        return self.sources.get(id(proto), (None, None))[1]

    def _sync_body(self, proto: Any, outer: dict[str, gs.Tensor]) -> gs.Graph:
        graph = self._source(proto)
        if graph is None:  # a copy, as inside a branch that replaced its If
            graph = gs.Graph(name=proto.name)
        old = self.tensors.get(id(graph), {})
        is_graph = isinstance(proto, GraphProto)
        inputs, outputs = (
            [e.name for e in side] if is_graph else side[:] for side in (proto.input, proto.output)
        )
        own = {}
        for name in (*inputs, *(name for node in proto.node for name in node.output if name)):
            own[name] = old[name] if name in old else gs.Variable(name)
        for tensor in proto.initializer if is_graph else ():
            own[tensor.name] = old[tensor.name] if tensor.name in old else self._constant(tensor)
        for sparse in proto.sparse_initializer if is_graph else ():
            own[sparse.values.name] = OnnxImporter.import_tensor(sparse)
        visible = outer | own
        holders = {
            id(node)
            for node in proto.node
            if id(node) in self.sources and self._source(node) is None
        }
        nodes = [self._sync_node(node, visible) for node in proto.node if id(node) not in holders]
        kept = set(map(id, nodes))
        _disconnect([node for node in graph.nodes if id(node) not in kept])
        graph.nodes[:] = nodes
        graph.inputs[:], graph.outputs[:] = (
            [visible[name] for name in side] for side in (inputs, outputs)
        )
        if is_graph:
            graph.name = proto.name
            for entry in (*proto.value_info, *proto.input, *proto.output):
                _sync_type(visible.get(entry.name), entry)
        return graph

    def _constant(self, proto: TensorProto) -> gs.Constant:
        location = proto.external_data[0].value if proto.external_data else ""
        if not location.startswith(_STUB):
            return OnnxImporter.import_tensor(TensorProto.FromString(proto.SerializeToString()))
        constant = self.stubs[int(location.removeprefix(_STUB))]
        constant.name = proto.name
        return constant

    def _sync_node(self, proto: NodeProto, visible: dict[str, gs.Tensor]) -> gs.Node:
        node = self._source(proto)
        if node is None:
            node = gs.Node(proto.op_type)
        node.op = proto.op_type
        if (node.name or "", node.domain or "") != (proto.name, proto.domain):
            node.name, node.domain = proto.name, proto.domain or None
        for tensors, names in ((node.inputs, proto.input[:]), (node.outputs, proto.output[:])):
            if len(tensors) != len(names) or any(
                (n and t is not visible[n]) or t.name != n
                for t, n in zip(tensors, names, strict=True)
            ):
                tensors.clear()
                tensors.extend([visible[name] if name else gs.Variable.empty() for name in names])
        attributes = {a.name: self._sync_attribute(a, visible) for a in proto.attribute}
        node.attrs.clear()
        node.attrs.update(attributes)
        return node

    def _sync_attribute(self, attribute: AttributeProto, visible: dict[str, gs.Tensor]) -> Any:
        if attribute.HasField("g"):
            return self._sync_body(attribute.g, visible)
        if id(attribute) in self.sources:
            return self._source(attribute)
        if attribute.HasField("t"):
            return self._constant(attribute.t)
        return OnnxImporter.import_attributes([attribute], {}, {}, 0, None).get(attribute.name)


def _disconnect(nodes: list[gs.Node]) -> None:
    for node in nodes:
        node.inputs.clear()
        node.outputs.clear()
        for value in node.attrs.values():
            if isinstance(value, gs.Graph):
                _disconnect(value.nodes)


def _kind(tensor: gs.Tensor) -> Declared:
    dims = (
        None
        if tensor.shape is None
        else tuple(d if d is None or isinstance(d, str) else int(d) for d in tensor.shape)
    )
    dtype = 0 if tensor.dtype is None else dtype_to_onnx(tensor.dtype)
    return Declared(_WRAPS.get(getattr(tensor, "type", ""), ()), dtype, dims)


def _sync_type(tensor: gs.Tensor | None, entry: onnx.ValueInfoProto) -> None:
    if isinstance(tensor, gs.Variable) and (kind := declared(entry.type)) != _kind(tensor):
        if kind.dtype:
            imported = OnnxImporter.import_tensor(entry)
            tensor.dtype, tensor.type = imported.dtype, imported.type
        tensor.shape = None if kind.dims is None else list(kind.dims)
