"""onnx's own inference, one node at a time, for operators that have no rule of ours."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, checker, helper, numpy_helper, shape_inference

from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.types import Declared, DeclaredDim, type_proto
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.facts import UNKNOWN, Fact, type_fact


def infer_with_onnx(call: Call) -> list[Fact]:
    given = {name: fact for name, fact in zip(call.node.inputs, call.inputs, strict=True) if name}
    # onnx's rules read past the end of a shape that is shorter than they expect.
    if not all(fact.dtype and fact.shape is not None for fact in given.values()):
        raise UnprovenError
    dims = (dim for fact in given.values() for dim in fact.shape or ())
    formulas: dict[DeclaredDim, Dim] = {dim.text: dim for dim in dims if isinstance(dim, Expr)}
    # Some of onnx's rules take a name for the number 0, in a check or in a result.
    try:
        inferred = _ask_onnx(call, given)
    except shape_inference.InferenceError as error:
        if formulas:
            raise UnprovenError from error
        shapes = ", ".join(call.describe(at) for at, name in enumerate(call.node.inputs) if name)
        raise ConflictError(f"it cannot take {shapes}: {error}") from error

    def fact_of(proto: TypeProto) -> Fact:
        fact = type_fact(proto, lambda dim: formulas.get(dim) or call.fresh())
        if formulas and fact.shape:
            return fact._replace(shape=tuple(dim or call.fresh() for dim in fact.shape))
        return fact

    return [fact_of(inferred[name]) if name in inferred else UNKNOWN for name in call.node.outputs]


def _ask_onnx(call: Call, given: dict[str, Fact]) -> dict[str, TypeProto]:
    node, schema = call.node, call.node.schema
    if not schema or any(attribute.ref_attr_name for attribute in call.attributes.values()):
        raise UnprovenError
    proto = NodeProto(
        op_type=node.proto.op_type, domain=node.domain, input=node.inputs, output=node.outputs
    )
    for name, attribute in call.attributes.items():
        proto.attribute.add().CopyFrom(attribute)
        proto.attribute[-1].name = name
    types = {name: _type(fact) for name, fact in given.items()}
    data = {name: tensor for name, fact in given.items() if (tensor := _tensor(fact)) is not None}
    opsets = [helper.make_opsetid(node.domain, node.version)]
    try:
        return shape_inference.infer_node_outputs(schema.onnx, proto, types, data, None, opsets)
    except (checker.ValidationError, RuntimeError, ValueError, IndexError) as error:
        raise UnprovenError from error


def _type(fact: Fact) -> TypeProto:
    dims = tuple(dim if isinstance(dim, int) else dim.text for dim in fact.shape or ())
    return type_proto(Declared(fact.wrap, fact.dtype, dims))


def _tensor(fact: Fact) -> TensorProto | None:
    if fact.numbers is None:
        return None
    shape = [dim for dim in fact.shape or () if isinstance(dim, int)]
    return numpy_helper.from_array(np.array(fact.value, NUMPY[fact.dtype]).reshape(shape))
