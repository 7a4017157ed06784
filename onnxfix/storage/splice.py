"""Lay out the bytes of an output: the serialized graph, with the payloads spliced back in."""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from onnx import TensorProto

from onnxfix.errors import ModelError
from onnxfix.graph.tensors import byte_size
from onnxfix.graph.weights import Payload, Weights
from onnxfix.storage import wire
from onnxfix.storage.payloads import EXTERNAL_DATA, LOCATION_FIELDS, RAW_DATA, InFile
from onnxfix.storage.source import Computed, Piece, Range

# Runtimes map large tensors into memory. The spec asks for the step that Windows needs for that.
_MAPPING_STEP, _ALIGNMENT = 65536, 64
# The keys that describe the old place. onnxruntime's prepacked_N hold offsets into the old file.
_STALE_KEYS = re.compile(r"location|offset|length|checksum|basepath|prepacked.*")

Fields = list[tuple[int, Piece]]


@dataclass
class DataFile:
    """A new file of external data."""

    name: str
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0
    offsets: dict[Range | Computed, int] = field(default_factory=dict)

    def place(self, data: Range | Computed) -> int:
        if data not in self.offsets:  # tied weights share their bytes
            padding = -self.size % (_MAPPING_STEP if len(data) >= _MAPPING_STEP else _ALIGNMENT)
            self.pieces += [Computed(padding, partial(bytes, padding)), data]
            self.offsets[data] = self.size + padding
            self.size += padding + len(data)
        return self.offsets[data]


@dataclass(frozen=True)
class Placement:
    """Where each kind of payload goes: into that data file, or with None into the model file."""

    inside: DataFile | None = None  # those that were in the model file
    outside: DataFile | None = None  # those that were in data files
    new: DataFile | None = None
    shares: bool = False  # those in data files stay where they are


class Splicer:
    def __init__(self, serialized: bytes, weights: Weights, placement: Placement) -> None:
        self.serialized, self.weights, self.placement = serialized, weights, placement
        self.read = wire.reader(serialized)
        self.marks = [found.start() for found in re.finditer(weights.marker.encode(), serialized)]
        self.computed: dict[Payload, Computed] = {}

    def pieces(self) -> list[Piece]:
        """Those of the model file. The data files fill up on the way."""
        return self._message("model", 0, len(self.serialized))

    def _message(self, kind: str, start: int, end: int) -> list[Piece]:
        if kind == "tensor":
            return self._tensor(start, end)
        pieces: list[Piece] = []
        marks, copied, next_mark = self.marks, start, bisect_left(self.marks, start)
        for number, _, begin, payload, stop in wire.fields(self.read, start, end):
            if next_mark == len(marks) or marks[next_mark] >= end:
                break
            if marks[next_mark] < stop:
                child = self._message(wire.CHILDREN[kind][number], payload, stop)
                header = wire.header(number, sum(map(len, child)))
                pieces += [self.serialized[copied:begin] + header, *child]
                copied, next_mark = stop, bisect_left(marks, stop)
        return [*pieces, self.serialized[copied:end]]

    def _tensor(self, start: int, end: int) -> list[Piece]:
        parts: Fields = [
            (number, self.serialized[begin:stop])
            for number, _, begin, _, stop in wire.fields(self.read, start, end)
            if number not in LOCATION_FIELDS
        ]
        parts += self._payload_fields(TensorProto.FromString(self.serialized[start:end]))
        return [piece for _, piece in sorted(parts, key=itemgetter(0))]

    def _payload_fields(self, stub: TensorProto) -> Fields:
        payload, placement = self.weights.payload(stub), self.placement
        assert payload is not None
        if not isinstance(payload, InFile):
            file = placement.new
        else:
            file = placement.outside if payload.is_outside else placement.inside
            stays = placement.shares if payload.is_outside else file is None
            if stays:
                return payload.fields
        data = self._data(stub, payload)
        if file is None:
            return [(RAW_DATA, wire.header(RAW_DATA, len(data))), (RAW_DATA, data)]
        return [(EXTERNAL_DATA, _reference(file, data, payload).SerializeToString())]

    def _data(self, stub: TensorProto, payload: Payload) -> Range | Computed:
        if isinstance(payload, InFile) and payload.data is not None:
            return payload.data
        size = byte_size(stub) or 0

        def compute() -> bytes:
            raw = self.weights.raw(stub)
            if raw is None or len(raw) != size:
                raise ModelError(f"the values of tensor '{stub.name}' do not fit its shape")
            return raw

        return self.computed.setdefault(payload, Computed(size, compute))


def _reference(file: DataFile, data: Range | Computed, payload: Payload) -> TensorProto:
    moved = TensorProto(data_location="EXTERNAL")
    for key, value in (
        ("location", file.name),
        ("offset", file.place(data)),
        ("length", len(data)),
    ):
        moved.external_data.add(key=key, value=str(value))
    if isinstance(payload, InFile) and payload.is_outside:
        entries = TensorProto.FromString(bytes(payload.fields[0][1])).external_data
        moved.external_data.extend(e for e in entries if not _STALE_KEYS.fullmatch(str(e.key)))
    return moved
