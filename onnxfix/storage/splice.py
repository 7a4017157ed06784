"""Lay out the bytes of an output: the serialized graph, with the payloads spliced back in."""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import dataclass, field
from operator import itemgetter

from onnx import TensorProto

from onnxfix.storage import wire
from onnxfix.storage.payloads import LOCATION_FIELDS, FileWeights, Held
from onnxfix.storage.source import Piece, Range

# Runtimes map large tensors into memory, which needs an offset on a page boundary.
_PAGE, _ALIGNMENT, _WORTH_A_PAGE = 4096, 64, 65536
_REWRITTEN_KEYS = ("location", "offset", "length", "checksum", "basepath")


@dataclass
class DataFile:
    """A new file of external data."""

    name: str
    takes_inline: bool = False  # also the payloads that were inside the model file
    pieces: list[Piece] = field(default_factory=list)
    size: int = 0
    offsets: dict[Range, int] = field(default_factory=dict)

    def place(self, data: Range) -> int:
        if data not in self.offsets:  # tied weights share their bytes
            padding = -self.size % (_PAGE if data.length >= _WORTH_A_PAGE else _ALIGNMENT)
            self.pieces += [bytes(padding), data]
            self.offsets[data] = self.size + padding
            self.size += padding + data.length
        return self.offsets[data]


def splice(serialized: bytes, weights: FileWeights, data_file: DataFile | None) -> list[Piece]:
    """The pieces of the model file. Without `data_file`, external data stays where it is."""
    marks = [found.start() for found in re.finditer(weights.marker.encode(), serialized)]
    read = wire.reader(serialized)

    def message(kind: str, start: int, end: int) -> list[Piece]:
        if kind == "tensor":
            return tensor(start, end)
        pieces: list[Piece] = []
        copied, next_mark = start, bisect_left(marks, start)
        for number, _, begin, payload, stop in wire.fields(read, start, end):
            if next_mark == len(marks) or marks[next_mark] >= end:
                break
            if marks[next_mark] < stop:
                child = message(wire.CHILDREN[kind][number], payload, stop)
                pieces.append(serialized[copied:begin] + wire.header(number, sum(map(len, child))))
                pieces += child
                copied, next_mark = stop, bisect_left(marks, stop)
        return [*pieces, serialized[copied:end]]

    def tensor(start: int, end: int) -> list[Piece]:
        held = weights.of(TensorProto.FromString(serialized[start:end]))
        assert held is not None
        parts: list[tuple[int, Piece]] = [
            (number, serialized[begin:stop])
            for number, _, begin, _, stop in wire.fields(read, start, end)
            if number not in LOCATION_FIELDS
        ]
        return [piece for _, piece in sorted(parts + _restore(held, data_file), key=itemgetter(0))]

    return message("model", 0, len(serialized))


def _restore(held: Held, data_file: DataFile | None) -> list[tuple[int, Piece]]:
    if data_file is None or held.data is None or not (held.external or data_file.takes_inline):
        return held.fields
    moved = TensorProto(data_location="EXTERNAL")
    values = data_file.name, data_file.place(held.data), held.data.length
    for key, value in zip(_REWRITTEN_KEYS, values, strict=False):
        moved.external_data.add(key=key, value=str(value))
    if held.external:
        entries = TensorProto.FromString(bytes(held.fields[0][1])).external_data
        moved.external_data.extend(entry for entry in entries if entry.key not in _REWRITTEN_KEYS)
    return [(LOCATION_FIELDS[0], moved.SerializeToString())]
