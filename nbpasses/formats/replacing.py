"""Write a model's files so that a failure leaves the old ones as they were."""

import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from nbpasses.errors import FormatError
from nbpasses.formats.files import PathLike, user_path


def target_path(given: PathLike) -> Path:
    path = user_path(given)
    if "\0" in str(path):
        raise FormatError(f"cannot write {str(path)!r}: a path cannot hold a null character")
    return path


def write_together(contents: Mapping[Path, Iterable[bytes | memoryview]]) -> None:
    """Each file is written beside its target; then they are renamed, or all put back."""
    token = uuid.uuid4().hex[:12]
    with ExitStack() as leftovers:

        def spare(path: Path, role: str) -> Path:
            other = path.with_name(f".{token}{path.suffix}.{role}")
            leftovers.callback(other.unlink, missing_ok=True)
            return other

        drafts = {}
        for path, pieces in contents.items():
            if path.exists() and not path.is_file():
                raise FormatError(f"{path.name} exists, and is not a regular file")
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = spare(path, "new")
            with drafts[path].open("xb") as file:
                if path.exists():
                    shutil.copymode(path, drafts[path])
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
        _swap(drafts, token)


def _swap(drafts: Mapping[Path, Path], token: str) -> None:
    # The old files all leave first: a crash may leave a file missing, but never a mixed pair.
    moves = [
        (path, path.with_name(f".{token}{path.suffix}.old"))
        for path in reversed(list(drafts))
        if os.path.lexists(path)
    ]
    backups = [backup for _, backup in moves]
    moves += [(draft, path) for path, draft in drafts.items()]
    with ExitStack() as undo:
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
    for backup in backups:
        backup.unlink()
