"""Tensors: their sizes, their values, and a model without them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    helper,
    numpy_helper,
)

from onnxfix import limits
from onnxfix.graph.dtypes import BITS, NUMPY
from onnxfix.graph.text import put_text

_LISTS = {
    "value_int": (AttributeProto.INT, TensorProto.INT64),
    "value_ints": (AttributeProto.INTS, TensorProto.INT64),
    "value_float": (AttributeProto.FLOAT, TensorProto.FLOAT),
    "value_floats": (AttributeProto.FLOATS, TensorProto.FLOAT),
    "value_string": (AttributeProto.STRING, TensorProto.STRING),
    "value_strings": (AttributeProto.STRINGS, TensorProto.STRING),
}
_HOLDS_TENSORS = {
    getattr(AttributeProto, kind + plural)
    for kind in ("TENSOR", "GRAPH", "SPARSE_TENSOR")
    for plural in ("", "S")
}
_CONTAINERS = {"GraphProto", "FunctionProto", "TrainingInfoProto", "NodeProto", "AttributeProto"}
_SMALL, _SMALL_INT64 = 256, 8192  # elements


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


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    pending: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for training in model.training_info:
        pending += [training.initialization, training.algorithm]
    for body in pending:
        attributes = [attribute for node in body.node for attribute in node.attribute]
        sparse: list[SparseTensorProto] = []
        if isinstance(body, GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        else:
            attributes += body.attribute_proto
        for attribute in attributes:
            if attribute.type in _HOLDS_TENSORS or not attribute.type:
                yield from (attribute.t, *attribute.tensors)
                sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
                pending += [attribute.g] if attribute.HasField("g") else attribute.graphs
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)


class Weights:
    """Access to the payloads of a model in memory. Storage has its own for a model in a file."""

    CHUNK = 1 << 20
    has_data_files = False  # that can be read

    def load(self, tensor: TensorProto) -> TensorProto | None:
        """The tensor with its payload, where that can be had."""
        return None if is_external(tensor) else tensor

    def array(self, tensor: TensorProto) -> NDArray[Any] | None:
        """The values of a tensor that is known to be small; None if they are damaged or away."""
        whole = self.load(tensor)
        if whole is None or whole.data_type not in NUMPY:
            return None
        try:
            if raw := whole.raw_data:
                return np.frombuffer(raw, NUMPY[whole.data_type]).reshape(whole.dims[:])
            return numpy_helper.to_array(whole)
        except (ValueError, TypeError):
            return None

    def chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        """The payload, in a form that is equal for equal tensors."""
        whole = self.load(tensor)
        if whole is not None and whole.HasField("raw_data"):
            data = whole.raw_data
        elif (array := self.array(tensor)) is not None:
            data = array.tobytes()
        else:
            nameless = TensorProto()
            nameless.CopyFrom(whole or tensor)
            nameless.ClearField("name")
            data = nameless.SerializeToString()
        for start in range(0, len(data), self.CHUNK):
            yield data[start : start + self.CHUNK]

    def equal(self, a: TensorProto, b: TensorProto) -> bool:
        if (a.data_type, a.dims[:]) != (b.data_type, b.dims[:]):
            return False
        return all(x == y for x, y in zip_longest(self.chunks(a), self.chunks(b)))

    def is_outside(self, tensor: TensorProto) -> bool:
        """Whether the user's model keeps this tensor in a data file."""
        return is_external(tensor)

    def flaws(self) -> Iterable[tuple[str, int, int]]:
        """Tensors known to hold the wrong number of bytes: name, bytes held, bytes needed."""
        return ()

    def weightless(self, model: ModelProto) -> ModelProto:
        """The model with stubs for its large tensors, which onnx's checker accepts."""
        copy = ModelProto()
        _copy_weightless(model, copy)
        return copy


def is_large(dtype: int, dims: Iterable[int]) -> bool:
    """Whether a stub stands in for it. The checker takes none for strings."""
    return dtype != TensorProto.STRING and math.prod(dims) > (
        _SMALL_INT64 if dtype == TensorProto.INT64 else _SMALL
    )


def make_stub(stub: TensorProto, dtype: int, dims: Iterable[int]) -> None:
    stub.data_type, stub.data_location = dtype, TensorProto.EXTERNAL
    stub.dims.extend(dims)
    stub.external_data.add(key="location", value="#weights")


def _copy_weightless(source: Message, copy: Any) -> None:
    if isinstance(source, TensorProto):
        # Reading raw_data would copy it, so only the lists show how much is really there.
        lists = (getattr(source, f"{kind}_data") for kind in ("float", "int32", "int64", "double"))
        held = source.dims if source.HasField("raw_data") else [sum(map(len, lists))]
        if is_external(source) or is_large(source.data_type, held[: limits.RANK]):
            make_stub(copy, source.data_type, source.dims)
            put_text(copy, "name", [source.name])
        else:
            copy.CopyFrom(source)
        return
    if isinstance(source, NodeProto) and not any(
        attribute.type in _HOLDS_TENSORS for attribute in source.attribute
    ):
        copy.CopyFrom(source)
        return
    copy.SetInParent()
    for field, value in source.ListFields():
        kind, many = field.message_type and field.message_type.name, hasattr(value, "extend")
        if kind in _CONTAINERS or kind == "TensorProto":
            target = getattr(copy, field.name)
            for item in value if many else [value]:
                _copy_weightless(item, target.add() if many else target)
        elif kind:
            getattr(copy, field.name).MergeFrom(value)
        elif field.type == field.TYPE_STRING:
            put_text(copy, field.name, value[:] if many else [value])
        elif many:
            getattr(copy, field.name).extend(value)
        else:
            setattr(copy, field.name, value)
