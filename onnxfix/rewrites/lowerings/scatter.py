"""Writing into a tensor, as one Gather from its old rows and the new ones."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxfix.graph.dtypes import INT32, INTEGERS
from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers
from onnxfix.rewrites.lowerings.common import (
    along,
    arange,
    fixed_shape,
    position,
    require_table,
    reshape,
)
from onnxfix.rewrites.lowerings.indexing import element_numbers, row_numbers

# How the updates of a row are reduced, and how that joins the row.
_REDUCTIONS = {
    "add": ("ReduceSum", "Add"),
    "mul": ("ReduceProd", "Mul"),
    "max": ("ReduceMax", "Max"),
    "min": ("ReduceMin", "Min"),
}


@lowers("ScatterND", EXACT)
def scatter_nd(
    op: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    """For fixed sizes. Indices from the data, and a reduction (rounding), only for small ones."""
    depth, known = indices.number(-1), indices.array()
    if known is not None and reduction == "none":
        return _assigned(x, list(np.moveaxis(known, -1, 0)), updates)
    return _searched(x, depth, row_numbers(x, indices, 0), updates, reduction)


@lowers("ScatterElements", EXACT)
def scatter_elements(
    op: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    """As ScatterND."""
    if (known := indices.array()) is not None and reduction == "none":
        places: list[NDArray[Any]] = [*np.indices(known.shape)]
        places[position(x, axis)] = known
        return _assigned(x, places, updates)
    return _searched(x, x.rank, element_numbers(x, indices, axis), updates, reduction)


def _rows(x: Value, depth: int, updates: Value, count: int) -> tuple[Value, Value]:
    rest = x.builder.sizes(x)[depth:]
    old = math.prod(map(x.number, range(depth)))
    return reshape(x, [old, *rest]), reshape(updates, [count, *rest])


def _assigned(x: Value, places: list[NDArray[Any]], updates: Value) -> Value:
    """At constant places, as an assignment to a slice has them."""
    op, depth = x.builder, len(places)
    old, new = _rows(x, depth, updates, places[0].size)
    require_table(old.number(0))
    sources = np.arange(old.number(0), dtype=np.int64).reshape(list(map(x.number, range(depth))))
    try:
        sources[tuple(places)] = sources.size + np.arange(places[0].size).reshape(places[0].shape)
    except IndexError as error:
        raise MisfitError(f"its indices lie outside of {x.label}") from error
    return op.Gather(op.Concat(old, new, axis=0), sources)


def _searched(x: Value, depth: int, targets: Value, updates: Value, reduction: str) -> Value:
    """Each row is compared with each update's target."""
    op, count = x.builder, math.prod(fixed_shape(targets))
    old, new = _rows(x, depth, updates, count)
    if not count:
        return x
    require_table(old.number(0) * count)
    rows = arange(op, old.number(0))
    hits = op.Equal(along(rows, 0, 2), reshape(targets, [count]))
    if reduction == "none":  # the last update wins
        numbers = op.cast(hits, INT32) * op.cast(arange(op, count) + old.number(0), INT32)
        sources = op.Max(op.ReduceMax(numbers, [1], keepdims=0), op.cast(rows, INT32))
        return reshape(op.Gather(op.Concat(old, new, axis=0), sources), op.sizes(x))
    if reduction not in _REDUCTIONS:
        raise MisfitError(f"its rewrite is not written for the reduction '{reduction}'")
    require_table(math.prod(fixed_shape(old)) * count)
    op.loosen(ROUNDING)
    low, high = INTEGERS.get(x.dtype, (-math.inf, math.inf))
    neutral = {"add": 0, "mul": 1, "max": low, "min": high}[reduction]
    terms = op.Where(reshape(hits, [*op.sizes(hits), *[1] * (new.rank - 1)]), new, neutral)
    reduce, join = _REDUCTIONS[reduction]
    (reduced,) = op.several(reduce, 1, terms, [1], keepdims=0)
    return reshape(op.several(join, 1, old, reduced)[0], op.sizes(x))
