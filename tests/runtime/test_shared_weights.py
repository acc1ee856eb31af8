"""Equal weights are held once, and of a large table only the rows in use are resident."""

import sys

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.file_weight import FileWeight, OpenFile
from nbpasses.program.constants import shared
from tests.runtime.test_model import status_bytes
from tests.support.checks import assert_close, random_array

ROWS, WIDTH = 16_000, 256
IDS = {"ids": np.array([[0, 7, 9000, ROWS - 1]])}


def program_of(model):
    return model._plans.load(model._plans.first).program


def stored(path, array):
    array.tofile(path)
    return FileWeight(OpenFile(path), 0, array.dtype, array.shape)


def lookup(b, table):
    return b.gather(b.weight(table, "table"), b.input("ids", (1, 4), np.int64))


@pytest.mark.parametrize(("seeds", "copies"), [((0, 0, 0), 1), ((0, 1, 0), 2)])
def test_equal_weights_under_different_names_are_packed_into_one(seeds, copies):
    b = nbp.GraphBuilder()
    x = b.input("x", (8, 256))
    for seed in seeds:
        x = b.tanh(x @ (random_array(256, 256, seed=seed) / 16))
    graph, feeds = b.build(y=x), {"x": random_array(8, 256)}
    model = nbp.compile(graph, [], threads=1)
    assert_close(model.run(feeds), nbp.interpret(graph, feeds))
    assert program_of(model).weights_bytes // (4 * 256 * 256) == copies


def test_weights_that_differ_in_one_bit_stay_apart():
    constants, arrays = {}, [np.zeros(5000, np.float32) for _ in range(4)]
    arrays[1][3] = arrays[3][3] = -0.0
    arrays[2][4] = 1
    held = [shared(constants, key, array.view) for key, array in enumerate(arrays)]
    assert [array.tobytes() for array in held] == [array.tobytes() for array in arrays]
    assert held[3] is held[1]


@pytest.mark.parametrize("stored_twice", [False, True])
def test_a_tied_embedding_is_resident_once(tmp_path, stored_twice):
    b, table = nbp.GraphBuilder(), random_array(ROWS, WIDTH)
    weight = b.weight(stored(tmp_path / "table", table), "table")
    rows = b.gather(weight, b.input("ids", (1, 4), np.int64))
    if stored_twice:
        head = b.weight(stored(tmp_path / "head", table.T.copy()), "head")
    else:
        head = b.transpose(weight, perm=(1, 0))
    model = nbp.compile(b.build(y=rows @ head), threads=1)
    assert_close(model.run(IDS), {"y": table[IDS["ids"]] @ table.T})
    assert table.nbytes <= program_of(model).weights_bytes < 1.05 * table.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_the_rows_in_use_are_resident(tmp_path):
    b, table = nbp.GraphBuilder(), random_array(ROWS, WIDTH)
    model = nbp.compile(b.build(y=lookup(b, stored(tmp_path / "table", table))), threads=1)
    assert (program_of(model).paged_bytes, program_of(model).weights_bytes) == (table.nbytes, 0)
    before = status_bytes("VmRSS")
    for first in range(0, 1000, 250):
        model.run({"ids": np.array([[0, 4000, 8000, 12_000]]) + first})
    assert status_bytes("VmRSS") - before < table.nbytes / 6


@pytest.mark.parametrize("cache", ["writable", "a file"])
@pytest.mark.parametrize("contents", [b"", bytes(4 * ROWS * WIDTH)], ids=["cut", "rewritten"])
def test_a_change_to_the_file_does_not_reach_a_loaded_model(tmp_path, monkeypatch, contents, cache):
    b, table, path = nbp.GraphBuilder(), random_array(ROWS, WIDTH), tmp_path / "table"
    graph = b.build(y=lookup(b, stored(path, table)))
    if cache == "a file":
        monkeypatch.setenv("NBPASSES_CACHE_DIR", str(path))
    model = nbp.compile(graph, threads=1)
    assert bool(program_of(model).paged_bytes) == (cache == "writable")
    path.write_bytes(contents)
    np.testing.assert_array_equal(model.run(IDS)["y"], table[IDS["ids"]])
