"""Kernels' machine code on disk. A file is checked before it is used, and replaced if damaged."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numpy as np
import platformdirs

from nbpasses.kernels.emit.target import TARGET

_PACKAGE = Path(__file__).parents[1]
_DIGEST_BYTES = hashlib.sha256().digest_size


def root() -> Path:
    return Path(os.environ.get("NBPASSES_CACHE_DIR") or platformdirs.user_cache_dir("nbpasses"))


def digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _digest_of_sources() -> bytes:
    """Any module may hold a constant that a kernel builds in, and NumPy works some out."""
    total = hashlib.sha256(np.__version__.encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        total.update(path.read_bytes())
    return total.digest()


SOURCES = _digest_of_sources()


class Entry(NamedTuple):
    """While `sources` is current, the code is used as it is; else only if `llvm_ir` still is."""

    sources: bytes
    llvm_ir: bytes
    code: bytes


class CacheFile:
    """One kernel, for one processor and one installation of the package."""

    def __init__(self, name: str) -> None:
        folder = digest(str(_PACKAGE), llvmlite.__version__, TARGET.processor).hex()[:16]
        self._path = Path(root(), "kernels", folder, f"{name}.bin")

    def read(self) -> Entry | None:
        try:
            data = self._path.read_bytes()
        except OSError:
            return None
        checksum, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
        if checksum != self._checksum(body):
            return None
        size = _DIGEST_BYTES
        return Entry(body[:size], body[size : 2 * size], body[2 * size :])

    def write(self, entry: Entry) -> None:
        """Other processes see the old file or the new. Where none can be written, none is."""
        body, draft = b"".join(entry), self._path.with_suffix(f".{uuid.uuid4().hex}.new")
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(self._checksum(body) + body)
                draft.replace(self._path)
            finally:
                draft.unlink(missing_ok=True)

    def _checksum(self, body: bytes) -> bytes:
        """It covers the file's place too, so another kernel's code is never taken for this one."""
        place = f"{self._path.parent.name}/{self._path.name}".encode()
        return hashlib.sha256(place + body).digest()
