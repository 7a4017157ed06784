"""One verification, from the two models to the verdict."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from onnxfix.errors import WriteError
from onnxfix.findings import Verification
from onnxfix.fixers.context import Context
from onnxfix.storage.read import Stored
from onnxfix.verify.feeds import fits_inputs
from onnxfix.verify.original import Original
from onnxfix.verify.session import HarmError, Session
from onnxfix.verify.stage import Staged
from onnxfix.verify.summary import clauses
from onnxfix.verify.target import can_run, check_target
from onnxfix.verify.trials import find_trials

_WORST_LAST = ("passed", "inconclusive", "failed")


def verify(original: Stored, repaired: Stored, context: Context) -> Verification:
    try:
        with tempfile.TemporaryDirectory(prefix="onnxfix-") as folder:
            after = Staged(repaired, Path(folder, "repaired"), context)
            if not all(fits_inputs(after.index, feeds) for feeds in context.samples):
                message = "the given inputs do not fit, so nothing was run"
                return Verification("inconclusive", message, faulty=True)
            before = Original(original, Path(folder, "original"), after, context)
            return _judge(Session(before, after, find_trials(before, after, context), context))
    except HarmError as error:
        return Verification("failed", str(error))
    except OSError as error:
        message = f"--verify needs room for copies of the model in TMPDIR: {error.strerror}"
        raise WriteError(message) from error


def _judge(session: Session) -> Verification:
    session.check()
    target, in_target = session.context.target, []
    if target.name and session.tried:
        in_target.append(check_target(session, target))
    runs_in_target = can_run(target) and any(not part.faulty for part in in_target)
    parts = list(clauses(session, runs_in_target))
    if parts and any(part.faulty for part in in_target):
        parts[0] = replace(parts[0], message=f"in onnxruntime, {parts[0].message}")
    parts += in_target
    # What is wrong comes first.
    parts.sort(key=lambda part: part.status != "failed")
    status = max((part.status for part in parts), key=_WORST_LAST.index)
    message = "; ".join(part.message for part in parts)
    return Verification(status, message, any(part.faulty for part in parts))
