"""The original, made to take the inputs of the repaired model."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from onnxfix.fixers.context import Context
from onnxfix.graph.checker import find_refusal
from onnxfix.graph.types import Declared
from onnxfix.storage.read import Stored
from onnxfix.verify.child import OPTIMIZED, PLAIN
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Failure, Job, Outputs, Runner
from onnxfix.verify.stage import Staged


class Original(Staged):
    """It is fed what `--input-value` fixed, and a freed batch in pieces of its own size."""

    def __init__(self, stored: Stored, folder: Path, repaired: Staged, context: Context) -> None:
        super().__init__(stored, folder, context)
        self.values = {
            name: _fixed_value(value, self.inputs[name])
            for name, value in context.options.input_values.items()
            if name in self.inputs
        }
        batching = context.batching
        self.rows = batching.size  # None unless it takes only that many
        self.input_batch = {
            name: axis for name, axis in batching.inputs.items() if name in repaired.inputs
        }
        self.output_batch = batching.outputs
        # Kernels that both models keep err alike in both.
        self.exact_kernels = self.inexact_ops != repaired.inexact_ops
        self.freed = dict(self._freed_axes(repaired))

    def _freed_axes(self, repaired: Staged) -> Iterator[tuple[tuple[str, int], int]]:
        """Each input's axis that is dynamic only now, apart from the batch, with its old size."""
        for name in repaired.index.feeds:
            if name not in self.inputs or self.inputs[name].wrap:
                continue
            old, new = self.inputs[name].dims or (), repaired.inputs[name].dims or ()
            if len(old) != len(new):
                continue
            for axis, size in enumerate(old):
                is_batch = self.rows and self.input_batch.get(name) == axis
                if type(size) is int and size > 0 and type(new[axis]) is not int and not is_batch:
                    yield (name, axis), size

    def takes(self, feeds: Feeds) -> bool:
        """At other sizes than its own it may well run, but its results mean nothing."""
        return all(
            np.shape(feeds[name])[axis : axis + 1] == (size,)
            for (name, axis), size in self.freed.items()
            if name in feeds
        )

    def batch_of(self, feeds: Feeds) -> int:
        sizes = (np.shape(feeds[n])[axis] for n, axis in self.input_batch.items() if n in feeds)
        return next(sizes, 0)

    def references(self) -> Iterator[Job]:
        """The ways to run it, the most trusted first."""
        # onnxruntime folds stale annotations into wrong results.
        yield self.job(PLAIN, bare=True, exact_kernels=self.exact_kernels)
        yield self.job(PLAIN, exact_kernels=self.exact_kernels)
        yield self.job(OPTIMIZED, exact_kernels=self.exact_kernels)

    def is_valid(self) -> bool:
        return find_refusal(self.stored.weights.weightless(self.model)) is None

    def run(self, runner: Runner, feeds: Feeds) -> Outputs | Failure:
        parts = []
        for part in self._by_rows(feeds | self.values):
            result = super().run(runner, part)
            if isinstance(result, Failure):
                return result
            parts.append(result)
        try:
            return {name: self._joined(name, [part[name] for part in parts]) for name in parts[0]}
        except ValueError:
            return Failure("does not run row by row", "its rows give different shapes", True)

    def _by_rows(self, feeds: Feeds) -> list[Feeds]:
        count = self.batch_of(feeds) // self.rows if self.rows else 1
        if count <= 1:
            return [feeds]
        splits = {
            name: np.array_split(feeds[name], count, axis)
            for name, axis in self.input_batch.items()
        }
        return [feeds | {name: split[at] for name, split in splits.items()} for at in range(count)]

    def _joined(self, name: str, parts: list[Any]) -> Any:
        if len(parts) == 1 or name not in self.output_batch:
            return parts[0]
        return np.concatenate(parts, self.output_batch[name])


def _fixed_value(value: Any, kind: Declared) -> NDArray[Any]:
    """One number stands for all elements."""
    array = np.asarray(value, helper.tensor_dtype_to_np_dtype(kind.dtype))
    if array.ndim or not kind.dims:
        return array
    return np.full([dim if isinstance(dim, int) and dim >= 0 else 1 for dim in kind.dims], array)
