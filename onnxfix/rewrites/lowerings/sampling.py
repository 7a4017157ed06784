"""Reading an image between its pixels."""

import itertools
from functools import reduce
from typing import Any

from onnxfix.graph.dtypes import INT64
from onnxfix.graph.patch import Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowering import ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    product,
    reshape,
    total,
    transposed,
    widened,
)
from onnxfix.rewrites.lowerings.layout import folded

Tap = tuple[Value, Value | None]  # a pixel along one axis, and its weight


@lowers("GridSample", ROUNDING)
def grid_sample(
    op: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    rank, spatial = x.rank, op.sizes(x)[2:]
    pixels = transposed(widened(x), [0, *range(2, rank), 1])
    if padding_mode == "zeros":  # all that lies outside reads from a frame of zeros
        pixels = op.Pad(pixels, [0, *[1] * len(spatial), 0] * 2)
    *framed, channels = op.sizes(pixels)
    rows = reshape(pixels, [product(framed), channels])

    taps_by_axis = []
    for axis, size in enumerate(spatial):
        unit = op.Gather(op.cast(grid, rows.dtype), len(spatial) - 1 - axis, axis=rank - 1)
        length, stride = op.cast(size, rows.dtype), product(framed[axis + 2 :])
        place = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
        taps_by_axis.append(
            [
                (_inside(index, size, padding_mode, align_corners) * stride, weight)
                for index, weight in _taps(place, mode)
            ]
        )
    first = along(arange(op, framed[0]), 0, rank - 1) * product(framed[1:])
    y = total(_weighted(rows, first, corner) for corner in itertools.product(*taps_by_axis))
    return op.cast(transposed(y, [0, rank - 1, *range(1, rank - 1)]), x.dtype)


def _taps(place: Value, mode: str) -> list[Tap]:
    op = place.builder
    if mode == "nearest":
        return [(op.cast(op.Round(place), INT64), None)]
    below = op.Floor(place)
    index, rest = op.cast(below, INT64), place - below
    if mode == "linear":
        return [(index, 1 - rest), (index + 1, rest)]
    weights = cubic_far(rest + 1), cubic_near(rest), cubic_near(1 - rest), cubic_far(2 - rest)
    return [(index + offset, weight) for offset, weight in enumerate(weights, -1)]


def cubic_near(distance: Any, a: float = -0.75) -> Any:
    """The weight of a pixel within a distance of 1, for values or arrays."""
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float = -0.75) -> Any:
    """And of one between 1 and 2."""
    return (((distance - 5) * distance + 8) * distance - 4) * a


def _inside(index: Value, size: Size, padding_mode: str, align_corners: int) -> Value:
    if padding_mode == "zeros":
        return folded(index + 1, size + 2, "edge")
    if padding_mode == "border":
        return folded(index, size, "edge")
    return folded(index, size, "reflect" if align_corners else "symmetric")


def _weighted(rows: Value, first: Value, corner: tuple[Tap, ...]) -> Value:
    op = rows.builder
    found = op.Gather(rows, total([first, *(offset for offset, _ in corner)]))
    weights = [weight for _, weight in corner if weight]
    return found * op.Unsqueeze(reduce(op.Mul, weights), [first.rank]) if weights else found
