"""An export from C, and through its header's functions."""

import ctypes
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.program.export.records import MAX_RANK, MESSAGE_BYTES, Status
from tests.export.tools import (
    STRICT,
    assert_same_bits,
    built,
    embedder,
    embedder_feeds,
    imported,
    output_of,
    run_example,
)
from tests.support.checks import random_array


class Library:
    """Arrays stand for their addresses."""

    def __init__(self, folder):
        self.functions, self.error = ctypes.CDLL(folder / "libnet.so"), np.zeros(MESSAGE_BYTES, "B")
        self.model, self.context = np.zeros((2, 1), np.int64)
        assert self("load", 0, self.model, self.error) == Status.OK

    def __call__(self, name, *arguments):
        words = (each.ctypes.data if np.ndim(each) else int(each) for each in arguments)
        return self.functions[f"net_{name}"](*map(ctypes.c_size_t, words))

    def start(self, arena=0, nbytes=0):
        return self("new_context", self.model[0], 1, arena, nbytes, self.context, self.error)

    def run(self, inputs, outputs):
        return self("run", self.context[0], 0, inputs, outputs, self.error)

    @property
    def message(self):
        return self.error.tobytes().partition(b"\0")[0].decode()


def tensors(*arrays):
    table = np.zeros((len(arrays), 2 + MAX_RANK), np.int64)
    for row, array in zip(table, arrays, strict=True):
        row[: 2 + array.ndim] = array.ctypes.data, array.nbytes, *array.shape
    return table


def test_the_example_builds_as_it_says_and_gives_the_notebooks_bits(model, folder, tmp_path):
    (command,) = re.findall(r"cc example\.c .*", (folder / "example.c").read_text())
    output_of(command, shell=True, cwd=folder)
    assert output_of(folder / "example", cwd=tmp_path).startswith("y: float32 [64, 512] ")
    expected = model.run(feeds := embedder_feeds(5))
    assert_same_bits(run_example(built(folder), folder, feeds, expected), expected)
    output_of("c++", "-fsyntax-only", "-x", "c++", *STRICT[1:], folder / "net.h")


def test_it_needs_only_the_c_library_and_shows_only_its_header(original):
    library = original / "libnet.so"
    assert re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "-d", library)) == ["libc.so.6"]
    symbols = output_of("nm", "--dynamic", "--format=just-symbols", "--defined-only", library)
    declared = re.findall(r"\b(net_\w+)\(", (original / "net.h").read_text())
    assert sorted(symbols.split()) == sorted(declared)
    assert "alloc" not in output_of("nm", "--dynamic", "--undefined-only", library)


def test_two_exports_link_into_one_program(folder, tmp_path):
    other = nbp.compile(embedder(seed=1, tokens=7)).export(tmp_path / "other")
    source = f'#include "{other}/other.h"\n' + (folder / "example.c").read_text()
    (folder / "both.c").write_text(source)
    renamed = ["-Dmain=other_main", "-c", other / "example.c", "-o", other / "example.o"]
    output_of("cc", *renamed)
    libraries = [other / "libother.so", folder / "libnet.so", f"-Wl,-rpath,{other}:{folder}"]
    output_of("cc", *STRICT, "both.c", other / "example.o", *libraries, "-o", "both", cwd=folder)
    alone = output_of(*built(folder), env={"LD_LIBRARY_PATH": str(folder)})
    assert output_of(folder / "both") == alone


def test_the_weights_are_mapped_shared_and_read_only(folder):
    library = Library(folder)

    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[1] for line in lines if line.endswith(str(folder / "net.weights"))]

    assert set(mappings()) == {"r--s"}
    library("unload", library.model[0])
    assert not mappings()


def test_the_caller_may_supply_the_arena(model, folder):
    library, feeds, y = Library(folder), embedder_feeds(), np.empty((64, 512), np.float32)
    nbytes = library("arena_bytes")
    assert 0 <= nbytes - model.plan.arena_bytes < 200
    memory = np.full(nbytes + 200, 0xFF, np.uint8)
    arena = memory[101 : 101 + nbytes]
    assert library.start(arena, nbytes - 1) == Status.BAD_ARGUMENT
    assert f"must have {nbytes}" in library.message
    assert library.start(arena, nbytes) == Status.OK
    assert library.run(tensors(*feeds.values()), tensors(y)) == Status.OK
    assert_same_bits({"y": y}, model.run(feeds))
    assert (arena != 0xFF).any() and (memory != 0xFF).sum() == (arena != 0xFF).sum()
    inside = arena[-arena.ctypes.data % 64 :][:4].view(np.float32)
    assert library.run(tensors(feeds["ids"], inside), tensors(y)) == Status.BAD_ARGUMENT
    assert library.message == "the input `shift` overlaps the arena"


def test_bad_arguments_give_a_status_and_a_message(folder):
    library, feeds, y = Library(folder), embedder_feeds(), np.empty((64, 512), np.float32)
    inputs, outputs = tensors(*feeds.values()), tensors(y)

    def refused(*arguments):
        assert library.run(*arguments) == Status.BAD_ARGUMENT
        return library.message

    def changed(table, word, value):
        table = table.copy()
        table[0, word] = value
        return table

    assert refused(inputs, outputs) == "the context is NULL"
    assert library("new_context", 0, 1, 0, 0, library.context, 0) == Status.BAD_ARGUMENT
    assert library("load", 0, 0, 0) == Status.BAD_ARGUMENT
    library("free_context", 0), library("unload", 0)
    library.start()
    assert "are NULL" in refused(0, outputs) and "are NULL" in refused(inputs, 0)
    assert refused(changed(inputs, 0, 0), outputs) == "the data of the input `ids` is NULL"
    assert "not aligned for int64" in refused(changed(inputs, 0, inputs[0, 0] + 4), outputs)
    assert "has 8 bytes, and its shape takes 512" in refused(changed(inputs, 1, 8), outputs)
    assert "output `y` has 8 bytes" in refused(inputs, changed(outputs, 1, 8))
    assert "overlaps the input `shift`" in refused(tensors(feeds["ids"], y[63, -1:]), outputs)
    assert library.run(inputs, outputs) == Status.OK


def test_a_second_caller_of_a_context_is_turned_away(tmp_path):
    """The first loops until the test clears its input."""
    b = nbp.GraphBuilder()
    flag = b.input("flag", (1,))
    count = b.while_loop(lambda n: n * flag > 0, lambda n: n * 1.0, b.input("one", (1,)))
    nbp.compile(b.build(y=count), passes=[]).export(tmp_path / "net")
    library, (flag, one, y) = Library(tmp_path / "net"), np.ones((3, 1), np.float32)
    library.start()
    arguments = tensors(flag, one), tensors(y)

    def loop():
        while library.run(*arguments) == Status.BUSY:
            pass

    (first := threading.Thread(target=loop, daemon=True)).start()
    while library("output_shapes", library.context[0], 0, *arguments, 0) != Status.BUSY:
        pass
    flag[0] = 0
    first.join()
    assert library.run(*arguments) == Status.OK


@pytest.mark.parametrize(
    ("cpu", "lacks"), [("Nehalem", "fma"), ("Haswell,-xsave", "avx"), ("Haswell", None)]
)
def test_a_cpu_that_is_too_old_is_refused(model, tmp_path, cpu, lacks):
    folder = model.export(tmp_path / "net", "x86-64-v3")
    command, environment = ["qemu-x86_64", "-cpu", cpu, *built(folder)], {"LD_LIBRARY_PATH": folder}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == bool(lacks)
    assert f"this CPU lacks {lacks}:" in done.stderr if lacks else "[64, 512]" in done.stdout


NAMES = ['*/ "; %s%n\n#error\\', "a.b", "a/b", "A_B_1", "é${name}", "", "'''"]


@pytest.mark.parametrize(("name", "prefix"), [("2 nets*.v4", "model_2_nets_v4"), ("模型", "model")])
def test_any_name_is_safe(tmp_path, name, prefix):
    b = nbp.GraphBuilder(NAMES[0])
    inputs = [b.input(each, (3,)) for each in NAMES if each]
    model = nbp.compile(b.build(**{f"{x.value.name}!": x + 1 for x in inputs}))
    folder = model.export(tmp_path / name)
    assert (folder / f"{prefix}.h").is_file()
    feeds = {each: random_array(3, seed=len(each)) for each in NAMES if each}
    expected, net = model.run(feeds), imported(folder)
    assert_same_bits(net.run(feeds), expected)
    assert_same_bits(run_example(built(folder), folder, feeds, expected), expected)
    with pytest.raises(net.Error, match=re.escape(f"`{NAMES[0]}` has size 2")):
        net.run(feeds | {NAMES[0]: random_array(2)})
