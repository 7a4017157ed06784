"""The elements of generated inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxfix.graph.types import Declared
from onnxfix.verify.sizes import is_mask
from onnxfix.verify.uses import Uses

_WORDS = ["a", "the", "word"]


class Values:
    """For one set of inputs. Every other set has negative numbers, and padding in its masks."""

    def __init__(
        self, uses: Uses, shapes: Mapping[str, tuple[int, ...]], number: int, past: int, tame: bool
    ) -> None:
        self.uses, self.shapes, self.past, self.tame = uses, shapes, past, tame
        self.rng = np.random.default_rng(number)
        self.is_rough = number % 2 == 1 and not tame

    def make(self, name: str, kind: Declared) -> Any:
        if "map" in kind.wrap:
            return {key: self.rng.random() for key in self.uses.vocabulary(name)}
        if "sequence" in kind.wrap:
            return [self._array(name, kind.dtype), self._array(name, kind.dtype)]
        return self._array(name, kind.dtype)

    def _array(self, name: str, element_type: int) -> NDArray[Any]:
        shape, dtype = self.shapes[name], helper.tensor_dtype_to_np_dtype(element_type)
        if element_type == TensorProto.STRING:
            array = self.rng.choice(self.uses.vocabulary(name) or _WORDS, shape)
        elif is_mask(name):
            array = self._mask(shape)
        elif dtype.kind == "b":
            array = self.rng.integers(0, 2, shape)
        elif dtype.kind in "iu":
            array = self._integers(name, shape, dtype)
        elif math.prod(shape) == 1:
            array = self.rng.uniform(0.5, 1, shape)  # often a speed, a scale or a divisor
        else:
            array = self.rng.standard_normal(shape) if self.is_rough else self.rng.random(shape)
        return np.array(array, dtype)

    def _mask(self, shape: tuple[int, ...]) -> NDArray[Any]:
        mask = np.ones(shape)
        if self.is_rough and not self.past and len(shape) == 2 and shape[1] > 2:
            mask[-1:, -1] = 0
        return mask

    def _integers(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        if self.tame:
            return self.rng.integers(0, 2, shape) if math.prod(shape) > 1 else np.ones(shape)
        if "position" in name.lower() and shape:
            return np.broadcast_to(self.past + np.arange(shape[-1]), shape)
        if rows := self.uses.table_size(name):
            return self.rng.integers(0, min(rows, np.iinfo(dtype).max), shape)
        if categories := self.uses.vocabulary(name):
            return self.rng.choice(categories, shape)
        first = next(iter(self.shapes.values()))
        if "len" in name.lower() and len(shape) == 1 and len(first) > 1:
            return np.full(shape, first[1])  # of each row of the first input
        if dtype.itemsize == 1:  # pixels, or quantized values
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
        return self.rng.integers(1, 4, shape)
