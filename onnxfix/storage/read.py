"""Read a model's graph, and leave its large payloads in the file."""

from __future__ import annotations

import stat
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.tensors import LARGE, is_external, is_large, payload_flaw
from onnxfix.graph.weights import CHUNK, Weights
from onnxfix.storage import wire
from onnxfix.storage.external import CONTEXT_KEY, Companions
from onnxfix.storage.lookalikes import explain_unreadable
from onnxfix.storage.payloads import (
    DOUBLE_DATA,
    FLOAT_DATA,
    LOCATION_FIELDS,
    PAYLOAD_FIELDS,
    RAW_DATA,
    STRING_DATA,
    InFile,
)
from onnxfix.storage.source import Piece, Range, Source
from onnxfix.storage.text_formats import BAD_TEXT, from_text, text_format_of

_WIDTHS = {RAW_DATA: 1, FLOAT_DATA: 4, DOUBLE_DATA: 8}  # the fields that are plain bytes
_ATTRIBUTE_LISTS = (7, 8, 9)  # floats, ints and strings


@dataclass
class Stored:
    """A model without its weights, and where they are."""

    model: ModelProto
    weights: Weights
    source: Source
    companions: Companions


def read(path: Path) -> Stored:
    try:
        source, weights, companions = _find(path), Weights(), Companions(path)
        model, data = _parse(source, weights)
        # Looking at every tensor and node costs more than these searches.
        if data.count(b"\x08location") > len(weights.payloads):
            companions.hold_data(model, weights)
        if CONTEXT_KEY.encode() in data:
            companions.find_contexts(model)
    except OSError as error:
        what = "it" if str(error.filename or path) == str(path) else error.filename
        raise ModelError(f"cannot read {what}: {error.strerror}") from error
    return Stored(model, weights, source, companions)


def _find(path: Path) -> Source:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ModelError("this is a folder; for folders use --out-dir DIR, --in-place or --check")
    if not stat.S_ISREG(status.st_mode):
        raise ModelError("this is not a regular file; save the model to a file first")
    if not status.st_size:
        raise ModelError("the file is empty; export or download the model again")
    return Source(path, status)


def _parse(source: Source, weights: Weights) -> tuple[ModelProto, bytes]:
    """The model with stubs, and its bytes."""
    name = text_format_of(source.path)
    with source.open() as file:
        head = file.read(512)
        try:
            binary = source
            if name:
                serialized = from_text(head + file.read(), name).SerializeToString()
                binary = replace(source, binary=serialized)
            with binary.open() as stream:
                data = _Stripper(binary, stream, weights).message("model", 0, binary.size, 0)
            model = ModelProto.FromString(data)
            if not model.HasField("graph"):
                raise DecodeError("it has no graph")
        except (DecodeError, *BAD_TEXT) as error:
            raise ModelError(explain_unreadable(head, error, bool(name))) from error
    return model, data


@dataclass
class _Stripper:
    source: Source
    file: BinaryIO
    weights: Weights

    def read(self, offset: int, length: int) -> bytes:
        self.file.seek(offset)
        return self.file.read(length)

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        """The bytes of a message, with stubs for the large tensors in it."""
        if kind == "tensor":
            return self.tensor(start, end)
        if kind == "sparse":  # onnx's checker reads the indices
            return self.read(start, end - start)
        if depth > limits.MESSAGE_DEPTH:
            raise DecodeError("depth")
        children, parts, copied = wire.CHILDREN[kind], [], start
        for number, wire_type, begin, payload, stop in wire.fields(self.read, start, end):
            if kind == "attribute" and number in _ATTRIBUTE_LISTS:
                break  # a tree ensemble has millions of these, and no tensor among them
            if stop - payload > LARGE and wire_type == wire.LENGTH and number in children:
                child = self.message(children[number], payload, stop, depth + 1)
                parts += [self.read(copied, begin - copied), wire.header(number, len(child)), child]
                copied = stop
        if end - copied > limits.PROTOBUF_BYTES:
            raise DecodeError("too large")
        return b"".join([*parts, self.read(copied, end - copied)])

    def tensor(self, start: int, end: int) -> bytes:
        kept: list[bytes] = []
        taken: list[tuple[int, Piece]] = []
        runs: list[list[int]] = []  # number, start, start of payload, end; one for adjacent repeats
        for number, _, begin, payload, stop in wire.fields(self.read, start, end):
            if number == STRING_DATA:  # the checker takes no stub for strings
                return self.read(start, end - start)
            if number not in PAYLOAD_FIELDS:
                kept.append(self.read(begin, stop - begin))
                if number in LOCATION_FIELDS:
                    taken.append((number, kept[-1]))
            elif runs and runs[-1][0] == number and runs[-1][3] == begin:
                runs[-1][2:] = -1, stop
            else:
                runs.append([number, begin, payload, stop])
        stub = TensorProto.FromString(b"".join(kept))
        # The checker is to see a tensor that has no payload, or two.
        if len(runs) != 1 or is_external(stub) or stub.data_type == TensorProto.STRING:
            return self.read(start, end - start)
        number, begin, payload, stop = runs[0]
        field = TensorProto.DESCRIPTOR.fields_by_number[number].name
        is_packed = payload >= 0
        if is_packed and (flaw := payload_flaw(stub, field, self.count(number, payload, stop))):
            self.weights.flaws[str(stub.name)] = flaw
        elif not is_large(stub.data_type, stub.dims):
            return self.read(start, end - start)
        held = InFile([*taken, (number, Range(self.source, begin, stop - begin))])
        if number in _WIDTHS and is_packed:
            held.data = Range(self.source, payload, stop - payload)
        self.weights.hold(stub, held)
        return stub.SerializeToString()

    def count(self, number: int, start: int, end: int) -> int:
        """The entries of a packed field. Only varints have to be read for that."""
        if number in _WIDTHS:
            return (end - start) // _WIDTHS[number]
        chunks = (self.read(at, min(CHUNK, end - at)) for at in range(start, end, CHUNK))
        return sum(int(np.count_nonzero(np.frombuffer(c, np.uint8) < 0x80)) for c in chunks)
