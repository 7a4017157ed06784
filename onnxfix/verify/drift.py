"""How far a model's own outputs move for no fault of anyone's. A copy may move as far."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onnxfix.verify.compare import Tolerance, difference, largest_gap, peak
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Failure, Job, Outputs, Runner
from onnxfix.verify.stage import Staged

_RERUNS = 6
_MARGIN = 2  # one sample of noise is seldom more than twice the largest of several others
_NUDGE = 0.01  # of the tolerance
_BLURRED = 0.1  # of an output's peak; with more drift, being within it proves nothing


class Drift:
    """Of one set of inputs. It is measured when a difference first asks for it."""

    def __init__(
        self, model: Staged, jobs: list[Job], feeds: Feeds, expected: Outputs, reseeds: bool
    ) -> None:
        self.model, self.feeds, self.expected = model, feeds, expected
        # Random operators go on to new numbers unless the model is loaded again.
        self.jobs = [replace(job, reloads=False) for job in jobs] if reseeds else jobs
        self._gaps: dict[str, float] | None = None

    def compare(
        self, actual: Outputs, tolerances: Mapping[str, Tolerance], sides: tuple[str, str]
    ) -> tuple[str | None, list[str]]:
        """The first difference that drift does not explain, and the outputs where it does."""
        excused: list[str] = []
        for name, expected in self.expected.items():
            tolerance = tolerances[name]
            found = difference(expected, actual.get(name), tolerance, sides)
            if not found:
                continue
            gap = self._measure(tolerances).get(name, 0) if tolerance.relative else 0
            wider = tolerance._replace(absolute=tolerance.absolute + _MARGIN * gap)
            if math.isfinite(gap) and difference(expected, actual.get(name), wider, sides):
                return f"output '{name}' {found}", excused
            excused.append(name)
        return None, excused

    def blurs(self, name: str) -> bool:
        return (self._gaps or {}).get(name, 0) > _BLURRED * peak(self.expected[name])

    def _measure(self, tolerances: Mapping[str, Tolerance]) -> dict[str, float]:
        if self._gaps is None:
            self._gaps = dict.fromkeys(self.expected, 0.0)
            size = _NUDGE * min(tolerance.relative for tolerance in tolerances.values())
            for result in self._reruns(size):
                for name, gap in self._gaps.items():
                    self._gaps[name] = max(gap, largest_gap(self.expected[name], result[name]))
        return self._gaps

    def _varies(self, job: Job) -> bool:
        has_floats = any(map(_is_float, self.feeds.values()))
        return has_floats or (bool(self.model.random_ops) and not job.reloads)

    def _reruns(self, size: float) -> list[Outputs]:
        rng, results = np.random.default_rng(0), []
        for job in self.jobs:
            with Runner(job) as runner:
                for share in np.linspace(0, size, _RERUNS if self._varies(job) else 1):
                    feeds = {name: _nudged(value, share, rng) for name, value in self.feeds.items()}
                    results.append(self.model.run(runner, feeds))
        return [result for result in results if not isinstance(result, Failure)]


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _nudged(value: Any, share: float, rng: np.random.Generator) -> Any:
    """Whole numbers stay, since they may be counts or indices."""
    if not _is_float(value):
        return value
    moved = value * (1 + share * rng.uniform(-1, 1, value.shape))
    return np.where(value == np.round(value), value, moved).astype(value.dtype)
