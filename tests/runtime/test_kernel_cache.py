"""The kernel cache is used when it is whole and current, and rebuilt when it is not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbpasses as nbp

RUN = """
import nbpasses as nbp
from nbpasses.program import native
compile_, count = native.object_code, []
native.object_code = lambda text: count.append(1) or compile_(text)
b = nbp.GraphBuilder()
model = nbp.compile(b.build(y=b.input("x", (2, 2)).T), threads=1)
assert model.run({"x": [[1.0, 2.0], [3.0, 4.0]]})["y"].tolist() == [[1, 3], [2, 4]]
print(len(count))
"""


def compilations(cache, folder=None, **variables):
    """How many kernels a new process compiles."""
    environment = os.environ | {"NBPASSES_CACHE_DIR": str(cache)} | variables
    return int(subprocess.check_output([sys.executable, "-c", RUN], cwd=folder, env=environment))


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    assert compilations(cache) == 2
    return cache


DAMAGE = {
    "emptied": lambda own, other: b"",
    "cut": lambda own, other: own[: len(own) // 2],
    "zeroed": lambda own, other: own[:200] + bytes(512) + own[712:],
    "swapped": lambda own, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(warm, damage):
    first, second = sorted(warm.rglob("*.bin"))
    good = first.read_bytes()
    first.write_bytes(DAMAGE[damage](good, second.read_bytes()))
    assert compilations(warm) == 1
    assert first.read_bytes() == good


def test_only_kernels_whose_code_has_changed_are_compiled_again(tmp_path):
    package, cache = tmp_path / "nbpasses", tmp_path / "cache"
    shutil.copytree(Path(nbp.__file__).parent, package)
    assert [compilations(cache, tmp_path) for _ in range(2)] == [2, 0]
    waiting = package / "program/waiting.py"
    with (package / "units.py").open("a") as file:
        file.write("SPINS = 400\n")
    with waiting.open("a") as file:
        file.write("from nbpasses.units import SPINS\n")
    assert compilations(cache, tmp_path) == 0
    with (package / "units.py").open("a") as file:
        file.write("SPINS = 401\n")
    assert compilations(cache, tmp_path) == 1


def test_each_processor_has_its_own_kernels(warm, tmp_path):
    shutil.copytree(warm, tmp_path, dirs_exist_ok=True)
    assert compilations(tmp_path, NBPASSES_CPU_NAME="generic") == 2
    assert compilations(tmp_path) == 0


def test_a_model_runs_where_nothing_can_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file") == 2
