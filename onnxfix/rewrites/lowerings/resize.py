"""Resize as Gathers, one axis after the other."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    constant,
    position,
    require_float,
    require_table,
    total,
    widened,
)
from onnxfix.rewrites.lowerings.sampling import cubic_far, cubic_near

Array: TypeAlias = NDArray[Any]
_MOST_TAPS = 64  # pixels along one axis that make one new pixel
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
# With these, a whole scale repeats each pixel so many times.
_REPEATING = {("asymmetric", "floor")} | {
    (transformation, rounding)
    for transformation in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


class Filter(NamedTuple):
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    antialias: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    extrapolation_value: float = 0.0
    keep_aspect_ratio_policy: str = "stretch"


@lowers("Resize", EXACT)
def resize(
    op: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: list[int] | None = None,
    **settings: Any,
) -> Value:
    """For fixed sizes, or nearest pixels by a whole scale. Rounding where it interpolates."""
    how, result = Filter(**settings), op.lowered.outputs[0] or x
    if how.keep_aspect_ratio_policy != "stretch":
        raise MisfitError("its rewrite is not written for a keep_aspect_ratio_policy")
    factors = {}
    if not sizes or sizes.fact.shape == (0,):
        named = [position(x, axis) for axis in axes] if axes else range(x.rank)
        factors = dict(zip(named, constant(op.lowered.required(2), "scales"), strict=False))
    y = x if how.mode == "nearest" else widened(x)
    for axis in range(x.rank):
        factor = factors.get(axis, 1) if factors else None
        if factor == 1 or (factor is None and x.shape[axis] == result.shape[axis]):
            continue
        if factor and _repeats(how, factor):
            y = op.Gather(y, arange(op, op.size(x, axis) * int(factor)) // int(factor), axis=axis)
        else:
            y = _resampled(y, axis, x.number(axis), result.number(axis), factor, how)
    return op.cast(y, x.dtype)


def _repeats(how: Filter, factor: float) -> bool:
    is_plain = (how.coordinate_transformation_mode, how.nearest_mode) in _REPEATING
    return how.mode == "nearest" and is_plain and factor.is_integer()


def _resampled(
    x: Value, axis: int, size: int, count: int, factor: float | None, how: Filter
) -> Value:
    op = x.builder
    if not size:
        raise MisfitError("its input is empty")
    require_table(count * _MOST_TAPS)
    scale = np.float32(factor or count / size)
    places = _places(size, count, scale, how.coordinate_transformation_mode)
    if how.mode == "nearest" and how.nearest_mode in _ROUNDINGS:
        nearest = _ROUNDINGS[how.nearest_mode](places)
        return op.Gather(x, nearest.clip(0, size - 1).astype(np.int64), axis=axis)
    require_float(x)
    op.loosen(ROUNDING)
    pixels, weights = _taps(places.astype(float), size, float(scale), how)
    return total(
        op.Gather(x, pixel, axis=axis) * along(op.like(weight, x), axis, x.rank)
        for pixel, weight in zip(pixels, weights, strict=True)
    )


def _places(size: int, count: int, scale: np.float32, transformation: str) -> Array:
    """Where each new pixel lies among the old ones. In float32, which decides the ties."""
    steps = np.arange(count, dtype=np.float32)
    centered = (steps + np.float32(0.5)) / scale - np.float32(0.5)
    by_name: dict[str, Array] = {
        "asymmetric": steps / scale,
        "align_corners": steps * (size - 1) / max(count - 1, 1),
        "half_pixel": centered,
        "half_pixel_symmetric": centered + (size - count / scale) / 2,
        "pytorch_half_pixel": centered if count > 1 else steps,
    }
    if transformation not in by_name:
        raise MisfitError(f"its rewrite is not written for {transformation}")
    return by_name[transformation]


def _taps(places: Array, size: int, scale: float, how: Filter) -> tuple[Array, Array]:
    """The pixels and their weights, both as [taps, new pixels]."""
    stretch = min(scale, 1) if how.antialias else 1
    reach = math.ceil((2 if how.mode == "cubic" else 1) / stretch)
    if how.mode not in ("linear", "cubic") or 2 * reach > _MOST_TAPS:
        raise MisfitError(f"its rewrite is not written for this {how.mode} filter")
    pixels = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distance, a = np.abs(pixels - places) * stretch, how.cubic_coeff_a
    if how.mode == "cubic":
        curves = [cubic_near(distance, a), cubic_far(distance, a)]
        weights = np.select([distance <= 1, distance < 2], curves)
    else:
        weights = np.maximum(1 - distance, 0)
    if how.exclude_outside:
        weights = weights * ((pixels >= 0) & (pixels < size))
    return pixels.clip(0, size - 1), weights / weights.sum(0)
