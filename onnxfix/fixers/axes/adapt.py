"""What each operator's other inputs need when one of them holds the batch."""

from __future__ import annotations

from collections.abc import Callable

from onnxfix.fixers.axes import roles
from onnxfix.fixers.axes.place import LostError, Place
from onnxfix.fixers.axes.rewrite import Rewrite

Carriers = dict[int, Place]  # the inputs that hold the batch, by position


def adapt(rewrite: Rewrite, carriers: Carriers) -> Place:
    """Returns how the batch is to lie within its axis of the outputs."""
    node, (first, place) = rewrite.node, next(iter(carriers.items()))
    from_end = place.axis - len(rewrite.inputs[first].shape or ())
    on_batch_axis = node.get("axis", 0) in (place.axis, from_end)
    if node.op in ("Gather", "GatherND", "ScatterND"):
        return _index(rewrite, carriers, on_batch_axis and not node.get("batch_dims"))
    if node.op == "Concat" and on_batch_axis:
        raise LostError("it joins tensors along the batch axis")
    if adapter := _ADAPTERS.get(node.op):
        adapter(rewrite, carriers, place, from_end)
    for position, axis in roles.companions(node, place.axis).items():
        if position not in carriers:
            rewrite.repeat_rows(position, axis, place)
    return place


def _index(rewrite: Rewrite, carriers: Carriers, on_batch_axis: bool) -> Place:
    op, place = rewrite.node.op, next(iter(carriers.values()))
    if on_batch_axis and list(carriers) == ([0, 2] if op == "ScatterND" else [0]):
        rewrite.offset_indices(place)
        return place if op == "ScatterND" else Place(place.axis, 1)
    if op == "ScatterND" or (len(carriers) > 1 and (on_batch_axis or op == "Gather")):
        raise LostError("it picks rows of the batch")
    if op == "GatherND" and 1 not in carriers:
        rewrite.repeat_rows(1, 0, place)
    return place


def _stretch(
    rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int, start: int = 0
) -> None:
    """An input that is broadcast with the batch needs all its rows, unless it has just one."""
    for position, fact in list(enumerate(rewrite.inputs))[start:]:
        if position not in carriers and fact.dim(from_end) not in (None, 1):
            rewrite.repeat_rows(position, from_end + len(fact.shape or ()), place)


def _matmul(rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int) -> None:
    if from_end < -2:
        _stretch(rewrite, carriers, place, from_end)


def _gemm(rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int) -> None:
    _stretch(rewrite, carriers, place, -2 if 0 in carriers else -1, start=2)


def _einsum(rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int) -> None:
    terms = rewrite.node.get("equation").decode().replace(" ", "").partition("->")[0].split(",")
    letters = set()
    for position, found in carriers.items():
        head, _, tail = terms[position].partition("...")
        rank = len(rewrite.inputs[position].shape or ())
        letters.add([*head, *range(len(head) + len(tail) - rank, 0), *tail][found.axis])
    if len(letters) > 1:
        raise LostError("it combines different rows of the batch")


def _expand(rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int) -> None:
    rewrite.free_size(1, from_end + len(rewrite.inputs[1].value or ()), place)


def _resize(rewrite: Rewrite, carriers: Carriers, place: Place, from_end: int) -> None:
    rank = place.axis - from_end
    axes = [axis % rank for axis in rewrite.node.get("axes") or range(rank)]
    if rewrite.node.input(3) and place.axis in axes:
        rewrite.free_size(3, axes.index(place.axis), place)


_ADAPTERS: dict[str, Callable[[Rewrite, Carriers, Place, int], None]] = {
    **dict.fromkeys(roles.BROADCASTS, _stretch),
    **dict.fromkeys(("MatMul", "MatMulInteger"), _matmul),
    "Einsum": _einsum,
    "Expand": _expand,
    "Gemm": _gemm,
    "Resize": _resize,
    "Slice": lambda rewrite, carriers, place, from_end: rewrite.free_slice(place),
}
