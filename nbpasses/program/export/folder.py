"""Put an export's files in a folder: all of them or none, and over nothing of the user's.

Files are replaced by renaming, so a process that has the old ones open keeps them.
"""

import os
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbpasses.errors import FormatError
from nbpasses.program.export.sources import EXAMPLE

_SIGNATURE = b"Written by nbpasses"


def signed(name: str, source: bytes) -> bytes:
    """With a last line by which a later export knows that nobody has edited it."""
    words = _SIGNATURE + b" (%08x)." % zlib.crc32(source)
    return source + (b"# %s\n" if name.endswith(".py") else b"/* %s */\n") % words


def _is_as_written(path: Path) -> bool:
    content = path.read_bytes()
    return content == signed(path.name, content[: content.rfind(b"\n", 0, -1) + 1])


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".weights" and file.read(8) == b"nbpasses"


def _kept(folder: Path, sources: Collection[str], binaries: Collection[str]) -> set[str]:
    """An example that the user has changed stays. Any other file of theirs is in the way."""
    present = [folder / name for name in (*sources, *binaries) if os.path.lexists(folder / name)]
    files = [path for path in present if path.is_file()]
    ours = {path for path in files if (_is_as_written if path.name in sources else _is_ours)(path)}
    for path in present:
        is_replaceable = path in ours or (ours and path in files and path.name in binaries)
        if not is_replaceable and path.name != EXAMPLE:
            raise FormatError(
                f"its {path.name} is not as an export left it: move that, or choose another folder"
            )
    return {path.name for path in present if path.name == EXAMPLE and path not in ours}


@contextmanager
def replacing(folder: Path, sources: Collection[str], binaries: Collection[str]) -> Iterator[Path]:
    """Gives a folder in which to make the files of these names."""
    kept, is_new = _kept(folder, sources, binaries), not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as temporary:
            yield (drafts := Path(temporary))
            _swap(drafts, folder, [name for name in (*binaries, *sources) if name not in kept])
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
    # Python takes bytecode for current if the source has the same size and second.
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)


def _swap(drafts: Path, folder: Path, names: list[str]) -> None:
    (earlier := drafts / "earlier").mkdir()
    new = {name for name in names if not os.path.lexists(folder / name)}
    for name in names:
        with (drafts / name).open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # There is none, or the file system has no links.
            os.link(folder / name, earlier / name, follow_symlinks=False)
    try:
        for name in names:
            (drafts / name).replace(folder / name)
    except BaseException:
        for path in earlier.iterdir():
            path.replace(folder / path.name)
        for name in new:
            (folder / name).unlink(missing_ok=True)
        raise
