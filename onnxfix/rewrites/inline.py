"""Writing a body where its caller stands: a branch, a function or one turn of a loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto

from onnxfix.graph.index import plain_domain
from onnxfix.graph.names import nested_nodes
from onnxfix.graph.patch import MisfitError, Patch, Value, as_attribute, as_proto
from onnxfix.graph.schemas import history
from onnxfix.graph.tensors import constant_tensor
from onnxfix.graph.types import Declared, type_proto
from onnxfix.rewrites.convert import is_alike
from onnxfix.rewrites.legality import proto_fits
from onnxfix.rewrites.meanings import MEANINGS
from onnxfix.shapes.control import taken_branch

if TYPE_CHECKING:
    from onnxfix.rewrites.builder import Builder

Results = list[Value | None]


class Body:
    """A graph or function that can be inlined any number of times. Its constants are stored once.

    The model's own nodes are copied as they are, and judged in the next round. Those of a schema
    are `fitted` like any that a rewrite writes.
    """

    def __init__(
        self,
        op: Builder,
        proto: GraphProto | FunctionProto,
        outer: Mapping[str, Value | None] | None = None,
        opsets: Mapping[str, int] | None = None,
        fitted: bool = False,
    ) -> None:
        self.op, self.proto, self.fitted = op, proto, fitted
        self.opsets = opsets or op.scope.opsets
        self.constants: dict[str, Value | None] = dict(outer or {})
        self.arguments: Mapping[str, Any] | None = None  # a function's attributes
        if isinstance(proto, FunctionProto):
            self.inputs, self.outputs = proto.input[:], proto.output[:]
            self.opsets = {plain_domain(e.domain): e.version for e in proto.opset_import}
            return
        if proto.sparse_initializer or proto.quantization_annotation:
            raise MisfitError("its body has sparse initializers or quantization annotations")
        self.inputs = [entry.name for entry in proto.input]
        self.outputs = [entry.name for entry in proto.output]
        self.constants.update({t.name: self._stored(t, t.name) for t in proto.initializer})

    def inline(self, inputs: Sequence[Value | None] = ()) -> Results:
        values = self.constants | dict.fromkeys(self.inputs)
        values.update(zip(self.inputs, inputs, strict=False))
        for node in self.proto.node:
            is_stored = node.op_type == "Constant" and node.output[0] in self.constants
            if not is_stored:
                values.update(zip(node.output, self._write(node, values), strict=False))
        return [self._read(name, values) for name in self.outputs]

    def _read(self, name: str, values: dict[str, Value | None]) -> Value | None:
        if not name:
            return None
        return values[name] if name in values else self.op.value(name)

    def _write(self, node: NodeProto, values: dict[str, Value | None]) -> Results:
        domain, inputs = plain_domain(node.domain), [self._read(n, values) for n in node.input]
        attributes = self._bound(node)
        patch = Patch(self.op, node.op_type, domain, self.opsets.get(domain, 1), inputs, attributes)
        if patch.op == "Constant" and (constant := self._constant(node, attributes)):
            return [constant]
        if self.fitted and patch.op == "Identity":
            return inputs
        if patch.op == "If" and (branch := taken_branch(patch.fact())):
            return Body(self.op, attributes[branch].g, values, self.opsets, self.fitted).inline()
        patch.template = node
        self._capture(patch, values)
        wanted = list(map(bool, node.output))
        if self.fitted or self.op.version(domain) not in (None, patch.version):
            return self.op.write(patch, wanted)
        self.op.add_outputs(patch, wanted)
        for value, name in zip(patch.outputs, node.output, strict=True):
            if value:
                value.hint = name
        return patch.outputs

    def _constant(self, node: NodeProto, attributes: dict[str, Any]) -> Value | None:
        tensors = [constant_tensor(*item) for item in attributes.items()]
        if len(tensors) != 1 or tensors[0] is None:
            return None
        name = node.output[0]
        self.constants[name] = self._stored(tensors[0], "" if self.fitted else name)
        return self.constants[name]

    def _stored(self, tensor: TensorProto, hint: str) -> Value:
        """All calls of a function in one scope share its weights."""
        key = Body, self.op.scope, id(tensor)  # the value keeps the tensor, and so its id
        value: Value = self.op.memo.get(key) or self.op.stored(tensor, hint)
        self.op.memo[key] = value
        return value

    def _bound(self, node: NodeProto) -> dict[str, Any]:
        """Its attributes, with the call's in place of references, also within its subgraphs."""
        if self.arguments is None:
            return {attribute.name: attribute for attribute in node.attribute}
        bound = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                bound[attribute.name] = self._bound_within(attribute)
            elif attribute.ref_attr_name in self.arguments:
                argument = self.arguments[attribute.ref_attr_name]
                bound[attribute.name] = as_attribute(attribute.name, argument)
        return bound

    def _bound_within(self, attribute: Any) -> Any:
        if not attribute.HasField("g"):
            return attribute
        attribute = copy(attribute)
        for node in attribute.g.node:
            bound = list(map(copy, self._bound(node).values()))
            del node.attribute[:]
            node.attribute.extend(bound)
        return attribute

    def _capture(self, patch: Patch, values: dict[str, Value | None]) -> None:
        assert patch.template is not None
        for node in nested_nodes(patch.template):
            domain = plain_domain(node.domain)
            old = self.opsets.get(domain, 1)
            new = self.op.version(domain) or old
            if not is_alike(domain, node.op_type, old, new) and not _carries_over(node, new):
                raise MisfitError(f"its body nests a {node.op_type} of opset {old}")
            patch.captures.update({name: values[name] for name in node.input if name in values})


def _carries_over(node: NodeProto, version: int) -> bool:
    """Whether the node means the same in that opset as in any where it has this form."""
    return node.op_type not in MEANINGS and proto_fits(node, version)


def inline_function(patch: Patch) -> Results | None:
    """The body of the local function that the node calls, if it calls one."""
    function = patch.callee.proto if patch.callee else None
    return _inline_call(patch, function, False) if isinstance(function, FunctionProto) else None


def _inline_call(patch: Patch, function: FunctionProto, fitted: bool) -> Results:
    body = Body(patch.builder, function, fitted=fitted)
    defaults: dict[str, Any] = {default.name: default for default in function.attribute_proto}
    if patch.schema:
        defaults |= patch.schema.defaults
    if not defaults.keys().isdisjoint(patch.references):
        patch.require_own_attributes()  # a caller that leaves one out would not get the default
    body.arguments = defaults | patch.attributes
    return body.inline(patch.inputs)


def has_schema_body(op: str) -> bool:
    domain, _, op_type = op.rpartition(".")
    schemas = [schema.onnx for schema in history(domain, op_type)]
    return any(s.has_function or s.has_context_dependent_function for s in schemas)


def inline_schema_body(patch: Patch) -> Results | None:
    """The node as ONNX defines it, if it is defined by a function."""
    schema = patch.schema and patch.schema.onnx
    if schema and schema.has_function:
        serialized = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    elif schema and schema.has_context_dependent_function:
        patch.require_own_attributes()  # the body is made for their values
        serialized = schema.get_context_dependent_function_with_opset_version(
            min(schema.context_dependent_function_opset_versions),
            as_proto(patch, list(map(bool, patch.outputs))).SerializeToString(),
            [_type(value).SerializeToString() for value in patch.inputs],
        )
    else:
        return None
    if not serialized:
        raise MisfitError("ONNX's definition of it does not cover this form")
    return _inline_call(patch, FunctionProto.FromString(serialized), fitted=True)


def _type(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = value.fact.shape
    dims = None if shape is None else tuple(d if isinstance(d, int) else None for d in shape)
    return type_proto(Declared(value.fact.wrap, value.dtype, dims))
