"""The command's arguments."""

import json
import os
import re
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Option

from onnxfix import __version__
from onnxfix.errors import OnnxFixError, UsageError
from onnxfix.findings import Result
from onnxfix.options import Options, SplitMode, WeightsMode, output_path
from onnxfix.report.console import Console, say
from onnxfix.targets import TARGETS

if TYPE_CHECKING:
    from onnxfix.run.many import Task

app = typer.Typer(
    pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
_TARGETS = ["onnxruntime", *TARGETS]


class Split(StrEnum):
    AUTO, SIZES, NUM_OUTPUTS, KEEP = get_args(SplitMode)


class Weights(StrEnum):
    KEEP, INLINE, EXTERNAL = get_args(WeightsMode)


class Format(StrEnum):
    TEXT, JSON, GITHUB = "text", "json", "github"


def _panel(title: str) -> Any:
    return lambda name, text, **more: Option(
        *name.split(), help=text, rich_help_panel=title, **more
    )


_files, _repairs, _proof, _report = map(_panel, ("Files", "Repairs", "Proof", "Report"))
Texts = list[str] | None


@app.command(
    no_args_is_help=True,
    epilog="Exit 0: no error remains. 1: an error remains, or verification failed."
    " 2: bad usage, unusable input or a failed write.",
)
def onnxfix(
    paths: Annotated[
        Texts,
        typer.Argument(
            metavar="IN OUT | IN",
            help="Two files, or with one of the options under Files, any files and folders.",
        ),
    ] = None,
    check: Annotated[bool, _files("--check", "Report only; takes files and folders.")] = False,
    out_dir: Annotated[
        str | None, _files("--out-dir", "Repair files and folders into DIR.", metavar="DIR")
    ] = None,
    in_place: Annotated[
        bool, _files("--in-place", "Repair files and folders where they are.")
    ] = False,
    share_data: Annotated[
        bool, _files("--share-data", "Let OUT refer to IN's external data, in the same folder.")
    ] = False,
    weights: Annotated[Weights, _files("--weights", "Where OUT holds its weights.")] = Weights.KEEP,
    jobs: Annotated[
        int | None,
        _files("-j --jobs", "Models at a time; by default, one for each core.", min=1, metavar="N"),
    ] = None,
    split: Annotated[
        Split,
        _repairs("--split", "The form of Split: auto lists the sizes where they are constant."),
    ] = Split.AUTO,
    annotate: Annotated[
        bool, _repairs("--annotate", "Write every inferred type and shape, with formulas.")
    ] = False,
    dim: Annotated[
        Texts, _repairs("--dim", "Pin or rename a dim everywhere; repeatable.", metavar="NAME=4")
    ] = None,
    input_shape: Annotated[
        Texts,
        _repairs(
            "--input-shape",
            "Redeclare an input: x= is a scalar, x=any has no shape; repeatable.",
            metavar="x=1,3,H,W",
        ),
    ] = None,
    input_value: Annotated[
        Texts, _repairs("--input-value", "Make an input a constant; repeatable.", metavar="x=JSON")
    ] = None,
    fold: Annotated[
        bool, _repairs("--fold", "Turn what follows from constants into constants.")
    ] = False,
    lower: Annotated[
        Texts, _repairs("--lower", "Write these operators in others.", metavar="OP,..")
    ] = None,
    dynamic_batch: Annotated[
        bool, _repairs("--dynamic-batch", "Free axis 0, hard-coded Reshape targets included.")
    ] = False,
    opset: Annotated[int | None, _repairs("--opset", "Convert to that opset.", metavar="N")] = None,
    target: Annotated[
        str | None,
        _repairs(
            "--target",
            f"What one runtime needs: {', '.join(_TARGETS)} or onnxruntime==1.17.",
            metavar="T",
            autocompletion=lambda: _TARGETS,
        ),
    ] = None,
    unsafe_fixes: Annotated[
        bool, _repairs("--unsafe-fixes", "Also the repairs that infer intent or remove something.")
    ] = False,
    select: Annotated[Texts, _repairs("--select", "Run only these rules.", metavar="R,..")] = None,
    ignore: Annotated[Texts, _repairs("--ignore", "Skip these rules.", metavar="R,..")] = None,
    verify: Annotated[
        bool, _proof("--verify", "Compare with the original by running both in onnxruntime.")
    ] = False,
    inputs: Annotated[
        list[Path] | None,
        _proof(
            "--inputs",
            "Sample inputs, to check and to verify with; repeatable.",
            metavar="FILE.npz",
        ),
    ] = None,
    style: Annotated[
        Format, _report("--format", "json is one object for each model.")
    ] = Format.TEXT,
    quiet: Annotated[bool, _report("-q --quiet", "Show only what fails.")] = False,
    verbose: Annotated[bool, _report("-v --verbose", "Show every finding.")] = False,
    list_rules: Annotated[bool, _report("--list-rules", "List the rules.")] = False,
    explain: Annotated[str | None, _report("--explain", "Explain a rule.", metavar="R")] = None,
    version: Annotated[bool, _report("--version", "Show the version.")] = False,
) -> None:
    """Repair ONNX models so that runtimes accept them, without changing what they compute."""
    console = Console(style.value, quiet, verbose, verify)
    try:
        if version or list_rules or explain is not None:
            say([f"onnxfix {__version__}"] if version else _describe_rules(explain))
            return
        shapes = _assignments(input_shape, "--input-shape x=1,3,H,W")
        values = _assignments(input_value, "--input-value x=true")
        keywords: Any = dict(
            split=split.value,
            annotate=annotate,
            dims=_assignments(dim, "--dim NAME=4"),
            input_shapes={n: _shape(s) for n, s in shapes.items()},
            input_values={n: _value(s) for n, s in values.items()},
            dynamic_batch=dynamic_batch,
            opset=opset,
            lower=lower,
            fold=fold,
            target=target,
            weights=weights.value,
            verify=verify,
            inputs=inputs,
            unsafe_fixes=unsafe_fixes,
            select=select,
            ignore=ignore,
        )
        options = Options.from_keywords(keywords, share_data)
        tasks = _tasks(paths or [], check, out_dir, in_place)
        from onnxfix.run.command import run_tasks

        raise typer.Exit(run_tasks(tasks, options, console, jobs or _cores()))
    except OnnxFixError as error:
        if style is Format.TEXT:
            console.error(str(error))
        else:
            console.report(
                Result(None, input=Path(paths[0]) if paths else None, error=str(error)), False
            )
        raise typer.Exit(2) from error


def _describe_rules(name: str | None) -> list[str]:
    from onnxfix.fixers import RULES
    from onnxfix.fixers.loop import find_rule

    if name is not None:
        rule = find_rule(name)
        return [f"{rule.name} ({rule.severity})", "", rule.explanation]
    return [f"{rule.name:22} {rule.severity:8} {rule.summary}" for rule in RULES.values()]


def _assignments(texts: Texts, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")  # a name may hold "=" itself
        if not name:
            raise UsageError(f"'{text}' does not have the form of {form}")
        if found.setdefault(name, value) != value:
            raise UsageError(f"{form.split()[0]} gives '{name}' twice")
    return found


def _shape(text: str) -> list[int | str] | None:
    dims = [dim.strip() for dim in text.strip("[]() ").removesuffix(",").split(",")]
    if "" in dims and dims != [""]:
        raise UsageError(f"--input-shape: '{text}' has an empty dim")
    return None if text == "any" else [dim for dim in dims if dim]


def _value(text: str) -> Any:
    try:
        return json.loads(re.sub("(?i)true|false", lambda word: word[0].lower(), text))
    except ValueError as error:
        raise UsageError(f"--input-value: '{text}' is no number, boolean or list") from error


def _tasks(paths: list[str], check: bool, out_dir: str | None, in_place: bool) -> "list[Task]":
    modes = sum([check, out_dir is not None, in_place])
    if modes > 1:
        raise UsageError("give only one of --check, --out-dir and --in-place")
    if not paths or not (modes or len(paths) == 2):
        raise UsageError(
            "give IN and OUT, or use --check, --out-dir DIR or --in-place with files and folders"
        )
    from onnxfix.run.many import Task, plan

    if not modes:
        return [Task(Path(paths[0]), output_path(paths[1]))]
    if "" in paths:
        raise UsageError("an input path is empty")
    folder = None if out_dir is None else output_path(out_dir, is_folder=True)
    return plan(list(map(Path, paths)), folder, in_place)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
