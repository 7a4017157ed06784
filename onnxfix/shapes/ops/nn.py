"""Layers: products, windows, resizing, normalization, recurrence, signals and quantization."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT
from onnxfix.shapes.algebra import at_most, broadcast, ceildiv, differ, floordiv, minimum
from onnxfix.shapes.call import Call, ConflictError, UnprovenError, infers
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.ops.arithmetic import floor, scaled
from onnxfix.shapes.symbols import UNPROVEN, VARIES, has_kind


def matmul_shape(call: Call, second: int = 1) -> Shape:
    a, b = call.shape(), call.shape(second)
    call.same((0, -1), (second, -2 if len(b) > 1 else 0))
    stacks: list[Shape] = [a[:-2], *[()] * (second - 1), b[:-2]]
    return (*call.broadcast(stacks, trailing=2), *a[-2:-1], *b[1:][-1:])


@infers("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Fact:
    return Fact(matmul_shape(call, 3 if call.node.op == "QLinearMatMul" else 1))


def gemm_shape(call: Call, second: int = 1) -> Shape:
    a, b = call.shape(), call.shape(second)
    if len(b) != 2 or (len(a) != 2 and call.node.version < 29):
        raise ConflictError(f"{call.describe(0)} and {call.describe(second)} must have rank 2")
    inner = -2 if call.get("transA", 0) and len(a) > 1 else -1
    flipped = int(bool(call.get("transB", 0)))
    call.same((0, inner), (second, flipped))
    return (*(dim for axis, dim in enumerate(a) if axis != len(a) + inner), b[1 - flipped])


@infers("Gemm")
def gemm(call: Call) -> Fact:
    shape, bias = gemm_shape(call), call.input(2).shape or ()
    for axis in range(-min(len(bias), len(shape)), 0):
        if isinstance(bias[axis], int) and bias[axis] != 1 and differ(bias[axis], shape[axis]):
            raise ConflictError(
                f"axis {axis % len(shape)} of its product is {shape[axis]}, but the bias"
                f" {call.describe(2)} has {bias[axis]}"
            )
    return Fact(shape)


@infers("Einsum")
def einsum(call: Call) -> Fact:
    left, arrow, right = call.get("equation", b"").decode().replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    middles: list[Shape] = []
    for position, term in enumerate(left.split(",")):
        shape = call.shape(position)
        head, _, tail = term.partition("...")
        end = len(shape) - len(tail)
        middles.append(shape[len(head) : end])
        for letter, dim in zip(head + tail, shape[: len(head)] + shape[end:], strict=True):
            if len({1, dim, sizes.get(letter, 1)}) == 3 and differ(dim, sizes[letter]):
                message = (
                    f"'{letter}' is {dim} in {call.describe(position)}, but {sizes[letter]} before"
                )
                raise ConflictError(message)
            sizes[letter] = broadcast(sizes.get(letter, 1), dim)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    head, dots, tail = right.partition("...")
    middle = call.broadcast(middles) if dots else ()
    return Fact((*(sizes[letter] for letter in head), *middle, *(sizes[letter] for letter in tail)))


def _window_settings(call: Call, kernel: Sequence[Dim]) -> list[tuple[Dim, int, int, int]]:
    """For each spatial axis: the window's extent, the stride, and the padding at both ends."""
    rank = len(kernel)
    pads = call.get("pads") if call.get("auto_pad", b"NOTSET") in (b"NOTSET", b"") else None
    pads = pads or [0] * 2 * rank
    dilations, strides = call.get("dilations") or [1] * rank, call.get("strides") or [1] * rank
    if min(strides) < 1:
        raise UnprovenError
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:rank], pads[rank:], strict=True))


def windows(call: Call, space: Sequence[Dim], kernel: Sequence[Dim]) -> list[Dim]:
    if len(space) != len(kernel):
        raise ConflictError(f"a kernel of {len(kernel)} axes does not fit {call.describe(0)}")
    pooling, dims = "Pool" in call.node.op, []
    for axis, (extent, stride, begin, end) in enumerate(_window_settings(call, kernel)):
        dim = space[axis]
        if call.get("auto_pad", b"").startswith(b"SAME"):
            # Dilated pools are padded differently by the spec and by onnxruntime.
            agreed = not pooling or extent == kernel[axis]
            dims.append(ceildiv(dim, stride) if agreed else call.fresh())
            continue
        room = dim + begin + end - extent
        if at_most(room, -2 * stride if pooling else -1):
            raise ConflictError(
                f"axis {axis + 2} of {call.describe(0)} is {dim}, but the kernel needs"
                f" {extent - begin - end}",
                axis=axis + 2,
            )
        call.require(0, "<=", room)
        count = floordiv(room, stride) + 1
        if call.get("ceil_mode", 0):
            count = ceildiv(room, stride) + 1
            starting_inside = minimum(count, ceildiv(dim + begin, stride))
            # Before opset 22 onnx counts a window that starts in the padding, and runtimes do not.
            disputed = call.node.version < 22 and count != starting_inside
            count = call.fresh() if disputed else starting_inside
        dims.append(call.fresh() if at_most(room, -1) else count)
    return dims


@infers("Conv ConvInteger QLinearConv com.microsoft.FusedConv")
def conv(call: Call) -> Fact:
    position = 3 if call.node.op == "QLinearConv" else 1
    (batch, channels, *space), (filters, share, *kernel) = call.shape(), call.shape(position)
    needed = share * call.get("group", 1)
    if len(space) == len(kernel) and differ(channels, needed):
        raise ConflictError(
            f"axis 1 of {call.describe(0)} is {channels}, but the weights"
            f" {call.describe(position)} take {needed} channels",
            axis=1,
        )
    call.require(channels, "==", needed)
    dtype = call.x.dtype if call.node.domain else 0
    return Fact((batch, filters, *windows(call, space, kernel)), None, dtype)


@infers("MaxPool AveragePool LpPool")
def pool(call: Call) -> list[Fact]:
    batch, channels, *space = call.shape()
    return [Fact((batch, channels, *windows(call, space, call.get("kernel_shape"))))] * 2


@infers("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(call: Call) -> Fact:
    shape = call.shape()
    return Fact((*shape[:2], *[1] * (len(shape) - 2)))


@infers("ConvTranspose")
def conv_transpose(call: Call) -> Fact:
    (batch, _, *space), (_, share, *kernel) = call.shape(), call.shape(1)
    call.same((0, 1), (1, 0))
    dims = call.get("output_shape", [])[-len(space) :]
    extras = call.get("output_padding") or [0] * len(space)
    settings = zip(space, extras, _window_settings(call, kernel), strict=True)
    for dim, extra, (extent, stride, begin, end) in () if dims else settings:
        if call.get("auto_pad", b"").startswith(b"SAME"):
            # Implementations differ where the padding would be negative, or with output padding.
            dims.append(dim * stride if at_most(stride, extent) and not extra else call.fresh())
        else:
            dims.append((dim - 1) * stride + extra + extent - begin - end)
    return Fact((batch, share * call.get("group", 1), *dims))


@infers("MaxUnpool")
def max_unpool(call: Call) -> Fact:
    batch, channels, *space = call.shape()
    if call.given(2):
        return Fact(tuple(call.or_fresh(dim, 2) for dim in call.dims(2)))
    settings = zip(space, _window_settings(call, call.get("kernel_shape")), strict=True)
    dims = [(dim - 1) * stride + extent - a - b for dim, (extent, stride, a, b) in settings]
    return Fact((batch, channels, *dims))


@infers("Resize Upsample")
def resize(call: Call) -> Fact:
    dims = list(call.shape())
    axes = [call.axis(axis, len(dims)) for axis in call.get("axes") or range(len(dims))]
    position = 1 if len(call.inputs) <= 2 else 2
    sizes: list[Dim | None] = [None] * len(axes)
    if call.given(3) and call.input(3).shape != (0,):
        stretches = call.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
        sizes = call.dims(3) if stretches and call.input(3).value else sizes
    elif call.input(position).value or "scales" in call.attributes:
        scales = call.elements(position, "scales")
        sizes = [_scaled(call, dims[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = call.or_fresh(size, position, 3)
    return Fact(tuple(dims))


def _scaled(call: Call, dim: Dim, scale: Any) -> Dim | None:
    crops = call.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    if crops or not isinstance(scale, float):
        return None
    if isinstance(dim, int):
        # Some runtimes multiply in single precision and some in double.
        single = math.floor(np.float32(dim) * np.float32(scale))
        return single if single == math.floor(dim * scale) else None
    size: Dim | None = floor(call, scaled(dim, scale))
    if size is None and scale > 0 and not has_kind(dim, UNPROVEN):
        # No formula gives a float's rounding, but the size does vary with the input's.
        size = call.walker.resized.setdefault(
            (dim, scale), call.walker.facts.fresh(VARIES, call.node)
        )
    return size


@infers("BatchNormalization")
def batch_normalization(call: Call) -> list[Fact]:
    if len(call.x.shape or ()) > 1 and len(call.input(1).shape or ()) == 1:
        call.same((0, 1), (1, 0))
    return [Fact(call.x.shape), *[Fact(call.input(3).shape)] * 4]


@infers("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(call: Call) -> list[Fact]:
    shape = call.shape()
    axis = call.axis(call.get("axis", -1), len(shape))
    if len(call.input(1).shape or ()) == 1 == len(shape) - axis:
        call.broadcast([shape, call.shape(1)])
    statistics = (*shape[:axis], *[1] * (len(shape) - axis))
    dtype = call.input(1 if call.node.op != "LayerNormalization" else 0).dtype
    return [Fact(shape, None, dtype), *[Fact(statistics, None, call.get("stash_type", FLOAT))] * 2]


@infers("LSTM GRU RNN com.microsoft.DynamicQuantizeLSTM")
def recurrent(call: Call) -> list[Fact]:
    shape = call.x.shape or (call.fresh(), call.fresh(), call.fresh())
    steps, batch, _ = shape
    if call.x.shape and len(call.input(1).shape or ()) == 3 and not call.node.domain:
        call.same((0, 2), (1, 2))
    directions = 2 if call.get("direction") == b"bidirectional" else 1
    hidden = call.or_fresh(call.get("hidden_size"))
    if call.get("layout", 0):
        shapes = [(steps, batch, directions, hidden), *[(steps, directions, hidden)] * 2]
    else:
        shapes = [(steps, directions, batch, hidden), *[(directions, batch, hidden)] * 2]
    return [Fact(shape, None, call.x.dtype if call.node.domain else 0) for shape in shapes]


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    def by_heads(position: int, attribute: str) -> Shape:
        shape, heads = call.shape(position), call.get(attribute)
        return shape if len(shape) == 4 else (shape[0], heads, shape[1], floordiv(shape[2], heads))

    batch, heads, steps, _ = by_heads(0, "q_num_heads")
    key, value = by_heads(1, "kv_num_heads"), by_heads(2, "kv_num_heads")
    total = key[2] + (call.shape(4)[2] if call.given(4) else 0)
    packed = len(call.shape()) == 3
    result = (batch, steps, heads * value[3]) if packed else (batch, heads, steps, value[3])
    present = [(batch, key[1], total, part[3]) for part in (key, value)]
    return [Fact(shape) for shape in (result, *present, (batch, heads, steps, total))]


@infers("STFT")
def stft(call: Call) -> Fact:
    batch, samples = call.shape()[:2]
    step = call.input(1).first
    length = call.input(3).first if call.given(3) else call.input(2).dim(0)
    if length is None:
        return Fact((batch, call.fresh(), call.fresh(3), 2))
    frames = floordiv(samples - length, step) + 1 if step and call.is_size(step) else call.fresh(1)
    return Fact((batch, frames, floordiv(length, 2) + 1 if call.get("onesided", 1) else length, 2))


@infers("QuantizeLinear com.microsoft.QuantizeLinear")
def quantize(call: Call) -> Fact:
    default = call.input(2).dtype if call.given(2) else TensorProto.UINT8
    return Fact(call.x.shape, None, call.get("output_dtype") or default)


@infers("DequantizeLinear com.microsoft.DequantizeLinear")
def dequantize(call: Call) -> Fact:
    return Fact(call.x.shape, None, call.get("output_dtype") or call.input(1).dtype)


@infers("DynamicQuantizeLinear")
def dynamic_quantize(call: Call) -> list[Fact]:
    return [Fact(call.x.shape), Fact(()), Fact(())]
