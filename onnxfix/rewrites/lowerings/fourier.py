"""Fourier transforms and Col2Im, as products with a stored matrix."""

import math

import numpy as np
from numpy.typing import NDArray

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    constant,
    cut,
    position,
    product,
    require_table,
    reshape,
    swapped,
    widened,
)


def _fourier(samples: int, parts: int, bins: int, length: int, sign: int) -> NDArray[np.float64]:
    """[samples, parts, bins, 2]: from real (and imaginary) parts to real and imaginary ones."""
    if length <= 0:
        raise MisfitError("its length is not positive")
    require_table(max(samples * parts * bins * 2, length))
    turns = np.outer(np.arange(samples), np.arange(bins)) % length
    roots = np.exp(sign * 2j * np.pi * np.arange(length) / length)
    by_part = np.stack([roots, roots * 1j][:parts], -1)
    return np.stack([by_part.real, by_part.imag], -1)[turns].transpose(0, 2, 1, 3)


def _transformed(x: Value, matrix: NDArray[np.float64]) -> Value:
    """Along the last two axes."""
    op, (samples, parts, *result) = x.builder, matrix.shape
    leading = op.sizes(x)[:-2]
    rows = reshape(widened(x), [*leading, samples * parts])
    y = rows @ op.like(matrix.reshape(samples * parts, -1), rows)
    return op.cast(reshape(y, [*leading, *result]), x.dtype)


@lowers("DFT", ROUNDING)
def dft(
    op: Builder,
    x: Value,
    dft_length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """For a fixed length."""
    at = position(x, constant(axis, "axis")[0] if axis else -2)
    samples, is_from_half = x.number(at), inverse and onesided
    length = 2 * (samples - 1) if is_from_half else samples
    length = constant(dft_length, "length")[0] if dft_length else length
    half = length // 2 + 1
    used = min(samples, half if is_from_half else length)
    bins = half if onesided and not inverse else length
    matrix = _fourier(used, x.number(-1), bins, length, 1 if inverse else -1)
    if is_from_half:  # each of these bins stands for its mirror image as well
        matrix[1 : (length + 1) // 2] *= 2
        matrix = matrix[..., :1]
    signal = swapped(cut(x, at, 0, used) if used < samples else x, at, -2)
    return swapped(_transformed(signal, matrix / length if inverse else matrix), at, -2)


@lowers("STFT", ROUNDING)
def stft(
    op: Builder,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """For a fixed frame length."""
    if not (window or frame_length):
        raise MisfitError("it has neither a window nor a frame length")
    length = window.number(0) if window else constant(op.lowered.required(3), "frame length")[0]
    signal = op.Unsqueeze(signal, [2]) if signal.rank == 2 else signal
    step = reshape(op.cast(frame_step, INT64), [1])
    starts = arange(op, (op.size(signal, 1) - length) // step + 1) * step
    frames = op.Gather(signal, along(starts, 0, 2) + arange(op, length), axis=1)
    frames = frames * along(window, 0, 2) if window else frames
    bins = length // 2 + 1 if onesided else length
    return _transformed(frames, _fourier(length, signal.number(2), bins, length, -1))


@lowers("Col2Im", ROUNDING)
def col2im(
    op: Builder,
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """For constant shapes. A NaN or an infinity spreads over its block."""
    image, block = constant(image_shape, "image shape"), constant(block_shape, "block shape")
    rank, count = len(image), math.prod(block)
    require_table(count * count)
    pads, strides, dilations = (
        pads or [0] * 2 * rank,
        strides or [1] * rank,
        dilations or [1] * rank,
    )
    room = np.add(image, pads[:rank]) + pads[rank:] - np.subtract(block, 1) * dilations - 1
    steps, rest = np.divmod(room, strides)
    batch, depth, _ = op.sizes(columns)
    blocks = reshape(columns, [product([batch, depth // count]), count, *(steps + 1).tolist()])
    kernel = op.like(np.eye(count).reshape(count, 1, *block), columns)
    settings = {"pads": pads, "strides": strides, "dilations": dilations}
    y = op.ConvTranspose(blocks, kernel, output_padding=rest.tolist(), **settings)
    return reshape(y, [batch, depth // count, *image])
