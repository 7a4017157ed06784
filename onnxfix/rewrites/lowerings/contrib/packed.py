"""Weights that are quantized in blocks and packed into bytes. The graph itself unpacks them."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import position, swapped
from onnxfix.rewrites.lowerings.contrib.common import plus, require_neutral, require_positive
from onnxfix.rewrites.lowerings.quantized import centered, dequantize_linear, repeated
from onnxfix.rewrites.lowerings.unpacking import as_floats, fields, interleaved, trimmed, unpacked

# bitsandbytes' two code books, by quant_type.
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_CODES = {
    0: _FP4 + [-value for value in _FP4],
    1: [
        *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ],
}


@lowers("com.microsoft.MatMulNBits", ROUNDING)
def matmul_n_bits(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # how coarsely a kernel may compute; a's own type is always allowed
    **others: Any,
) -> Value:
    require_neutral(others, weight_prepacked=0)
    require_positive(K=K, N=N, block_size=block_size)
    if 0 in b.shape:
        raise MisfitError("its weights are empty")
    blocks = -(-K // block_size)
    steps = unpacked(op.Reshape(b, [N, -1]), bits, K if groups else blocks * block_size)
    if zeros and zeros.dtype == TensorProto.UINT8:
        zeros = unpacked(op.Reshape(zeros, [N, -1]), bits, blocks)

    def spread(parameter: Value) -> Value:
        if groups:  # they name the block of each column
            table = op.Reshape(op.cast(parameter, FLOAT), [N, blocks])
            return op.Gather(table, trimmed(groups, K), axis=1)
        return op.Reshape(op.cast(parameter, FLOAT), [N, blocks, 1])

    steps = steps if groups else op.Reshape(steps, [N, blocks, block_size])
    real = (steps - (spread(zeros) if zeros else 2 ** (bits - 1))) * spread(scales)
    weights = op.cast(trimmed(op.Reshape(real, [N, -1]), K), scales.dtype)
    return plus(a @ swapped(weights, 0, 1), bias)


@lowers("com.microsoft.MatMulBnb4", ROUNDING)
def matmul_bnb4(
    op: Builder,
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,  # it only keeps the kernel from caching
) -> Value:
    require_positive(K=K, N=N, block_size=block_size)
    if quant_type not in _CODES:
        raise MisfitError(f"its rewrite is not written for quant_type={quant_type}")
    codes = interleaved(fields(op.Reshape(b, [-1]), 4)[::-1])
    values = op.Gather(op.like(_CODES[quant_type], scales), op.cast(codes, INT64))
    if excess := -values.number(0) % block_size:
        values = op.Pad(values, [0, excess])
    real = op.Reshape(values, [-1, block_size]) * op.Reshape(scales, [-1, 1])
    weights = op.Reshape(trimmed(op.Reshape(real, [-1]), N * K), [N, K])
    return a @ (swapped(weights, 0, 1) if transB else weights)


@lowers("com.microsoft.GatherBlockQuantized", ROUNDING)
def gather_block_quantized(
    op: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    require_positive(block_size=block_size, bits=bits)
    gather_axis, quantize_axis = position(data, gather_axis), position(data, quantize_axis)
    is_bytes = data.dtype == TensorProto.UINT8
    has_rows = data.rank > 1 and scales.shape[0] == data.shape[0]
    if not has_rows or (gather_axis, quantize_axis) != (0, data.rank - 1):
        if is_bytes:
            raise MisfitError("its bytes are not gathered by rows, with the blocks along each row")
        blocked = {"axis": quantize_axis, "block_size": block_size}
        whole = dequantize_linear(op, data, scales, zeros, **blocked)
        return op.Gather(whole, indices, axis=gather_axis)

    steps, zero = as_floats(data, indices), zeros and as_floats(zeros, indices)
    if is_bytes:
        steps = interleaved(fields(steps, bits))
        zero = unpacked(zero, bits, scales.number(-1)) if zero else None
        steps = steps if zero else steps - 2 ** (bits - 1)

    def spread(parameter: Value) -> Value:
        return repeated(op, parameter, steps.rank - 1, block_size, op.size(steps, -1))

    real = centered(steps, zero and spread(zero)) * spread(as_floats(scales, indices))
    return op.cast(real, scales.dtype)
