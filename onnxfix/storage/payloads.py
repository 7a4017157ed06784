"""The payloads that a model was read without.

Such a tensor stays in the proto as a stub: external data whose location is a marker. onnx's checker
takes a location that starts with "#" for data in memory, so the model can be checked as it is.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import TensorProto

from onnxfix.graph.tensors import is_external
from onnxfix.graph.weights import Stubs
from onnxfix.storage.source import Piece, Range

FLOAT_DATA, RAW_DATA, DOUBLE_DATA = 4, 9, 10
PAYLOAD_FIELDS = (4, 5, 6, 7, 9, 10, 11)  # all of a TensorProto's *_data but external_data
LOCATION_FIELDS = (13, 14)  # external_data and data_location, which the marker takes over


@dataclass(slots=True)
class Held:
    """What was taken out of one tensor."""

    fields: list[tuple[int, Piece]]  # whole fields as they were on the wire, by number
    data: Range | None = None  # the elements as plain little-endian bytes, where they are so
    external: bool = False


class FileWeights(Stubs):
    def __init__(self) -> None:
        super().__init__()
        # Random, so that no text in a model can pass for it. It never reaches an output.
        self.marker = f"#{os.urandom(8).hex()}:"
        self.held: list[Held] = []

    def hold(self, stub: TensorProto, held: Held) -> None:
        """Mark `stub` as the tensor that `held` completes."""
        del stub.external_data[:]
        stub.external_data.add(key="location", value=f"{self.marker}{len(self.held)}")
        stub.data_location = TensorProto.EXTERNAL
        self.held.append(held)

    def of(self, tensor: TensorProto) -> Held | None:
        if is_external(tensor) and tensor.external_data:
            location = tensor.external_data[0].value
            if isinstance(location, str) and location.startswith(self.marker):
                return self.held[int(location.removeprefix(self.marker))]
        return None

    def load(self, tensor: TensorProto) -> TensorProto | None:
        held = self.of(tensor)
        if held is None:
            return super().load(tensor)
        whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        if held.data is not None:
            whole.raw_data = bytes(held.data)
        else:
            whole.MergeFromString(b"".join(bytes(piece) for _, piece in held.fields))
        return whole

    def chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        held = self.of(tensor)
        if held is None or held.data is None:
            yield from super().chunks(tensor)
            return
        data, step = held.data, self.CHUNK
        for start in range(0, data.length, step):
            yield bytes(Range(data.source, data.offset + start, min(step, data.length - start)))

    def is_outside(self, tensor: TensorProto) -> bool:
        held = self.of(tensor)
        return held is not None and held.external
