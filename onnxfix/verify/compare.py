"""Differences between outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxfix.findings import shape_text
from onnxfix.graph.types import Declared

_AVERAGE = 0.2  # of the tolerance of one element, for all of them on average
_STEPPED = 0.3  # of the elements may be a step apart, which a wrong rounding mode exceeds
_MASKED = 1e4  # an element this large on both sides fills a mask, and sets no scale


class Tolerance(NamedTuple):
    """How far an output may be off. All zero is exact."""

    relative: float = 0  # of an element's magnitude plus the mean magnitude
    absolute: float = 0
    step: float = 0  # of a quantized output
    any_type: bool = False  # other runtimes have fewer types, and some have no scalars


def arrays_in(value: Any) -> list[NDArray[Any]]:
    """Of a tensor, a sequence, a map or an optional."""
    if isinstance(value, dict):
        return [np.array(list(value)), np.array(list(value.values()))]
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [] if value is None else [np.asarray(value)]


def difference(
    expected: Any, actual: Any, tolerance: Tolerance, sides: tuple[str, str]
) -> str | None:
    """How one output differs. `sides` says where each comes from."""
    wanted, got = arrays_in(expected), arrays_in(actual)
    if len(wanted) != len(got):
        return f"holds {len(wanted)} tensors {sides[0]} and {len(got)} {sides[1]}"
    for a, b in zip(wanted, got, strict=True):
        if tolerance.any_type and a.size == b.size <= 1:
            b = b.reshape(a.shape)
        if a.shape != b.shape:
            return f"is {shape_text(a.shape)} {sides[0]} and {shape_text(b.shape)} {sides[1]}"
        if a.dtype != b.dtype and not tolerance.any_type:
            return f"is {a.dtype} {sides[0]} and {b.dtype} {sides[1]}"
        if not _is_close(a, b, tolerance):
            return _worst(a, b, sides)
    return None


def _is_numeric(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "OSU"


def _gaps(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """NaN equals NaN here, and is infinitely far from any number."""
    if not (_is_numeric(a) and _is_numeric(b)):
        return np.where(a.astype(object) == b.astype(object), 0, math.inf).ravel()
    unequal = (a != b) & ~((a != a) & (b != b))
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(
            np.abs(a.astype(float) - b.astype(float)), nan=math.inf, posinf=math.inf
        )
    if a.dtype.kind in "iu":
        gaps = np.maximum(gaps, 1)  # a float does not hold every int64
    return np.where(unequal, gaps, 0).ravel()


def _is_close(a: NDArray[Any], b: NDArray[Any], tolerance: Tolerance) -> bool:
    gaps = _gaps(a, b)
    if not gaps.any():
        return True
    relative, absolute, step, _ = tolerance
    is_quantized = a.dtype.kind in "iu" and step > 0
    if a.dtype.kind in "biuOSU" and not is_quantized:
        # Labels and indices have no nearness, but rounding may tip a few close calls.
        return bool(np.mean(gaps > absolute) <= relative * _AVERAGE)
    values = a.astype(float).ravel()
    sizes = np.abs(values - np.median(values) if is_quantized else values)
    counted = (gaps > 0) | (sizes < _MASKED)
    gaps, sizes = np.maximum(gaps[counted] - absolute, 0), sizes[counted]
    if not np.isfinite(gaps).all():
        return False
    mean = sizes.mean()
    each = (gaps <= relative * (sizes + mean) + step * 1.01).all()
    stepped = step * (_STEPPED + 1 / gaps.size)
    return bool(each and gaps.mean() <= relative * _AVERAGE * mean + stepped)


def _worst(a: NDArray[Any], b: NDArray[Any], sides: tuple[str, str]) -> str:
    gaps = _gaps(a, b)
    at = np.unravel_index(gaps.argmax(), a.shape)
    size = f" by up to {gaps.max():.3g}" if math.isfinite(gaps.max()) else ""
    element = f"element {shape_text(map(int, at))} of {shape_text(a.shape)}" if a.ndim else "it"
    return f"differs{size}: {element} is {a[at]!s:.40} {sides[0]} and {b[at]!s:.40} {sides[1]}"


def largest_gap(expected: Any, actual: Any) -> float:
    wanted, got = arrays_in(expected), arrays_in(actual)
    if [a.shape for a in wanted] != [b.shape for b in got]:
        return math.inf
    return max((_gaps(a, b).max(initial=0) for a, b in zip(wanted, got, strict=True)), default=0)


def peak(value: Any) -> float:
    """The largest magnitude among the floats, without what fills a mask."""
    sizes = [np.abs(a.astype(float)) for a in arrays_in(value) if a.dtype.kind == "f"]
    return max((float(s[s < _MASKED].max(initial=0)) for s in sizes), default=0)


def is_blank(value: Any) -> bool:
    """Whether it is empty or all NaN, as a wrong model's output could be too."""
    return all((array != array).all() for array in arrays_in(value))


def false_claim(
    inputs: Mapping[str, Declared],
    feeds: Mapping[str, Any],
    outputs: Mapping[str, Declared],
    results: Mapping[str, Any],
) -> str | None:
    """An output's declared shape that its array refutes."""
    sizes: dict[object, int] = {}
    for name, kind in inputs.items():
        if isinstance(array := feeds.get(name), np.ndarray):
            sizes.update(zip(kind.dims or (), array.shape, strict=False))
    for name, kind in outputs.items():
        array, dims = results.get(name), kind.dims
        if not (isinstance(array, np.ndarray) and dims):
            continue  # an empty shape may stand for any rank
        claimed = [
            sizes.setdefault(dim, size) if isinstance(dim, str) else dim
            for dim, size in zip(dims, array.shape, strict=False)
        ]
        pairs = zip(claimed, array.shape, strict=False)
        if len(dims) != array.ndim or any(dim not in (None, size) for dim, size in pairs):
            shapes = f"is declared {shape_text(dims)}, but is {shape_text(array.shape)}"
            return f"output '{name}' {shapes}"
    return None
