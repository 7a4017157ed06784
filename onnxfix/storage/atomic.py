"""Put files in place whole or not at all."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from onnxfix.storage.source import Piece, Range

Progress = Callable[[int, int], None]  # (bytes done, bytes in all)
Stamp = tuple[int, int] | None  # tells one file at a path from the next; None if there is none
_KERNEL_STEP, _PLAIN_STEP = 64 << 20, 1 << 20


class OutdatedError(Exception):
    """A path no longer holds what it held when it was chosen."""


def stamp(path: Path) -> Stamp:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns


def publish(
    files: Sequence[tuple[Path, Sequence[Piece]]],
    sync: bool,
    progress: Progress | None = None,
    expected: Mapping[Path, Stamp] | None = None,
) -> None:
    """Write the files, of which the last is the model and any other goes beside it."""
    total, done = sum(len(piece) for _, pieces in files for piece in pieces), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    model = files[-1][0]
    new = {path: _hidden_name(path, "tmp") for path, _ in files}
    with ExitStack() as undo:
        for folder in reversed(model.parents):
            if not folder.exists():
                undo.callback(_quietly, os.rmdir, folder)
                folder.mkdir(exist_ok=True)
        for path, pieces in files:
            undo.callback(_quietly, os.unlink, new[path])
            _fill(new[path], pieces, path if path.is_file() else model, sync, advance)
        with _locked(model.parent):
            if any(stamp(path) != held for path, held in (expected or {}).items()):
                raise OutdatedError
            _rename(new, model)
        undo.pop_all()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Runs take turns to rename, or one's model could end up beside the other's data."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):  # Windows and some file systems have no such lock
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a fork may share it
        yield


def _rename(new: dict[Path, Path], model: Path) -> None:
    """Two files cannot be renamed in one step.

    So where old data is replaced, the old model first steps aside: a kill in between leaves no
    model, rather than one that reads the wrong data.
    """
    old: dict[Path, Path] = {}
    if any(os.path.lexists(path) for path in new if path != model):
        old = {path: _hidden_name(path, "old") for path in reversed(new) if os.path.lexists(path)}
    renaming = False
    try:
        for path, aside in old.items():
            os.replace(path, aside)
        renaming = True
        for path, temporary in new.items():
            os.replace(temporary, path)
    finally:
        # Ctrl-C can come between a rename and the next line, so the folder says what happened.
        if renaming and not new[model].exists():
            for aside in old.values():
                _quietly(os.unlink, aside)
        else:
            _roll_back(new, old)


def _roll_back(new: dict[Path, Path], old: dict[Path, Path]) -> None:
    for path, temporary in new.items():
        if not temporary.exists():
            path.unlink()
        if path in old and os.path.lexists(old[path]):
            os.replace(old[path], path)


def _hidden_name(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.{suffix}")


def _quietly(remove: Callable[[Path], None], path: Path) -> None:
    with suppress(OSError):
        remove(path)


def _fill(
    path: Path, pieces: Sequence[Piece], like: Path, sync: bool, advance: Callable[[int], None]
) -> None:
    with path.open("xb") as out:
        if like.is_file():
            status = like.stat()
            with suppress(AttributeError, OSError):  # only root may, and not on Windows
                os.chown(path, status.st_uid, status.st_gid)
            with suppress(PermissionError):  # some file systems have no permissions
                path.chmod(stat.S_IMODE(status.st_mode))
        _write(pieces, out, advance)
        if sync:
            out.flush()
            os.fsync(out.fileno())


def _write(pieces: Sequence[Piece], out: BinaryIO, advance: Callable[[int], None]) -> None:
    with ExitStack() as opened:  # one source is open at a time
        source, file = None, out
        for piece in pieces:
            if not isinstance(piece, Range):
                advance(out.write(bytes(piece)))
                continue
            if piece.source is not source:
                opened.close()
                source, file = piece.source, opened.enter_context(piece.source.open())
            _copy(piece, file, out, advance)


def _copy(data: Range, file: BinaryIO, out: BinaryIO, advance: Callable[[int], None]) -> None:
    out.flush()
    offset, end = data.offset, data.offset + data.length
    while offset < end:
        count = 0
        # Only Linux has this call, and not between all file systems. A full disk fails again below.
        with suppress(AttributeError, OSError):
            step = min(_KERNEL_STEP, end - offset)
            count = os.copy_file_range(file.fileno(), out.fileno(), step, offset)
        if not count:
            file.seek(offset)
            count = out.write(file.read(min(_PLAIN_STEP, end - offset)))
            out.flush()
        if not count:
            raise data.source.changed()
        offset += count
        advance(count)
