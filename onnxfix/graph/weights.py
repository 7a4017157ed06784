"""The elements of a model's large tensors, which the rules' proto does not hold.

Such a tensor is a stub: external data whose location is a marker. onnx's checker takes a location
that starts with "#" for data in memory, so the model can be checked as it is. A stub may be copied,
renamed, dropped, and given other dims with as many elements.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from onnxfix.graph.dtypes import NUMPY
from onnxfix.graph.tensors import is_external, is_large

CHUNK = 1 << 20  # bytes


class Payload(ABC):
    """What a stub stands for."""

    is_outside = False  # the user's model keeps it in a data file

    @abstractmethod
    def load(self, stub: TensorProto) -> TensorProto:
        """A tensor with the elements, or one that is external. It may have other dims."""

    def raw(self) -> bytes | None:
        """The elements as raw_data holds them, if that is cheaper than `load`."""
        return None

    def chunks(self) -> Iterator[bytes] | None:
        """The same in pieces of CHUNK bytes, if that is cheaper still."""
        return None


@dataclass(eq=False)
class Derived(Payload):
    dtype: int
    compute: Callable[[], NDArray[Any]]

    def load(self, stub: TensorProto) -> TensorProto:
        return numpy_helper.from_array(self._array().reshape(stub.dims[:]))

    def raw(self) -> bytes | None:
        return self._array().tobytes() if self.dtype in NUMPY else None

    def _array(self) -> NDArray[Any]:
        numpy_type = NUMPY.get(self.dtype) or helper.tensor_dtype_to_np_dtype(self.dtype)
        return np.asarray(self.compute(), numpy_type)


class Weights:
    """The payloads of one model's stubs. Its methods take any other tensor as well."""

    def __init__(self) -> None:
        # Random, so that no text in a model can pass for it. It never reaches an output.
        self.marker = f"#{os.urandom(8).hex()}:"
        self.payloads: list[Payload] = []
        self.has_data_files = False  # that can be read
        self.flaws: dict[str, str] = {}  # of the tensors that the checker gets stubs for, by name

    def hold(self, stub: TensorProto, payload: Payload) -> None:
        """Mark a tensor without elements as the stub of `payload`."""
        del stub.external_data[:]
        stub.external_data.add(key="location", value=f"{self.marker}{len(self.payloads)}")
        stub.data_location = TensorProto.EXTERNAL
        self.payloads.append(payload)

    def derived(
        self, dtype: int, dims: Sequence[int], compute: Callable[[], NDArray[Any]]
    ) -> TensorProto:
        """A new tensor without a name. If it is large, it is computed only when it is read.

        That happens anew each time, and at last when the output is made, one tensor at a time.
        """
        stub, payload = TensorProto(data_type=dtype, dims=dims), Derived(dtype, compute)
        if not is_large(dtype, dims):
            return payload.load(stub)
        self.hold(stub, payload)
        return stub

    def payload(self, tensor: TensorProto) -> Payload | None:
        """None unless the tensor is a stub."""
        if is_external(tensor) and tensor.external_data:
            location = tensor.external_data[0].value
            if isinstance(location, str) and location.startswith(self.marker):
                return self.payloads[int(location.removeprefix(self.marker))]
        return None

    def is_outside(self, tensor: TensorProto) -> bool:
        """Whether the user's model keeps this tensor in a data file."""
        payload = self.payload(tensor)
        return payload.is_outside if payload else is_external(tensor)

    def load(self, tensor: TensorProto) -> TensorProto | None:
        """The tensor with its elements, where they can be had. Its name is not to be relied on."""
        whole = self.whole(tensor)
        return None if is_external(whole) else whole

    def whole(self, tensor: TensorProto) -> TensorProto:
        """As `load`, but data that the user did not load gives the tensor that refers to it."""
        payload = self.payload(tensor)
        whole = payload.load(tensor) if payload else tensor
        if whole is tensor or _layout(whole) == _layout(tensor):
            return whole
        reshaped = TensorProto()
        reshaped.CopyFrom(whole)
        reshaped.data_type, reshaped.dims[:] = _layout(tensor)
        return reshaped

    def array(self, tensor: TensorProto) -> NDArray[Any] | None:
        """The values, of any element type and not to be changed; None if damaged or away."""
        try:
            if tensor.data_type in NUMPY and (raw := self._stored_raw(tensor)):
                return np.frombuffer(raw, NUMPY[tensor.data_type]).reshape(tensor.dims[:])
            whole = self.load(tensor)
            return None if whole is None else numpy_helper.to_array(whole)
        except (ValueError, TypeError, KeyError):
            return None

    def raw(self, tensor: TensorProto) -> bytes | None:
        """The elements as raw_data would hold them; None if damaged, away or strings."""
        if raw := self._stored_raw(tensor):
            return raw
        if tensor.data_type == TensorProto.STRING:
            return None
        if (whole := self.load(tensor)) is not None and whole.HasField("raw_data"):
            return whole.raw_data
        array = self.array(tensor)
        return None if array is None else numpy_helper.from_array(array).raw_data

    def equal(self, a: TensorProto, b: TensorProto) -> bool:
        if _layout(a) != _layout(b):
            return False
        return all(x == y for x, y in zip_longest(self._chunks(a), self._chunks(b)))

    def _stored_raw(self, tensor: TensorProto) -> bytes | None:
        payload = self.payload(tensor)
        return payload.raw() if payload else tensor.raw_data

    def _chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        """The elements, in a form that is equal for equal tensors."""
        payload = self.payload(tensor)
        if payload and (chunks := payload.chunks()):
            return chunks
        if (data := self.raw(tensor)) is None:
            nameless = TensorProto()
            nameless.CopyFrom(self.whole(tensor))
            nameless.ClearField("name")
            data = nameless.SerializeToString()
        return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))


def _layout(tensor: TensorProto) -> tuple[int, list[int]]:
    return tensor.data_type, tensor.dims[:]
