"""Read a model's graph, and leave its large payloads in the file."""

from __future__ import annotations

import stat
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnxfix import limits
from onnxfix.errors import ModelError
from onnxfix.graph.tensors import is_external, payload_flaw
from onnxfix.graph.weights import Weights
from onnxfix.storage import wire
from onnxfix.storage.external import hold_external_data
from onnxfix.storage.lookalikes import explain_unreadable
from onnxfix.storage.payloads import (
    DOUBLE_DATA,
    FLOAT_DATA,
    LOCATION_FIELDS,
    PAYLOAD_FIELDS,
    RAW_DATA,
    FileWeights,
    Held,
)
from onnxfix.storage.source import Piece, Range, Source
from onnxfix.storage.text_formats import BAD_TEXT, from_text, text_format_of

LARGE = 1024  # bytes
LARGE_INT64 = 65536  # onnx's checker reads int64 constants, such as the sizes of a Split
_WIDTHS = {RAW_DATA: 1, FLOAT_DATA: 4, DOUBLE_DATA: 8}  # the fields that are plain bytes


@dataclass
class Stored:
    """A model without its weights, and where they are."""

    model: ModelProto
    weights: FileWeights
    source: Source
    data_files: list[Source]


def read(path: Path) -> Stored:
    try:
        source, weights = _find(path), FileWeights()
        model, may_be_external = _parse(source, weights)
        data_files = hold_external_data(model, path, weights) if may_be_external else []
    except OSError as error:
        raise ModelError(f"cannot read {error.filename or path}: {error.strerror}") from error
    return Stored(model, weights, source, data_files)


def _find(path: Path) -> Source:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise ModelError("this is a folder; for folders use --out-dir DIR, --in-place or --check")
    if not stat.S_ISREG(status.st_mode):
        raise ModelError("this is not a regular file; save the model to a file first")
    if not status.st_size:
        raise ModelError("the file is empty; export or download the model again")
    return Source(path, status)


def _parse(source: Source, weights: FileWeights) -> tuple[ModelProto, bool]:
    name = text_format_of(source.path)
    with source.open() as file:

        def read_at(offset: int, length: int) -> bytes:
            file.seek(offset)
            return file.read(length)

        try:
            if name:
                model, may_be_external = from_text(file.read(), name), True
            else:
                data = _Stripper(source, read_at, weights).message("model", 0, source.size, 0)
                model = ModelProto.FromString(data)
                # Looking at every tensor costs more than this search for the key "location".
                may_be_external = data.count(b"\x08location") > len(weights.held)
            if not model.HasField("graph"):
                raise DecodeError("it has no graph")
        except (DecodeError, *BAD_TEXT) as error:
            raise ModelError(explain_unreadable(read_at(0, 512), error, bool(name))) from error
    return model, may_be_external


@dataclass
class _Stripper:
    source: Source
    read: wire.Read
    weights: FileWeights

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
            if number not in PAYLOAD_FIELDS:
                kept.append(self.read(begin, stop - begin))
                if number in LOCATION_FIELDS:
                    taken.append((number, kept[-1]))
            elif runs and runs[-1][0] == number and runs[-1][3] == begin:
                runs[-1][2:] = -1, stop
            else:
                runs.append([number, begin, payload, stop])
        stub = TensorProto.FromString(b"".join(kept))
        size = sum(stop - begin for _, begin, _, stop in runs)
        small = size <= (LARGE_INT64 if stub.data_type == TensorProto.INT64 else LARGE)
        # The checker takes no stub for strings, and is to see a tensor that has two payloads.
        if small or len(runs) > 1 or is_external(stub) or stub.data_type == TensorProto.STRING:
            return self.read(start, end - start)
        number, begin, payload, stop = runs[0]
        held = Held([*taken, (number, Range(self.source, begin, stop - begin))])
        if number in _WIDTHS and payload >= 0:
            held.data = Range(self.source, payload, stop - payload)
        self.weights.hold(stub, held)
        field = TensorProto.DESCRIPTOR.fields_by_number[number].name
        if payload >= 0 and (flaw := payload_flaw(stub, field, self.count(number, payload, stop))):
            self.weights.flaws[str(stub.name)] = flaw
        return stub.SerializeToString()

    def count(self, number: int, start: int, end: int) -> int:
        """The entries of a packed field. Only varints have to be read for that."""
        if number in _WIDTHS:
            return (end - start) // _WIDTHS[number]
        step = Weights.CHUNK
        chunks = (self.read(at, min(step, end - at)) for at in range(start, end, step))
        return sum(int(np.count_nonzero(np.frombuffer(c, np.uint8) < 0x80)) for c in chunks)
