"""Write a node the way an opset wants it, whichever opset's form it has now."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxfix.graph.dtypes import FLOAT
from onnxfix.graph.patch import New, Patch, vector
from onnxfix.graph.schemas import find_schema, history
from onnxfix.graph.tensors import constant_tensor
from onnxfix.rewrites.chunks import split_form
from onnxfix.rewrites.moves import MisfitError, fit_schema, values_of
from onnxfix.shapes import Facts
from onnxfix.shapes.expr import Dim, Expr, lowest
from onnxfix.shapes.ops.elementwise import REDUCTIONS

_GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}
# Values of an attribute that came later than the attribute, and the opset that brought each.
_FIRST_OPSET = {
    ("Pad", "mode", b"wrap"): 19,
    ("Resize", "mode", b"cubic"): 11,
    ("Resize", "coordinate_transformation_mode", b"half_pixel_symmetric"): 19,
} | {
    (op, "reduction", value): first
    for op in ("ScatterND", "ScatterElements")
    for value, first in ((b"max", 18), (b"min", 18), (b"mean", 29))
}
# These can fit their schema and still be in another opset's form.
FITS_DECEPTIVELY = {"Resize", "GridSample"}


def conform(patch: Patch, facts: Facts) -> list[str]:
    """Make the patch valid in its opset. Returns what that took, in words."""
    own = _FORMS.get(patch.node.op)
    steps = own(patch, facts) if own else []
    schema = find_schema(patch.node.domain, patch.op, patch.version)
    if schema is None or schema.deprecated:
        usable = [s.since for s in history(patch.node.domain, patch.op) if not s.deprecated]
        later = [since for since in usable if since > patch.version]
        raise MisfitError(
            f"the operator needs opset {later[0]}" if later else "it has no such operator"
        )
    return steps + fit_schema(patch, schema, facts)


def require_known_values(patch: Patch) -> None:
    for (op, name, value), first in _FIRST_OPSET.items():
        if op == patch.op and patch.version < first and patch.get(name) == value:
            raise MisfitError(f"{name}={value.decode()} needs opset {first}")


def _resize(patch: Patch, facts: Facts) -> list[str]:
    steps = []
    upsamples = patch.op == "Upsample"
    if upsamples and patch.version >= 10:
        patch.op = "Resize"
        if isinstance(scales := patch.get("scales"), list) and len(patch.inputs) == 1:
            patch.inputs.append(vector(scales, FLOAT))
            del patch.attributes["scales"]
        steps.append("replace Upsample, which is deprecated, by Resize")
    if patch.op != "Resize":
        return steps
    if patch.version < 11:
        if not set(patch.attributes) <= {"mode"} or len(patch.inputs) > 2:
            raise MisfitError("this form needs opset 11")
        return steps
    if len(patch.inputs) == 2:
        _from_resize_10(patch, upsamples, facts)
        steps.append("pass the scales as the third input")
    if patch.version < 18 and "axes" in patch.attributes:
        shape, axes = facts.input(patch.node).shape or (), patch.get("axes")
        if axes != list(range(len(shape))):
            if patch.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
                raise MisfitError("cropping along some axes needs opset 18")
            by_sizes = bool(patch.input(3))
            _spread_over_axes(
                patch, 2 + by_sizes, axes, shape if by_sizes else [1] * len(shape), facts
            )
            patch.inputs[1] = ""
        del patch.attributes["axes"]
        steps.append("give a scale or size for each axis")
    for position, name in ((1, "roi"), (2, "scales")):
        if patch.version < 13 and not patch.input(position) and any(patch.inputs[2:]):
            patch.set_input(position, vector([], FLOAT))
            steps.append(f"pass an empty tensor for {name}")
    return steps


def _from_resize_10(patch: Patch, upsamples: bool, facts: Facts) -> None:
    """Before opset 11 coordinates were asymmetric, and rounded towards the denser grid."""
    if not patch.input(1):
        raise MisfitError("it has neither scales nor sizes")
    # With an attribute of opset 11 it was written for 11, and only the roi was left out.
    if set(patch.attributes) <= {"mode"}:
        patch.attributes["coordinate_transformation_mode"] = b"asymmetric"
        if patch.get("mode", b"nearest") == b"nearest":
            scales = [1.0] if upsamples else values_of(patch, 1, facts)
            if not scales or min(scales) < 1 < max(scales):
                raise MisfitError("its rounding depends on scales that are mixed or not constant")
            patch.attributes["nearest_mode"] = b"floor" if min(scales) >= 1 else b"ceil"
    patch.inputs.insert(1, "")


def _spread_over_axes(
    patch: Patch, position: int, axes: list[int] | None, fill: Sequence[Dim], facts: Facts
) -> None:
    """Make an input that has values for some axes (one or two rounds of them) cover all."""
    values, spread = values_of(patch, position, facts), []
    if not (fill and axes and values) or len(values) % len(axes):
        raise MisfitError("its axes need opset 18, unless the rank and the values are constants")
    for start in range(0, len(values), len(axes)):
        given = {axis % len(fill): values[start + at] for at, axis in enumerate(axes)}
        spread += [given.get(axis, other) for axis, other in enumerate(fill)]
    if any(isinstance(item, Expr) for item in spread):
        raise MisfitError("its axes need opset 18, unless the other axes are pinned with --dim")
    patch.inputs[position] = vector(spread, facts.input(patch.node, position).dtype)


def _pad(patch: Patch, facts: Facts) -> list[str]:
    if patch.version >= 18 or not patch.input(3):
        return []
    rank = len(facts.input(patch.node).shape or ())
    _spread_over_axes(patch, 1, values_of(patch, 3, facts), [0] * rank, facts)
    del patch.inputs[3:]
    return ["give pads for each axis"]


def _scatter(patch: Patch, facts: Facts) -> list[str]:
    if patch.version < 11:
        return []
    patch.op = "ScatterElements"
    return ["replace Scatter, which is deprecated, by ScatterElements"]


def _grid_sample(patch: Patch, facts: Facts) -> list[str]:
    names = _GRID_MODES if patch.version >= 20 else {new: old for old, new in _GRID_MODES.items()}
    mode = patch.get("mode")
    if not isinstance(mode, bytes) or mode not in names:
        return []
    patch.attributes["mode"] = names[mode]
    return [f"spell the mode {names[mode].decode()}"]


def _shape(patch: Patch, facts: Facts) -> list[str]:
    start, end = patch.get("start", 0), patch.get("end", 2**63 - 1)
    if not 10 <= patch.version < 15 or not patch.attributes or {type(start), type(end)} != {int}:
        return []
    for name in ("start", "end"):
        patch.attributes.pop(name, None)
    if (start, end) != (0, 2**63 - 1):
        patch.then = New("Slice", vector([start]), vector([end]))
    return ["take start and end with a Slice"]


def _reshape(patch: Patch, facts: Facts) -> list[str]:
    if patch.version >= 14 or not patch.get("allowzero"):
        return []
    x, target = facts.input(patch.node), facts.input(patch.node, 1).value
    for axis, dim in enumerate(target if target is not None else [None]):
        # Without allowzero, a 0 copies the input's size.
        if dim is None or not (dim == -1 or dim == x.dim(axis) or lowest(dim) > 0):
            raise MisfitError(
                "allowzero needs opset 14 where a size may be 0; pin sizes with --dim"
            )
    del patch.attributes["allowzero"]
    return ["drop allowzero, as no size of the target can be 0"]


def _reduce(patch: Patch, facts: Facts) -> list[str]:
    first = 13 if patch.op == "ReduceSum" else 18
    if patch.version >= first or not patch.get("noop_with_empty_axes"):
        return []
    axes = values_of(patch, 1, facts) if patch.input(1) else patch.get("axes", [])
    if axes:
        del patch.attributes["noop_with_empty_axes"]
        return ["drop noop_with_empty_axes, as it has axes"]
    if axes is None or patch.op.removeprefix("Reduce") not in ("Sum", "Mean", "Max", "Min", "Prod"):
        raise MisfitError(f"noop_with_empty_axes needs opset {first}")
    patch.op, patch.inputs, patch.attributes = "Identity", patch.inputs[:1], {}
    return ["replace a reduction over no axis by Identity"]


def _constant(patch: Patch, facts: Facts) -> list[str]:
    for name, attribute in patch.attributes.items() if patch.version < 12 else ():
        if name != "value" and (tensor := constant_tensor(name, attribute)) is not None:
            patch.attributes = {"value": tensor}
            return [f"give {name} as a tensor"]
    return []


def _dropout(patch: Patch, facts: Facts) -> list[str]:
    if patch.version < 12 and patch.attributes.pop("seed", None) is not None:
        return ["drop the seed, which only training uses"]
    return []


_FORMS: dict[str, Callable[[Patch, Facts], list[str]]] = {
    "Constant": _constant,
    "Dropout": _dropout,
    "GridSample": _grid_sample,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "Scatter": _scatter,
    "Shape": _shape,
    "Split": split_form,
    "Upsample": _resize,
    **dict.fromkeys(REDUCTIONS.split(), _reduce),
}
