"""Text that is not UTF-8. Protobuf reads it as bytes and refuses to assign it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto


def has_invalid_text(serialized: bytes) -> bool:
    try:
        _strict_model().FromString(serialized)
    except (DecodeError, UnicodeDecodeError):
        return True
    return False


@cache
def _strict_model() -> type[Message]:
    """ModelProto under proto3 rules, whose parser checks UTF-8 far faster than a walk could."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    file.syntax = "proto3"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("onnx.ModelProto"))


def escape_text(model: ModelProto) -> dict[str, bytes]:
    r"""Spell each invalid byte as \xNN. Returns the original of each changed text."""
    originals: dict[str, bytes] = {}

    def escape(text: str | bytes) -> str:
        if isinstance(text, str):
            return text
        escaped = text.decode(errors="backslashreplace")
        originals[escaped] = text
        return escaped

    _map_text(model, escape)
    return originals


def restore_text(model: ModelProto, originals: dict[str, bytes]) -> None:
    _map_text(model, lambda text: originals.get(text, text))


def _map_text(message: Any, change: Callable[[Any], str | bytes]) -> None:
    for field in message.DESCRIPTOR.fields:
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
            continue
        value = getattr(message, field.name)
        if hasattr(value, "extend"):
            items = value[:]
        else:
            items = [value] if message.HasField(field.name) else []
        if field.type == field.TYPE_MESSAGE:
            for item in items:
                _map_text(item, change)
        elif (changed := [change(item) for item in items]) != items:
            put_text(message, field.name, changed)


def put_text(message: Any, field: str, texts: Iterable[str | bytes]) -> None:
    """Set a text field through the wire format, which takes any bytes."""
    message.ClearField(field)
    tag = message.DESCRIPTOR.fields_by_name[field].number << 3 | 2
    prefix = wrappers_pb2.UInt32Value(value=tag).SerializeToString()[1:]
    for text in texts:
        data = text.encode() if isinstance(text, str) else text
        sized = wrappers_pb2.BytesValue(value=data).SerializeToString()[1:] or b"\0"
        message.MergeFromString(prefix + sized)
