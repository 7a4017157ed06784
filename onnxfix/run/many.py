"""Many models: which files there are, where each goes, and running them side by side."""

from __future__ import annotations

import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from onnxfix.errors import OnnxFixError, UsageError
from onnxfix.findings import Result
from onnxfix.options import Options
from onnxfix.run.one import run_file
from onnxfix.storage.atomic import Progress

_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")


class Task(NamedTuple):
    source: Path
    output: Path | None  # None for a check
    run: str | None = None  # the same for all tasks that were planned together


def plan(paths: Sequence[Path], out_dir: Path | None = None, in_place: bool = False) -> list[Task]:
    """Refuses, before anything is written, a batch in which one model would destroy another."""
    if out_dir and os.path.exists(out_dir) and not os.path.isdir(out_dir):
        raise UsageError(f"--out-dir {out_dir} is a file")
    tasks: dict[tuple[Path, Path | None], Task] = {}
    run = os.urandom(8).hex()
    for path in paths:
        for source, relative in _models(path, out_dir):
            output = out_dir / relative if out_dir else source if in_place else None
            tasks.setdefault((_entry(source), output and _entry(output)), Task(source, output, run))
    readers = {
        place: task
        for task in tasks.values()
        for place in (_real(task.source), _entry(task.source))
    }
    writers: dict[Path, Task] = {}
    for (source, output), task in tasks.items():
        if output and (other := writers.setdefault(output, task)) is not task:
            raise UsageError(
                f"{other.source} and {task.source} would both be written to {task.output}"
            )
        if output in readers and output != source and readers[output] is not task:
            raise UsageError(
                f"{task.source} would be written over the input {readers[output].source}"
            )
    # A link to a model that is repaired in place goes on pointing to it.
    return [
        t
        for (source, _), t in tasks.items()
        if not (in_place and source != _real(source) in writers)
    ]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike resolve(), it takes a loop of links


def _entry(path: Path) -> Path:
    """The place that a rename to this path replaces: a link itself, not what it points to."""
    return _real(path.parent) / path.name


def _models(path: Path, out_dir: Path | None) -> list[tuple[Path, Path]]:
    if not os.path.isdir(path):
        return [(path, Path(path.name))]

    def refuse(error: OSError) -> None:
        raise UsageError(f"cannot read the folder {error.filename}: {error.strerror}")

    skipped, found = out_dir and _real(out_dir), []
    for folder, folders, files in os.walk(path, onerror=refuse):
        folders[:] = [
            name for name in folders if name[0] != "." and _real(Path(folder, name)) != skipped
        ]
        found += [
            Path(folder, name)
            for name in files
            if name.lower().endswith(_SUFFIXES) and name[:2] != "._"
        ]
    if not found:
        raise UsageError(f"there is no .onnx file in the folder {path}")
    return [(model, model.relative_to(path)) for model in sorted(found)]


def run_task(task: Task, options: Options, progress: Progress | None = None) -> Result[None]:
    """Whatever goes wrong fails this model alone."""
    try:
        return run_file(task.source, task.output, options, progress, task.run)
    except OnnxFixError as error:
        return Result.failure(task.source, str(error))
    except Exception as error:
        return Result.failure(task.source, f"a fault in onnxfix, please report it: {error!r}")


def _outcome(future: Future[Result[None]], task: Task) -> Result[None]:
    try:
        return future.result()
    except (Exception, SystemExit) as error:  # each kind of executor has its own
        return Result.failure(
            task.source, f"its worker died or could not take the task: {error!r:.200}"
        )


def run_on(executor: Executor, tasks: Iterable[Task], options: Options) -> Iterator[Result[None]]:
    """Results as they finish."""
    futures = {executor.submit(run_task, task, options): task for task in tasks}
    try:
        for future in as_completed(futures):
            yield _outcome(future, futures[future])
    finally:
        for future in futures:
            future.cancel()


def run_in_processes(tasks: Sequence[Task], options: Options, jobs: int) -> Iterator[Result[None]]:
    """Results in the order of the tasks.

    A dead worker breaks its whole pool, so each worker has a pool of its own.
    """
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    waiting, done, reported = deque(enumerate(tasks)), dict[int, Result[None]](), 0
    running: dict[Future[Result[None]], tuple[int, Executor]] = {}
    with ExitStack() as pools:

        def start(pool: Executor | None) -> None:
            pool = pool or pools.enter_context(ProcessPoolExecutor(1, initializer=_start_worker))
            number, task = waiting[0]
            try:
                running[pool.submit(_run_interruptibly, task, options)] = number, pool
                waiting.popleft()
            except BrokenProcessPool:
                start(None)

        for _ in tasks[:jobs]:
            start(None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, pool = running.pop(future)
                done[number] = _outcome(future, tasks[number])
                if waiting:
                    start(pool)
            while reported in done:
                yield done.pop(reported)
                reported += 1


def _start_worker() -> None:
    from multiprocessing.process import BaseProcess, parent_process

    def follow(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # an idle worker would print a traceback
    threading.Thread(target=follow, args=[parent_process()], daemon=True).start()


def _run_interruptibly(task: Task, options: Options) -> Result[None]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return run_task(task, options)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
