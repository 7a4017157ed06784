"""Inputs that ordinary models take."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxfix.graph.dtypes import NAMES
from onnxfix.graph.index import Index
from onnxfix.graph.types import Declared, declared
from onnxfix.shapes.symbols import is_placeholder
from onnxfix.verify.feeds import Feeds, mismatches

_MOST_ELEMENTS = 1 << 27
# For each attempt: the first size of the leading axes, of image axes, and of the others, and
# whether each further dim gets another size. The later ones are for models that take little else.
_ATTEMPTS = (
    (2, 64, 5, True),
    (3, 128, 12, True),
    (2, 224, 64, False),
    (3, 96, 512, False),
    (1, 64, 6, True),
    (1, 256, 16000, False),
)


def generate(index: Index, batch: Mapping[str, int], rows: int) -> Iterator[Feeds]:
    """Sets of inputs that no node is known to refuse. A batch is a multiple of `rows`."""
    kinds = {entry.name: declared(entry.type) for entry in index.model.graph.input}
    kinds = {name: kinds[name] for name in index.feeds}
    if any(
        kind.dtype not in NAMES or not kind.dtype or "map" in kind.wrap for kind in kinds.values()
    ):
        return
    for attempt, (leading, image, other, spread) in enumerate(_ATTEMPTS):
        rng, sizes, feeds = np.random.default_rng(attempt), dict[object, int](), {}
        for name, kind in kinds.items():
            dims = kind.dims if kind.dims is not None else (None, None)
            shape = []
            for axis, dim in enumerate(dims):
                key = dim if isinstance(dim, str) and not is_placeholder(dim) else (name, axis)
                size, step = other, 1
                if axis == batch.get(name, 0):
                    size = leading * rows
                elif len(dims) >= 4 and kind.dtype != TensorProto.INT64:
                    size, step = image, 32
                while spread and key not in sizes and size in sizes.values():
                    size += step
                shape.append(
                    dim if isinstance(dim, int) and dim >= 0 else sizes.setdefault(key, size)
                )
            if math.prod(shape) > _MOST_ELEMENTS:
                break
            array = _array(name, kind, shape, attempt, rng)
            feeds[name] = [array, array] if "sequence" in kind.wrap else array
        else:
            if not mismatches(index, feeds):
                yield feeds


def _array(
    name: str, kind: Declared, shape: list[int], attempt: int, rng: np.random.Generator
) -> NDArray[Any]:
    dtype = helper.tensor_dtype_to_np_dtype(kind.dtype)
    if kind.dtype == TensorProto.STRING:
        return np.array(rng.choice(["a", "the", "word"], shape), dtype=object)
    if "mask" in name.lower():
        return np.ones(shape, dtype)
    if dtype.kind == "b" and math.prod(shape) == 1:
        return np.full(shape, attempt % 2 == 0)  # to take both branches
    if dtype.kind in "biu":
        return np.array(
            rng.integers(0, 2, shape) if math.prod(shape) > 1 else np.ones(shape), dtype
        )
    return np.array(rng.random(shape), dtype)
