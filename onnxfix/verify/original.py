"""The original, made to take the inputs of the repaired model."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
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
            name: axis for name, axis in batching.inputs.items() if name in repaired.index.feeds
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
        return find_refusal(self.model) is None

    def run(self, runner: Runner, feeds: Feeds) -> Outputs | Failure:
        feeds, batch = feeds | self.values, self.batch_of(feeds)
        if not (self.rows and batch):
            return super().run(runner, feeds)
        parts = []
        for start in range(0, batch, self.rows):
            rows = np.arange(start, start + self.rows) % batch  # a last piece is filled up
            piece = {n: np.take(feeds[n], rows, axis) for n, axis in self.input_batch.items()}
            result = super().run(runner, feeds | piece)
            if isinstance(result, Failure):
                return result
            parts.append(result)
        share = Fraction(batch, len(parts) * self.rows)
        try:
            return {n: self._joined(n, [part[n] for part in parts], share) for n in parts[0]}
        except ValueError:
            return Failure("does not run row by row", "its rows give different shapes", True)

    def _joined(self, name: str, parts: list[Any], share: Fraction) -> Any:
        """`share` of the rows are real."""
        if name not in self.output_batch:
            return parts[0]
        axis = self.output_batch[name]
        whole = np.concatenate([np.atleast_1d(part) for part in parts], axis)
        return whole.take(np.arange(int(whole.shape[axis] * share)), axis)


def _fixed_value(value: Any, kind: Declared) -> NDArray[Any]:
    """One number stands for all elements."""
    array = np.asarray(value, helper.tensor_dtype_to_np_dtype(kind.dtype))
    if array.ndim or not kind.dims:
        return array
    return np.full([dim if isinstance(dim, int) and dim >= 0 else 1 for dim in kind.dims], array)
