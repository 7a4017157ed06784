"""Convolutions, pools and resizing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxfix.shapes.algebra import at_most, ceildiv, differ, floordiv, minimum
from onnxfix.shapes.call import Call, ConflictError, UnprovenError
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Fact, Shape
from onnxfix.shapes.ops.arithmetic import floor, scaled
from onnxfix.shapes.rules import infers
from onnxfix.shapes.symbols import UNPROVEN, VARIES, has_kind


class Window(NamedTuple):
    """Along one spatial axis."""

    size: Dim
    extent: Dim  # with its dilation
    stride: int
    begin: int  # the padding
    end: int

    def spread(self, count: Dim) -> Dim:
        """The size over which so many of them reach."""
        return (count - 1) * self.stride + self.extent - self.begin - self.end


def _windows(call: Call, kernel: Sequence[Dim]) -> list[Window]:
    rank = len(kernel)
    if rank != len(call.shape()) - 2:
        raise ConflictError(f"a kernel of {rank} axes does not fit {call.describe(0)}")
    is_explicit = call.get("auto_pad", b"NOTSET") in (b"NOTSET", b"")
    pads = (is_explicit and call.get("pads", [])) or [0] * 2 * rank
    dilations = call.get("dilations", []) or [1] * rank
    strides = call.get("strides", []) or [1] * rank
    if (len(pads), len(dilations), len(strides)) != (2 * rank, rank, rank) or min(strides) < 1:
        raise UnprovenError
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(map(Window, kernel, extents, strides, pads[:rank], pads[rank:]))


def _is_same(call: Call) -> bool:
    return bool(call.get("auto_pad", b"").startswith(b"SAME"))


def _convolved(call: Call, axis: int, window: Window) -> Dim:
    dim = call.shape()[axis]
    if _is_same(call):
        return ceildiv(dim, window.stride)
    least = window.spread(1)
    call.need_at_least((0, axis), least, f"but the kernel needs {least}")
    return floordiv(dim - least, window.stride) + 1


def _pooled(call: Call, axis: int, window: Window) -> Dim:
    dim, stride = call.shape()[axis], window.stride
    if _is_same(call):
        return _pooled_same(call, dim, window)
    least = window.spread(1)
    room = dim - least
    if at_most(room, -2 * stride):
        call.refuse((0, axis), f"but the kernel needs {least}")
    if at_most(room, -1):
        return call.disputed()  # the window does not fit, and onnxruntime pools what there is
    call.require(0, "<=", room)
    if not call.get("ceil_mode", 0):
        return floordiv(room, stride) + 1
    count = ceildiv(room, stride) + 1
    starting_inside = minimum(count, ceildiv(dim + window.begin, stride))
    # Before opset 22 onnx counts a window that starts in the padding, and runtimes do not.
    is_disputed = count != starting_inside and call.node.version < 22
    return call.disputed() if is_disputed else starting_inside


def _pooled_same(call: Call, dim: Dim, window: Window) -> Dim:
    count = ceildiv(dim, window.stride)
    if window.extent != window.size:
        return call.disputed()  # onnxruntime pads as if there were no dilation
    # Where the last window stops short of the end, onnx's ceil_mode adds one more.
    reaches_end = at_most(window.stride, window.extent) or at_most(dim, window.spread(count))
    return count if reaches_end or not call.get("ceil_mode", 0) else call.disputed()


def _in_layout(call: Call, channels: Dim, space: Sequence[Dim], channels_last: bool) -> Shape:
    batch = call.shape()[0]
    return (batch, *space, channels) if channels_last else (batch, channels, *space)


def convolved_space(call: Call, kernel: Sequence[Dim], channels_last: bool = False) -> list[Dim]:
    windows = enumerate(_windows(call, kernel), 1 if channels_last else 2)
    return [_convolved(call, axis, window) for axis, window in windows]


def conv_shape(call: Call, weights: int = 1, channels_last: bool = False) -> Shape:
    shape, (filters, share, *kernel) = call.shape(least=3), call.shape(weights, least=3)
    space = convolved_space(call, kernel, channels_last)
    axis, needed = len(shape) - 1 if channels_last else 1, share * call.get("group", 1)
    if differ(shape[axis], needed):
        call.refuse((0, axis), f"but the weights {call.describe(weights)} take {needed} channels")
    call.require(shape[axis], "==", needed)
    return _in_layout(call, filters, space, channels_last)


def pool_shape(call: Call, channels_last: bool = False) -> Shape:
    shape = call.shape(least=3)
    space: list[Dim] = [1] * (len(shape) - 2)
    if "Global" not in call.node.op:
        windows = _windows(call, _kernel(call))
        space = [_pooled(call, *pair) for pair in enumerate(windows, 1 if channels_last else 2)]
    return _in_layout(call, shape[-1 if channels_last else 1], space, channels_last)


def _kernel(call: Call) -> list[Dim]:
    kernel: list[Dim] = call.get("kernel_shape", [])
    if not kernel:
        raise UnprovenError
    return kernel


@infers("Conv ConvInteger DeformConv QLinearConv")
def conv(call: Call) -> Fact:
    return Fact(conv_shape(call, 3 if call.node.op == "QLinearConv" else 1))


@infers("MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
def pool(call: Call) -> list[Fact]:
    return [Fact(pool_shape(call))] * 2


@infers("ConvTranspose")
def conv_transpose(call: Call) -> Fact:
    (batch, _, *space), (_, share, *kernel) = call.shape(least=3), call.shape(1, least=3)
    call.same((0, 1), (1, 0))
    windows = _windows(call, kernel)
    extras = call.get("output_padding", []) or [0] * len(space)
    dims = call.get("output_shape", [])[-len(space) :]
    dims = dims or [_spread(call, *axis) for axis in zip(space, windows, extras, strict=False)]
    if len(dims) != len(space):
        raise UnprovenError
    return Fact((batch, share * call.get("group", 1), *dims))


def _spread(call: Call, dim: Dim, window: Window, extra: int) -> Dim:
    if not _is_same(call):
        return window.spread(dim) + extra
    # Implementations differ where the padding would be negative, or with output padding.
    is_agreed = at_most(window.stride, window.extent) and not extra
    return dim * window.stride if is_agreed else call.disputed()


@infers("MaxUnpool")
def max_unpool(call: Call) -> Fact:
    batch, channels, *space = call.shape(least=3)
    if call.given(2):
        return Fact(call.sizes(2))
    return Fact((batch, channels, *map(Window.spread, _windows(call, _kernel(call)), space)))


@infers("Col2Im")
def columns_to_image(call: Call) -> Fact:
    batch, columns, _ = call.shape(0, 3)
    block = product(call.sizes(2))
    if block == 0:
        raise UnprovenError
    return Fact((batch, floordiv(columns, block), *call.sizes(1)))


@infers("GridSample")
def grid_sample(call: Call) -> Fact:
    batch, channels, *_ = call.shape(least=3)
    return Fact((batch, channels, *call.shape(1, least=3)[1:-1]), None, call.x.dtype)


@infers("AffineGrid")
def affine_grid(call: Call) -> Fact:
    size = call.sizes(1)
    return Fact((*size[:1], *size[2:], len(size) - 2))


def _listed_axes(call: Call, rank: int) -> list[int]:
    return [call.axis(axis, rank) for axis in call.get("axes", []) or range(rank)]


@infers("CenterCropPad")
def center_crop_pad(call: Call) -> Fact:
    dims = list(call.shape())
    axes = _listed_axes(call, len(dims))
    for axis, size in zip(axes, call.sizes(1, len(axes)), strict=True):
        dims[axis] = size
    return Fact(tuple(dims))


@infers("Resize Upsample")
def resize(call: Call) -> Fact:
    dims = list(call.shape())
    axes = _listed_axes(call, len(dims))
    position = 1 if len(call.inputs) <= 2 else 2
    sizes: list[Dim | None] = [None] * len(axes)
    if call.given(3) and call.input(3).shape != (0,):
        if call.get("keep_aspect_ratio_policy", b"stretch") == b"stretch":
            sizes = call.dims(3, count=len(axes))
    elif call.input(position).value or "scales" in call.attributes:
        scales = call.elements(position, "scales")
        if len(scales) == len(axes):
            sizes = [_scaled(call, dims[axis], scales[at]) for at, axis in enumerate(axes)]
    for axis, size in zip(axes, sizes, strict=True):
        dims[axis] = call.or_fresh(size, position, 3)
    return Fact(tuple(dims))


def _scaled(call: Call, dim: Dim, scale: Any) -> Dim | None:
    if not isinstance(scale, float) or not 0 < scale < 2**31:
        return None
    if call.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return call.disputed()  # the spec scales the region, and onnxruntime the whole
    if isinstance(dim, int):
        # Some runtimes multiply in single precision and some in double.
        single = math.floor(np.float32(dim) * np.float32(scale))
        return single if single == math.floor(dim * scale) else call.disputed()
    size: Dim | None = floor(call, scaled(dim, scale))
    if size is None and not has_kind(dim, UNPROVEN):
        # No formula gives a float's rounding, but the size does vary with the input's.
        size = call.walker.resized.setdefault(
            (dim, scale), call.walker.facts.fresh(VARIES, call.node)
        )
    return size
