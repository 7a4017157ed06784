"""Just enough of protobuf's wire format to find the tensors in a model and step over them."""

from collections.abc import Callable, Iterator

from google.protobuf.message import DecodeError

Read = Callable[[int, int], bytes]  # (offset, length) -> bytes

VARINT, FIXED64, LENGTH, GROUP, GROUP_END, FIXED32 = range(6)
_WINDOW = 16384
_LONGEST_HEADER = 20

# The fields through which a message can hold a tensor, by the numbers of onnx.proto.
CHILDREN = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}


class CutOffError(DecodeError):
    """A field runs past the end of what holds it."""


def fields(read: Read, start: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Each field's number, wire type, start, start of payload, and end."""
    base, window, safe = start, b"", start
    while start < end:
        if start >= safe:
            base, window = start, read(start, min(_WINDOW, end - start))
            safe = end if base + _WINDOW >= end else base + _WINDOW - _LONGEST_HEADER
        tag, at = _varint(window, start - base)
        kind, size = tag & 7, 0
        if kind == LENGTH:
            size, at = _varint(window, at)
        elif kind == VARINT:
            size = _varint(window, at)[1] - at
        elif kind in (FIXED32, FIXED64):
            size = 4 if kind == FIXED32 else 8
        elif kind not in (GROUP, GROUP_END):
            raise DecodeError("unknown wire type")
        if tag < 8:
            raise DecodeError("field number 0")
        stop = base + at + size
        if stop > end:
            raise CutOffError
        yield tag >> 3, kind, start, base + at, stop
        start = stop


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
        if shift >= 70:
            raise DecodeError("varint too long")
    raise CutOffError


def header(number: int, length: int) -> bytes:
    """What precedes the payload of a length-delimited field."""
    encoded = bytearray()
    for value in (number << 3 | LENGTH, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def reader(data: bytes) -> Read:
    return lambda offset, length: data[offset : offset + length]
