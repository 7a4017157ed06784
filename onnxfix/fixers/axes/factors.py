"""Where a Reshape leaves the changed axes, also after several were merged into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from onnxfix.fixers.axes.place import places_in
from onnxfix.shapes.algebra import exact_quotient
from onnxfix.shapes.expr import Dim, product
from onnxfix.shapes.facts import Shape


class Factor(NamedTuple):
    """A changed axis, as part of a larger one or of a whole tensor."""

    ahead: Dim  # the product of the factors before it, as exported
    old: Dim
    new: Dim

    @property
    def was_single(self) -> bool:
        """Whether it is a multiple of a size that was 1, which could be any part of it."""
        return exact_quotient(self.new, self.old) is not None


# The factors of merged axes, by the old and the new size of each.
Merged: TypeAlias = Mapping[tuple[Dim, Dim], tuple[Factor, ...]]


def factors_of(old: Shape, new: Shape, merged: Merged) -> Iterator[Factor]:
    for axis, sizes in enumerate(zip(old, new, strict=True)):
        if sizes[0] != sizes[1]:
            for factor in merged.get(sizes, [Factor(1, *sizes)]):
                yield factor._replace(ahead=product(old[:axis]) * factor.ahead)


def regroup(factors: list[Factor], target: Shape) -> tuple[Shape, Merged] | None:
    """What an exported target becomes. None unless each factor lies in one axis of it."""
    parts: dict[int, list[Factor]] = {}
    for factor in factors:
        places = places_in(target, factor.ahead, factor.old)
        if len(places) != 1 or (factor.was_single and factor.old != 1):
            return None
        parts.setdefault(places[0].axis, []).append(factor._replace(ahead=places[0].outer))
    shape, merged = list(target), {}
    for axis, found in parts.items():
        rest = exact_quotient(target[axis], product([factor.old for factor in found]))
        if rest is None:
            return None
        shape[axis] = product([rest, *(factor.new for factor in found)])
        if rest != 1 or len(found) > 1:
            merged[target[axis], shape[axis]] = tuple(found)
    return tuple(shape), merged


def is_open_at(factor: Factor, target: Shape, axis: int) -> bool:
    """Whether a -1 on that axis can be meant for the factor, as in [batch, -1, window]."""
    is_inside = exact_quotient(factor.old, target[axis]) is not None
    is_first = product(target[:axis]) == factor.ahead
    return is_first and is_inside and (target[axis] != 1 or factor.was_single)
