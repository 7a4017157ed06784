"""The library. Each function imports what it needs, so that `--help` need not import onnx."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack

from onnxfix.findings import Finding, Result
from onnxfix.options import Keywords, Options, StrPath, output_path

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from onnx import ModelProto


class SurgeonGraph(Protocol):
    """An onnx_graphsurgeon.Graph. That package has no types, so naming it would allow anything."""

    def toposort(self) -> Any: ...
    def cleanup(self) -> Any: ...


Model = TypeVar("Model", bound="ModelProto | SurgeonGraph")


def fix(
    model: Model,
    *,
    inplace: bool = False,
    **keywords: Unpack[Keywords],
) -> Result[Model]:
    """Repair a ModelProto or a graphsurgeon Graph; `result.model` is the repaired one.

    A ModelProto is copied unless `inplace` is set. A Graph is always edited in place.
    """
    options = Options.from_keywords(keywords)
    from onnxfix.run.one import fix_in_memory

    return fix_in_memory(model, options, inplace)


def fix_file(
    src: StrPath,
    dst: StrPath,
    *,
    share_data: bool = False,
    **keywords: Unpack[Keywords],
) -> Result[None]:
    """Repair the model at `src` into `dst`, which may be the same file, without loading weights."""
    options = Options.from_keywords(keywords, share_data)
    from onnxfix.run.one import run_file

    return run_file(Path(src), output_path(dst), options)


def check(
    model_or_path: ModelProto | SurgeonGraph | StrPath,
    **keywords: Unpack[Keywords],
) -> Result[None]:
    """Report what a repair would find, and change nothing. `ok` means no error and no warning."""
    options = Options.from_keywords(keywords)
    from onnxfix.run.one import check_in_memory, run_file

    if isinstance(model_or_path, str | os.PathLike):
        return run_file(Path(model_or_path), None, options)
    return check_in_memory(model_or_path, options)


def fix_many(
    paths: Iterable[StrPath] | StrPath,
    out_dir: StrPath,
    executor: Executor | None = None,
    *,
    share_data: bool = False,
    **keywords: Unpack[Keywords],
) -> Iterator[Result[None]]:
    """Repair files and folders into `out_dir`, and yield the results as they finish.

    The work happens as you iterate: in this process, or on `executor`. A model that cannot be
    repaired gives a result with `error` set, and the others go on.
    """
    options = Options.from_keywords(keywords, share_data)
    from onnxfix.fixers.loop import chosen_rules
    from onnxfix.run.many import plan, run_task
    from onnxfix.run.workers import run_on

    chosen_rules(options)
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    tasks = plan(list(map(Path, listed)), output_path(out_dir, is_folder=True))
    return run_on(executor, tasks, options) if executor else (run_task(t, options) for t in tasks)


def check_inputs(
    model_or_path: ModelProto | SurgeonGraph | StrPath, feeds: Mapping[str, Any] | StrPath
) -> list[Finding]:
    """Every way in which the arrays, or those in an .npz file, do not fit the model."""
    from onnxfix.verify.feeds import MISMATCH

    # The nodes have to be in order; all else is taken as it is.
    select, ignore = ["node-order"], ["contradiction", "onnx-checker"]
    result = check(model_or_path, inputs=[feeds], select=select, ignore=ignore)
    return [finding for finding in result.findings if finding.rule == MISMATCH]
