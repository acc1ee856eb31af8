"""How many cores the process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """A container or a service sees all of its host's cores, but may get the time of only a few."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *_quotas()])


def _quotas() -> Iterator[int]:
    """In cores, of the process's control group and of each group above it.

    A container often has its own group mounted as the root, so the deeper folders may be absent.
    """
    for controllers, group in _own_groups():
        if not controllers:  # Version 2.
            mounts, files = [_MOUNT], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mounts = [_MOUNT / "cpu", _MOUNT / controllers]
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for folder in (mount / each for mount in mounts for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No such file, or a quota of "max".
                words = " ".join((folder / name).read_text() for name in files).split()
                quota, period = map(int, words)
                if quota > 0:  # Version 1 writes -1 for none.
                    yield math.ceil(quota / period)


def _own_groups() -> Iterator[tuple[str, PurePosixPath]]:
    try:
        lines = _OWN_GROUPS.read_text().splitlines()
    except (OSError, ValueError):
        lines = ["0::/"]
    for line in lines:
        _, controllers, group = line.split(":", 2)
        yield controllers, PurePosixPath(group.lstrip("/"))
