"""Write a node the way an opset wants it, whichever opset's form it has now."""

from __future__ import annotations

from collections.abc import Callable

from onnxfix.graph.dtypes import BOOL, INT64
from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.graph.roles import REDUCTIONS
from onnxfix.graph.schemas import history
from onnxfix.graph.tensors import constant_tensor
from onnxfix.rewrites import legacy
from onnxfix.rewrites.chunks import split_form
from onnxfix.rewrites.moves import fit_schema
from onnxfix.rewrites.resizing import pad_form, resize_form, upsample_form
from onnxfix.rewrites.slips import SLIPS
from onnxfix.rewrites.spellings import respell
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.expr import Dim, lowest

_GRID_MODES = {b"bilinear": b"linear", b"bicubic": b"cubic"}
# These can fit their schema and still be in a wrong form.
FITS_DECEPTIVELY = {*SLIPS, "GridSample", "Resize"}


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
        if not later:
            raise MisfitError("there is no such operator")
        raise MisfitError(f"the operator needs opset {later[0]}")
    return steps + fit_schema(patch, schema)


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


def _gemm(patch: Patch) -> list[str]:
    if patch.version >= 11 or patch.input(2):
        return []
    patch.set_input(2, patch.builder.like([0], patch.required()))
    if patch.version < 7:
        patch.attributes["broadcast"] = 1
    return ["write out C as 0"]


def _per_tensor(patch: Patch) -> list[str]:
    if patch.version >= 13 or "axis" not in patch.attributes:
        return []
    if patch.fact(1).shape not in ((), (1,)):
        raise MisfitError("a scale for each slice needs opset 13")
    del patch.attributes["axis"]
    return ["drop axis, which changes nothing for one scale"]


_FORMS: dict[str, Callable[[Patch], list[str]]] = {
    **SLIPS,
    **dict.fromkeys(legacy.BROADCASTING, legacy.align_broadcast),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _per_tensor),
    "Constant": _constant,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "Pad": pad_form,
    "Reshape": _reshape,
    "Resize": resize_form,
    "Scatter": _scatter,
    "Shape": _shape,
    "Split": split_form,
    "Upsample": upsample_form,
    **dict.fromkeys(REDUCTIONS, _reduce),
}
