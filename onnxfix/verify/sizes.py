"""Sizes for the inputs' dynamic axes, such that the graph can take them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, TypeAlias

from onnxfix.graph.dtypes import FLOATS
from onnxfix.shapes import Fact
from onnxfix.shapes.algebra import evaluate
from onnxfix.shapes.expr import Dim, symbols
from onnxfix.shapes.witness import Condition, holds

Sizes: TypeAlias = dict[str, int]  # by symbol
Inputs: TypeAlias = Mapping[str, Fact]

_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_MOVES = 32  # changes to the sizes, before the conditions count as unmet
_SEARCHED = 1024  # sizes tried above the present one
_COMPARED = 8  # sizes that meet one condition, of which the best for the others is taken


class Attempt(NamedTuple):
    """A size for each kind of axis, and the rank for an input that does not declare one."""

    batch: int
    image: int
    length: int  # any other axis of the first input
    other: int | None  # None is the batch again, as in a recurrent state
    rank: int
    distinct: bool = False  # each further dim gets another size


# Two sets of inputs start from different lists. The later entries are for choosier models.
ATTEMPTS = (
    [
        Attempt(2, 64, 5, 3, 2, distinct=True),
        Attempt(2, 224, 1, 7, 4),  # one step of a decoder
        Attempt(2, 96, 512, None, 3),
        Attempt(1, 64, 6, 6, 1),
        Attempt(1, 256, 16000, None, 2),
    ],
    [
        Attempt(3, 128, 12, 7, 2, distinct=True),
        Attempt(3, 160, 1, 9, 4),
        Attempt(3, 224, 256, None, 3),
        Attempt(1, 96, 64, 64, 1),
        Attempt(1, 32, 1, 1, 0),
    ],
)


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def past_length(inputs: Inputs) -> Dim | None:
    """The length of a decoder's cache of keys and values."""
    for name, fact in inputs.items():
        if _CACHE.search(name) and "encoder" not in name and len(fact.shape or ()) >= 4:
            return fact.dim(-2)
    return None


def mask_conditions(inputs: Inputs) -> list[Condition]:
    """A decoder's mask covers the past and the new tokens, though the graph may not prove it."""
    past = past_length(inputs)
    own = {n: fact for n, fact in inputs.items() if "encoder" not in n and fact.dim(1) is not None}
    steps = next((f.dim(1) for n, f in own.items() if not (is_mask(n) or _CACHE.search(n))), None)
    if past is None or steps is None:
        return []
    lengths = [fact.shape[-1] for name, fact in own.items() if is_mask(name) and fact.shape]
    return [(length, "==", past + steps) for length in lengths if length not in (past, steps)]


def preferred_sizes(inputs: Inputs, batch_axes: Mapping[str, int], attempt: Attempt) -> Sizes:
    sizes: Sizes = {}
    for name, fact in inputs.items():
        axis = batch_axes.get(name, 0)
        if name in batch_axes or len(fact.shape or ()) > 1:
            sizes.update(dict.fromkeys(symbols(fact.dim(axis)), attempt.batch))
    for position, (name, fact) in enumerate(inputs.items()):
        size, step = attempt.length, 1
        if len(fact.shape or ()) >= 4 and fact.dtype in FLOATS and not _CACHE.search(name):
            size, step = attempt.image, 32
        elif position:
            size = attempt.other or attempt.batch
        for text in (text for dim in fact.shape or () for text in sorted(symbols(dim))):
            if text not in sizes:
                sizes[text] = size
                size += step if attempt.distinct else 0
    return sizes


def solve(preferred: Sizes, conditions: Iterable[Condition]) -> Sizes | None:
    """The preferred sizes, changed until the conditions on them hold. None if that fails."""
    sizes, by_symbol = dict(preferred), defaultdict(list)
    usable = [c for c in conditions if _symbols_of(c) and _symbols_of(c) <= sizes.keys()]
    for condition in usable:
        for text in _symbols_of(condition):
            by_symbol[text].append(condition)

    def cost(change: Sizes) -> tuple[bool, int]:
        """An empty axis is the last resort. Otherwise, the change in unmet conditions."""
        touched, changed = {c for text in change for c in by_symbol[text]}, sizes | change
        unmet = sum(not _is_met(condition, changed) for condition in touched)
        return 0 in change.values(), unmet - len(touched & broken)

    for _ in range(_MOVES + len(sizes)):
        broken = {condition for condition in usable if not _is_met(condition, sizes)}
        if not broken:
            return sizes
        first = next(condition for condition in usable if condition in broken)
        best = min(_changes(first, sizes), key=cost, default=None)
        if best is None:
            break
        sizes |= best
    return None


def _changes(condition: Condition, sizes: Sizes) -> Iterator[Sizes]:
    """Changes that meet the condition: of one size, or of all that it has to one number."""
    left, right = (sorted(symbols(side)) for side in (condition[0], condition[2]))
    texts = list(dict.fromkeys(left + right))
    local = {text: sizes[text] for text in texts}
    groups = [[text] for text in texts]
    if len(texts) > 1:
        groups.insert(0, texts)
    for group in groups:
        now = sizes[group[0]]
        # Downwards last, since a size of 1 meets every broadcast and proves little.
        values = [*_sides(condition, local, group), *range(now, now + _SEARCHED), *range(now)[::-1]]
        changes = (dict.fromkeys(group, value) for value in values)
        yield from islice((c for c in changes if _is_met(condition, local | c)), _COMPARED)


def _sides(condition: Condition, sizes: Sizes, group: list[str]) -> list[int]:
    """The value of a side that the change leaves alone."""
    sides = [side for side in (condition[0], condition[2]) if symbols(side).isdisjoint(group)]
    try:
        return [size for side in sides if (size := evaluate(side, sizes)) > 0]
    except ArithmeticError:
        return []


def _symbols_of(condition: Condition) -> frozenset[str]:
    return symbols(condition[0]) | symbols(condition[2])


def _is_met(condition: Condition, sizes: Sizes) -> bool:
    try:
        return holds(condition, sizes)
    except ArithmeticError:
        return False
