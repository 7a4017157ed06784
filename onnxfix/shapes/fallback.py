"""onnx's own inference, one node at a time, for operators that have no rule of ours."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, checker, helper, numpy_helper, shape_inference

from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.types import Declared, type_proto
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim, Expr
from onnxfix.shapes.facts import UNKNOWN, Fact, type_fact


def infer_with_onnx(call: Call) -> list[Fact]:
    node, schema = call.node, call.node.schema
    given = {name: fact for name, fact in zip(node.inputs, call.inputs, strict=True) if name}
    unbound = any(attribute.ref_attr_name for attribute in call.attributes.values())
    # onnx's rules read past the end of a shape that is shorter than they expect.
    if not schema or unbound or not all(f.dtype and f.shape is not None for f in given.values()):
        raise UnprovenError
    dims: dict[int | str | None, Dim] = {}
    types, data = {}, {}
    for name, fact in given.items():
        dims.update((str(dim), dim) for dim in fact.shape or ())
        spelled = tuple(dim if isinstance(dim, int) else dim.text for dim in fact.shape or ())
        types[name] = type_proto(Declared(fact.wrap, fact.dtype, spelled))
        if fact.value is not None and all(isinstance(item, int | float) for item in fact.value):
            array = np.array(fact.value, NUMPY[fact.dtype]).reshape(spelled)  # type: ignore[arg-type]
            data[name] = numpy_helper.from_array(array)
    proto = NodeProto(
        op_type=node.proto.op_type, domain=node.domain, input=node.inputs, output=node.outputs
    )
    for name, attribute in call.attributes.items():
        proto.attribute.add().CopyFrom(attribute)
        proto.attribute[-1].name = name
    # Some of onnx's rules take a name for the number 0, in a check or in a result.
    is_symbolic = any(isinstance(dim, Expr) for dim in dims.values())
    opsets = [helper.make_opsetid(node.domain, node.version)]
    try:
        inferred = shape_inference.infer_node_outputs(schema.onnx, proto, types, data, None, opsets)
    except shape_inference.InferenceError as error:
        if is_symbolic:
            raise UnprovenError from error
        shapes = ", ".join(call.describe(at) for at, name in enumerate(node.inputs) if name)
        raise ConflictError(f"it cannot take {shapes}: {error}") from error
    except (checker.ValidationError, RuntimeError) as error:
        raise UnprovenError from error
    outputs = [
        type_fact(inferred[name], lambda dim: dims[dim] if dim in dims else call.fresh())
        if name in inferred
        else UNKNOWN
        for name in node.outputs
    ]
    return [
        fact._replace(shape=fact.shape and tuple(dim or call.fresh() for dim in fact.shape))
        if is_symbolic
        else fact
        for fact in outputs
    ]
