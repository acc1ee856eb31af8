"""A per-user folder of things that are slow to fetch or make."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path


def folder(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cached folder `name`, first calling `fill` on an empty one if it is missing.

    The folder appears whole or not at all, and concurrent callers wait for one maker.
    """
    root = user_cache_path("nbpasses-benchmarks", ensure_exists=True)
    finished = root / name
    if finished.exists():
        return finished
    with FileLock(root / f"{name}.lock"):
        if not finished.exists():
            partial = root / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(finished)
    return finished
