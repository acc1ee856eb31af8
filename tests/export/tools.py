"""Use an export as its users do: import it, or build its example and run that."""

import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

import nbpasses as nbp
from tests.support.checks import random_array

ARM_ROOT = Path("/usr/aarch64-linux-gnu")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def imported(folder):
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, (done.returncode, done.stderr)
    return done.stdout


def built(folder, target=None):
    """The example's program. It runs any export of the same name and architecture."""
    program, (library,) = folder / "example", folder.glob("lib*.so")
    if target is None or target.startswith(platform.machine().replace("_", "-")):
        output_of("cc", *STRICT, folder / "example.c", library, "-o", program)
        return [program]
    # `zig cc` would link it too, after spending 20 seconds on a C library of its own.
    zig, system = [sys.executable, "-m", "ziglang"], ARM_ROOT / "lib"
    compiler = [*zig, "cc", "-target", "aarch64-linux-gnu", "-O2", "-c"]
    output_of(*compiler, folder / "example.c", "-o", folder / "example.o")
    parts = [system / "crt1.o", folder / "example.o", library, system / "libc.so.6"]
    options = ["--dynamic-linker=/lib/ld-linux-aarch64.so.1", "--allow-shlib-undefined"]
    output_of(*zig, "ld.lld", *options, *parts, "-o", program)
    return ["qemu-aarch64", "-L", ARM_ROOT, program]


def run_example(command, folder, feeds, like):
    """The outputs, which have the types of the arrays in `like`. `feeds` are in order."""
    files = []
    for number, array in enumerate(map(np.asarray, feeds.values())):
        array.tofile(folder / f"in{number}")
        files.append(f"in{number}:{'x'.join(map(str, array.shape))}")
    results = [f"out{number}" for number in range(len(like))]
    environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
    output_of(*command, *files, *results, cwd=folder, env=environment)
    return {
        name: np.fromfile(folder / file, array.dtype).reshape(array.shape)
        for (name, array), file in zip(like.items(), results, strict=True)
    }


def assert_same_bits(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert actual[name].dtype == wanted.dtype
        np.testing.assert_array_equal(actual[name], wanted, strict=True)


def embedder(seed=0, tokens=64):
    """It has a table to index, and enough work to wake a second thread."""
    b = nbp.GraphBuilder("embedder")
    rows = b.gather(b.weight(random_array(50, 128, seed=seed)), b.input("ids", (tokens,), "int64"))
    return b.build(y=b.relu(rows @ random_array(128, 512, seed=seed)) + b.input("shift", (1,)))


def embedder_feeds(seed=0, tokens=64):
    ids = np.random.default_rng(seed).integers(50, size=tokens)
    return {"ids": ids, "shift": np.float32([seed])}
