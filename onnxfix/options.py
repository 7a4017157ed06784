"""The options of a run, as the command and the library share them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from onnxfix.errors import UsageError
from onnxfix.targets import Target, find_target

StrPath: TypeAlias = str | os.PathLike[str]
SplitMode: TypeAlias = Literal["auto", "sizes", "num-outputs", "keep"]
Dims: TypeAlias = Mapping[str, int | str]
InputShapes: TypeAlias = Mapping[str, Sequence[int | str] | None]  # None is any rank
Sample: TypeAlias = StrPath | Mapping[str, Any]  # an .npz file, or arrays by input name


def output_path(given: StrPath, is_folder: bool = False) -> Path:
    """Path would turn an unset shell variable into ".", and "folder/" into a file's name."""
    text = os.fspath(given)
    if not text:
        raise UsageError("the output path is empty")
    if text.endswith(("/", os.sep)) and not is_folder:
        raise UsageError(f"the output {text} is a folder; name a file, or use --out-dir")
    return Path(text)


@dataclass(frozen=True)
class Options:
    split: SplitMode = "auto"
    annotate: bool = False
    dims: Dims = field(default_factory=dict)
    input_shapes: InputShapes = field(default_factory=dict)
    dynamic_batch: bool = False
    opset: int | None = None
    target: str | None = None
    verify: bool = False
    inputs: Sequence[Sample] = ()
    unsafe_fixes: bool = False
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    share_data: bool = False

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Options:
        """The options among a function's arguments."""
        given = {
            f.name: arguments[f.name] for f in fields(cls) if arguments.get(f.name) is not None
        }
        for name in ("inputs", "select", "ignore"):
            if isinstance(given.get(name), str | os.PathLike | Mapping):
                given[name] = [given[name]]
        # A lazy mapping, as numpy.load gives, would not reach a worker.
        samples = given.get("inputs", ())
        given["inputs"] = [dict(s) if isinstance(s, Mapping) else s for s in samples]
        return cls(**given)

    def __post_init__(self) -> None:
        if self.split not in get_args(SplitMode):
            raise UsageError(f"--split takes {', '.join(get_args(SplitMode))}, not '{self.split}'")
        if not isinstance(self.opset, int | None):
            raise UsageError(f"opset takes a number, not {self.opset!r}")
        for name, shape in self.input_shapes.items():
            if isinstance(shape, str) or not isinstance(shape, Iterable | None):
                raise UsageError(f"the shape of '{name}' must be a list of dims, not {shape!r}")
        if self.verify and find_spec("onnxruntime") is None:
            raise UsageError(
                "--verify needs onnxruntime, the extra onnxfix[verify]: pip install onnxruntime"
            )
        if self.split == "num-outputs" and self.runtime.split_sizes:
            raise UsageError(f"--target {self.target} needs explicit sizes; drop --split")
        if self.runtime.opsets and self.opset and self.opset > self.runtime.opsets[""]:
            limit = self.runtime.opsets[""]
            raise UsageError(f"{self.runtime.name} takes opsets up to {limit}, not {self.opset}")

    @property
    def runtime(self) -> Target:
        return find_target(self.target)

    @property
    def reshapes_inputs(self) -> bool:
        return bool(self.dims or self.input_shapes or self.dynamic_batch)
