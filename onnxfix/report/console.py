"""The terminal: where reports go, colour, and progress."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onnxfix.findings import Result
from onnxfix.report.machine import github_lines, json_line
from onnxfix.report.text import TextReport

_PATIENCE = 0.3  # seconds before a bar appears; importing rich would double a short run


def say(lines: Iterable[str], to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    try:
        stream.write("".join(f"{line}\n" for line in lines))
        stream.flush()
    except OSError as error:
        # The reader may just have gone, as with `| head`. The models still get written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            say([f"error: cannot write the report: {error.strerror}"], to_stderr=True)


def _is_terminal(stream: Any) -> bool:
    return bool(stream.isatty()) and os.environ.get("TERM") != "dumb"


class Console:
    def __init__(
        self,
        style: str = "text",
        quiet: bool = False,
        verbose: bool = False,
        verifying: bool = False,
    ) -> None:
        self.style, self.verifying = style, verifying
        color = (
            _is_terminal(sys.stdout) and _is_terminal(sys.stderr) and not os.environ.get("NO_COLOR")
        )
        self.text = TextReport(color, verbose, quiet)
        self.statuses = Counter[str]()

    def error(self, message: str) -> None:
        say([self.text.error(message)], to_stderr=True)

    def refuse(self, message: str, path: str | None = None) -> None:
        """Bad usage, which programs get in their own format."""
        if self.style == "text":
            self.error(message)
        else:
            self.report(Result(None, input=Path(path) if path else None, error=message))

    def report(self, result: Result[None], brief: bool = False) -> None:
        self.statuses[result.status] += 1
        if self.style == "json":
            say([json_line(result, self.verifying)])
        elif self.style == "github":
            say(github_lines(result, self.text.quiet, self.text.verbose))
        elif result.error is not None:
            self.error(f"{result.input}: {result.error}")
        else:
            say(self.text.model(result, brief))

    def summarize(self) -> None:
        if self.style == "text" and not self.text.quiet:
            say([self.text.summary(self.statuses)])

    @contextmanager
    def progress(
        self, what: str, patience: float = _PATIENCE
    ) -> Iterator[Callable[[int, int], None]]:
        started, bar = time.monotonic(), None
        wanted = _is_terminal(sys.stderr) and not self.text.quiet

        def advance(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and wanted and time.monotonic() - started >= patience:
                from rich import console, progress

                # Reports pass through the bar's console only if they go to the same terminal.
                screen = console.Console(stderr=True, soft_wrap=True)
                bar = progress.Progress(
                    console=screen, transient=True, redirect_stdout=sys.stdout.isatty()
                )
                bar.add_task(what)
                bar.start()
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done, total=total)

        try:
            yield advance
        finally:
            if bar is not None:
                bar.stop()
