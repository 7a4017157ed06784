"""Write a node the way an opset wants it, whichever opset's form it has now."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy

from onnx import TensorProto

from onnxfix.graph.dtypes import BOOL, FLOAT, INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.graph.schemas import history
from onnxfix.graph.tensors import constant_tensor
from onnxfix.rewrites import legacy
from onnxfix.rewrites.chunks import split_form
from onnxfix.rewrites.moves import fit_schema, name_blank_outputs
from onnxfix.rewrites.spellings import respell
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.expr import Dim, lowest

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
FITS_DECEPTIVELY = {
    "BatchNormalization",
    "ConstantOfShape",
    "GridSample",
    "GRU",
    "LSTM",
    "MeanVarianceNormalization",
    "Resize",
    "RNN",
    "TopK",
}


def conform(patch: Patch) -> list[str]:
    """Make the patch valid in its opset. Returns what that took, in words."""
    own = _FORMS.get(patch.op)
    steps = respell(patch) + (own(patch) if own else [])
    if patch.replacement is not None:
        return steps
    schema = patch.schema
    if schema is None or schema.deprecated:
        usable = [s.since for s in history(patch.domain, patch.op_type) if not s.deprecated]
        later = [since for since in usable if since > patch.version]
        raise MisfitError(
            f"the operator needs opset {later[0]}" if later else "there is no such operator"
        )
    return steps + fit_schema(patch, schema)


def require_known_values(patch: Patch, old: int) -> None:
    """For a node that comes from the opset `old`."""
    for (op, name, value), first in _FIRST_OPSET.items():
        if op != patch.op or patch.version >= first:
            continue
        if old >= first and name in patch.references:
            patch.require_own_attributes()
        if patch.get(name) == value:
            raise MisfitError(f"{name}={value.decode()} needs opset {first}")


def _upsample(patch: Patch) -> list[str]:
    if patch.version < 10:
        return []
    patch.op_type = "Resize"
    if isinstance(scales := patch.get("scales"), list) and len(patch.inputs) == 1:
        patch.inputs.append(patch.builder.const(scales, FLOAT))
        del patch.attributes["scales"]
    return ["replace Upsample, which is deprecated, by Resize", *_resize(patch, upsamples=True)]


def _resize(patch: Patch, upsamples: bool = False) -> list[str]:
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


def _pad(patch: Patch) -> list[str]:
    if patch.version >= 18 or not patch.input(3):
        return []
    zeros = patch.builder.const([0] * 2 * patch.required().rank)
    _spread_over_axes(patch, 1, patch.numbers(3), zeros)
    del patch.inputs[3:]
    return ["give pads for each axis"]


def _scatter(patch: Patch) -> list[str]:
    if patch.version < 11:
        return []
    patch.op_type = "ScatterElements"
    return ["replace Scatter, which is deprecated, by ScatterElements"]


def _grid_sample(patch: Patch) -> list[str]:
    names = _GRID_MODES if patch.version >= 20 else {new: old for old, new in _GRID_MODES.items()}
    mode = patch.get("mode")
    if not isinstance(mode, bytes) or mode not in names:
        return []
    patch.attributes["mode"] = names[mode]
    return [f"spell the mode {names[mode].decode()}"]


def _shape(patch: Patch) -> list[str]:
    start, end = patch.get("start", 0), patch.get("end", 2**63 - 1)
    if patch.version >= 15 or not patch.attributes or {type(start), type(end)} != {int}:
        return []
    for name in ("start", "end"):
        patch.attributes.pop(name, None)
    if (start, end) != (0, 2**63 - 1):
        op = patch.builder
        patch.replace(op.Slice(op.Shape(patch.required()), [start], [end]))
    return ["take start and end with a Slice"]


def _reshape(patch: Patch) -> list[str]:
    if patch.version >= 14 or not patch.get("allowzero"):
        return []
    patch.inputs[0] = safe_to_copy_from(patch.required(), patch.required(1))
    del patch.attributes["allowzero"]
    return ["drop allowzero"]


def safe_to_copy_from(x: Value, target: Value) -> Value:
    """`x` for a Reshape without allowzero, where a 0 in the target copies the input's size."""
    dims, rank = target.fact.value, target.fact.dim(0)
    if dims is not None and all(_copies_rightly(d, x.fact.dim(i)) for i, d in enumerate(dims)):
        return x
    if not isinstance(rank, int):
        raise MisfitError("without allowzero, the length of its target has to be proven")
    # As [count, 1, 1, ...] or, if it is empty, as [0, 0, 0, ...].
    op = x.builder
    column = op.Reshape(x, [-1] + [1] * (rank - 1))
    any_left = op.cast(op.cast(op.size(column, 0), BOOL), INT64)
    return op.Expand(column, [1] + [any_left] * (rank - 1))


def _copies_rightly(dim: Dim | None, source: Dim | None) -> bool:
    """Whether the size cannot be 0 unless the input's is."""
    if dim is None:
        return False
    if dim == -1 or dim == source or lowest(dim) > 0:
        return True
    return source is not None and exact_quotient(source, dim) is not None


def _reduce(patch: Patch) -> list[str]:
    first = 13 if patch.op == "ReduceSum" else 18
    if patch.version >= first or not patch.get("noop_with_empty_axes"):
        return []
    axes = patch.numbers(1) if patch.input(1) else patch.get("axes", [])
    if axes:
        del patch.attributes["noop_with_empty_axes"]
        return ["drop noop_with_empty_axes, as it has axes"]
    if axes is None or patch.op.removeprefix("Reduce") not in ("Sum", "Mean", "Max", "Min", "Prod"):
        raise MisfitError(f"noop_with_empty_axes needs opset {first}")
    patch.op_type, patch.inputs, patch.attributes = "Identity", patch.inputs[:1], {}
    return ["replace a reduction over no axis by Identity"]


def _constant(patch: Patch) -> list[str]:
    if patch.version >= 12:
        return []
    for name, attribute in patch.attributes.items():
        if name != "value" and (tensor := constant_tensor(name, attribute)) is not None:
            patch.attributes = {"value": tensor}
            return [f"give {name} as a tensor"]
    return []


def _dropout(patch: Patch) -> list[str]:
    if patch.version < 12 and patch.attributes.pop("seed", None) is not None:
        return ["drop the seed, which only training uses"]
    return []


def _constant_of_shape(patch: Patch) -> list[str]:
    value = patch.get("value")
    if not isinstance(value, TensorProto) or value.dims[:] == [1] or math.prod(value.dims) != 1:
        return []
    patch.attributes["value"] = listed = copy(value)
    listed.dims[:] = [1]
    return ["give value the shape [1]"]


def _batch_normalization(patch: Patch) -> list[str]:
    if len(patch.outputs) < 2 or any(patch.outputs[1:]) or patch.get("training_mode"):
        return []
    del patch.outputs[1:]
    return ["drop the blank outputs"]


def _mean_variance(patch: Patch) -> list[str]:
    """onnx's checker trips over the default from opset 13 to 28."""
    if "axes" in patch.attributes or not 13 <= patch.version <= 28:
        return []
    patch.attributes["axes"] = [0, 2, 3]
    return ["write out the default axes"]


def _recurrent(patch: Patch) -> list[str]:
    sides = 2 if patch.get("direction") == b"bidirectional" else 1
    needed, given = sides * {"RNN": 1, "GRU": 2, "LSTM": 3}[patch.op], patch.get("activations")
    # RNN's own default has two, whatever the direction.
    if given and len(given) != needed and (patch.op, len(given)) != ("RNN", 2):
        raise MisfitError(f"it needs {needed} activations, and has {len(given)}")
    return []


def _top_k(patch: Patch) -> list[str]:
    return name_blank_outputs(patch, 2)


def _gemm(patch: Patch) -> list[str]:
    if patch.version >= 11 or patch.input(2):
        return []
    patch.set_input(2, patch.builder.like([0], patch.required()))
    if patch.version < 7:
        patch.attributes["broadcast"] = 1
    return ["write out C as 0"]


def _cum_sum(patch: Patch) -> list[str]:
    if patch.input(1) or "axis" in patch.attributes or len(patch.fact().shape or ()) != 1:
        return []
    patch.set_input(1, patch.builder.const(0))
    return ["write out the only axis"]


def _per_tensor(patch: Patch) -> list[str]:
    if patch.version >= 13 or "axis" not in patch.attributes:
        return []
    if patch.fact(1).shape not in ((), (1,)):
        raise MisfitError("a scale for each slice needs opset 13")
    del patch.attributes["axis"]
    return ["drop axis, which changes nothing for one scale"]


_FORMS: dict[str, Callable[[Patch], list[str]]] = {
    "Constant": _constant,
    "BatchNormalization": _batch_normalization,
    "ConstantOfShape": _constant_of_shape,
    "CumSum": _cum_sum,
    "DequantizeLinear": _per_tensor,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "QuantizeLinear": _per_tensor,
    "MeanVarianceNormalization": _mean_variance,
    "TopK": _top_k,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), _recurrent),
    **dict.fromkeys(legacy.BROADCASTING, legacy.align_broadcast),
    "GridSample": _grid_sample,
    "Pad": _pad,
    "Reshape": _reshape,
    "Resize": _resize,
    "Scatter": _scatter,
    "Shape": _shape,
    "Split": split_form,
    "Upsample": _upsample,
    **dict.fromkeys(REDUCTIONS, _reduce),
}
