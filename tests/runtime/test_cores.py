"""The default number of threads keeps to the CPU quotas of the process's control groups."""

import os

import pytest

import nbpasses as nbp
from nbpasses.runtime import cores


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100\n"}


LAYOUTS = {
    "no control groups": (None, {}, 8),
    "no quota": ("0::/", {"cpu.max": "max 100\n"}, 8),
    "a fraction": ("0::/", {"cpu.max": "250 100\n"}, 3),
    "under one core": ("0::/", {"cpu.max": "10 100\n"}, 1),
    "more than there are": ("0::/", {"cpu.max": "6400 100\n"}, 8),
    "a service": ("0::/a/b", {"a/b/cpu.max": "200 100\n"}, 2),
    "a tighter parent": ("0::/a/b", {"a/b/cpu.max": "500 100\n", "a/cpu.max": "300 100\n"}, 3),
    "a sibling": ("0::/a/b", {"a/c/cpu.max": "100 100\n"}, 8),
    "version 1": ("2:cpuset:/c\n1:cpu:/a/b\n0::/", version_1("cpu/a", 400), 4),
    "version 1, no quota": ("1:cpu:/", version_1("cpu", -1), 8),
    "version 1, mounted at its group": ("1:cpu,cpuacct:/a/b", version_1("cpu,cpuacct", 200), 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_default_threads(layout, tmp_path, monkeypatch):
    groups, files, threads = LAYOUTS[layout]
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_MOUNT", tmp_path)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert nbp.compile(nbp.zoo.teaching("side")).threads == threads
