"""The layout of Hugging Face's download cache.

A repository's files are links, `CACHE/models--OWNER--NAME/snapshots/REVISION/...`. They lead to the
repository's `blobs` folder, or on from there to `CACHE/blobs`, which all repositories share.
"""

from pathlib import Path
from typing import NamedTuple


class Snapshot(NamedTuple):
    """The folder of one revision of a repository."""

    folder: Path

    @property
    def repository_name(self) -> str:
        return self.folder.parents[1].name.rpartition("--")[2]

    @property
    def blob_folders(self) -> tuple[Path, Path]:
        return self.folder.parents[1] / "blobs", self.folder.parents[2] / "blobs"


def snapshot_of(file: Path) -> Snapshot | None:
    """None for a file outside such a cache."""
    for folder in (file.parent.resolve() / file.name).parents:
        if folder.match("models--*/snapshots/*"):
            return Snapshot(folder)
    return None
