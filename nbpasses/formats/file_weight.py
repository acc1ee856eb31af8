"""Weights that stay in their file until they are asked for.

The file is held open, so it may be deleted or replaced by a rename. It is not mapped, since a
mapped file that is rewritten changes the numbers or ends the process.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nbpasses.errors import FormatError
from nbpasses.formats.files import blaming
from nbpasses.ir import Array, ArrayWeight, DType, Weight
from nbpasses.tuning.runtime import MAX_OPEN_FILES, SMALL_FILE_BYTES


class OpenFile:
    """The bytes that a file had when it was opened. Threads and forked processes may share it."""

    _holders: ClassVar["weakref.WeakSet[OpenFile]"] = weakref.WeakSet()

    def __init__(self, path: Path) -> None:
        self.path = path
        self._copy: bytes | None = None
        self._lock = threading.Lock()
        with blaming(path):
            if not path.is_file():
                raise FormatError("it is not a regular file" if path.exists() else "no such file")
            self._file = path.open("rb", buffering=0)
            close = weakref.finalize(self, self._file.close)
            self._stamp = self._current_stamp()
            self.size = self._stamp[0]
            if self.size > SMALL_FILE_BYTES and len(self._holders) < MAX_OPEN_FILES:
                self._holders.add(self)
            else:
                self._copy = self._file.readall()
                self.size = len(self._copy)
                close()

    def check_holds(self, offset: int, count: int) -> None:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise FormatError(
                f"cannot read {self.path}: it is cut short, at {self.size:,} bytes where "
                f"{offset + count:,} are needed: download or export it again"
            )

    def read(self, offset: int, count: int) -> Array:
        """`count` bytes, as uint8."""
        self.check_holds(offset, count)
        if self._copy is not None:
            return np.frombuffer(self._copy, np.uint8, count, offset).copy()
        data, done = np.empty(count, np.uint8), 0
        with blaming(self.path):
            while done < count and (got := self._read_into(data.data[done:], offset + done)):
                done += got
            if done < count or self._current_stamp() != self._stamp:
                raise FormatError("it has been rewritten since the model was loaded: load it again")
        return data

    def _read_into(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):  # Forked processes share one file position, so leave it alone.
            return os.preadv(self._file.fileno(), [buffer[: 2**30]], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


class FileWeight(Weight):
    """Little-endian, row-major elements at `offset`. It pickles by value."""

    def __init__(self, file: OpenFile, offset: int, dtype: DType, shape: Sequence[int]) -> None:
        super().__init__(dtype, shape)
        file.check_holds(offset, self.nbytes)
        self._file, self._offset = file, offset

    def array(self) -> Array:
        return self._read(0, self.nbytes).reshape(self.shape)

    def pieces(self, nbytes: int) -> Iterator[Array]:
        for start in range(0, self.nbytes, nbytes):
            yield self._read(start, min(nbytes, self.nbytes - start))

    def _read(self, start: int, count: int) -> Array:
        data = self._file.read(self._offset + start, count)
        if self.dtype.kind == "b":  # Compiled code takes a bool to be exactly 0 or 1.
            data = data != 0
        return data.view(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayWeight, (self.array(),)
