"""Integers of fewer than eight bits as floats. The graph unpacks them, so no weight is read."""

from __future__ import annotations

import math
from copy import copy

from onnx import TensorProto

from onnxfix.graph.dtypes import BITS, FLOAT, NAMES
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.lowerings.common import cut, reshape, stacked


def fields(packed: Value, bits: int) -> list[Value]:
    """The numbers in each byte, lowest bits first. Few runtimes can shift bits."""
    if bits not in (2, 4, 8):
        raise MisfitError(f"its rewrite is not written for bits={bits}")
    op = packed.builder
    rest, found = op.cast(packed, FLOAT), []
    for _ in range(8 // bits - 1):
        higher = op.Floor(rest * 2.0**-bits)
        found.append(rest - higher * 2**bits)
        rest = higher
    return [*found, rest]


def interleaved(parts: list[Value]) -> Value:
    """Along the last axis."""
    first = parts[0]
    if len(parts) == 1:
        return first
    *leading, last = first.builder.sizes(first)
    return reshape(stacked(parts, first.rank), [*leading, last * len(parts)])


def trimmed(x: Value, length: int) -> Value:
    """The last axis without what only fills up a byte or a block."""
    return x if x.fact.dim(-1) == length else cut(x, -1, 0, length)


def unpacked(packed: Value, bits: int, length: int) -> Value:
    """The bytes along the last axis as so many unsigned numbers."""
    return trimmed(interleaved(fields(packed, bits)), length)


def as_floats(x: Value, rows: Value | None = None) -> Value:
    """All of it, or those rows. A stored int4 is read as bytes, which every runtime has."""
    op = x.builder

    def chosen(table: Value) -> Value:
        return op.Gather(table, rows) if rows else table

    if BITS.get(x.fact.dtype, 8) >= 8:
        return op.cast(chosen(x), FLOAT)
    if x.tensor is None or "int" not in NAMES[x.dtype]:
        return chosen(op.cast(x, FLOAT))
    bits, dims = BITS[x.dtype], x.tensor.dims[:]
    if len(dims) > 1 and dims[-1] * bits % 8 == 0:  # each row starts with a byte
        values = unpacked(chosen(_bytes(x, x.tensor, dims)), bits, dims[-1])
    else:
        count = math.prod(dims)
        values = chosen(reshape(unpacked(_bytes(x, x.tensor, [count]), bits, count), dims))
    if NAMES[x.dtype].startswith("int"):
        levels: int = 2**bits
        return values - op.Floor(values * (2 / levels)) * levels
    return values


def _bytes(x: Value, tensor: TensorProto, dims: list[int]) -> Value:
    view = copy(tensor)
    view.data_type = TensorProto.UINT8
    view.dims[:] = [*dims[:-1], math.ceil(dims[-1] * BITS[x.dtype] / 8)]
    return x.builder.stored(view, f"{x.name}_bytes")
