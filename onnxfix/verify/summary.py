"""What a session has shown, in words."""

from __future__ import annotations

from collections.abc import Iterator

from onnxfix.findings import Verification, count_text, names_text
from onnxfix.verify.child import OPTIMIZED, PLAIN, REFERENCE
from onnxfix.verify.compare import is_blank
from onnxfix.verify.session import MODES, Session

_MATCHES = {"exact": "exactly", "rounding": "within rounding", "approximate": "approximately"}


def clauses(session: Session, runs_in_target: bool) -> Iterator[Verification]:
    """What the check has shown, clause by clause."""
    yield from _agreement(session)
    yield from (Verification("inconclusive", doubt) for doubt in dict.fromkeys(session.doubts))
    yield from _running(session, runs_in_target)
    yield from _refusals(session)
    yield from _other_sizes(session)
    failure = session.failures.get(OPTIMIZED)
    if not (session.trials or session.context.samples) and (failure is None or failure.loaded):
        yield Verification("inconclusive", "give real inputs with --inputs")


def _running(session: Session, runs_in_target: bool) -> Iterator[Verification]:
    if failure := session.failures.get(OPTIMIZED):
        where = "in onnxruntime" + ("" if PLAIN in session.failures else f" {MODES[OPTIMIZED]}")
        message = f"the repaired model {failure.text(where)}"
        yield Verification("inconclusive", message, faulty=not runs_in_target)
    elif session.trials and not session.compared:
        yield Verification(
            "inconclusive", "the repaired model loads, runs and has its declared shapes"
        )
    unrun = [trial.label for trial in session.all_trials if trial.is_given and not trial.job]
    if unrun and session.trials:
        message = f"the repaired model does not run on {names_text(unrun)}"
        yield Verification("inconclusive", message, faulty=True)
    if not session.tried:
        yield Verification("inconclusive", "no inputs could be made for it", faulty=True)


def _agreement(session: Session) -> Iterator[Verification]:
    if not session.compared or len(session.failures) == len(MODES):
        return
    how = _MATCHES[session.grade] + (", row by row," if session.original.rows else "")
    message = f"the outputs match {how} on {count_text(len(session.compared), 'set')} of inputs"
    if any(trial.job and trial.job.runtime == REFERENCE for trial in session.compared):
        message += ", with the original in onnx's reference evaluator"
    elif not session.failures:
        closeness = "within rounding" if session.grade == "exact" else "also"
        message += f", and {closeness} {MODES[OPTIMIZED]}"
    if not session.doubts:
        yield Verification("passed", message)
    for mode, names in session.drifting.items():
        if names and not session.doubts:
            drifts = f"{names_text(names, 3)} may drift as far as in the original"
            yield Verification("passed", f"{MODES[mode]}, {drifts}")
    expected = [trial.expected or {} for trial in session.compared]
    if blank := [name for name in expected[0] if all(is_blank(e[name]) for e in expected)]:
        message = f"{names_text(blank)} was empty or NaN each time"
        yield Verification("inconclusive" if len(blank) == len(expected[0]) else "passed", message)


def _refusals(session: Session) -> Iterator[Verification]:
    refused = {label: f for trial in session.all_trials for label, f in trial.refusals.items()}
    if not refused:
        return
    first = next(iter(refused.values()))
    if not first.loaded:
        if first == session.failures.get(OPTIMIZED):
            yield Verification("inconclusive", "the original fails alike")
        elif not session.compared:
            yield Verification("inconclusive", f"the original {first.text('in onnxruntime')}")
        return
    given = [trial for trial in session.all_trials if trial.is_given and trial.refusals]
    labels = [trial.label for trial in given] or list(refused)
    message = f"the original refused {names_text(labels, 3)}"
    # The reason matters only where no other set of inputs has taken their place.
    is_gap = any(trial.refusals and trial.expected is None for trial in session.all_trials)
    if is_gap and refused[labels[0]] != session.failures.get(OPTIMIZED):
        message += f": {refused[labels[0]].reason}"
    is_proof = session.compared and not given
    yield Verification("passed" if is_proof else "inconclusive", message)


def _other_sizes(session: Session) -> Iterator[Verification]:
    """What a freed axis adds to the proof, or leaves unproven."""
    original = session.original
    if original.freed and session.trials:
        if resized := [trial.label for trial in session.trials if trial.is_resized]:
            yield Verification("passed", f"it also runs on {names_text(resized, 2)}")
        else:
            message = "the repaired model runs only at the old size of the freed axes"
            yield Verification("failed", message, faulty=True)
    batches = {original.batch_of(trial.feeds) for trial in session.compared}
    dims = [(session.repaired.inputs[n].dims or ())[at] for n, at in original.input_batch.items()]
    if batches == {original.rows} and not all(isinstance(dim, int) for dim in dims):
        yield Verification("inconclusive", "no other batch size was compared")
