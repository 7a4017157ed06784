"""The payloads of a model in memory, and a copy of the model without them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.tensors import HOLDS_TENSORS, is_external, is_large, make_stub, payload_flaw
from onnxfix.graph.text import put_text

_LISTS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_MAY_HOLD_WEIGHTS = {
    f"{kind}Proto" for kind in ("Graph", "Function", "TrainingInfo", "Node", "Attribute", "Tensor")
}


class Weights:
    """Access to the payloads of a model in memory. Storage has its own for a model in a file."""

    CHUNK = 1 << 20

    def __init__(self, measures: bool = False) -> None:
        self.measures = measures  # the length of raw_data, which protobuf only gives for a copy
        self.has_data_files = False  # that can be read
        self.flaws: dict[str, str] = {}  # of the tensors that the checker gets stubs for, by name
        self._originals: dict[str, TensorProto] = {}  # by the location of their stubs

    def load(self, tensor: TensorProto) -> TensorProto | None:
        """The tensor with its payload, where that can be had."""
        tensor = self._original(tensor)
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
            nameless.CopyFrom(whole or self._original(tensor))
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

    def weightless(self, model: ModelProto) -> ModelProto:
        """The model with stubs for its large tensors, which onnx's checker accepts."""
        copy = ModelProto()
        self._copy(model, copy, 0)
        self.measures = False
        return copy

    def _original(self, tensor: TensorProto) -> TensorProto:
        location = tensor.external_data[0].value if tensor.external_data else ""
        return self._originals.get(location, tensor)

    def _copy_tensor(self, source: TensorProto, copy: TensorProto) -> None:
        counts = {field: count for field in _LISTS if (count := len(getattr(source, field)))}
        is_raw = source.HasField("raw_data")
        large = is_large(source.data_type, source.dims[: limits.RANK])
        # A tensor with no payload, or two, goes to the checker as it is.
        if not is_external(source) and not (large and len(counts) + is_raw == 1):
            copy.CopyFrom(source)
            return
        location = f"#{len(self._originals)}"
        self._originals[location] = source
        make_stub(copy, source.data_type, source.dims, location)
        put_text(copy, "name", [source.name])
        if is_raw and self.measures:
            counts["raw_data"] = len(source.raw_data)
        for field, count in counts.items():
            if flaw := payload_flaw(source, field, count):
                self.flaws[str(source.name)] = flaw

    def _copy(self, source: Message, copy: Any, depth: int) -> None:
        if depth > limits.MESSAGE_DEPTH:
            raise ModelError("subgraphs are nested deeper than protobuf reads (about 30)")
        if isinstance(source, TensorProto):
            self._copy_tensor(source, copy)
            return
        if isinstance(source, NodeProto) and not any(
            attribute.type in HOLDS_TENSORS for attribute in source.attribute
        ):
            copy.CopyFrom(source)
            return
        copy.SetInParent()
        for field, value in source.ListFields():
            kind, many = field.message_type and field.message_type.name, hasattr(value, "extend")
            if kind in _MAY_HOLD_WEIGHTS:
                target = getattr(copy, field.name)
                for item in value if many else [value]:
                    self._copy(item, target.add() if many else target, depth + 1)
            elif kind:
                getattr(copy, field.name).MergeFrom(value)
            elif field.type == field.TYPE_STRING:
                put_text(copy, field.name, value[:] if many else [value])
            elif many:
                getattr(copy, field.name).extend(value)
            else:
                setattr(copy, field.name, value)


class Stubs(Weights):
    """For a model whose large tensors are stubs already."""

    def weightless(self, model: ModelProto) -> ModelProto:
        return model
