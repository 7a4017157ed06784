"""One verification, from the inputs to the verdict."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxfix.errors import WriteError
from onnxfix.findings import Verification, count_text, names_text
from onnxfix.graph.index import Index
from onnxfix.graph.types import declared
from onnxfix.storage.read import Stored
from onnxfix.targets import find_target
from onnxfix.verify.compare import TOLERANCE, difference, false_claim
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Outputs, RuntimeFailure, run
from onnxfix.verify.samples import generate
from onnxfix.verify.stage import RANDOM, stage

_ENOUGH = 2  # generated sets of inputs


class _Verdict(Exception):
    """Ends the verification with a status and a message."""


@dataclass
class Rows:
    """After `--dynamic-batch`, the original is run on as many rows at a time as it takes."""

    inputs: Mapping[str, int]  # the batch axis of each
    outputs: Mapping[str, int]
    size: int


def verify(
    original: Stored, repaired: Stored, given: list[Feeds], rows: Rows | None
) -> Verification:
    try:
        with tempfile.TemporaryDirectory(prefix="onnxfix-") as folder:
            reference = stage(original, Path(folder, "original.onnx"), as_reference=True)
            candidate = stage(repaired, Path(folder, "repaired.onnx"), as_reference=False)
            index = Index(repaired.model, repaired.weights)
            return Verification("passed", _Session(reference, candidate, index, rows).judge(given))
    except _Verdict as verdict:
        return Verification(*verdict.args)
    except OSError as error:
        raise WriteError(
            f"--verify needs room for two copies in TMPDIR: {error.strerror}"
        ) from error


@dataclass
class _Session:
    reference: Path
    candidate: Path
    index: Index
    rows: Rows | None

    def judge(self, given: list[Feeds]) -> str:
        runs, expected = self._usable_runs(given)
        plain = self._run_candidate(runs, optimize=False)
        for feeds, wanted, outputs in zip(runs, expected, plain, strict=True):
            # Kernels sum in another order at another batch size.
            if found := difference(wanted, outputs, exact=self.rows is None):
                is_random = self.rows and self.index.nodes(*RANDOM)
                raise _Verdict("inconclusive" if is_random else "failed", found)
            self._require_true_claims(feeds, outputs)
        how = f"row by row within {TOLERANCE:g}" if self.rows else "exactly"
        agreed = f"the outputs match {how} on {count_text(len(runs), 'set')} of inputs"
        return f"{agreed}, and {self._judge_optimized(runs, expected)}"

    def _usable_runs(self, given: list[Feeds]) -> tuple[list[Feeds], list[Outputs]]:
        batch, size = (self.rows.inputs, self.rows.size) if self.rows else ({}, 1)
        pending = given or list(generate(self.index, batch, size))
        tried, usable, reason = (
            pending,
            list[tuple[Feeds, Outputs]](),
            "no inputs could be made for it",
        )
        while pending and (given or len(usable) < _ENOUGH):
            count = len(pending) if given else _ENOUGH
            runs, pending = pending[:count], pending[count:]
            try:
                results = self._run_reference(runs, optimize=False)
            except RuntimeFailure as error:
                raise _Verdict(
                    "inconclusive", f"the original {error}. {self._alone(tried)}"
                ) from error
            for feeds, result in zip(runs, results, strict=True):
                if isinstance(result, str):
                    reason = f"the original does not run on the inputs: {result}"
                else:
                    usable.append((feeds, result))
        if not usable or len(usable) < len(given):
            advice = "" if given else " Give real inputs with --inputs."
            raise _Verdict("inconclusive", f"{reason}. {self._alone([])}{advice}")
        return [feeds for feeds, _ in usable], [result for _, result in usable]

    def _alone(self, runs: list[Feeds]) -> str:
        """What can be checked without the original."""
        try:
            results = run(self.candidate, runs[:_ENOUGH], optimize=True)
        except RuntimeFailure as error:
            return f"The repaired model {error}."
        ran = [(f, r) for f, r in zip(runs, results, strict=False) if not isinstance(r, str)]
        for feeds, outputs in ran:
            self._require_true_claims(feeds, outputs)
        return f"The repaired model loads{', runs and has its declared shapes' * bool(ran)}."

    def _run_reference(self, runs: list[Feeds], optimize: bool) -> list[Outputs | str]:
        if not self.rows:
            return run(self.reference, runs, optimize)
        groups = [self._by_rows(feeds, self.rows) for feeds in runs]
        results = iter(run(self.reference, [part for group in groups for part in group], optimize))
        return [self._joined([next(results) for _ in group], self.rows) for group in groups]

    @staticmethod
    def _by_rows(feeds: Feeds, rows: Rows) -> list[Feeds]:
        name, axis = next(iter(rows.inputs.items()))
        count = max(np.shape(feeds[name])[axis] // rows.size, 1)
        parts = {
            name: np.array_split(feeds[name], count, axis) for name, axis in rows.inputs.items()
        }
        return [feeds | {name: split[at] for name, split in parts.items()} for at in range(count)]

    @staticmethod
    def _joined(results: list[Outputs | str], rows: Rows) -> Outputs | str:
        outputs = [result for result in results if not isinstance(result, str)]
        if len(outputs) < len(results):
            return next(result for result in results if isinstance(result, str))
        return {
            name: np.concatenate([part[name] for part in outputs], rows.outputs[name])
            if name in rows.outputs
            else value
            for name, value in outputs[0].items()
        }

    def _run_whole(self, runs: list[Feeds], original: bool, optimize: bool) -> list[Outputs]:
        results = (
            self._run_reference(runs, optimize) if original else run(self.candidate, runs, optimize)
        )
        for result in results:
            if isinstance(result, str):
                raise RuntimeFailure(f"does not run: {result}")
        return [result for result in results if not isinstance(result, str)]

    def _run_candidate(self, runs: list[Feeds], optimize: bool) -> list[Outputs]:
        try:
            return self._run_whole(runs, False, optimize)
        except RuntimeFailure as error:
            problem = (
                f"with optimizations {'on' if optimize else 'off'}, the repaired model {error}"
            )
        installed = find_target("onnxruntime")
        if self.index.main.opsets.get("", 0) > installed.opsets[""]:
            raise _Verdict("inconclusive", f"the new opset is too new for {installed.name}")
        if optimize and self._optimized_original(runs) is None:
            raise _Verdict(
                "inconclusive", f"the outputs match, but {problem}. So does the original"
            )
        raise _Verdict("failed", problem)

    def _optimized_original(self, runs: list[Feeds]) -> list[Outputs] | None:
        try:
            return self._run_whole(runs, True, optimize=True)
        except RuntimeFailure:
            return None

    def _judge_optimized(self, runs: list[Feeds], expected: list[Outputs]) -> str:
        actual = self._run_candidate(runs, optimize=True)
        if not any(difference(*pair, exact=False) for pair in zip(expected, actual, strict=True)):
            return f"within {TOLERANCE:g} with optimizations on"
        # Some models amplify rounding. That is no fault of the repair if the original does it too.
        unstable: dict[str, None] = {}
        for wanted, got, own in zip(
            expected, actual, self._optimized_original(runs) or expected, strict=True
        ):
            for name in wanted:
                found = difference({name: wanted[name]}, got, exact=False)
                if found and difference({name: own[name]}, got, exact=False):
                    if not difference({name: wanted[name]}, own, exact=False):
                        raise _Verdict("failed", f"with optimizations on, {found}")
                    unstable[name] = None
        if not unstable:
            return f"within {TOLERANCE:g} with optimizations on in both"
        return f"with optimizations on, {names_text(unstable)} drifts in the original too"

    def _require_true_claims(self, feeds: Feeds, outputs: Outputs) -> None:
        graph = self.index.model.graph
        kinds = {entry.name: declared(entry.type) for entry in (*graph.input, *graph.output)}
        if found := false_claim(kinds, feeds | outputs):
            raise _Verdict("failed", found)
