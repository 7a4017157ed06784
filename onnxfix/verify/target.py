"""Run the repaired model in the runtime that `--target` names."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping

from onnxfix.findings import Verification, names_text
from onnxfix.graph.index import Node
from onnxfix.rewrites.lowering import can_lower
from onnxfix.targets import Target
from onnxfix.targets.loaders import LOADERS
from onnxfix.verify.bisection import Bisection
from onnxfix.verify.child import OPTIMIZED, PLAIN
from onnxfix.verify.compare import Tolerance, peak
from onnxfix.verify.drift import Match, Reference
from onnxfix.verify.feeds import Feeds
from onnxfix.verify.runtime import Failure, Outputs
from onnxfix.verify.session import Session
from onnxfix.verify.stage import Staged
from onnxfix.verify.tolerances import Precision, precisions

# Bisection gets ten times as long as the whole model took, within these bounds.
_SHORTEST, _LONGEST = 120, 600


def check_target(session: Session, target: Target) -> Verification:
    if absence := _absence(target):
        return Verification("passed", f"only onnxruntime {_installed()} was used: {absence}")
    assert target.loader
    name = f"{target.loader} {LOADERS[target.loader].version()}"
    if target.loader == "onnxruntime" and OPTIMIZED not in session.failures:
        return Verification("passed", f"this was {name}")
    return _TargetRun(session, target.loader, name).verdict()


def can_run(target: Target) -> bool:
    return _absence(target) is None


def _installed() -> str:
    return LOADERS["onnxruntime"].version() or ""


def _absence(target: Target) -> str | None:
    if target.loader is None:
        return f"onnxfix cannot run {target.name}"
    if LOADERS[target.loader].version() is None:
        return f"{target.loader} is not installed (the extra onnxfix[{target.loader}])"
    if target.loader == "onnxruntime" and target.release:
        is_installed = _installed().split(".")[:2] == target.release.split(".")
        return None if is_installed else f"release {target.release} is not installed"
    return None


class _TargetRun:
    def __init__(self, session: Session, loader: str, name: str) -> None:
        self.session, self.loader, self.name = session, loader, name
        self.repaired = session.repaired
        self.precisions = precisions(session.original, session.repaired)

    def verdict(self) -> Verification:
        sets = [trial.feeds for trial in self.session.tried]
        started = time.monotonic()
        results = self.repaired.run_all(self.repaired.job(self.loader), sets)
        budget = min(max(_SHORTEST, 10 * (time.monotonic() - started)), _LONGEST)
        for feeds, result in zip(sets, results, strict=True):
            if isinstance(result, Failure):
                problem = f"it {result.text(f'in {self.name}')}"
                return self._failed(problem, feeds, budget, result)
        unproven: dict[str, None] = {}
        for feeds, outputs in zip(sets, results, strict=True):
            assert not isinstance(outputs, Failure)
            match = self._match(self.repaired, feeds, outputs)
            if match.difference:
                return self._failed(match.difference, feeds, budget, None)
            unproven.update(dict.fromkeys(match.unproven))
        if unproven:
            message = f"it runs in {self.name}, where {names_text(unproven)} could not be compared"
            return Verification("inconclusive", message)
        return Verification("passed", f"it runs in {self.name}, with the same results")

    def _match(self, model: Staged, feeds: Feeds, outputs: Outputs) -> Match:
        """A runtime may share the errors of onnxruntime's quantized kernels, or be free of them."""
        match = self._match_with(model, feeds, outputs, exact_kernels=True)
        if match.difference and model.inexact_ops:
            other = self._match_with(model, feeds, outputs, exact_kernels=False)
            return match if other.difference else other
        return match

    def _match_with(
        self, model: Staged, feeds: Feeds, outputs: Outputs, exact_kernels: bool
    ) -> Match:
        job = model.job(PLAIN, exact_kernels=exact_kernels)
        (expected,) = model.run_all(job, [feeds])
        if isinstance(expected, Failure):
            return Match(unproven=tuple(outputs))
        reference = Reference(model, [job], feeds, expected, reseeds=bool(model.random_ops))
        sides = "in onnxruntime", f"in {self.name}"
        return reference.match(outputs, self._tolerances(expected), sides)

    def _tolerances(self, expected: Outputs) -> Mapping[str, Tolerance]:
        share = LOADERS[self.loader].tolerance
        return {
            name: self.precisions.get(name, Precision())
            .tolerance()
            ._replace(absolute=share * max(1, peak(value)), any_type=True)
            for name, value in expected.items()
        }

    def _failed(
        self, problem: str, feeds: Feeds, budget: float, failure: Failure | None
    ) -> Verification:
        """Without a failure, it ran and gave other numbers."""

        def is_faulty(part: Staged, result: Outputs | Failure) -> bool:
            """Another kind of fault than the whole model's may come from the cut itself."""
            if isinstance(result, Failure):
                return failure is not None and _are_alike(result, failure)
            return failure is None and bool(self._match(part, feeds, result).difference)

        first, last = Bisection(self.repaired, self.loader, feeds, is_faulty).search(budget)
        if first is None or last is None:
            return Verification("failed", problem, faulty=True)
        if first is not last:
            culprit = f"the first node at fault lies between {first} and {last}"
        else:
            culprit = f"the first node at fault is {last}{_advice(last)}"
        return Verification("failed", f"{problem}; {culprit}", faulty=True)


def _are_alike(a: Failure, b: Failure) -> bool:
    """Whether most words of the shorter reason are in the other, which may list more nodes."""
    fewer, more = sorted((set(re.findall(r"[A-Za-z]+", f.reason)) for f in (a, b)), key=len)
    return a.loaded == b.loaded and 3 * len(fewer & more) >= 2 * len(fewer)


def _advice(node: Node) -> str:
    if node.scope.index.callee(node):
        return ", which --lower functions inlines"
    return f", which --lower {node.proto.op_type} rewrites" if can_lower(node.op) else ""
