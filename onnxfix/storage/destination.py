"""Which paths an output may take, and which files beside it may be replaced."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import count
from pathlib import Path

from onnxfix.errors import OnnxFixError, UsageError
from onnxfix.storage.atomic import Stamp, stamp
from onnxfix.storage.read import Stored, read

# The names of models, and of their backups, such as model.onnx.orig.
_MODEL_NAME = re.compile(r"(?i).*\.(onnx|pb|textproto)(?!.*data(_\d+)?$).*")
# /dev/stdout can lead to a regular file, but is no place for one.
_DEVICE_FOLDER = re.compile(r"/dev(/fd)?|/proc/.*")


def check_destination(stored: Stored, path: Path, share_data: bool) -> None:
    if os.path.isdir(path):
        raise UsageError(f"the output {path} is a folder; name a file, or use --out-dir")
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special or _DEVICE_FOLDER.fullmatch(os.path.realpath(path.parent)):
        raise UsageError(f"the output {path} is not a regular file; to write nothing, use --check")
    if os.path.exists(path) and any(file.is_at(path) for file in stored.companions.files):
        raise UsageError(f"the output {path} holds the input's weights; choose another name")
    if share_data and stored.companions.data:
        _check_sharing(stored, path)


def _check_sharing(stored: Stored, path: Path) -> None:
    if not same_folder(stored, path):
        raise UsageError("--share-data needs the output in the same folder as the input")
    folder = path.parent.resolve()
    if not all(f.path.resolve().is_relative_to(folder) for f in stored.companions.data.values()):
        raise UsageError(
            "runtimes would not follow the link to the input's data; drop --share-data"
        )


def same_folder(stored: Stored, path: Path) -> bool:
    return path.parent.resolve() == stored.source.path.parent.resolve()


class Folder:
    """Gives out the names for the files that go beside one output."""

    def __init__(self, stored: Stored, output: Path, run: object = None) -> None:
        """Within one `run`, the other models in the folder are looked at only once."""
        self.stored, self.output, self.run = stored, output, run or object()
        self.seen: dict[Path, Stamp] = {}  # what each name that was given out held at that time

    @cached_property
    def data_name(self) -> str:
        base = os.fsencode(self.output.name).decode(errors="replace")  # a location has to be UTF-8
        return next(filter(self.take, numbered(f"{base}.data")))

    def take(self, name: str) -> bool:
        """Only a name that is free, or that the previous output uses and no other model."""
        path = self.output.with_name(name)
        held = stamp(path)
        if path in (self.output, *self.seen) or (held and not self._may_replace(path)):
            return False
        self.seen[path] = held
        return True

    def _may_replace(self, path: Path) -> bool:
        inputs = [self.stored.source, *self.stored.companions.files]
        if any(file.is_at(path) for file in inputs) or path.name not in _names_used(self.output):
            return False
        return _users(path.parent, self.run).get(path.name, set()) <= {self.output.name}


def numbered(name: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(name)
    return (f"{stem}.{number}{suffix}" if number else name for number in count())


@lru_cache(maxsize=16)
def _users(folder: Path, _run: object) -> dict[str, set[str]]:
    """The models in a folder, by the names of the files that they use."""
    users = defaultdict(set)
    for model in filter(_MODEL_NAME.fullmatch, os.listdir(folder)):
        for name in _names_used(folder / model):
            users[name].add(model)
    return users


def _names_used(model: Path) -> set[str]:
    """Those of the files in the model's own folder."""
    try:
        files = read(model).companions.files
    except OnnxFixError:
        return set()
    return {file.path.name for file in files if file.path.parent == model.parent}
