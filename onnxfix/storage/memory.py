"""A ModelProto as input: the rules edit a copy with stubs, and their edits are carried back.

So a refusal leaves the user's model as it was, and a weight that stays in its place is not touched.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TrainingInfoProto,
)

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.tensors import HOLDS_TENSORS, all_tensors, is_external, is_large, payload_flaw
from onnxfix.graph.text import put_text
from onnxfix.graph.weights import Payload, Weights

_LISTS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_BODIES = (ModelProto, GraphProto, FunctionProto, TrainingInfoProto)


@dataclass(eq=False)
class InMemory(Payload):
    tensor: TensorProto

    def __post_init__(self) -> None:
        self.is_outside = is_external(self.tensor)

    def load(self, stub: TensorProto) -> TensorProto:
        return self.tensor

    def raw(self) -> bytes | None:
        return None if self.is_outside else self.tensor.raw_data


class ProtoMirror:
    """A copy of a model without its weights, and which part of it came from which."""

    def __init__(self, original: ModelProto, measures: bool) -> None:
        self.original, self.model, self.weights = original, ModelProto(), Weights()
        self._measures = measures  # the length of raw_data, which protobuf only gives for a copy
        # By id: a part of the copy, kept alive, its original, and whether weights may lie in it.
        self._sources: dict[int, tuple[Any, Any, bool]] = {}
        self._copy(original, self.model, 0)

    def _copy(self, source: Any, copy: Any, depth: int) -> None:
        if depth > limits.MESSAGE_DEPTH:
            raise ModelError("subgraphs are nested deeper than protobuf reads (about 30)")
        is_heavy = _holds_weights(source)
        self._sources[id(copy)] = copy, source, is_heavy
        if not is_heavy:
            copy.CopyFrom(source)
        elif isinstance(source, TensorProto):
            self._make_stub(source, copy)
        else:
            copy.SetInParent()
            for field, value in source.ListFields():
                self._copy_field(field, value, copy, depth + 1)

    def _copy_field(self, field: FieldDescriptor, value: Any, copy: Any, depth: int) -> None:
        if not field.message_type:
            _set_plain(copy, field, value)
        elif _is_list(value):
            add = getattr(copy, field.name).add
            for item in value:
                self._copy(item, add(), depth)
        else:
            self._copy(value, getattr(copy, field.name), depth)

    def _make_stub(self, source: TensorProto, stub: TensorProto) -> None:
        _describe(stub, like=source)
        self.weights.hold(stub, InMemory(source))
        counts = {field: count for field in _LISTS if (count := len(getattr(source, field)))}
        if self._measures and source.HasField("raw_data"):
            counts["raw_data"] = len(source.raw_data)
        for field, count in counts.items():
            if flaw := payload_flaw(source, field, count):
                self.weights.flaws[str(source.name)] = flaw

    def carry_back(self) -> None:
        self._update(self.model, self.original)
        for tensor in all_tensors(self.original):
            if self.weights.payload(tensor):  # it is new here: moved, copied or derived
                stub = TensorProto()
                stub.CopyFrom(tensor)
                tensor.CopyFrom(self.weights.whole(stub))
                _describe(tensor, like=stub)

    def _source(self, part: Any) -> Any:
        """The part of the original that can take the edits of this one, if there is any."""
        _, source, is_heavy = self._sources.get(id(part), (None, None, False))
        if is_heavy and isinstance(part, TensorProto):
            payload = self.weights.payload(part)
            return source if isinstance(payload, InMemory) and payload.tensor is source else None
        return source

    def _update(self, part: Any, source: Any) -> None:
        if not self._sources[id(part)][2]:
            if part != source:
                source.CopyFrom(part)
        elif isinstance(part, TensorProto):
            _describe(source, like=part)
        else:
            present = dict(part.ListFields())
            for field in dict(source.ListFields()).keys() - present.keys():
                source.ClearField(field.name)
            for field, value in present.items():
                self._update_field(field, value, source)

    def _update_field(self, field: FieldDescriptor, value: Any, source: Any) -> None:
        if not field.message_type:
            _set_plain(source, field, value)
        elif _is_list(value):
            self._update_list(value, getattr(source, field.name))
        elif (old := self._source(value)) is not None:
            self._update(value, old)
        else:
            source.ClearField(field.name)  # which leaves the old one whole, for a stub to read
            getattr(source, field.name).CopyFrom(value)

    def _update_list(self, parts: Any, sources: Any) -> None:
        wanted = []
        for part in parts:
            if (source := self._source(part)) is not None:
                self._update(part, source)
            else:
                source = sources.add()
                source.CopyFrom(part)
            wanted.append(source)
        # Sorting is protobuf's one way to move messages without copying them.
        places = {id(source): place for place, source in enumerate(wanted)}
        sources.sort(key=lambda source: places.get(id(source), len(wanted)))
        del sources[len(wanted) :]


def _holds_weights(part: Any) -> bool:
    if isinstance(part, NodeProto):
        return any(map(_holds_weights, part.attribute))
    if isinstance(part, AttributeProto):
        return _holds_weights(part.t) if part.type == part.TENSOR else part.type in HOLDS_TENSORS
    if not isinstance(part, TensorProto):
        return isinstance(part, _BODIES)
    if not is_large(part.data_type, part.dims):
        return is_external(part)
    # A tensor with no payload, or two, goes to the checker as it is.
    payloads = part.HasField("raw_data") + sum(bool(getattr(part, field)) for field in _LISTS)
    return payloads == 1 or is_external(part)


def _describe(tensor: TensorProto, like: TensorProto) -> None:
    tensor.data_type, tensor.dims[:] = like.data_type, like.dims
    put_text(tensor, "name", [like.name] if like.HasField("name") else [])


def _is_list(value: Any) -> bool:
    return hasattr(value, "extend")


def _set_plain(message: Any, field: FieldDescriptor, value: Any) -> None:
    if field.type == field.TYPE_STRING:
        put_text(message, field.name, value[:] if _is_list(value) else [value])
    elif _is_list(value):
        getattr(message, field.name)[:] = value
    else:
        setattr(message, field.name, value)
