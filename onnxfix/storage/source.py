"""Files that we read from, and ranges of bytes in them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from onnxfix.errors import ModelError


@dataclass(frozen=True, eq=False)
class Source:
    """A file as it was when we first saw it. It is opened anew for each use."""

    path: Path
    status: os.stat_result
    binary: bytes | None = None  # what is read instead of the file, if that is text

    @property
    def size(self) -> int:
        return self.status.st_size if self.binary is None else len(self.binary)

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(self.status, path.stat())

    def open(self) -> BinaryIO:
        if self.binary is not None:
            return BytesIO(self.binary)
        file = self.path.open("rb")
        now = os.fstat(file.fileno())
        unchanged = (now.st_size, now.st_mtime_ns) == (self.size, self.status.st_mtime_ns)
        if not (unchanged and os.path.samestat(now, self.status)):
            file.close()
            raise self.changed()
        return file

    def changed(self) -> ModelError:
        return ModelError(f"{self.path} changed while it was being read; run again")


@dataclass(frozen=True, slots=True)
class Range:
    source: Source
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __bytes__(self) -> bytes:
        with self.source.open() as file:
            file.seek(self.offset)
            return file.read(self.length)


@dataclass(frozen=True, slots=True, eq=False)
class Computed:
    """Bytes that exist only while they are written."""

    length: int
    compute: Callable[[], bytes]

    def __len__(self) -> int:
        return self.length

    def __bytes__(self) -> bytes:
        return self.compute()


Piece = bytes | Range | Computed
