"""Differences between outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxfix.findings import shape_text
from onnxfix.graph.types import Declared

# Relative to the output's largest magnitude, or to 1 if that is smaller.
TOLERANCE, HALF_TOLERANCE = 1e-3, 1e-2


def difference(expected: Mapping[str, Any], actual: Mapping[str, Any], exact: bool) -> str | None:
    for name, value in expected.items():
        if found := _differs(value, actual.get(name), exact):
            return f"output '{name}' {found}"
    return None


def _differs(a: Any, b: Any, exact: bool) -> str | None:
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = np.array(list(a.values())), np.array([b[key] for key in a])
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return next(filter(None, (_differs(x, y, exact) for x, y in zip(a, b, strict=True))), None)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return None if a is None and b is None else "has another kind or number of elements"
    shapes = f"{shape_text(a.shape)} in the original and {shape_text(b.shape)} now"
    if a.shape != b.shape or a.dtype != b.dtype:
        return f"is {shapes}, of {a.dtype} and {b.dtype}"
    if a.dtype.kind not in "biuf":
        return None if np.array_equal(a, b) else f"differs ({shapes})"
    unequal = (a != b) & ~((a != a) & (b != b))  # NaN equals NaN here
    if not unequal.any():
        return None
    with np.errstate(all="ignore"):
        gap = np.abs(a[unequal].astype(float) - b[unequal].astype(float)).max()
    scale = float(np.abs(a[np.isfinite(a)].astype(float)).max(initial=1))
    tolerance = HALF_TOLERANCE if a.dtype == np.float16 else TOLERANCE
    if not exact and a.dtype.kind == "f" and gap <= tolerance * scale:
        return None
    return f"differs by up to {gap:.3g} ({shapes})"


def false_claim(kinds: Mapping[str, Declared], arrays: Mapping[str, Any]) -> str | None:
    """A declared shape, of the inputs and then the outputs, that these arrays refute."""
    sizes: dict[str, int] = {}
    for name, kind in kinds.items():
        array, dims = arrays.get(name), kind.dims
        if not (isinstance(array, np.ndarray) and dims):
            continue  # an empty shape may stand for any rank
        if len(dims) != array.ndim or any(
            size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
            for dim, size in zip(dims, array.shape, strict=True)
            if dim is not None
        ):
            return (
                f"output '{name}' is declared {shape_text(dims)}, but is {shape_text(array.shape)}"
            )
    return None
