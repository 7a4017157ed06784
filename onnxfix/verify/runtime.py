"""Run a model file in a child process, in an empty folder and for a limited time."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from onnxfix.verify import child
from onnxfix.verify.feeds import Feeds

Outputs: TypeAlias = dict[str, Any]
_COMPLAINT = re.compile(r"error|fail|not support|unsupported|can't|cannot", re.IGNORECASE)
# Colours, places in a runtime's source, and the preambles of onnxruntime.
_NOISE = re.compile(
    r"\x1b\[[\d;]*m|\S+\.(cc|cpp|h):\d+:? ?|\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Load model from the model failed:|Non-zero status code returned while running "
)
_STAMP = re.compile(r"^[^\]]*\d:[^\]]*\]( :\d+:)?")  # of a line in a log
_LONGEST = 400


@dataclass(frozen=True)
class Job:
    path: Path
    runtime: str  # one of the child's own, or the key of a target's loader
    outputs: tuple[str, ...]
    seconds: float  # for loading, and for each run
    reloads: bool = False  # for each run, so that random operators start from their seed


@dataclass(frozen=True)
class Failure:
    what: str  # as in "does not load"
    reason: str
    loaded: bool

    def text(self, where: str = "") -> str:
        return ": ".join(filter(None, [f"{self.what} {where}".strip(), self.reason]))


class Runner:
    """Loads the model on first use, and again after a crash."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.final: Failure | None = None  # after which another run is pointless
        self._process: subprocess.Popen[bytes] | None = None
        self._folder = Path(tempfile.mkdtemp(dir=job.path.parent))
        self._log = self._folder.with_suffix(".log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def run(self, feeds: Feeds) -> Outputs | Failure:
        if self.job.reloads:
            self._stop()
        if self._process is None and self.final is None:
            self.final = self._load()
        if self.final:
            return self.final
        answer = self._ask(feeds, loaded=True)
        if isinstance(answer, Failure):
            return answer
        if len(answer) != len(self.job.outputs):
            return Failure("gives another number of outputs", "", loaded=True)
        return dict(zip(self.job.outputs, answer, strict=True))

    def _load(self) -> Failure | None:
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", child.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._folder,
                start_new_session=True,  # so that the compilers it starts can be stopped with it
            )
        request = str(self.job.path), self.job.runtime, list(self.job.outputs)
        failure: Failure | None = self._ask(request, loaded=False)
        return failure

    def _ask(self, request: object, loaded: bool) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        started, timer = time.monotonic(), threading.Timer(self.job.seconds, _kill, [process])
        timer.start()
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            code = process.wait()
            self._stop()
            if time.monotonic() - started >= self.job.seconds:
                self.final = Failure("hangs", f"no answer in {self.job.seconds:.0f} s", loaded)
                return self.final
            how = f"signal {-code}" if code < 0 else f"exit {code}"
            return Failure("crashes", self._reason(f"({how})"), loaded)
        finally:
            timer.cancel()
        if not isinstance(answer, str):
            return answer
        return Failure("does not run" if loaded else "does not load", self._reason(answer), loaded)

    def _reason(self, error: str) -> str:
        """Some runtimes print the cause, and raise only that something went wrong."""
        lines = _NOISE.sub("", self._log.read_text(errors="replace")).splitlines()
        printed = _STAMP.sub("", next(filter(_COMPLAINT.search, lines), ""))
        text = f"{printed} {error}".replace(str(self.job.path), "the model")
        text = " ".join(_NOISE.sub("", text).split()).rstrip(".")
        half = _LONGEST // 2
        return text if len(text) <= _LONGEST else f"{text[:half]} ... {text[-half:]}"

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            _kill(process)
            with suppress(BrokenPipeError), process:  # closes the pipes, and waits
                pass


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    elif process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
