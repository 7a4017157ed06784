"""Hold the repaired model against the original, in onnxruntime."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from onnxfix.findings import Grade, names_text
from onnxfix.fixers.context import Context
from onnxfix.graph.types import declared
from onnxfix.verify.child import OPTIMIZED, PLAIN, REFERENCE
from onnxfix.verify.compare import Tolerance, false_claim
from onnxfix.verify.drift import Reference
from onnxfix.verify.original import Original
from onnxfix.verify.runtime import Failure, Outputs
from onnxfix.verify.stage import Staged
from onnxfix.verify.tolerances import APPROXIMATE, Precision, precisions
from onnxfix.verify.trials import Trial

_SIDES = ("in the original", "now")
MODES = {PLAIN: "with optimizations off", OPTIMIZED: "with optimizations on"}


class HarmError(Exception):
    """The repaired model is worse than the original."""


class Session:
    def __init__(
        self, original: Original, repaired: Staged, trials: list[Trial], context: Context
    ) -> None:
        self.original, self.repaired, self.context = original, repaired, context
        self.all_trials = trials
        self.trials = [trial for trial in trials if trial.job]  # that one of the models runs
        # Where nothing has run, one set shows how it fails.
        self.tried = self.trials or [trial for trial in trials if trial.label][:1]
        self.compared = [trial for trial in trials if trial.expected is not None]
        self.failures: dict[str, Failure] = {}  # by mode, where the original is no better
        self.drifting: dict[str, dict[str, None]] = {PLAIN: {}, OPTIMIZED: {}}  # outputs
        self.doubts: list[str] = []

    @cached_property
    def precisions(self) -> dict[str, Precision]:
        found = precisions(self.original, self.repaired)
        return {name: found.get(name, Precision()) for name in self.original.index.main.outputs}

    @cached_property
    def _reseeds(self) -> bool:
        """Whether the two models draw different random numbers from one seed."""
        random_ops = self.original.random_ops
        return bool(random_ops and (self.original.rows or random_ops != self.repaired.random_ops))

    @cached_property
    def grade(self) -> Grade:
        grades = {finding.grade for finding in self.context.findings if finding.fixed}
        if "approximate" in grades:
            return "approximate"
        # onnxruntime keeps float16 in float32 between some nodes, so a new node can round it.
        before, after = (len(model.index.nodes()) for model in (self.original, self.repaired))
        rounds_again = before != after and any(p.half for p in self.precisions.values())
        is_plain = all(trial.job and trial.job.runtime == PLAIN for trial in self.compared)
        # Kernels sum in another order at another batch size.
        runs_alike = is_plain and not self.original.rows and not self._reseeds
        return (
            "exact" if runs_alike and not rounds_again and "rounding" not in grades else "rounding"
        )

    def check(self) -> None:
        """Raises HarmError."""
        for mode in MODES:
            job = self.repaired.job(mode, exact_kernels=self.original.exact_kernels)
            results = self.repaired.run_all(job, [trial.feeds for trial in self.tried])
            for trial, result in zip(self.tried, results, strict=True):
                if isinstance(result, Failure):
                    self._blame(trial, mode, result)
                else:
                    self._compare(trial, mode, result)
                    self._require_true_claims(trial, result)

    def _blame(self, trial: Trial, mode: str, failure: Failure) -> None:
        if self.failures.get(mode) is not failure and self._does_better(trial, mode, failure):
            where = f"on {trial.label}" if failure.loaded else ""
            raise HarmError(f"{MODES[mode]}, the repaired model {failure.text(where)}")
        self.failures.setdefault(mode, failure)

    def _does_better(self, trial: Trial, mode: str, failure: Failure) -> bool:
        """Whether the original, as the user has it, gets further than the repaired model."""
        # Only without its annotations can it take other shapes than it declares.
        job = self.original.job(mode, bare=bool(self.context.options.input_shapes))
        (own,) = self.original.run_all(job, [trial.feeds])
        if isinstance(own, Failure):
            return own.loaded and not failure.loaded
        return not (trial.is_resized and failure.loaded)

    def _tolerances(self, mode: str) -> dict[str, Tolerance]:
        if self.grade == "exact" and mode == PLAIN:
            return dict.fromkeys(self.precisions, Tolerance())
        least = APPROXIMATE if self.grade == "approximate" else 0
        return {name: precision.tolerance(least) for name, precision in self.precisions.items()}

    def _compare(self, trial: Trial, mode: str, outputs: Outputs) -> None:
        if trial.expected is None or trial.job is None:
            return
        tolerances, jobs = self._tolerances(mode), [trial.job]
        if trial.job.runtime == REFERENCE:
            tolerances = {name: each._replace(any_type=True) for name, each in tolerances.items()}
            jobs = []
        elif mode == OPTIMIZED:
            jobs.insert(0, replace(trial.job, runtime=OPTIMIZED))
        reference = Reference(self.original, jobs, trial.feeds, trial.expected, self._reseeds)
        found, drifting, unproven = reference.match(outputs, tolerances, _SIDES)
        if found and trial.job.runtime == REFERENCE:
            self.doubts.append(f"by onnx's reference evaluator, which can be wrong, {found}")
        elif found:
            how = f"{MODES[mode]}, " if mode == OPTIMIZED else ""
            raise HarmError(f"{how}{found}, on {trial.label}")
        elif unproven and mode in (PLAIN, trial.job.runtime):
            self.doubts.append(f"the original varies too much to compare {names_text(unproven)}")
        else:
            self.drifting[mode].update(dict.fromkeys(drifting))

    def _require_true_claims(self, trial: Trial, outputs: Outputs) -> None:
        graph = self.repaired.model.graph
        kinds = {entry.name: declared(entry.type) for entry in graph.output}
        if found := false_claim(self.repaired.inputs, trial.feeds, kinds, outputs):
            raise HarmError(f"{found}, on {trial.label}")
