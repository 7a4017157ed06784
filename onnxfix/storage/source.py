"""Files that we read from, and ranges of bytes in them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnxfix.errors import ModelError


@dataclass(frozen=True)
class Source:
    """A file as it was when we first saw it. It is opened anew for each use."""

    path: Path
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(self.status, path.stat())

    def open(self) -> BinaryIO:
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


Piece = bytes | Range
