"""How far a model's own outputs move for no fault of anyone's. A copy may move as far."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from onnxfix.verify.compare import Tolerance, difference, largest_gap, peak
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Failure, Job, Outputs, Runner
from onnxfix.verify.stage import Staged

_RERUNS = 6
_MARGIN = 2  # one sample of noise is seldom more than twice the largest of several others
_NUDGE = 0.01  # of the tolerance
_BLURRED = 0.1  # of an output's peak; with more drift, being within it proves nothing


class Match(NamedTuple):
    difference: str | None = None  # the first that drift does not explain
    drifting: tuple[str, ...] = ()  # the outputs whose difference it explains
    unproven: tuple[str, ...] = ()  # those of them that are mostly noise


class Reference(NamedTuple):
    """What a model gave on one set of inputs, and how it can be run again."""

    model: Staged
    jobs: list[Job]
    feeds: Feeds
    outputs: Outputs
    reseeds: bool = False  # the copy draws other random numbers

    def match(
        self, actual: Outputs, tolerances: Mapping[str, Tolerance], sides: tuple[str, str]
    ) -> Match:
        def unexplained(name: str, drift: float) -> str | None:
            tolerance = tolerances[name]
            wider = tolerance._replace(absolute=tolerance.absolute + _MARGIN * drift)
            found = difference(self.outputs[name], actual.get(name), wider, sides)
            return f"output '{name}' {found}" if found and math.isfinite(drift) else None

        drifts = {name: 0.0 for name in self.outputs if unexplained(name, 0)}
        if not drifts:
            return Match()
        found = unexplained(next(iter(drifts)), 0)
        with closing(self._reruns(min(tolerances[name].relative for name in drifts))) as reruns:
            for rerun in reruns:
                for name, drift in drifts.items():
                    drifts[name] = max(drift, largest_gap(self.outputs[name], rerun[name]))
                found = next(filter(None, starmap(unexplained, drifts.items())), None)
                if not found:
                    break
        noisy = (n for n, drift in drifts.items() if drift > _BLURRED * peak(self.outputs[n]))
        return Match(found, tuple(drifts), tuple(noisy))

    def _reruns(self, tolerance: float) -> Generator[Outputs, None, None]:
        if not tolerance:
            return  # nothing excuses an exact repair
        rng = np.random.default_rng(0)
        varies = self.reseeds or any(map(_is_float, self.feeds.values()))
        for job in self.jobs:
            # Random operators go on to new numbers unless the model is loaded again.
            with Runner(replace(job, reloads=job.reloads and not self.reseeds)) as runner:
                for share in np.linspace(0, _NUDGE * tolerance, _RERUNS if varies else 1):
                    feeds = {name: _nudged(value, share, rng) for name, value in self.feeds.items()}
                    result = self.model.run(runner, feeds)
                    if not isinstance(result, Failure):
                        yield result


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _nudged(value: Any, share: float, rng: np.random.Generator) -> Any:
    """Whole numbers stay, since they may be counts or indices."""
    if not _is_float(value):
        return value
    moved = value * (1 + share * rng.uniform(-1, 1, value.shape))
    return np.where(value == np.round(value), value, moved).astype(value.dtype)
