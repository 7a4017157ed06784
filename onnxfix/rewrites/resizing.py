"""The forms of Resize, Upsample and Pad in each opset. Each returns what it did, in words."""

from __future__ import annotations

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import MisfitError, Patch, Value


def upsample_form(patch: Patch) -> list[str]:
    if patch.version < 10:
        return []
    patch.op_type = "Resize"
    if isinstance(scales := patch.get("scales"), list) and len(patch.inputs) == 1:
        patch.inputs.append(patch.builder.const(scales, FLOAT))
        del patch.attributes["scales"]
    return ["replace Upsample, which is deprecated, by Resize", *resize_form(patch, upsamples=True)]


def resize_form(patch: Patch, upsamples: bool = False) -> list[str]:
    if patch.version < 11:
        if not set(patch.attributes) <= {"mode"} or len(patch.inputs) > 2:
            raise MisfitError("this form needs opset 11")
        return []
    steps = []
    if len(patch.inputs) == 2:
        _from_resize_10(patch, upsamples)
        steps.append("pass the scales as the third input")
    if patch.version < 18 and "axes" in patch.attributes:
        _resize_all_axes(patch)
        steps.append("give a scale or size for each axis")
    for position, name in ((1, "roi"), (2, "scales")):
        if patch.version < 13 and not patch.input(position) and any(patch.inputs[2:]):
            patch.set_input(position, patch.builder.const([], FLOAT))
            steps.append(f"pass an empty tensor for {name}")
    return steps


def _resize_all_axes(patch: Patch) -> None:
    x, axes = patch.required(), patch.get("axes")
    del patch.attributes["axes"]
    if axes == list(range(x.rank)):
        return
    if patch.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        raise MisfitError("cropping along some axes needs opset 18")
    if patch.input(3):
        _spread_over_axes(patch, 3, axes, patch.builder.vector(*patch.builder.sizes(x)))
    else:
        _spread_over_axes(patch, 2, axes, patch.builder.const([1.0] * x.rank))
    patch.inputs[1] = None


def _from_resize_10(patch: Patch, upsamples: bool) -> None:
    """Before opset 11 coordinates were asymmetric, and rounded towards the denser grid."""
    if not patch.input(1):
        raise MisfitError("it has neither scales nor sizes")
    # With an attribute of opset 11 it was written for 11, and only the roi was left out.
    if set(patch.attributes) <= {"mode"}:
        patch.require_own_attributes()
        patch.attributes["coordinate_transformation_mode"] = b"asymmetric"
        if patch.get("mode", b"nearest") == b"nearest":
            scales = [1.0] if upsamples else patch.numbers(1)
            if not scales or min(scales) < 1 < max(scales):
                raise MisfitError("its rounding depends on scales that are mixed or not constant")
            patch.attributes["nearest_mode"] = b"floor" if min(scales) >= 1 else b"ceil"
    patch.inputs.insert(1, None)


def _spread_over_axes(patch: Patch, position: int, axes: list[int] | None, fill: Value) -> None:
    """Make an input that has values for some axes (one or two rounds of them) cover all."""
    op, rank, count = patch.builder, patch.required().rank, fill.fact.dim(0)
    if not axes or not rank or not isinstance(count, int):
        raise MisfitError("its axes need opset 18, unless they are constants")
    picks = list(range(count))  # into the fill, followed by the given values
    for turn in range(count // rank):
        for at, axis in enumerate(axes):
            picks[turn * rank + axis % rank] = count + turn * len(axes) + at
    patch.inputs[position] = op.Gather(op.Concat(fill, patch.required(position), axis=0), picks)


def pad_form(patch: Patch) -> list[str]:
    if patch.version >= 18 or not patch.input(3):
        return []
    zeros = patch.builder.const([0] * 2 * patch.required().rank)
    _spread_over_axes(patch, 1, patch.numbers(3), zeros)
    del patch.inputs[3:]
    return ["give pads for each axis"]
