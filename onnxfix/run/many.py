"""Many models: which files there are, and where each goes."""

from __future__ import annotations

import os
from collections.abc import Sequence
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
    """Refuses, before anything is written, a run in which one model would destroy another."""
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
    if in_place:  # a link to a model that is repaired in place goes on pointing to it
        links = {source for source, _ in tasks if source != _real(source)}
        followed = {link for link in links if _real(link) in writers}
        return [task for (source, _), task in tasks.items() if source not in followed]
    return list(tasks.values())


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
