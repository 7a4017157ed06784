"""Decide which files a model becomes, and write them."""

from __future__ import annotations

import filecmp
import os
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from onnxfix import limits
from onnxfix.errors import UsageError, WriteError
from onnxfix.graph.weights import Weights
from onnxfix.options import WeightsMode
from onnxfix.storage.atomic import OutdatedError, Progress, publish
from onnxfix.storage.destination import Folder, numbered, same_folder
from onnxfix.storage.external import context_attributes
from onnxfix.storage.read import Stored
from onnxfix.storage.source import Piece, Range, Source
from onnxfix.storage.splice import DataFile, Placement, Splicer
from onnxfix.storage.text_formats import text_format_of, to_text


@dataclass(frozen=True)
class Writing:
    """How to write."""

    changed: bool = True
    weights: WeightsMode = "keep"
    share_data: bool = False
    run: object = None  # the same for all models of one run
    progress: Progress | None = None


def write(stored: Stored, path: Path, how: Writing | None = None) -> str | None:
    """Returns the name of the data file if 2 GB forced the weights out of the model file."""
    while True:
        try:
            return _Output(stored, path, how or Writing()).write()
        except OutdatedError:
            continue  # another run took one of the names meanwhile
        except OSError as error:
            message = f"cannot write {path}: {error.strerror}; nothing was changed"
            raise WriteError(message) from error


def write_new(model: ModelProto, weights: Weights, path: Path) -> None:
    """Write a model that came from no file, into a folder of our own."""
    data = DataFile(f"{path.name}.data")
    pieces = Splicer(model.SerializeToString(), weights, Placement(new=data)).pieces()
    publish([(path.with_name(data.name), data.pieces), (path, pieces)], sync=False)


class _Output:
    def __init__(self, stored: Stored, path: Path, how: Writing) -> None:
        self.stored, self.path, self.how = stored, path, how
        self.folder = Folder(stored, path, how.run)
        self.replaces_input = stored.source.is_at(path)
        self.in_place = self.replaces_input and same_folder(stored, path)
        # A model that replaces itself keeps its data, which other models may use too. One that
        # replaces a link does not: runtimes follow a link to data only from a link to a model.
        self.shares = how.share_data or (self.in_place and not path.is_symlink())
        self.files: dict[str, list[Piece]] = {}  # that go beside the model
        self.overflow: str | None = None

    def write(self) -> str | None:
        source, path = self.stored.source, self.path
        if self.in_place and not self.how.changed and path.name == source.path.name:
            return None
        model = self._with_contexts()
        moves_data = bool(self.stored.companions.data) and not self.shares
        is_same = not (self.how.changed or moves_data) and model is self.stored.model
        pieces: list[Piece] = [Range(source, 0, source.size)]
        if not is_same or text_format_of(path) != text_format_of(source.path):
            pieces = self._lay_out(model.SerializeToString())
        files = [(path.with_name(name), content) for name, content in self.files.items()]
        publish([*files, (path, pieces)], self.replaces_input, self.how.progress, self.folder.seen)
        return self.overflow

    def _lay_out(self, serialized: bytes) -> list[Piece]:
        mode = self.how.weights
        pieces, data = self._splice(serialized, mode)
        if mode == "keep" and _is_too_large(pieces):
            pieces, data = self._splice(serialized, "external")
            self.overflow = self.folder.data_name
        if _is_too_large(pieces):
            if mode == "inline":
                raise UsageError("--weights inline: the model would exceed protobuf's 2 GB")
            raise WriteError("the model exceeds protobuf's 2 GB even without its weights")
        if data and data.pieces:
            self.files[data.name] = data.pieces
        if name := text_format_of(self.path):
            return [to_text(b"".join(map(bytes, pieces)), name)]
        return pieces

    def _splice(self, serialized: bytes, mode: WeightsMode) -> tuple[list[Piece], DataFile | None]:
        data, placement = None, Placement()
        if mode == "external" or (mode == "keep" and self.stored.companions.data):
            data = DataFile(self.folder.data_name)
            inside = data if mode == "external" else None
            placement = Placement(inside, outside=data, new=data, shares=self.shares)
        return Splicer(serialized, self.stored.weights, placement).pieces(), data

    def _with_contexts(self) -> ModelProto:
        """The model, or a copy if a file that its EPContext nodes name needs another name."""
        contexts = self.stored.companions.contexts
        names = {old: self._place_context(old, file) for old, file in contexts.items()}
        if all(old == new for old, new in names.items()):
            return self.stored.model
        model = deepcopy(self.stored.model)
        for attribute in context_attributes(model):
            attribute.s = os.fsencode(names[os.fsdecode(attribute.s)])
        return model

    def _place_context(self, location: str, file: Source) -> str:
        """Models often share such a file, so one with the same bytes is used as it is."""
        if self.shares and same_folder(self.stored, self.path):
            return location
        for name in numbered(file.path.name):
            there = self.path.parent / name
            if there.is_file() and not there.is_symlink() and filecmp.cmp(there, file.path, False):
                return name
            if self.folder.take(name):
                break
        self.files[name] = [Range(file, 0, file.size)]
        return name


def _is_too_large(pieces: list[Piece]) -> bool:
    return sum(map(len, pieces)) > limits.PROTOBUF_BYTES
