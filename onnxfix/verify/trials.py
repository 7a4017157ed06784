"""Find sets of inputs that run, and what the original gives on them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from onnxfix.fixers.context import Context
from onnxfix.verify.child import OPTIMIZED, PLAIN, REFERENCE
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.original import Original
from onnxfix.verify.runtime import Failure, Job, Outputs, Runner
from onnxfix.verify.samples import Sample, Sampler
from onnxfix.verify.stage import Staged


@dataclass
class Trial:
    """One set of inputs: the user's, or the first of some generated ones that runs."""

    candidates: Callable[[], Iterable[Sample]]
    is_given: bool = False
    is_resized: bool = False  # beyond the sizes that the original was made for
    label: str = ""
    feeds: Feeds = field(default_factory=dict)  # the first candidate, while none has run
    job: Job | None = None  # that ran them
    expected: Outputs | None = None  # if that was the original
    refusals: dict[str, Failure] = field(default_factory=dict)  # by the original, by label

    def attempt(self, model: Staged, runner: Runner) -> None:
        for label, feeds in self.candidates():
            result = model.run(runner, feeds)
            if not self.label or not isinstance(result, Failure):
                self.label, self.feeds = label, feeds
            if not isinstance(result, Failure):
                self.job = runner.job
                if isinstance(model, Original):
                    self.expected = result
                    self.refusals.pop(label, None)
                return
            if isinstance(model, Original) and runner.job.runtime != REFERENCE:
                self.refusals[label] = result
            if runner.final:
                return


def find_trials(original: Original, repaired: Staged, context: Context) -> list[Trial]:
    """Whether the repaired model takes a set never decides whether the original is tried on it."""
    trials = list(_given(original, context))
    if not trials or original.rows or original.freed:  # the given ones may have the old sizes
        sampler = Sampler(original, repaired)
        trials += [
            Trial(partial(sampler.candidates, wish), is_resized=wish.resized)
            for wish in sampler.wishes()
        ]
    comparable = [trial for trial in trials if not trial.is_resized]
    _fill(comparable, original, original.references())
    refusals = [failure for trial in comparable for failure in trial.refusals.values()]
    loads = any(trial.job for trial in comparable) or any(failure.loaded for failure in refusals)
    if comparable and not loads and not original.random_ops and original.is_valid():
        _fill(comparable, original, [original.job(REFERENCE)])  # as of too new an opset
    _fill(trials, repaired, map(repaired.job, (PLAIN, OPTIMIZED)))
    return trials


def _given(original: Original, context: Context) -> Iterator[Trial]:
    sources = zip(context.options.inputs, context.samples, strict=True)
    tensors = {name for name, kind in original.inputs.items() if not kind.wrap}
    for number, (source, given) in enumerate(sources, 1):
        feeds = given | {name: np.asarray(given[name]) for name in tensors.intersection(given)}
        label = str(source) if isinstance(source, str | os.PathLike) else f"set {number}"
        only = partial(list[Sample], [Sample(label, feeds)])
        yield Trial(
            only, is_given=True, is_resized=not original.takes(feeds), label=label, feeds=feeds
        )


def _fill(trials: list[Trial], model: Staged, jobs: Iterable[Job]) -> None:
    """A job writes a copy of the model, so none is taken once all trials have run."""
    pending = iter(jobs)
    while (unrun := [t for t in trials if not t.job]) and (job := next(pending, None)):
        with Runner(job) as runner:
            for trial in unrun:
                trial.attempt(model, runner)
