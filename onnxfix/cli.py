"""The entry point of the command."""

import gc
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115 - None if closed
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
    # Leave through the clean-up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A run makes many objects and little garbage. Looking for it early costs a third of the time.
    gc.set_threshold(200_000, 20, 20)
    try:
        sys.exit(_run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the collection at exit


def _run(arguments: list[str]) -> int:
    if len(arguments) != 2 or any(a[:1] in "-" or a.endswith(("/", os.sep)) for a in arguments):
        from onnxfix.arguments import app

        return int(app(prog_name="onnxfix"))
    # `onnxfix IN OUT` has nothing to parse, and typer takes longer to start than most repairs.
    from onnxfix.options import Options
    from onnxfix.report.console import Console
    from onnxfix.run.command import run_tasks
    from onnxfix.run.many import Task

    return run_tasks([Task(Path(arguments[0]), Path(arguments[1]))], Options(), Console())
