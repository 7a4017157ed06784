"""Stored tensors: where they are, and how large."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    SparseTensorProto,
    TensorProto,
    helper,
)

from onnxfix import limits
from onnxfix.graph.dtypes import BITS

_LISTS = {
    "value_int": (AttributeProto.INT, TensorProto.INT64),
    "value_ints": (AttributeProto.INTS, TensorProto.INT64),
    "value_float": (AttributeProto.FLOAT, TensorProto.FLOAT),
    "value_floats": (AttributeProto.FLOATS, TensorProto.FLOAT),
    "value_string": (AttributeProto.STRING, TensorProto.STRING),
    "value_strings": (AttributeProto.STRINGS, TensorProto.STRING),
}
HOLDS_TENSORS = {
    getattr(AttributeProto, kind + plural)
    for kind in ("TENSOR", "GRAPH", "SPARSE_TENSOR")
    for plural in ("", "S")
}
LARGE = 1024  # bytes
_LARGE_INT64 = 65536  # onnx's checker reads int64 constants, such as the sizes of a Split


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def byte_size(tensor: TensorProto) -> int | None:
    bits, dims = BITS.get(tensor.data_type), tensor.dims[:]
    if bits is None or len(dims) > limits.RANK or min(dims, default=0) < 0:
        return None
    return (math.prod(dims) * bits + 7) // 8


def constant_tensor(name: str, attribute: AttributeProto) -> TensorProto | None:
    """What a Constant node with this attribute holds, unless it is sparse or a reference."""
    if attribute.ref_attr_name:
        return None
    if name == "value":
        return attribute.t
    if name not in _LISTS:
        return None
    kind, dtype = _LISTS[name]
    if attribute.type != kind:
        return None
    values = helper.get_attribute_value(attribute)
    if isinstance(values, list):
        return helper.make_tensor("", dtype, [len(values)], values)
    return helper.make_tensor("", dtype, [], [values])


def all_bodies(model: ModelProto) -> Iterator[GraphProto | FunctionProto]:
    return (body for body, _ in _walk(model))


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    for body, attributes in _walk(model):
        sparse: list[SparseTensorProto] = []
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        for attribute in attributes:
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


def _walk(model: ModelProto) -> Iterator[tuple[GraphProto | FunctionProto, list[AttributeProto]]]:
    """Each graph and function, with those of its attributes that may hold tensors."""
    pending: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for training in model.training_info:
        pending += [training.initialization, training.algorithm]
    for body in pending:
        attributes = [attribute for node in body.node for attribute in node.attribute]
        if isinstance(body, FunctionProto):
            attributes += body.attribute_proto
        attributes = [a for a in attributes if a.type in HOLDS_TENSORS or not a.type]
        yield body, attributes
        for attribute in attributes:
            pending += [attribute.g] if attribute.HasField("g") else attribute.graphs


def is_large(dtype: int, dims: Iterable[int]) -> bool:
    """Whether a stub stands in for it. The checker takes none for strings."""
    bits = math.prod(islice(dims, limits.RANK)) * BITS.get(dtype, 32)
    limit = _LARGE_INT64 if dtype == TensorProto.INT64 else LARGE
    return dtype != TensorProto.STRING and bits > 8 * limit


def payload_flaw(tensor: TensorProto, field: str, count: int) -> str | None:
    """What is wrong if that field holds so many bytes (for raw_data) or entries."""
    size = byte_size(tensor)
    if size is None:
        return None
    if field == "raw_data":
        return None if count == size else f"it holds {count:,} bytes, but its shape needs {size:,}"
    right = helper.tensor_dtype_to_field(tensor.data_type)
    if field != right:
        return f"its values are in {field}, but its type keeps them in {right}"
    width = {"float_data": 4, "double_data": 8}.get(field, max(BITS[tensor.data_type] // 8, 1))
    needed = size // width
    return None if count >= needed else f"it holds {count:,} values, but its shape needs {needed:,}"
