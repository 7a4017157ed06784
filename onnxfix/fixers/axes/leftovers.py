"""Numbers in a node that may have been worked out from the exported length.

Such a node runs at any length, so no shape gives it away. Where a number has two readings, the
run is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Any, TypeAlias

from onnxfix.fixers.axes import layers
from onnxfix.fixers.axes.signatures import Signature
from onnxfix.fixers.axes.step import LostError, Step
from onnxfix.graph.roles import SETTINGS
from onnxfix.shapes.expr import Dim

Lengths: TypeAlias = Mapping[int, int]  # what the changed axes of the first input were, by axis
Doubt: TypeAlias = Callable[[Step, Lengths], Iterator[str]]
_FEW = 2  # elements at the start of an axis, as for a class token
_SMALL_MAP = 7  # what adaptive pooling is asked for
# Their signatures leave axes untied that do belong together.
_PARTLY_SIGNED = {*layers.NORMS, *layers.FIRST_AXIS}.difference(layers.IMAGE_LAYERS)


def check(step: Step, signature: Signature | None) -> None:
    op = step.node.op
    lengths = {axis: old for axis, old in step.changed().items() if isinstance(old, int)}
    doubts = [_DOUBTS[op](step, lengths)] if lengths and op in _DOUBTS else []
    if signature is None or (op in _PARTLY_SIGNED and "Conv" not in op):
        doubts.append(_untied(step, signature))
    if signature and signature.broadcasts:
        doubts.append(_single_steps(step, signature))
    if op == "Concat":
        doubts.append(_concat(step))
    if doubt := next(chain(*doubts), None):
        raise LostError(f"{doubt}, so an export for another size may differ")


def check_blindly(step: Step, name: str, old_sizes: Collection[Dim]) -> None:
    """A node on a tensor of unknown shape is taken only if it has no size of its own."""
    op = step.node.op
    is_told = op in ("Slice", "Split") or any(s.holds_sizes for s in SETTINGS.get(op, {}).values())
    fixed = [fact for at, fact in enumerate(step.old) if step.is_fixed(at)]
    has_old_size = any(dim != 1 and dim in old_sizes for fact in fixed for dim in fact.shape or ())
    if is_told or (has_old_size and op not in layers.IMAGE_LAYERS):
        raise LostError(f"the shape of '{name}' is not proven, so the node may hold the old size")


def _untied(step: Step, signature: Signature | None) -> Iterator[str]:
    """Where we do not know which axes belong together, equal sizes may."""
    tied, settings = signature.inputs if signature else {}, SETTINGS.get(step.node.op, {})
    axes = [
        (at, axis, dim)
        for at, fact in enumerate(step.old)
        for axis, dim in enumerate(fact.shape or ())
        if dim != 1 and at not in settings and (at not in tied or tied[at][axis] is None)
    ]
    changed = {dim for at, axis, dim in axes if axis in step.changed(at)}
    for at, axis, dim in axes:
        if dim in changed and step.is_fixed(at):
            yield f"axis {axis} of {step.name(at)} is fixed at {dim}"


def _single_steps(step: Step, signature: Signature) -> Iterator[str]:
    """At length 1, a table with a row for each position looks like one that is broadcast."""
    tied = signature.inputs.items()
    single = {
        labels[axis] for at, labels in tied for axis, old in step.changed(at).items() if old == 1
    }
    for at, labels in tied:
        is_constant = step.is_fixed(at) and not step.op.walker.is_data(step.node.input(at))
        if is_constant and single.intersection(labels) - {None}:
            yield f"the axis was exported at 1, where {step.name(at)} may be one row of a table"


def _concat(step: Step) -> Iterator[str]:
    axis, positions = step.node.get("axis") % step.rank(), range(len(step.old))
    lengths = {step.changed(at).get(axis) for at in positions}
    for at in positions:
        if step.shape(at)[axis] in lengths and axis not in step.changed(at):
            yield f"{step.name(at)} is as long as what it is joined to"


def follows_from(number: object, length: object) -> bool:
    """Whether it is the length or the last index, or divides by one of them."""
    if not isinstance(number, int | float) or not isinstance(length, int):
        return False
    return any(is_about(number, n) for n in (length, length - 1) if n > 1)


def is_about(number: float, size: float) -> bool:
    """The size or its inverse, as float16 may hold it."""
    return any(math.isclose(abs(number), each, rel_tol=6e-4) for each in (size, 1 / size))


def _is_near_an_end(index: Any, length: int) -> bool:
    if not isinstance(index, int):
        return True
    return index == 0 or (index <= _FEW and 2 * abs(index) < length) or index == -1


def _slice(step: Step, lengths: Lengths) -> Iterator[str]:
    computed = {at for at in (1, 2) if not step.is_fixed(at)}
    for axis, start, end, _ in step.cuts():
        if not (length := lengths.get(axis)):
            continue
        is_crop = isinstance(start, int) and end == -start
        for position, bound in ((1, start), (2, end)):
            is_past = isinstance(bound, int) and not -length <= bound < length
            if not (position in computed or is_crop or is_past or _is_near_an_end(bound, length)):
                yield f"it cuts axis {axis} at {bound} of {length}"


def _gather(step: Step, lengths: Lengths) -> Iterator[str]:
    node, indices = step.node, step.value(1)
    if not step.is_fixed(1) or step.op.walker.is_data(node.input(1)):
        return
    depth = indices.number(-1) if node.op.endswith("ND") else 1
    first = node.get("batch_dims", 0) if node.op.endswith("ND") else node.get("axis", 0)
    for coordinate in range(depth):
        axis = (first + coordinate) % step.rank()
        if length := lengths.get(axis):
            picked = (indices.fact.ints or [])[coordinate::depth]
            if not picked or not all(_is_near_an_end(index, length) for index in picked):
                yield f"it has constant indices into axis {axis}, which was {length}"


def _pool(step: Step, lengths: Lengths) -> Iterator[str]:
    node, kernel = step.node, step.node.get("kernel_shape")
    strides = node.get("strides") or [1] * len(kernel)
    for axis, (window, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        length = lengths.get(axis, 0)
        is_coarse = window == stride and window > 3 and 0 < length <= _SMALL_MAP * window
        is_whole = window == length and window > _FEW and step.result[axis] == 1
        if is_whole or (is_coarse and "Average" in node.op):
            yield f"its window of {window} may have been chosen for a size of {length}"


def _pad(step: Step, lengths: Lengths) -> Iterator[str]:
    if not step.is_fixed(1):
        return
    for axis, (before, after) in step.pads().items():
        length = lengths.get(axis, 0)
        fills_up = before == 0 and after not in (None, 0, 1)
        is_as_long = length > _SMALL_MAP and any(follows_from(n, length) for n in (before, after))
        if length and (fills_up or is_as_long):
            yield f"it pads axis {axis}, which was {length}, with {before} and {after}"


def _softmax(step: Step, lengths: Lengths) -> Iterator[str]:
    if lengths.get(step.rank() - 2) == 1 and step.rank() - 1 in lengths:
        yield "it was exported for one query, which needs no causal mask"


def _attention(step: Step, lengths: Lengths) -> Iterator[str]:
    if lengths.get(step.rank() - 2) == 1 and not step.node.get("is_causal"):
        yield "it was exported for one query, which needs no causal mask"


def _fixed_result(step: Step, lengths: Lengths) -> Iterator[str]:
    node = step.node
    told = {"Col2Im": 1, "MaxUnpool": 2, "CenterCropPad": 1}.get(node.op)
    is_told = told and node.input(told) and step.is_fixed(told)
    if (is_told or node.get("output_shape")) and max(lengths) > 1:
        yield "the size of its result is a constant"


def _unstack(step: Step, lengths: Lengths) -> Iterator[str]:
    if (axis := step.node.get("axis", 0) % step.rank()) in lengths:
        yield f"it takes axis {axis} apart, which was {lengths[axis]}"


_DOUBTS: dict[str, Doubt] = {
    "Attention": _attention,
    "Pad": _pad,
    "Slice": _slice,
    "Softmax": _softmax,
    "SplitToSequence": _unstack,
    **dict.fromkeys(["AveragePool", "MaxPool", "LpPool"], _pool),
    **dict.fromkeys(["CenterCropPad", "Col2Im", "ConvTranspose", "MaxUnpool"], _fixed_result),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND"], _gather),
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], _gather),
}
