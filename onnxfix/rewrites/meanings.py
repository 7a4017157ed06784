"""Operators whose meaning changed at an opset, and how to keep the old one across that step.

The table comes from a comparison of all schemas and their texts up to opset 29.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnxfix.graph.dtypes import FLOAT, FLOATS, INT64, INTEGERS, NUMPY
from onnxfix.graph.patch import MisfitError, Patch
from onnxfix.rewrites import legacy

NEWEST_COVERED = 29
Step = Callable[[Patch, bool], None]  # the flag says "upwards"


def _softmax(patch: Patch, up: bool) -> None:
    """Before 13 it works on all axes from `axis` on, as one."""
    axis, shape = patch.get("axis", 1 if up else -1), patch.fact().shape
    if type(axis) is not int or (shape is not None and not -len(shape) <= axis < len(shape)):
        raise MisfitError("its axis is not a constant within the rank")
    op, x = patch.builder, patch.required()
    if axis == -1 or (shape and all(dim == 1 for dim in shape[axis:][1:])):
        patch.attributes["axis"] = axis
    elif up:
        flat = op.several(patch.op, 1, op.Flatten(x, axis=axis), axis=-1)[0]
        patch.replace(op.Reshape(flat, op.Shape(x), allowzero=1))
    else:
        order = list(range(x.rank))
        order[axis], order[-1] = order[-1], order[axis]
        last = op.several(patch.op, 1, op.Transpose(x, perm=order), axis=-1)[0]
        patch.replace(op.Transpose(last, perm=order))


def _roi_align(patch: Patch, up: bool) -> None:
    default = b"output_half_pixel" if up else b"half_pixel"
    patch.attributes.setdefault("coordinate_transformation_mode", default)


def _dft(patch: Patch, up: bool) -> None:
    if not up and patch.get("inverse") and patch.get("onesided"):
        raise MisfitError("a one-sided inverse needs opset 20")
    if not patch.input(2):
        patch.attributes.setdefault("axis", 1 if up else -2)


def _group_normalization(patch: Patch, up: bool) -> None:
    """From 21 on, scale and bias are given for each channel, not for each group."""
    groups, channels = patch.get("num_groups"), patch.fact().dim(1)
    if not up:
        raise MisfitError("its version before opset 21 is deprecated")
    if type(groups) is not int or type(channels) is not int or not 0 < groups <= channels:
        raise MisfitError("the number of channels is not proven")
    if channels % groups:
        raise MisfitError(f"its {channels} channels do not divide into {groups} groups")
    op = patch.builder
    for position in (1, 2):
        if patch.fact(position).shape != (channels,):  # some exporters were ahead of the spec
            column = op.Reshape(patch.required(position), [-1, 1])
            patch.inputs[position] = op.Reshape(
                op.Expand(column, [groups, channels // groups]), [-1]
            )


def _hamming_window(patch: Patch, up: bool) -> None:
    old = {"alpha": 25 / 46, "beta": 21 / 46}
    for name, value in old.items():
        if up:
            patch.attributes.setdefault(name, value)
        elif abs((patch.get(name) or 0) - value) < 1e-7:
            del patch.attributes[name]
        else:
            raise MisfitError("its coefficients need opset 29")


def _dropout(patch: Patch, up: bool) -> None:
    """Its mask became bool in opset 10, and is only defined from 12 on."""
    if patch.needs(1):
        raise MisfitError("its mask is in use, and only defined from opset 12 on")
    del patch.outputs[1:]


def _clip(patch: Patch, up: bool) -> None:
    """A missing bound was float's limit, and from 11 on is that of the input's type."""
    dtype = patch.fact().dtype
    if dtype == FLOAT or dtype not in NUMPY or dtype in INTEGERS:
        return
    limit = float(np.finfo(NUMPY[FLOAT] if up else NUMPY[dtype]).max)
    for position, (name, sign) in enumerate((("min", -1), ("max", 1)), 1):
        if not patch.input(position):
            patch.attributes.setdefault(name, sign * limit)


def _one_hot(patch: Patch, up: bool) -> None:
    """From 11 on, a negative index counts from the end. onnxruntime has always read it so."""
    op, indices = patch.builder, patch.required()
    if not up and min(indices.numbers or [-1]) < 0:
        indices, depth = op.cast(indices, INT64), op.Reshape(op.cast(patch.required(1), INT64), [])
        patch.inputs[0] = op.Where(op.Less(op.cast(indices, FLOAT), 0), indices + depth, indices)


def _pow(patch: Patch, up: bool) -> None:
    """Before 12 the exponent has the base's type, which is a float."""
    base, exponent = patch.fact(0).dtype, patch.fact(1).dtype
    if up or not (base and exponent) or (base == exponent and base in FLOATS):
        return
    op = patch.builder
    dtype = base if base in FLOATS and exponent != TensorProto.DOUBLE else TensorProto.DOUBLE
    power = op.Pow(op.cast(patch.required(0), dtype), op.cast(patch.required(1), dtype))
    patch.replace(op.cast(power, base)).grade = "rounding"


def _squeeze(patch: Patch, up: bool) -> None:
    """An empty attribute means all axes of length 1. Runtimes differ on an empty input."""
    if up and patch.get("axes") == []:
        del patch.attributes["axes"]
    elif not up and patch.numbers(1) == [] and 1 in patch.required().shape:
        raise MisfitError("an empty list of axes means something else before opset 13")


def _average_pool(patch: Patch, up: bool) -> None:
    """onnxruntime has another kernel from 19 on."""
    if patch.get("ceil_mode") and patch.get("count_include_pad"):
        raise MisfitError(
            "onnxruntime up to 1.28 counts an overhanging window differently before opset 19"
        )
    windows = zip(patch.get("strides", ()), patch.get("kernel_shape", ()), strict=False)
    skips = any(stride > size for stride, size in windows)
    if skips and not up and patch.get("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER"):
        raise MisfitError("its pads may be negative, which onnxruntime refuses before opset 19")


def _has_short_mask(patch: Patch, up: bool) -> bool:
    """Whether the mask's last axis may be shorter than the keys."""
    keys, past = patch.fact(1).dim(-2), patch.fact(4).dim(-2) if patch.input(4) else 0
    is_whole = keys is not None and past is not None and patch.fact(3).dim(-1) == keys + past
    return bool(patch.input(3)) and not is_whole


def _blocked(reason: str, when: Callable[[Patch, bool], object]) -> Step:
    def step(patch: Patch, up: bool) -> None:
        if when(patch, up):
            raise MisfitError(reason)

    return step


def _rank(patch: Patch, position: int = 0) -> int | None:
    shape = patch.fact(position).shape
    return None if shape is None else len(shape)


def _window_in_padding(patch: Patch, up: bool) -> bool:
    """Whether onnx would infer another number for an axis in one opset than in the other."""
    shape, kernel = patch.fact().shape, patch.get("kernel_shape")
    if not (patch.get("ceil_mode") and shape and isinstance(kernel, list)):
        return False
    ones = [1] * len(kernel)
    pads = patch.get("pads") or [0] * 2 * len(kernel)
    settings = patch.get("strides") or ones, patch.get("dilations") or ones, pads, pads[len(ones) :]
    for dim, size, stride, dilation, begin, end in zip(shape[2:], kernel, *settings, strict=False):
        if isinstance(dim, int) and stride > 0:
            room = dim + begin + end - (size - 1) * dilation - 1
            last_start = math.ceil(room / stride) * stride
            if last_start >= dim + begin:
                return True
    return False


_pool = _blocked("opset 22 drops its last window, which starts in the padding", _window_in_padding)
_per_axis_scale = _blocked(
    "a scale for each slice needs opset 13",
    lambda patch, up: not up and patch.fact(1).shape not in ((), (1,)),
)

MEANINGS: dict[str, dict[int, Step]] = {
    **{key: {13: _softmax} for key in ("Softmax", "LogSoftmax", "Hardmax")},
    **{key: {13: _per_axis_scale} for key in ("QuantizeLinear", "DequantizeLinear")},
    "Attention": {
        24: _blocked("a short mask is broadcast in opset 23 and padded in 24", _has_short_mask)
    },
    "AveragePool": {19: _average_pool, 22: _pool},
    "Clip": {11: _clip},
    "OneHot": {11: _one_hot},
    "Pow": {12: _pow},
    "Squeeze": {13: _squeeze},
    "MaxPool": {22: _pool},
    "DFT": {20: _dft},
    "GroupNormalization": {21: _group_normalization},
    "HammingWindow": {29: _hamming_window},
    "Dropout": {10: _dropout, 12: _dropout},
    "RoiAlign": {16: _roi_align},
    "BatchNormalization": {
        14: _blocked(
            "its training outputs changed in opset 14",
            lambda patch, up: any(patch.outputs[1:]),
        )
    },
    "Gemm": {
        29: _blocked(
            "an input whose rank is not 2 needs opset 29",
            lambda patch, up: not up and _rank(patch) != 2,
        )
    },
    "GridSample": {
        20: _blocked(
            "an input whose rank is not 4 needs opset 20",
            lambda patch, up: not up and _rank(patch) != 4,
        )
    },
    "Mod": {
        28: _blocked(
            "fmod=0 on floats needs opset 28",
            lambda patch, up: (
                not up and not patch.get("fmod") and patch.fact().dtype not in INTEGERS
            ),
        )
    },
    "Resize": {
        13: _blocked(
            "opset 13 dropped tf_half_pixel_for_nn",
            lambda patch, up: (
                up and patch.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn"
            ),
        )
    },
    "Scan": {9: _blocked("it had a batch axis before opset 9", lambda patch, up: True)},
}
for _op, _steps in legacy.STEPS.items():
    MEANINGS[_op] = _steps | MEANINGS.get(_op, {})
# Operators that would silently compute something else if their opset were taken for another.
AMBIGUOUS = {
    "Softmax",
    "LogSoftmax",
    "Hardmax",
    "DFT",
    "GroupNormalization",
    "HammingWindow",
    "RoiAlign",
}
