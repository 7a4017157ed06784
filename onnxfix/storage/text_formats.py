"""ONNX's text formats, through onnx's own serializers."""

import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from onnx import ModelProto, numpy_helper

from onnxfix.errors import WriteError
from onnxfix.graph.tensors import all_tensors, is_external

BAD_TEXT = (text_format.Error, json_format.Error, onnx.parser.ParseError, ValueError, RuntimeError)


def text_format_of(path: Path) -> str | None:
    name = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if name == "protobuf" else name


def from_text(data: bytes, name: str) -> ModelProto:
    with warnings.catch_warnings(action="ignore"):  # onnx calls its text syntax experimental
        text = data.decode("utf-8-sig")
        return onnx.serialization.registry.get(name).deserialize_proto(text, ModelProto())


def to_text(serialized: bytes, name: str) -> bytes:
    """onnx's printer leaves out the tensors that it cannot spell, so the text is read back."""
    model = ModelProto.FromString(serialized)
    problem = WriteError(f"the format {name} cannot hold this model's tensors; write .onnx instead")
    try:
        text: bytes = onnx.serialization.registry.get(name).serialize_proto(model)
        is_whole = _contents(from_text(text, name)) == _contents(model)
    except Exception as error:  # the printer and the parser raise many kinds
        raise problem from error
    if not is_whole:
        raise problem
    return text


def _contents(model: ModelProto) -> list[object]:
    contents: list[object] = []
    for tensor in all_tensors(model):
        if tensor.data_type and not is_external(tensor):
            array = numpy_helper.to_array(tensor)
            contents.append(
                (array.shape, array.tolist() if array.dtype == object else array.tobytes())
            )
    return contents
