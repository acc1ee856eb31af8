"""The kernels for other vector units. The CPU is fixed at import, so each needs a process."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


def python(*arguments, **settings):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NBPASSES_CPU")}
    environment |= {f"NBPASSES_CPU_{key.upper()}": value for key, value in settings.items()}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


@on_x86
@pytest.mark.parametrize(
    ("settings", "lanes"),
    [({"name": "haswell", "features": "+avx2,+fma"}, 8), ({"name": "generic"}, 4)],
)
def test_the_kernels_are_right_with_narrower_vectors(settings, lanes):
    assert python("-m", "tests.runtime.other_cpus", "run", **settings) == f"{lanes} lanes"


def test_the_kernels_compile_for_neon():
    assert {"fadd", "fmul", "fdiv"} <= {*python("-m", "tests.runtime.other_cpus", "neon").split()}
