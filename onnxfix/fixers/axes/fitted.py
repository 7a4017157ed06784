"""Windows, paddings and scales that may have been fitted to the exported size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from onnxfix.fixers.axes.scalars import follows_from
from onnxfix.fixers.axes.sizes import Sizes
from onnxfix.fixers.axes.step import Step
from onnxfix.shapes.expr import Dim

Lengths: TypeAlias = Mapping[int, int]  # what the changed axes of the first input were, by axis
POOLS = ("AveragePool", "LpPool", "MaxPool")
_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}  # their position
WINDOWED = {*POOLS, *_WEIGHTS}
_SMALL_MAP = 7  # what adaptive pooling is asked for


def adaptive_pool(step: Step, lengths: Lengths) -> Iterator[str]:
    node, kernel = step.node, step.node.get("kernel_shape")
    strides = node.get("strides") or [1] * len(kernel)
    is_idle = {*kernel, *strides} == {1}
    for axis, (window, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        if not (length := lengths.get(axis)):
            continue
        is_coarse = window == stride and window > 3 and length <= _SMALL_MAP * window
        is_whole = window == length and window > 2 and step.result[axis] == 1
        if is_idle or is_whole or is_coarse:
            yield f"its window of {window} may have been chosen for a size of {length}"


def same_padding(step: Step, lengths: Lengths, sizes: Sizes) -> Iterator[str]:
    """TensorFlow's SAME depends on the size, and a static export writes it as numbers."""
    node = step.node
    if node.get("auto_pad", b"NOTSET").startswith(b"SAME"):
        return
    kernel = node.get("kernel_shape") or step.shape(_WEIGHTS[node.op])[2:]
    rank, earlier = len(kernel), _padding_before(step)
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * rank
    # Even padding is everyone's habit, but tf2onnx writes no pads for VALID.
    is_by_tensorflow = step.op.index.model.producer_name == "tf2onnx" and "pads" in node.attributes
    for at, window in enumerate(kernel):
        axis, extent, stride = at + 2, (window - 1) * dilations[at] + 1, strides[at]
        if axis not in lengths:
            continue
        before, after = earlier.get(axis, (0, 0))
        old, new = lengths[axis] - before - after, step.value().shape[axis] - before - after
        before, after = before + pads[at], after + pads[rank + at]
        padding = _same(old, extent, stride)
        is_same = padding == before + after and before == padding // 2
        others = {_same(size, extent, stride) for size in _residues(sizes.pinned(new), stride)}
        if is_same and others != {padding} and (before != after or is_by_tensorflow):
            yield f"its padding of {before} and {after} is what SAME gives for {old}"


def _same(size: int, extent: int, stride: int) -> int:
    """The padding on both sides together."""
    return max(extent - (size % stride or stride), 0)


def _residues(size: Dim, stride: int) -> list[int]:
    """The size, or the two that give SAME's most and least padding."""
    return [size] if isinstance(size, int) else [1, stride]


def _padding_before(step: Step) -> dict[int, tuple[int, int]]:
    """What a Pad with constant pads has added to the first input, by axis."""
    producer = step.node.scope.producer(step.node.input(0))
    if producer is None or producer.op != "Pad":
        return {}
    pad = step.op.patch(producer)
    pads = pad.get("pads") or pad.fact(1).ints
    axes = pad.fact(3).ints or range(step.rank())
    if not pads:
        return {}
    return {axis % step.rank(): (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}


def filling_pad(step: Step, lengths: Lengths) -> Iterator[str]:
    """One that may round the size up, also by nothing."""
    if not step.is_fixed(1):
        return
    pads = step.pads()
    is_idle = set(pads.values()) == {(0, 0)}
    for axis, (before, after) in pads.items():
        if not (length := lengths.get(axis)) or after is None:
            continue
        fills_up = before == 0 and after != 0 and (after != 1 or length % 2 == 1)
        is_as_long = length > _SMALL_MAP and any(follows_from(n, length) for n in (before, after))
        if is_idle or fills_up or is_as_long:
            yield f"it pads axis {axis}, which was {length}, with {before} and {after}"


def odd_scale(step: Step, lengths: Lengths) -> Iterator[str]:
    """A scale such as 4/3 that gives a whole size is likely that size, divided by the old one."""
    axes = step.node.get("axes") or range(step.rank())
    for axis, scale in zip(axes, step.scales, strict=False):
        length = lengths.get(axis % step.rank())
        if not length or not isinstance(scale, float) or scale <= 0:
            continue
        is_round = _is_whole(4 * scale) or _is_whole(1 / scale)
        if not is_round and _is_whole(scale * length):
            yield f"its scale of {scale:g} may have been chosen for a size of {length}"


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), rel_tol=1e-6)


def fixed_result(step: Step, lengths: Lengths) -> Iterator[str]:
    node = step.node
    told = {"Col2Im": 1, "MaxUnpool": 2, "CenterCropPad": 1}.get(node.op)
    is_told = told and node.input(told) and step.is_fixed(told)
    if (is_told or node.get("output_shape")) and max(lengths) > 1:
        yield "the size of its result is a constant"
