"""Where the batch sits in a tensor, and where a Reshape can put it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.expr import Dim, Expr, product, symbols
from onnxfix.shapes.facts import Shape


class LostError(Exception):
    """The batch cannot be followed through a node. The text says why."""


class Place(NamedTuple):
    """The axis is `outer` groups of batch times `unit / outer`: batch x heads has outer 1."""

    axis: int
    unit: Dim  # the size of the axis for each row of the batch
    outer: Dim = 1


@lru_cache(maxsize=1024)
def find_place(shape: Shape | None, batch: Expr) -> Place | None:
    axes = [axis for axis, dim in enumerate(shape or ()) if batch.text in symbols(dim)]
    if not shape or not axes:
        return None
    unit = exact_quotient(shape[axes[0]], batch)
    if len(axes) > 1 or unit is None or batch.text in symbols(unit):
        raise LostError("its result does not have one row for each row of the batch")
    return Place(axes[0], unit)


def at_size(dim: Dim | None, batch: Expr, size: int) -> Dim | None:
    """The dim at one batch size."""
    if dim is None or batch.text not in symbols(dim):
        return dim
    unit = exact_quotient(dim, batch)
    return None if unit is None or batch.text in symbols(unit) else unit * size


def places_after_reshape(source: Shape, place: Place, target: Shape, size: int) -> list[Place]:
    """The places in `target`, a shape at batch `size`, that keep the elements in their order."""
    ahead = product(source[: place.axis]) * place.outer
    found = []
    for axis, dim in enumerate(target):
        outer = exact_quotient(ahead, product(target[:axis]))
        if outer is not None and (inner := exact_quotient(dim, outer * size)) is not None:
            found.append(Place(axis, outer * inner, outer))
    return found
