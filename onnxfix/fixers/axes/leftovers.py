"""Numbers in a node that may have been worked out from the exported length.

Such a node runs at any length, so no shape gives it away. Where a number has two readings, the
run is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any, TypeAlias

from onnxfix.fixers.axes import fitted, layers
from onnxfix.fixers.axes.fitted import Lengths
from onnxfix.fixers.axes.signatures import Signature
from onnxfix.fixers.axes.sizes import Sizes
from onnxfix.fixers.axes.step import Cut, LostError, Step
from onnxfix.fixers.axes.tables import is_uniform
from onnxfix.graph.roles import SETTINGS
from onnxfix.shapes.expr import Dim

Doubt: TypeAlias = Callable[[Step, Lengths], Iterator[str]]
_FEW = 2  # elements at the start of an axis, as for a class token
# Their signatures leave axes untied that do belong together.
_PARTLY_SIGNED = {*layers.NORMS, *layers.FIRST_AXIS} - {
    *layers.IMAGE_LAYERS,
    "com.microsoft.FusedConv",
}


def check(step: Step, signature: Signature | None, sizes: Sizes) -> None:
    op, doubts = step.node.op, []
    lengths = {axis: old for axis, old in step.changed().items() if isinstance(old, int)}
    if lengths and op in _DOUBTS:
        doubts.append(_DOUBTS[op](step, lengths))
    if lengths and op in fitted.WINDOWED:
        doubts.append(fitted.same_padding(step, lengths, sizes))
    if signature is None or op in _PARTLY_SIGNED:
        doubts.append(_untied(step, signature))
    if signature and signature.broadcasts:
        doubts.append(_single_steps(step, signature))
    if op == "Concat":
        doubts.append(_concat(step))
    if doubt := next(chain(*doubts), None):
        raise LostError(f"{doubt}, which may suit that size only; export it with a dynamic axis")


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
    lengths = {step.changed(at)[axis] for at in positions if axis in step.changed(at)}
    for at in positions:
        if step.shape(at)[axis] in lengths and axis not in step.changed(at):
            yield f"{step.name(at)} is as long as what it is joined to"
    last = step.value(positions[-1])
    if lengths and last.is_constant and last.shape[axis] != 1 and is_uniform(last, axis):
        yield f"{last.label} may fill axis {axis} up to a round size"


def _is_near_an_end(index: Any, length: int) -> bool:
    """So that it is the same at any length. The middle of a short axis is not."""
    if not isinstance(index, int) or index in (0, -1):
        return True
    return index <= _FEW and abs(index) < length // 2


def _slice(step: Step, lengths: Lengths) -> Iterator[str]:
    for cut in step.cuts():
        if length := lengths.get(cut.axis):
            for bound in _fixed_bounds(step, cut, length):
                if abs(bound) <= length + 1 and not _is_near_an_end(bound, length):
                    yield f"it cuts axis {cut.axis} at {bound} of {length}"


def _fixed_bounds(step: Step, cut: Cut, length: int) -> Iterator[int]:
    """Those that stay as they are, unless they crop both ends alike."""
    if isinstance(cut.start, int) and cut.end == -cut.start:
        return
    if isinstance(cut.start, int) and step.is_fixed(1):
        yield cut.start
    # [:1] may as well be the first alone.
    runs_to_the_end = cut.is_forward and cut.end == length and length > 1
    if isinstance(cut.end, int) and step.is_fixed(2) and not runs_to_the_end:
        yield cut.end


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
            is_near = all(_is_near_an_end(index, length) for index in picked)
            if not picked or not is_near or length - 1 in picked:
                yield f"it has constant indices into axis {axis}, which was {length}"


def _softmax(step: Step, lengths: Lengths) -> Iterator[str]:
    if lengths.get(step.rank() - 2) == 1 and step.rank() - 1 in lengths:
        yield "it was exported for one query, which needs no causal mask"


def _attention(step: Step, lengths: Lengths) -> Iterator[str]:
    if lengths.get(step.rank() - 2) == 1 and not step.node.get("is_causal"):
        yield "it was exported for one query, which needs no causal mask"


def _unstack(step: Step, lengths: Lengths) -> Iterator[str]:
    if (axis := step.node.get("axis", 0) % step.rank()) in lengths:
        yield f"it takes axis {axis} apart, which was {lengths[axis]}"


_DOUBTS: dict[str, Doubt] = {
    "Attention": _attention,
    "Pad": fitted.filling_pad,
    "Slice": _slice,
    "Softmax": _softmax,
    "SplitToSequence": _unstack,
    **dict.fromkeys(fitted.POOLS, fitted.adaptive_pool),
    **dict.fromkeys(["Resize", "Upsample"], fitted.odd_scale),
    **dict.fromkeys(["CenterCropPad", "Col2Im", "ConvTranspose", "MaxUnpool"], fitted.fixed_result),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND"], _gather),
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], _gather),
}
