"""Gathers and scatters: their errors, their dtypes and their memory."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of
from tests.support.checks import assert_runs_right, random_array

READERS = {
    "gather_nd": lambda b, x, i: b.gather_nd(x, i),
    "scatter_nd": lambda b, x, i: b.scatter_nd(x, i, np.ones((3, 7), x.dtype)),
    "put_along_axis": lambda b, x, i: b.put_along_axis(
        x, i.reshape(3, 2, 1), np.ones((3, 2, 1), x.dtype), axis=1
    ),
}


def indexing(op, dtype):
    b = nbp.GraphBuilder()
    return b.build(y=READERS[op](b, b.input("x", (9, 5, 7), dtype), b.input("i", (3, 2), "int64")))


@pytest.mark.parametrize("bad", [5, -6, 2**62])
@pytest.mark.parametrize("op", READERS)
def test_an_index_out_of_range_is_refused_and_the_model_stays_usable(op, bad):
    graph, x = indexing(op, "float32"), random_array(9, 5, 7)
    model, good = nbp.compile(graph), {"x": x, "i": [[4, -5], [0, 4], [-1, 2]]}
    with pytest.raises(nbp.Error, match=f"{op}.*index {bad}, but `x` has 5 entries along axis 1"):
        model.run({"x": x, "i": [[0, 0], [1, bad], [2, 2]]})
    np.testing.assert_array_equal(model.run(good)["y"], nbp.interpret(graph, good)["y"])


@pytest.mark.parametrize("dtype", ["bool", "int64"])
@pytest.mark.parametrize("op", READERS)
def test_any_dtype_is_moved(op, dtype):
    x = (2 * random_array(9, 5, 7)).astype(int).astype(dtype)
    feeds = {"x": x, "i": np.array([[4, -5], [0, 4], [-1, 2]])}
    assert "reference" not in kernels_of(assert_runs_right(indexing(op, dtype), feeds, 0).plan)


def test_a_chain_of_scatters_works_in_one_buffer():
    b = nbp.GraphBuilder()
    y = b.tanh(x := b.input("x", (64, 256)))
    for row in range(4):
        y = b.scatter_nd(y, np.array([[row]]), x[-row - 1][None])
    model = assert_runs_right(b.build(y=b.sum(y, axes=(0,))), {"x": random_array(64, 256)})
    assert model.plan.arena_bytes < 1.1 * 4 * 64 * 256


@pytest.mark.parametrize("op", ["scatter_nd", "set_value"])
def test_a_tensor_may_be_assigned_a_part_of_itself(op):
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (9, 20)))
    if op == "scatter_nd":
        y = b.scatter_nd(x, np.arange(1, 9)[:, None], x[:-1])
    else:
        y = b.set_value(x, x[:-1], starts=(1,), ends=(9,), axes=(0,))
    assert_runs_right(b.build(y=b.tanh(y)), {"x": random_array(9, 20)})


def test_a_large_constant_fill_takes_no_numpy_step():
    b = nbp.GraphBuilder()
    threes = b.op("full", shape=(300, 70), value=3, dtype="int16")
    y = b.concat([threes, b.input("x", (2, 70), "int16")])
    feeds = {"x": np.ones((2, 70), np.int16)}
    assert "reference" not in kernels_of(assert_runs_right(b.build(y=y), feeds, 0, passes=[]).plan)


@pytest.mark.parametrize("shape", [(0, 0), (1, 0), (0, 1), (3, 0), (2, 0, 3)])
def test_no_indices_give_an_empty_result(shape):
    b = nbp.GraphBuilder()
    y = b.gather_nd(b.input("x", (4, 5)), b.input("i", (*shape, 2), "int64"))
    feeds = {"x": random_array(4, 5), "i": np.zeros((*shape, 2), np.int64)}
    assert nbp.compile(b.build(y=y)).run(feeds)["y"].shape == shape
