"""Inputs that ordinary models take.

The repaired model says which inputs there are. The sizes follow the original's graph first, so that
a repair cannot choose the inputs that it is judged on.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxfix.errors import MALFORMED
from onnxfix.findings import shape_text
from onnxfix.graph.dtypes import BOOL, NAMES
from onnxfix.graph.types import declared
from onnxfix.shapes import Fact, infer
from onnxfix.shapes.algebra import evaluate
from onnxfix.shapes.expr import Dim
from onnxfix.shapes.symbols import fresh_symbols, named
from onnxfix.shapes.witness import Condition
from onnxfix.verify.feeds import Feeds, array_fact
from onnxfix.verify.original import Original
from onnxfix.verify.sizes import (
    ATTEMPTS,
    Attempt,
    Inputs,
    Sizes,
    mask_conditions,
    past_length,
    preferred_sizes,
    solve,
)
from onnxfix.verify.stage import Staged
from onnxfix.verify.uses import Uses
from onnxfix.verify.values import Values

Flags: TypeAlias = dict[str, Any]  # a value for each input that chooses a branch

_MOST_ELEMENTS = 1 << 28  # of one input, or of one output after the batch was freed
_MOST_SETTINGS = 8
_LARGEST_BATCH = 64


class Sample(NamedTuple):
    label: str
    feeds: Feeds


class Wish(NamedTuple):
    """What one set of inputs is to try. The first candidate that runs stands for it."""

    number: int
    flags: Flags
    batch: int | None = None
    resized: bool = False  # each freed axis has a size that the original does not take


class Sampler:
    def __init__(self, original: Original, repaired: Staged) -> None:
        self.original, self.repaired = original, repaired
        self.kinds = {name: repaired.inputs[name] for name in repaired.index.feeds}
        self.uses = Uses(repaired.index, repaired.facts)
        self._conditions: dict[object, list[Condition]] = {}

    def wishes(self) -> list[Wish]:
        if not all(kind.dtype and kind.dtype in NAMES for kind in self.kinds.values()):
            return []
        settings, batches = self._settings(), self._batches()
        wishes = [
            Wish(number, settings[number % len(settings)], batches[number % 2])
            for number in range(max(2, len(settings)))
        ]
        if self.original.freed:
            wishes += [wish._replace(resized=True) for wish in wishes[:2]]
        return wishes

    def _settings(self) -> list[Flags]:
        """Each value of each flag, and then their combinations."""
        cases = {}
        for name, fact in self._inputs(rank=0).items():
            if not fact.wrap and all(dim == 1 for dim in fact.shape or ()):
                cases[name] = [True, False] if fact.dtype == BOOL else self.uses.cases(name)
        cases = {name: values for name, values in cases.items() if values}
        longest = max(map(len, cases.values()), default=0)
        each = [tuple(v[at % len(v)] for v in cases.values()) for at in range(longest)]
        settings = dict.fromkeys(chain(each, islice(product(*cases.values()), _MOST_SETTINGS)))
        return [dict(zip(cases, row, strict=True)) for row in settings][:_MOST_SETTINGS]

    def _batches(self) -> list[int | None]:
        """A batch as large as another axis shows a broadcast along the wrong one."""
        rows = self.original.rows
        if not rows:
            return [None, None]
        graph = self.repaired.model.graph
        shapes = [declared(entry.type).dims or () for entry in (*graph.input, *graph.output)]
        numbers = [[dim for dim in shape if isinstance(dim, int)] for shape in shapes]
        largest = min(_LARGEST_BATCH, _MOST_ELEMENTS // max(1, *map(math.prod, numbers)))
        equal = [n for shape in numbers for n in shape if 2 * rows < n <= largest and not n % rows]
        return [2 * rows, min(equal, default=3 * rows)]

    def candidates(self, wish: Wish) -> Iterator[Sample]:
        seen = set()
        for attempt in ATTEMPTS[wish.number % 2] + ATTEMPTS[1 - wish.number % 2]:
            inputs = self._inputs(attempt.rank)
            for sizes in self._sizes(wish, attempt, inputs):
                with suppress(ArithmeticError):
                    shapes = {n: _shape(fact, sizes) for n, fact in inputs.items()}
                    if (key := tuple(shapes.values())) not in seen and self._suits(wish, shapes):
                        seen.add(key)
                        past = evaluate(past_length(inputs) or 0, sizes)
                        yield from self._filled(wish, shapes, past)

    def _suits(self, wish: Wish, shapes: dict[str, tuple[int, ...]]) -> bool:
        if any(min(s, default=0) < 0 or math.prod(s) > _MOST_ELEMENTS for s in shapes.values()):
            return False
        freed = [(shapes[n][axis], old) for (n, axis), old in self.original.freed.items()]
        return all((size != old) == wish.resized for size, old in freed)

    def _inputs(self, rank: int) -> Inputs:
        """With a symbol for each dynamic axis, and `rank` where none is declared."""
        inputs = {}
        for name, kind in self.kinds.items():
            dims = (None,) * rank if kind.dims is None else kind.dims
            proven = self.repaired.facts.get(self.repaired.index.main, name)
            shape: list[Dim] = []
            for axis in range(len(dims)):
                dim = proven.dim(axis)
                shape.append(named(f"{name}[{axis}]") if dim is None or fresh_symbols(dim) else dim)
            inputs[name] = Fact(tuple(shape), None, kind.dtype, kind.wrap)
        return inputs

    def _sizes(self, wish: Wish, attempt: Attempt, inputs: Inputs) -> Iterator[Sizes]:
        attempt = attempt._replace(batch=wish.batch or attempt.batch)
        preferred = preferred_sizes(inputs, self.original.input_batch, attempt)
        if not preferred:
            yield preferred
            return
        old_sizes: list[Condition] = [
            (shape[axis], "==", size)
            for (name, axis), size in self.original.freed.items()
            if not wish.resized and (shape := inputs[name].shape)
        ]
        for model in [self.repaired] if wish.resized else [self.original, self.repaired]:
            needed = old_sizes + self._conditions_of(model, wish.flags, inputs)
            guessed = mask_conditions(inputs)
            sizes = solve(preferred, guessed + needed) if guessed else None
            if sizes := sizes or solve(preferred, needed):
                yield sizes

    def _conditions_of(self, model: Staged, flags: Flags, inputs: Inputs) -> list[Condition]:
        given = dict(inputs)
        for name, value in flags.items():
            given[name] = array_fact(self._flag(name, value), inputs[name].dtype)
        if model is self.original:
            for name, array in self.original.values.items():
                given[name] = array_fact(array, model.inputs[name].dtype)
            if rows := self.original.rows:
                for name, axis in self.original.input_batch.items():
                    shape = given[name].shape or ()
                    given[name] = given[name]._replace(
                        shape=(*shape[:axis], rows, *shape[axis + 1 :])
                    )
        key = model, *given.values()
        if key not in self._conditions:
            self._conditions[key] = []
            with suppress(*MALFORMED):  # the original has had no repair
                self._conditions[key] = sorted(infer(model.index, given).conditions, key=str)
        return self._conditions[key]

    def _flag(self, name: str, value: Any) -> NDArray[Any]:
        kind = self.kinds[name]
        dtype = helper.tensor_dtype_to_np_dtype(kind.dtype)
        return np.full([1] * len(kind.dims or ()), value).astype(dtype)

    def _filled(
        self, wish: Wish, shapes: dict[str, tuple[int, ...]], past: int
    ) -> Iterator[Sample]:
        """Varied values first, and then the zeros and ones that any index or count may be."""
        shown = [f"{name}={value}" for name, value in wish.flags.items()]
        shown += [f"{n} {shape_text(s)}" for n, s in shapes.items() if n not in wish.flags][:2]
        has_integers = any(NAMES[kind.dtype].startswith("int") for kind in self.kinds.values())
        for tame in (False, True) if has_integers else (False,):
            values = Values(self.uses, shapes, wish.number, past, tame)
            feeds = {name: values.make(name, kind) for name, kind in self.kinds.items()}
            flags = {name: self._flag(name, value) for name, value in wish.flags.items()}
            yield Sample(", ".join(shown) or "no inputs", feeds | flags)


def _shape(fact: Fact, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(dim, sizes) for dim in fact.shape or ())
