"""Compare sample arrays with what a model takes. No runtime is needed."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from onnxfix.errors import UsageError
from onnxfix.findings import Finding, names_text, shape_text
from onnxfix.graph.dtypes import dtype_text
from onnxfix.graph.index import Index
from onnxfix.graph.types import Declared, DeclaredDim, declared
from onnxfix.options import Sample
from onnxfix.shapes import Fact, infer
from onnxfix.shapes.symbols import is_placeholder
from onnxfix.shapes.values import FOLLOWED

Feeds = dict[str, Any]
MISMATCH = "input-mismatch"
_LAYOUTS = {
    (0, 3, 1, 2): "it looks like NHWC where the model takes NCHW",
    (0, 2, 3, 1): "it looks like NCHW where the model takes NHWC",
    (2, 0, 1): "it looks like HWC where the model takes CHW",
    (1, 2, 0): "it looks like CHW where the model takes HWC",
    (0, 2, 1): "its last two axes look swapped",
    (1, 0, 2): "its first two axes look swapped",
    (1, 0): "its axes look swapped",
}


def load_sample(sample: Sample) -> Feeds:
    if isinstance(sample, Mapping):
        return dict(sample)
    try:
        with open(sample, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise UsageError(f"cannot read {sample}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{sample} is not an .npz of plain arrays (pickled objects are never loaded); save it"
            " with numpy.savez(file, input_name=array)"
        ) from error


def mismatches(index: Index, feeds: Mapping[str, Any]) -> list[Finding]:
    """With the declared inputs and, if the shapes fit those, with the nodes."""
    found, facts = _against_inputs(index, feeds)
    if facts is None:
        return found
    return found + [
        _finding(str(conflict.node), f"with these inputs, {conflict.message}", **conflict.details)
        for conflict in infer(index, facts).conflicts
        if conflict.certain
    ]


def fits_inputs(index: Index, feeds: Mapping[str, Any]) -> bool:
    return not _against_inputs(index, feeds)[0]


def _against_inputs(
    index: Index, feeds: Mapping[str, Any]
) -> tuple[list[Finding], dict[str, Fact] | None]:
    """The mismatches, and the facts of the arrays unless a shape is wrong."""
    kinds = {entry.name: declared(entry.type) for entry in index.model.graph.input}
    found, arrays = list(_wrong_names(index, kinds, feeds)), {}
    wrong_shapes: list[Finding] = []
    for name, kind in kinds.items():
        if feeds.get(name) is None or not kind.has_facts:
            continue
        for array in _arrays(name, feeds[name], many="sequence" in kind.wrap):
            found += _wrong_type(name, array, kind.dtype)
            wrong_shapes += _wrong_shape(name, array, kind.dims)
            if not kind.wrap:
                arrays[name] = array
    wrong_shapes += _dims_bound_twice(arrays, kinds)
    if wrong_shapes:
        return found + wrong_shapes, None
    return found, {name: array_fact(array, kinds[name].dtype) for name, array in arrays.items()}


def _arrays(name: str, value: Any, many: bool) -> list[NDArray[Any]]:
    try:
        return list(map(np.asarray, value if many else [value]))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"input '{name}' is not {'a list of arrays' if many else 'an array'}"
        ) from error


def _finding(location: str, message: str, **details: Any) -> Finding:
    return Finding(MISMATCH, "error", location, message, details=details)


def array_fact(array: NDArray[Any], dtype: int) -> Fact:
    values = (array.astype(int) if array.dtype == bool else array).ravel()
    followed = _dtype_of(array) == dtype and array.size <= FOLLOWED.get(dtype, -1)
    return Fact(array.shape, tuple(values.tolist()) if followed else None, dtype)


def _wrong_names(
    index: Index, kinds: dict[str, Declared], feeds: Mapping[str, Any]
) -> Iterator[Finding]:
    missing = [n for n in index.feeds if n not in feeds and kinds[n].wrap[:1] != ("optional",)]
    for name in feeds:
        if name not in kinds:
            near = get_close_matches(str(name), missing or list(kinds), 1, 0.4)
            hint = f"did you mean '{near[0]}'?" if near else f"it takes {names_text(index.feeds)}"
            yield _finding(f"input '{name}'", f"the model has no such input; {hint}")
    for name in missing:
        yield _finding(f"input '{name}'", f"it is missing; the model takes {kinds[name]}")


def _dtype_of(array: NDArray[Any]) -> int | None:
    if array.dtype.kind in "OSU":
        return int(TensorProto.STRING)
    try:
        return int(helper.np_dtype_to_tensor_dtype(array.dtype))
    except (ValueError, KeyError):
        return None


def _wrong_axes(shape: tuple[int, ...], dims: tuple[DeclaredDim, ...]) -> list[int]:
    pairs = enumerate(zip(shape, dims, strict=True))
    return [
        axis for axis, (size, dim) in pairs if isinstance(dim, int) and dim >= 0 and dim != size
    ]


def _wrong_type(name: str, array: NDArray[Any], dtype: int) -> Iterator[Finding]:
    if dtype and _dtype_of(array) != dtype:
        wanted = {"float": "float32", "double": "float64"}.get(text := dtype_text(dtype), text)
        yield _finding(
            f"input '{name}'", f"its type is {array.dtype}, but the model takes {wanted}"
        )


def _wrong_shape(
    name: str, array: NDArray[Any], dims: tuple[DeclaredDim, ...] | None
) -> Iterator[Finding]:
    location, shape = f"input '{name}'", array.shape
    if not dims:
        return  # onnxruntime takes any rank for an empty shape
    if len(shape) != len(dims):
        axes, problem = [], f"rank {len(shape)} instead of {len(dims)}"
    elif axes := _wrong_axes(shape, dims):
        problem = ", ".join(
            f"axis {axis} is {shape[axis]} instead of {dims[axis]}" for axis in axes
        )
    else:
        return
    fixed = [dim if isinstance(dim, int) and dim >= 0 else None for dim in dims]
    if len(shape) == len(dims):
        fixed = [size if dim is None else dim for size, dim in zip(shape, fixed, strict=True)]
    if None not in fixed and array.size > (room := math.prod(dim or 0 for dim in fixed)):
        problem += f"; it has {array.size} elements where the model takes {room}"
    message = (
        f"given {shape_text(shape)}, declared {shape_text(dims)}: {problem}{_hint(shape, dims)}"
    )
    yield _finding(location, message, given=list(shape), declared=list(dims), axes=axes)


def _hint(shape: tuple[int, ...], dims: tuple[DeclaredDim, ...]) -> str:
    steps = []
    if len(shape) == len(dims) - 1:
        shape, steps = (1, *shape), ["add a batch axis with x[None]"]
    elif len(shape) == len(dims) + 1 and shape[0] == 1:
        shape, steps = shape[1:], ["drop the batch axis with x[0]"]
    if len(shape) != len(dims):
        return ""
    if not _wrong_axes(shape, dims):
        return f"; {steps[0]}"
    for order, look in _LAYOUTS.items():
        if len(order) == len(shape) and not _wrong_axes(tuple(shape[at] for at in order), dims):
            return f"; {look}: {', then '.join([*steps, f'transpose{order}'])}"
    return ""


def _dims_bound_twice(
    arrays: dict[str, NDArray[Any]], kinds: dict[str, Declared]
) -> Iterator[Finding]:
    bound: dict[str, tuple[int, str, int]] = {}
    for name, array in arrays.items():
        dims = kinds[name].dims or ()
        if len(dims) != array.ndim:
            continue
        for axis, dim in enumerate(dims):
            if not isinstance(dim, str) or is_placeholder(dim):
                continue
            size, first, first_axis = bound.setdefault(dim, (array.shape[axis], name, axis))
            if size != array.shape[axis]:
                apart = (
                    f"{dim}_2" if at == axis else str("?" if d is None else d)
                    for at, d in enumerate(dims)
                )
                yield _finding(
                    f"input '{name}'",
                    f"'{dim}' is {array.shape[axis]} on its axis {axis}, but {size} on axis"
                    f" {first_axis} of '{first}'; if they may differ, separate them with"
                    f" --input-shape {name}={','.join(apart)}",
                    dim=dim,
                    tensors=[first, name],
                )
