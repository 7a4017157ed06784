"""The command. It imports onnx only once there is work to do."""

import gc
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from onnxfix import __version__
from onnxfix.errors import OnnxFixError, UsageError
from onnxfix.options import Keywords, Options, SplitMode, WeightsMode, output_path
from onnxfix.report.console import Console, say
from onnxfix.spellings import parse_dims, parse_shapes, parse_values
from onnxfix.targets import TARGETS

if TYPE_CHECKING:
    from onnxfix.run.many import Task

# Plain help: rich's takes longer to import than most repairs, and several screens.
app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_TARGETS = ["onnxruntime", *TARGETS]
Texts = list[str] | None


def _option(spelling: str, text: str, **more: Any) -> Any:
    """From its spelling in the help, such as "-j/--jobs N"."""
    names, _, value = spelling.partition(" ")
    return Option(*names.split("/"), help=text, metavar=value or None, show_default=False, **more)


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """What typer refuses is a JSON object too, if that format was asked for."""
        wants_json = "--format json" in " ".join(args).replace("=", " ")
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # the class of typer's usage errors is not public
            if not (wants_json and hasattr(error, "format_message")):
                raise
            Console("json").refuse(error.format_message())
            raise typer.Exit(2) from error


@app.command(
    cls=_Command,
    no_args_is_help=True,
    epilog="Exit 0: no error remains. 1: an error remains, or verification failed."
    " 2: bad usage, unusable input or a failed write.",
)
def onnxfix(
    paths: Annotated[Texts, Argument(metavar="IN OUT", hidden=True)] = None,
    check: Annotated[bool, _option("--check", "Only report on files and folders.")] = False,
    out_dir: Annotated[
        str | None, _option("--out-dir DIR", "Repair files and folders into DIR.")
    ] = None,
    in_place: Annotated[bool, _option("--in-place", "Repair files and folders in place.")] = False,
    target: Annotated[
        Texts,
        _option(
            "--target T",
            f"What one runtime needs: {', '.join(_TARGETS)}, onnxruntime==1.17, or a .toml file.",
            autocompletion=lambda: _TARGETS,
        ),
    ] = None,
    dim: Annotated[Texts, _option("--dim NAME=4", "Pin or rename a dim everywhere.")] = None,
    input_shape: Annotated[
        Texts, _option("--input-shape x=1,3,H,W", "Redeclare an input; x= is a scalar.")
    ] = None,
    input_value: Annotated[
        Texts, _option("--input-value x=JSON", "Make an input a constant.")
    ] = None,
    dynamic_batch: Annotated[bool, _option("--dynamic-batch", "Free the batch axis.")] = False,
    opset: Annotated[int | None, _option("--opset N", "Convert to that opset.")] = None,
    lower: Annotated[
        Texts, _option("--lower OP,..", "Write operators in others; also contrib, functions.")
    ] = None,
    fold: Annotated[bool, _option("--fold", "Compute what follows from constants.")] = False,
    split: Annotated[
        SplitMode, _option("--split FORM", "Of Split: auto, sizes, num-outputs or keep.")
    ] = "auto",
    annotate: Annotated[bool, _option("--annotate", "Write all inferred shapes.")] = False,
    unsafe_fixes: Annotated[
        bool, _option("--unsafe-fixes", "Also repairs that guess, remove or approximate.")
    ] = False,
    select: Annotated[Texts, _option("--select RULE,..", "Run only these rules.")] = None,
    ignore: Annotated[Texts, _option("--ignore RULE,..", "Skip these rules.")] = None,
    verify: Annotated[
        bool, _option("--verify", "Run the result, and compare it with the original.")
    ] = False,
    inputs: Annotated[
        Texts, _option("--inputs FILE.npz", "Sample inputs, to check and to verify with.")
    ] = None,
    weights: Annotated[
        WeightsMode, _option("--weights WHERE", "In the output: keep, inline or external.")
    ] = "keep",
    share_data: Annotated[
        bool, _option("--share-data", "Let OUT refer to IN's external data.")
    ] = False,
    jobs: Annotated[
        int | None, _option("-j/--jobs N", "Models at a time; one for each core.", min=1)
    ] = None,
    style: Annotated[
        Literal["text", "json", "github"], _option("--format FORM", "text, json or github.")
    ] = "text",
    quiet: Annotated[bool, _option("-q/--quiet", "Show only what fails.")] = False,
    verbose: Annotated[bool, _option("-v/--verbose", "Show every finding.")] = False,
    list_rules: Annotated[bool, _option("--list-rules", "List the rules.")] = False,
    explain: Annotated[str | None, _option("--explain RULE", "Explain a rule.")] = None,
    version: Annotated[bool, _option("--version", "Show the version.")] = False,
) -> None:
    """Repair ONNX models so that runtimes accept them, without changing what they compute.

    With --check, --out-dir or --in-place, give any files and folders. The options
    that name a dim, an input, an operator or a rule can be repeated.
    """
    console = Console(style, quiet, verbose, verify)
    try:
        if version or list_rules or explain is not None:
            say([f"onnxfix {__version__}"] if version else _describe_rules(explain))
            return
        keywords = Keywords(
            target=_only(target, "--target"),
            dims=parse_dims(dim or ()),
            input_shapes=parse_shapes(input_shape or ()),
            input_values=parse_values(input_value or ()),
            dynamic_batch=dynamic_batch,
            opset=opset,
            lower=lower or (),
            fold=fold,
            split=split,
            annotate=annotate,
            unsafe_fixes=unsafe_fixes,
            select=select or (),
            ignore=ignore or (),
            verify=verify,
            inputs=inputs or (),
            weights=weights,
        )
        options = Options.from_keywords(keywords, share_data)
        tasks = _tasks(paths or [], check, out_dir, in_place)
        from onnxfix.run.command import run_tasks

        raise typer.Exit(run_tasks(tasks, options, console, jobs))
    except OnnxFixError as error:
        console.refuse(str(error), paths[0] if paths else None)
        raise typer.Exit(2) from error


def _only(values: Texts, option: str) -> str | None:
    if len(set(values or ())) > 1:
        raise UsageError(f"give {option} once, and make an output for each")
    return values[0] if values else None


def _describe_rules(name: str | None) -> list[str]:
    from onnxfix.fixers import RULES
    from onnxfix.fixers.loop import find_rule

    if name is not None:
        rule = find_rule(name)
        return [f"{rule.name} ({rule.severity})", "", rule.explanation]
    return [f"{rule.name:22} {rule.severity:8} {rule.summary}" for rule in RULES.values()]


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


def main() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: SIM115 - None if closed
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
    # Leave through the clean-up, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A run makes many objects and little garbage. Looking for it early costs a third of the time.
    gc.set_threshold(200_000, 20, 20)
    # numpy would start a thread for each core as it is imported, and they would have no work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="onnxfix")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the collection at exit
