"""Run models side by side."""

from __future__ import annotations

import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, as_completed, wait
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing.process import BaseProcess, parent_process

from onnxfix.findings import Result
from onnxfix.options import Options
from onnxfix.run.many import Task, run_task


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


def run_in_processes(
    tasks: Sequence[Task], options: Options, jobs: int | None
) -> Iterator[Result[None]]:
    """Results in the order of the tasks.

    A dead worker breaks its whole pool, so each worker has a pool of its own.
    """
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

        for _ in tasks[: jobs or _cores()]:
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


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start_worker() -> None:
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
