"""What the command does once its arguments are parsed."""

from __future__ import annotations

from collections.abc import Sequence

from onnxfix.findings import Result
from onnxfix.fixers.loop import chosen_rules
from onnxfix.options import Options
from onnxfix.report.console import Console
from onnxfix.run.many import Task, run_task


def exit_code(result: Result[None]) -> int:
    return 2 if result.error is not None else 0 if result.ok else 1


def run_tasks(tasks: Sequence[Task], options: Options, console: Console, jobs: int | None) -> int:
    """Report each model, and return the worst exit code."""
    chosen_rules(options)  # refuses an unknown rule once, not for each model
    if len(tasks) == 1:
        with console.progress("writing") as advance:
            result = run_task(tasks[0], options, advance)
        console.report(result)
        return exit_code(result)
    from onnxfix.run.workers import run_in_processes

    worst = 0
    with console.progress("models", patience=0) as advance:
        for done, result in enumerate(run_in_processes(tasks, options, jobs), 1):
            console.report(result, brief=True)
            advance(done, len(tasks))
            worst = max(worst, exit_code(result))
    console.summarize()
    return worst
