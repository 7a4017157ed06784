"""A graphsurgeon Graph as input.

The rules run on a proto without weights. Only what they changed is then carried back, so the
caller's references to other nodes and tensors stay valid. The library has no public way to tell a
sparse or unloaded constant, so this uses `_values`, and pyproject.toml bounds its version.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter, dtype_to_onnx
from onnx_graphsurgeon.ir.tensor import SparseValues

from onnxfix.errors import ModelError, UsageError
from onnxfix.graph.tensors import is_external, is_large
from onnxfix.graph.types import Declared, type_proto
from onnxfix.graph.weights import Payload, Weights

_WRAPS = {"sequence_type": ("sequence",), "sparse_tensor_type": ("sparse_tensor",)}
_UNDECLARED = Declared((), 0, None)


@dataclass(eq=False)
class InConstant(Payload):
    constant: gs.Constant  # a shallow copy, which stays as it is while the graph changes
    is_outside: bool = False

    def load(self, stub: TensorProto) -> TensorProto:
        tensor: TensorProto = OnnxExporter.export_tensor_proto(self.constant)
        return tensor


class GraphMirror:
    """A proto of the graph, and which part of it came from which object."""

    def __init__(self, graph: Any) -> None:
        if not isinstance(graph, gs.Graph):
            kind = type(graph).__name__
            raise UsageError(
                f"expected a ModelProto or a graphsurgeon Graph, not {kind}; for files use fix_file"
            )
        self.graph, self.weights = graph, Weights()
        self.sources: dict[int, tuple[Any, Any]] = {}  # by id: a proto, kept alive, and its object
        self.tensors: dict[int, dict[str, gs.Tensor]] = {}  # by id of the graph that defines them
        self.exported: dict[int, bytes] = {}  # by id: each attribute and initializer as it began
        self.model = ModelProto(ir_version=graph.ir_version or onnx.IR_VERSION)
        try:
            _export_imports(graph, self.model)
            self._export_body(graph, self.model.graph, set())
            for function in graph.functions:
                self._export_function(function, self.model.functions.add())
        except (TypeError, ValueError) as error:
            raise ModelError(f"the graph cannot be expressed in ONNX: {error}") from error

    def carry_back(self) -> None:
        from onnxfix.run.surgeon_edits import Carrier

        Carrier(self).carry_back()

    def _note(self, proto: Any, source: Any) -> None:
        self.sources[id(proto)] = proto, source
        self.exported[id(proto)] = proto.SerializeToString()

    def _export_function(self, function: gs.Function, proto: FunctionProto) -> None:
        proto.name, proto.domain = function.name, function.domain or ""
        defaults = {name: value for name, value in function.attrs.items() if value is not None}
        proto.attribute.extend(name for name in function.attrs if name not in defaults)
        proto.attribute_proto.extend(OnnxExporter.export_attributes(defaults))
        _export_imports(function, proto)
        self._export_body(function, proto, set())

    def _export_body(
        self, graph: gs.Graph, proto: GraphProto | FunctionProto, outer: set[int]
    ) -> None:
        self.sources[id(proto)] = proto, graph
        own = self.tensors[id(graph)] = _own_tensors(graph, outer)
        constants = [tensor for tensor in own.values() if isinstance(tensor, gs.Constant)]
        if isinstance(proto, FunctionProto):
            proto.input.extend(tensor.name for tensor in graph.inputs)
            proto.output.extend(tensor.name for tensor in graph.outputs)
            for tensor in constants:  # a function has no initializers
                holder = proto.node.add(op_type="Constant", output=[tensor.name])
                self._export_constant(tensor, holder.attribute.add(name="value", type="TENSOR").t)
                self._note(holder, tensor)
        else:
            _export_types(graph, proto, own)
            for tensor in constants:
                self._export_initializer(tensor, proto)
        visible = outer.union(map(id, own.values()))
        for node in graph.nodes:
            self._export_node(node, proto.node.add(op_type=node.op), visible)

    def _export_initializer(self, constant: gs.Constant, graph: GraphProto) -> None:
        if isinstance(constant._values, SparseValues):
            graph.sparse_initializer.append(constant._values.tensor)
        else:
            proto = graph.initializer.add()
            self._export_constant(constant, proto)
            self._note(proto, constant)

    def _export_constant(self, constant: gs.Constant, proto: TensorProto) -> None:
        dtype, lazy = (
            dtype_to_onnx(constant.export_dtype),
            getattr(constant._values, "tensor", None),
        )
        is_outside = lazy is not None and is_external(lazy)
        if is_outside or is_large(dtype, constant.shape):
            proto.data_type, proto.dims[:] = dtype, constant.shape
            self.weights.hold(proto, InConstant(constant.copy(), is_outside))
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
            if isinstance(value, gs.Graph):
                attribute.type = AttributeProto.GRAPH
                self._export_body(value, attribute.g, visible)
                continue
            if isinstance(value, gs.Constant):
                attribute.type = AttributeProto.TENSOR
                self._export_constant(value, attribute.t)
            elif isinstance(value, list) and not value:
                attribute.type = AttributeProto.INTS
            else:
                attribute.CopyFrom(OnnxExporter.export_attributes({name: value})[0])
            self._note(attribute, value)


def _export_imports(graph: gs.Graph, proto: ModelProto | FunctionProto) -> None:
    """As graphsurgeon would: `opset` counts only without `import_domains`; other domains get 1."""
    if graph.import_domains is None:
        proto.opset_import.add(domain="", version=graph.opset)
    else:
        proto.opset_import.extend(graph.import_domains)
    used = {n.domain for body in (graph, *graph.subgraphs(recursive=True)) for n in body.nodes}
    for domain in sorted(used - {entry.domain for entry in proto.opset_import} - {None, ""}):
        proto.opset_import.add(domain=domain, version=1)


def _own_tensors(graph: gs.Graph, outer: set[int]) -> dict[str, gs.Tensor]:
    made = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    read = [*(tensor for node in graph.nodes for tensor in node.inputs), *graph.outputs]
    constants = [t for t in read if isinstance(t, gs.Constant) and id(t) not in outer]
    own: dict[str, gs.Tensor] = {}
    for tensor in [tensor for tensor in made if tensor.name] + constants:
        if own.setdefault(tensor.name, tensor) is not tensor:
            raise ModelError(f"several tensors are called '{tensor.name}'; give each its own name")
    return own


def _export_types(graph: gs.Graph, proto: GraphProto, own: dict[str, gs.Tensor]) -> None:
    proto.name = graph.name or ""
    ends = set(map(id, (*graph.inputs, *graph.outputs)))
    inner = [t for t in own.values() if id(t) not in ends and isinstance(t, gs.Variable)]
    for field, tensors in ((proto.input, graph.inputs), (proto.output, graph.outputs)):
        for tensor in tensors:
            kind = kind_of(tensor)
            field.add(name=tensor.name, type=None if kind == _UNDECLARED else type_proto(kind))
    for tensor in inner:
        if (kind := kind_of(tensor)) != _UNDECLARED:
            proto.value_info.add(name=tensor.name, type=type_proto(kind))


def kind_of(tensor: gs.Tensor) -> Declared:
    dims = None
    if tensor.shape is not None:
        dims = tuple(d if isinstance(d, str | None) else int(d) for d in tensor.shape)
    dtype = 0 if tensor.dtype is None else dtype_to_onnx(tensor.dtype)
    return Declared(_WRAPS.get(getattr(tensor, "type", ""), ()), dtype, dims)
