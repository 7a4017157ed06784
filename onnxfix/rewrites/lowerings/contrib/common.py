"""What several families need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnxfix.graph.patch import MisfitError, Value
from onnxfix.rewrites.builder import Builder, Size
from onnxfix.rewrites.lowerings.common import cut


def require_neutral(given: Mapping[str, Any], **neutral: Any) -> None:
    """Refuses each of the attributes, unless it has the value at which it changes nothing."""
    for name, value in given.items():
        if name not in neutral or value != neutral[name]:
            raise MisfitError(f"its rewrite is not written for {name}={value}")


def require_positive(**attributes: int) -> None:
    for name, value in attributes.items():
        if value <= 0:
            raise MisfitError(f"its {name} is not positive")


def plus(x: Value, *others: Value | None) -> Value:
    """The sum of those that are given."""
    return sum(filter(None, others), x)


def parts(op: Builder, x: Value, axis: int, *lengths: Size) -> list[Value]:
    """Slices, which more runtimes get right than a Split."""
    start: Size = 0
    found = []
    for length in lengths:
        found.append(cut(x, axis, start, start + length))
        start = start + length
    return found


def to_channels_first(op: Builder, x: Value, is_last: int = True) -> Value:
    return op.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)]) if is_last else x


def to_channels_last(op: Builder, x: Value, is_wanted: int = True) -> Value:
    return op.Transpose(x, perm=[0, *range(2, x.rank), 1]) if is_wanted else x
