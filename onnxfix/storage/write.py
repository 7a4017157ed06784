"""Decide which files a model becomes, and write them."""

import os
from functools import lru_cache
from itertools import count
from pathlib import Path

from onnxfix import limits
from onnxfix.errors import OnnxFixError, UsageError, WriteError
from onnxfix.storage.atomic import Progress, publish
from onnxfix.storage.read import Stored, read
from onnxfix.storage.source import Piece, Range
from onnxfix.storage.splice import DataFile, splice
from onnxfix.storage.text_formats import text_format_of, to_text

_MODEL_SUFFIXES = (".onnx", ".pb", ".onnxtxt", ".onnxtext", ".textproto")


def check_destination(stored: Stored, path: Path, share_data: bool) -> None:
    if os.path.isdir(path):
        raise UsageError(f"the output {path} is a folder; name a file, or use --out-dir")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"the output {path} is not a regular file; to write nothing, use --check")
    if os.path.exists(path) and any(file.is_at(path) for file in stored.data_files):
        raise UsageError(f"the output {path} holds the input's weights; choose another name")
    if share_data and stored.data_files and not _same_folder(stored, path):
        raise UsageError("--share-data needs the output in the same folder as the input")
    folder = path.parent.resolve() if share_data and stored.data_files else None
    if folder and not all(file.path.resolve().is_relative_to(folder) for file in stored.data_files):
        raise UsageError(
            "runtimes would not follow the link to the input's data; drop --share-data"
        )


def write(
    stored: Stored,
    path: Path,
    changed: bool = True,
    share_data: bool = False,
    progress: Progress | None = None,
) -> str | None:
    """Returns the name of the data file if the weights had to move out of the model file."""
    try:
        replaces_input = stored.source.is_at(path)
        in_place = replaces_input and _same_folder(stored, path)
        if in_place and not changed and path.name == stored.source.path.name:
            return None
        # A model that replaces itself keeps its data, which other models may use too. One that
        # replaces a link does not: runtimes follow a link to data only from a link to a model.
        share_data = share_data or (in_place and not path.is_symlink())
        copies_data = bool(stored.data_files) and not share_data
        data = DataFile(_data_name(stored, path)) if copies_data else None
        if changed or data or text_format_of(path) != text_format_of(stored.source.path):
            pieces, data = _lay_out(stored, path, data)
        else:
            pieces = [Range(stored.source, 0, stored.source.size)]
        files = [(path.with_name(data.name), data.pieces)] if data else []
        publish([*files, (path, pieces)], replaces_input, progress)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror}; nothing was changed") from error
    return data.name if data and data.takes_inline else None


def _lay_out(
    stored: Stored, path: Path, data: DataFile | None
) -> tuple[list[Piece], DataFile | None]:
    serialized = stored.model.SerializeToString()
    pieces = splice(serialized, stored.weights, data)
    if sum(map(len, pieces)) > limits.PROTOBUF_BYTES:
        data = DataFile(_data_name(stored, path), takes_inline=True)
        pieces = splice(serialized, stored.weights, data)
        if sum(map(len, pieces)) > limits.PROTOBUF_BYTES:
            raise WriteError("the model exceeds protobuf's 2 GB; save its weights as raw_data")
    if name := text_format_of(path):
        pieces = [to_text(b"".join(map(bytes, pieces)), name)]
    return pieces, data


def _same_folder(stored: Stored, path: Path) -> bool:
    return path.parent.resolve() == stored.source.path.parent.resolve()


def _data_name(stored: Stored, path: Path) -> str:
    """`<name>.data`, numbered unless it is free or just the previous output's."""
    base = os.fsencode(path.name).decode(errors="replace")  # a location has to be UTF-8
    names = (f"{base}.{number}.data" if number else f"{base}.data" for number in count())
    return next(name for name in names if not _is_taken(path.with_name(name), stored, path))


def _is_taken(data: Path, stored: Stored, model: Path) -> bool:
    if not data.exists():
        return False
    if not data.is_file() or any(file.is_at(data) for file in [stored.source, *stored.data_files]):
        return True
    if not model.exists() or stored.source.is_at(model):  # so it is not the previous output's
        return True
    return any(
        data.name in _data_names(other, other.stat().st_mtime_ns)
        for other in model.parent.iterdir()
        if other.suffix.lower() in _MODEL_SUFFIXES and other.name != model.name and other.is_file()
    )


@lru_cache(maxsize=4096)
def _data_names(model: Path, _modified: int) -> set[str]:
    try:
        return {file.path.name for file in read(model).data_files}
    except OnnxFixError:
        return set()
