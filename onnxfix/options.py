"""The options of a run, as the command and the library share them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from onnxfix.errors import UsageError
from onnxfix.targets import Target, find_target

StrPath: TypeAlias = str | os.PathLike[str]
SplitMode: TypeAlias = Literal["auto", "sizes", "num-outputs", "keep"]
WeightsMode: TypeAlias = Literal["keep", "inline", "external"]
Dims: TypeAlias = Mapping[str, int | str]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str] | None]  # None is any rank
Sample: TypeAlias = StrPath | Mapping[str, Any]  # an .npz file, or arrays by input name


def output_path(given: StrPath, is_folder: bool = False) -> Path:
    """Path would turn an unset shell variable into ".", and "folder/" into a file's name."""
    text = os.fspath(given)
    if not text:
        raise UsageError("the output path is empty")
    if text == "-":
        raise UsageError("a model cannot go to the standard output; name a file")
    if text.endswith(("/", os.sep)) and not is_folder:
        raise UsageError(f"the output {text} is a folder; name a file, or use --out-dir")
    return Path(text)


class Keywords(TypedDict, total=False):
    """The options as the library takes them. None is the same as leaving one out."""

    split: SplitMode
    annotate: bool
    dims: Dims | None
    input_shapes: InputShapes | None
    input_values: Mapping[str, Any] | None
    dynamic_batch: bool
    opset: int | None
    lower: Sequence[str]
    fold: bool
    target: StrPath | None
    weights: WeightsMode
    verify: bool
    inputs: Sequence[Sample]
    unsafe_fixes: bool
    select: Sequence[str]
    ignore: Sequence[str]


@dataclass(frozen=True)
class Options:
    """The options as a run reads them: complete, in one spelling, and checked."""

    split: SplitMode = "auto"
    annotate: bool = False
    dims: Dims = field(default_factory=dict)
    input_shapes: InputShapes = field(default_factory=dict)
    input_values: Mapping[str, Any] = field(default_factory=dict)
    dynamic_batch: bool = False
    opset: int | None = None
    lower: Sequence[str] = ()
    fold: bool = False
    target: StrPath | None = None
    weights: WeightsMode = "keep"
    verify: bool = False
    inputs: Sequence[Sample] = ()
    unsafe_fixes: bool = False
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    share_data: bool = False

    @classmethod
    def from_keywords(cls, keywords: Keywords, share_data: bool = False) -> Options:
        if unknown := keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
        given: dict[str, Any] = {k: v for k, v in keywords.items() if v is not None}
        for name in given.keys() & {"lower", "select", "ignore"}:
            given[name] = _names(given[name])
        given["inputs"] = _samples(given.get("inputs", ()))
        return cls(**given, share_data=share_data)

    def __post_init__(self) -> None:
        self._check_each()
        self._check_together()

    def _check_each(self) -> None:
        for name, modes in (("split", get_args(SplitMode)), ("weights", get_args(WeightsMode))):
            if (mode := getattr(self, name)) not in modes:
                raise UsageError(f"--{name} takes {', '.join(modes)}, not '{mode}'")
        for name in ("dims", "input_shapes", "input_values"):
            if not isinstance(given := getattr(self, name), Mapping):
                raise UsageError(f"{name} takes a dict by name, not {given!r}")
        if not isinstance(self.opset, int | None):
            raise UsageError(f"opset takes a number, not {self.opset!r}")
        for name, shape in self.input_shapes.items():
            if isinstance(shape, str) or not isinstance(shape, Iterable | None):
                raise UsageError(f"the shape of '{name}' must be a list of dims, not {shape!r}")
        if self.verify and find_spec("onnxruntime") is None:
            raise UsageError(
                "--verify needs onnxruntime, the extra onnxfix[verify]: pip install onnxruntime"
            )

    def _check_together(self) -> None:
        runtime = self.runtime
        if self.split == "num-outputs" and runtime.split_sizes:
            raise UsageError(f"--target {self.target} needs explicit sizes; drop --split")
        if runtime.opsets and self.opset and self.opset > runtime.opsets[""]:
            limit = runtime.opsets[""]
            raise UsageError(f"{runtime.name} takes opsets up to {limit}, not {self.opset}")
        if self.share_data and self.weights == "inline":
            raise UsageError("--weights inline leaves no data to share; drop --share-data")

    @property
    def runtime(self) -> Target:
        return find_target(None if self.target is None else os.fspath(self.target))

    @property
    def reshapes_inputs(self) -> bool:
        return bool(self.dims or self.input_shapes or self.dynamic_batch)


def _names(given: str | Iterable[str]) -> list[str]:
    """Each text may hold several names, with commas between them."""
    text = given if isinstance(given, str) else ",".join(given)
    return [name.strip() for name in text.split(",") if name.strip()]


def _samples(given: Any) -> list[Sample]:
    listed = [given] if isinstance(given, str | os.PathLike | Mapping) else given
    # A lazy mapping, as numpy.load gives, would not reach a worker.
    return [dict(sample) if isinstance(sample, Mapping) else sample for sample in listed]
