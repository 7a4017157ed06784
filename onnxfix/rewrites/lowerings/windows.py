"""Convolutions and pools with their pads spelled out, and pools as Slices."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from onnxfix.graph.dtypes import INTEGERS
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers, reforms
from onnxfix.rewrites.lowerings.common import END, at_least_zero, cut, widened
from onnxfix.rewrites.lowerings.control import require_room

Outputs = list[Value | None]
_POOLS = "AveragePool LpPool MaxPool"


class Window(NamedTuple):
    """Along one spatial axis."""

    axis: int
    kernel: int
    span: int  # with the gaps of its dilation
    stride: int
    before: int
    after: int


def _windows(patch: Patch) -> list[Window]:
    kernel = patch.get("kernel_shape")
    if not kernel:
        weights = patch.required(3 if patch.op == "QLinearConv" else 1)
        kernel = [weights.number(axis) for axis in range(2, weights.rank)]
    rank = len(kernel)
    dilations, strides = (patch.get(name) or [1] * rank for name in ("dilations", "strides"))
    pads = patch.get("pads") or [0] * 2 * rank
    if (len(dilations), len(strides), len(pads)) != (rank, rank, 2 * rank) or min(strides) < 1:
        raise MisfitError("its strides, dilations or pads do not fit its kernel")
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(map(Window, range(2, rank + 2), kernel, spans, strides, pads[:rank], pads[rank:]))


def _has_auto_pad(patch: Patch) -> bool:
    return patch.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"")


@reforms("auto_pad", f"Conv ConvInteger ConvTranspose QLinearConv {_POOLS}", EXACT, _has_auto_pad)
def auto_pad(op: Builder, patch: Patch) -> Outputs:
    """Pads that follow from the input's size. With a stride and a dynamic size they need a Pad."""
    if patch.get("auto_pad") == b"VALID":
        return op.again(patch, *patch.inputs, auto_pad=None, pads=None)
    pads = _same_pads(patch)
    dropped = dict.fromkeys(("auto_pad", "ceil_mode", "output_shape", "pads"))
    if all(isinstance(pad, int) for pad in pads):
        return op.again(patch, *patch.inputs, **dropped | {"pads": pads})
    return op.again(patch, _padded(patch, pads), *patch.inputs[1:], **dropped)


def _same_pads(patch: Patch) -> list[Size]:
    totals = [_total_padding(patch, window) for window in _windows(patch)]
    smaller = [total // 2 for total in totals]
    larger = [total - half for total, half in zip(totals, smaller, strict=True)]
    return smaller + larger if patch.get("auto_pad") == b"SAME_UPPER" else larger + smaller


def _is_same(patch: Patch) -> bool:
    return patch.get("auto_pad") in (b"SAME_LOWER", b"SAME_UPPER")


def _total_padding(patch: Patch, window: Window) -> Size:
    op, x, (axis, _, span, stride, _, _) = patch.builder, patch.required(), window
    if patch.op == "ConvTranspose":
        return _total_cropping(patch, window)
    if patch.op in _POOLS.split() and span != window.kernel:
        raise MisfitError("ONNX and onnxruntime disagree on the pads of a dilated pool")
    if stride == 1:
        return span - 1
    stays_dynamic = _can_pad_before(patch) and stride <= span + 1
    size = op.size(x, axis) if stays_dynamic else x.number(axis)
    total = (size - 1) // stride * stride + span - size
    if isinstance(total, int) and total < -1:
        raise MisfitError("its pads would be negative, where the runtimes disagree")
    return at_least_zero(total)


def _total_cropping(patch: Patch, window: Window) -> int:
    axis, _, span, stride, _, _ = window
    added, wanted = patch.get("output_padding"), patch.get("output_shape")
    total: int = span - stride + (added[axis - 2] if added else 0)
    if wanted:
        total += patch.required().number(axis) * stride - wanted[axis - patch.required().rank]
    if total < 0:
        raise MisfitError("its pads would be negative")
    return total


def _can_pad_before(patch: Patch) -> bool:
    """Whether the operator takes its padding for plain elements."""
    if patch.op == "AveragePool":
        return bool(patch.get("count_include_pad"))
    return patch.op in ("Conv", "LpPool", "MaxPool") and not patch.needs(1)


def _padded(patch: Patch, pads: list[Size]) -> Value:
    x = patch.required()
    if patch.op == "MaxPool":
        return _framed(x, pads, INTEGERS[x.dtype][0] if x.dtype in INTEGERS else -math.inf)
    patch.builder.loosen(ROUNDING)
    return _framed(x, pads, 0)


def _framed(x: Value, pads: Sequence[Size], filler: float) -> Value:
    if all(pad == 0 for pad in pads):
        return x
    rank = len(pads) // 2
    return x.builder.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], filler or None)


@reforms("ceil_mode", _POOLS, EXACT, lambda patch: patch.get("ceil_mode"))
def ceil_mode(op: Builder, patch: Patch) -> Outputs:
    """A last window that hangs over the end. It gets more padding."""
    x, windows = patch.required(), _windows(patch)
    if _is_same(patch):
        return op.again(patch, x, ceil_mode=None)
    befores, afters = [w.before for w in windows], [w.after for w in windows]
    ends = [_end_padding(x, window) for window in windows]
    changes = {"ceil_mode": None, "auto_pad": None, "pads": befores + ends}
    if patch.get("count_include_pad") and ends != afters:  # the overhang does not count
        x = _padded(patch, [*befores, *afters])
        overhangs = [end - after for end, after in zip(ends, afters, strict=True)]
        changes |= {"count_include_pad": None, "pads": [0] * len(ends) + overhangs}
    elif any(end >= window.kernel for end, window in zip(ends, windows, strict=True)):
        if not _can_pad_before(patch):
            raise MisfitError("its pads would reach the size of its dilated kernel")
        x, changes["pads"] = _padded(patch, [*befores, *ends]), None
    return op.again(patch, x, **changes)


def _end_padding(x: Value, window: Window) -> int:
    axis, _, span, stride, before, after = window
    enough = min(after + stride - 1, span - 1)  # no window starts in the padding
    size = x.fact.dim(axis)
    if isinstance(size, int):
        enough -= (before + size + enough - span) % stride
    return max(enough, after)


@lowers(_POOLS, EXACT)
def pool(op: Builder, x: Value, **attributes: Any) -> Value:
    """As strided Slices, without indices. Rounding for the sums. MaxPool passes a NaN on."""
    patch, windows = op.lowered, _windows(op.lowered)
    pads: list[Size] = [*(w.before for w in windows), *(w.after for w in windows)]
    if _is_same(patch):
        pads = _same_pads(patch)
    overhangs: list[Size] = [0] * len(pads)
    if patch.get("ceil_mode") and not _is_same(patch):
        overhangs[len(windows) :] = [_end_padding(x, w) - w.after for w in windows]
    padded = _padded(patch, [pad + more for pad, more in zip(pads, overhangs, strict=True)])
    if patch.op == "MaxPool":
        return _slid(padded, windows, op.Max)
    if patch.op == "LpPool":
        power = float(patch.get("p", 2))
        sums = _slid(op.Pow(op.Abs(widened(padded)), power), windows, op.Add)
        return op.cast(op.Pow(sums, 1 / power), x.dtype)
    sums = _slid(widened(padded), windows, op.Add)
    ones = op.Expand(op.like(1, sums), [1, 1, *op.sizes(x)[2:]])
    counted = _framed(_framed(ones, pads, patch.get("count_include_pad", 0)), overhangs, 0)
    return op.cast(sums / _slid(counted, windows, op.Add), x.dtype)


def _slid(x: Value, windows: list[Window], combine: Callable[..., Value]) -> Value:
    """The elements of each window, combined along one axis after the other."""
    for axis, kernel, span, stride, _, _ in windows:
        require_room(kernel, 2)
        starts = range(0, span, (span - 1) // (kernel - 1) if kernel > 1 else 1)
        x = reduce(combine, [cut(x, axis, at, at + 1 - span or END, stride) for at in starts])
    return x
