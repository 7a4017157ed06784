"""Other ways to say the same with the same operator: axes, indices and Reshape's zero."""

from typing import Any

from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.forms import safe_to_copy_from
from onnxfix.rewrites.lowering import EXACT, reforms
from onnxfix.rewrites.lowerings.common import axes_of_one, from_front, position

Outputs = list[Value | None]

_WITH_AXES = " ".join([*REDUCTIONS, "Slice Squeeze"])
_WITH_AXIS = """ArgMax ArgMin Flatten Gather GatherElements Hardmax LayerNormalization LogSoftmax
    LpNormalization OneHot RMSNormalization ScatterElements Softmax Split TopK"""


@reforms("allowzero", "Reshape", EXACT, lambda patch: patch.get("allowzero"))
def allowzero(op: Builder, patch: Patch) -> Outputs:
    """A 0 in the target that means 0."""
    x, target = patch.required(0), patch.required(1)
    return op.again(patch, safe_to_copy_from(x, target), target, allowzero=None)


def _place_of(patch: Patch, name: str) -> int | None:
    """Which input it is. In older opsets it is an attribute."""
    names = [formal.name for formal in patch.schema.inputs] if patch.schema else []
    return names.index(name) if name in names else None


def _setting(patch: Patch, name: str) -> Any:
    """Its value or its default; None if it has neither, or is no constant."""
    place = _place_of(patch, name)
    if place is not None:
        return patch.numbers(place)
    return patch.get(name, patch.schema.defaults.get(name) if patch.schema else None)


def _with_setting(patch: Patch, name: str, value: int | list[int]) -> Outputs:
    place = _place_of(patch, name)
    if place is None:
        return patch.builder.again(patch, *patch.inputs, **{name: value})
    old, inputs = patch.input(place), [patch.input(at) for at in range(place)]
    data = value[0] if old and old.fact.shape == () and isinstance(value, list) else value
    return patch.builder.again(patch, *inputs, data, *patch.inputs[place + 1 :])


def _lacks_axes(patch: Patch) -> bool:
    place = _place_of(patch, "axes")
    is_absent = not patch.get("axes") if place is None else not patch.input(place)
    return (is_absent or _setting(patch, "axes") == []) and patch.fact().shape != ()


@reforms("default_axes", _WITH_AXES, EXACT, _lacks_axes)
def default_axes(op: Builder, patch: Patch) -> Outputs:
    """Axes that are left out, to mean all of them."""
    x = patch.required()
    if patch.op == "Slice":
        axes = list(range(len(patch.get("starts", ())) or patch.required(1).number(0)))
    elif patch.op == "Squeeze":
        axes = axes_of_one(x)
    elif patch.get("noop_with_empty_axes"):
        return op.again(patch, op.Unsqueeze(x, [0]), [0], keepdims=0, noop_with_empty_axes=None)
    else:
        axes = list(range(x.rank))
    return _with_setting(patch, "axes", axes) if axes else [x]


@reforms("default_axes", _WITH_AXIS, EXACT, lambda patch: "axis" not in patch.attributes)
def default_axis(op: Builder, patch: Patch) -> Outputs:
    """An axis that is left out."""
    return _with_setting(patch, "axis", _setting(patch, "axis") or 0)


@reforms("default_axes", "Transpose", EXACT, lambda patch: "perm" not in patch.attributes)
def default_order(op: Builder, patch: Patch) -> Outputs:
    """An order that is left out, to mean the reverse."""
    x = patch.required()
    return op.again(patch, x, perm=list(reversed(range(x.rank)))) if x.rank else [x]


def _name_of_axes(patch: Patch) -> str:
    return "axes" if _setting(patch, "axes") else "axis"


def _has_negative_axis(patch: Patch) -> bool:
    axes = _setting(patch, _name_of_axes(patch)) or 0
    return bool(min(axes if isinstance(axes, list) else [axes]) < 0)


@reforms(
    "negative_axes",
    f"{_WITH_AXES} {_WITH_AXIS} Compress Concat CumSum Pad Unsqueeze",
    EXACT,
    _has_negative_axis,
)
def negative_axes(op: Builder, patch: Patch) -> Outputs:
    """Axes that are counted from the end."""
    name, x = _name_of_axes(patch), patch.required()
    axes = _setting(patch, name)
    if not isinstance(axes, list):
        return _with_setting(patch, name, position(x, axes, 1 if patch.op == "OneHot" else 0))
    added = len(axes) if patch.op == "Unsqueeze" else 0
    return _with_setting(patch, name, [position(x, axis, added) for axis in axes])


def _has_negative_index(patch: Patch) -> bool:
    return any(index < 0 for index in patch.numbers(1) or ())


@reforms("negative_indices", "Gather GatherElements ScatterElements", EXACT, _has_negative_index)
def negative_indices(op: Builder, patch: Patch) -> Outputs:
    """Constant indices that are counted from the end."""
    x, indices, *updates = patch.inputs
    if x is None or indices is None:
        raise MisfitError("it lacks an input")
    return op.again(patch, x, from_front(indices, op.size(x, patch.get("axis", 0))), *updates)
