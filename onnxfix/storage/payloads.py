"""The payloads that a file was read without."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import TensorProto

from onnxfix.graph.weights import CHUNK, Payload
from onnxfix.storage.source import Piece, Range

FLOAT_DATA, STRING_DATA, RAW_DATA, DOUBLE_DATA = 4, 6, 9, 10
PAYLOAD_FIELDS = (4, 5, 6, 7, 9, 10, 11)  # all of a TensorProto's *_data but external_data
EXTERNAL_DATA, DATA_LOCATION = LOCATION_FIELDS = (13, 14)  # which a stub's marker takes over


@dataclass(eq=False)
class InFile(Payload):
    """What was taken out of one tensor."""

    fields: list[tuple[int, Piece]]  # whole fields as they were on the wire, by number
    data: Range | None = None  # the elements as plain little-endian bytes, where they are so
    is_outside: bool = False

    def load(self, stub: TensorProto) -> TensorProto:
        whole = TensorProto(dims=stub.dims, data_type=stub.data_type)
        if self.data is not None:
            whole.raw_data = bytes(self.data)
        else:
            whole.MergeFromString(b"".join(bytes(piece) for _, piece in self.fields))
        return whole

    def raw(self) -> bytes | None:
        return None if self.data is None else bytes(self.data)

    def chunks(self) -> Iterator[bytes] | None:
        if (data := self.data) is None:
            return None
        return (
            bytes(Range(data.source, data.offset + start, min(CHUNK, data.length - start)))
            for start in range(0, data.length, CHUNK)
        )
