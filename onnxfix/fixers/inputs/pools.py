"""Pools whose size onnx and the runtimes count differently, once their input is known."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from onnxfix.findings import Severity
from onnxfix.fixers.flow import measured, place
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.patch import Patch


class _Rest(NamedTuple):
    """What lies behind the last whole window of an axis."""

    length: int | None
    is_unread: bool  # a window over it would start in the padding


@rule("pool-size", "error", repeats=True)
def pool_size(context: Context) -> Faults:
    """With `ceil_mode`, onnx counts one more window than the runtimes compute.

    Before opset 22 onnx counts a last window that starts in the padding. The checker then rejects
    the true size, and onnxruntime folds the false one into Shape. Where the checker refuses the
    model, or an option builds on its sizes, `ceil_mode` is dropped. If another axis needs it, the
    padding and input that no window reads are cut off instead.
    """
    options = context.options
    is_asked = options.reshapes_inputs or options.fold or options.opset or options.target
    for node in context.index.nodes("MaxPool", "AveragePool", "LpPool"):
        is_old = min(node.version, options.opset or node.version) < 22
        if not (is_old and node.schema and node.outputs and node.get("ceil_mode")):
            continue
        patch = context.builder.patch(node)
        rests = list(_rests(patch))
        if not any(rest.is_unread for rest in rests) or not (is_asked or context.refusal):
            continue
        problem = "onnx counts a last window that runtimes drop"
        if repair := _without_the_window(patch, rests):
            severity: Severity = "note" if is_asked else "error"
            yield Fault(node, f"{problem}; leave no room for it", repair, severity)
        else:
            # onnxruntime also allocates the results of a subgraph by what it infers.
            does_harm = node.scope.parent or place(node.scope, node.outputs[0]) in context.derived(
                measured
            )
            advice = "so onnxruntime infers a false size; export it without ceil_mode"
            yield Fault(node, f"{problem}, {advice}", severity="error" if does_harm else "note")


def _without_the_window(patch: Patch, rests: list[_Rest]) -> Patch | None:
    if _is_same(patch) and patch.op == "AveragePool":
        return None  # onnxruntime's fails without ceil_mode
    if _is_same(patch) or all(rest.is_unread or rest.length == 0 for rest in rests):
        del patch.attributes["ceil_mode"]
        return patch
    x, rank = patch.required(), len(rests)
    pads = patch.get("pads") or [0] * 2 * rank
    for axis, (count, is_unread) in enumerate(rests):
        if not (count and is_unread):
            continue
        from_padding = min(count, pads[rank + axis])
        pads[rank + axis] -= from_padding
        if count > from_padding:
            if patch.needs(1):
                return None  # the indices count the whole input
            x = patch.builder.Slice(x, [0], [from_padding - count], [axis + 2])
    if "pads" in patch.attributes:
        patch.attributes["pads"] = pads
    return patch.set_input(0, x)


def _is_same(patch: Patch) -> bool:
    return (patch.get("auto_pad") or b"").startswith(b"SAME")


def _rests(patch: Patch) -> Iterator[_Rest]:
    """For each spatial axis."""
    space, kernel = (patch.fact().shape or ())[2:], patch.get("kernel_shape") or []
    rank = len(kernel)
    strides, dilations = (patch.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = patch.get("pads") or [0] * 2 * rank
    if {len(space), len(strides), len(dilations)} != {rank} or len(pads) != 2 * rank:
        return
    for axis, size in enumerate(space):
        stride, extent = strides[axis], (kernel[axis] - 1) * dilations[axis] + 1
        begin, end = (0, 0) if _is_same(patch) else (pads[axis], pads[rank + axis])
        if not isinstance(size, int) or stride < 1 or size + begin + end < extent:
            yield _Rest(None, False)
            continue
        last, count = divmod(size + begin + end - extent, stride)
        yield _Rest(count, count > 0 and (last + 1) * stride >= size + begin)
