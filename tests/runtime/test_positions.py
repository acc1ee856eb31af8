"""The kernels that masks and positions are made with: none of these ops is left to NumPy."""

import numpy as np
import pytest

import nbpasses as nbp


def assert_exact_on_kernels(graph, feeds):
    model = nbp.compile(graph, passes=[], threads=2)
    assert "reference" not in [step.kernel for step in model.plan.steps]
    results = model.run(feeds, poison=True)
    for name, expected in nbp.interpret(graph, feeds).items():
        np.testing.assert_array_equal(results[name], expected, name, strict=True)


def test_ranges_and_shapes():
    b = nbp.GraphBuilder()
    x = b.input("x", (3, 37))
    sizes = b.shape(x)
    ranges = [
        b.arange(start=b.gather(sizes, np.int64(0)), end=b.gather(sizes, np.int64(1))),
        b.arange(start=2**60, end=2**60 - 50, step=-3),
        b.arange(end=1),
        b.arange(start=-2.0, end=17.0, dtype="float32"),
        b.arange(start=0.1, end=9, step=0.3, dtype="float32"),
    ]
    graph = b.build(sizes=sizes, **{f"range{i}": each for i, each in enumerate(ranges)})
    assert_exact_on_kernels(graph, {"x": np.zeros((3, 37), np.float32)})


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_triangles_hide_even_nan(dtype):
    b, array = nbp.GraphBuilder(), np.random.default_rng(0).integers(0, 3, (2, 3, 19, 37))
    array = np.where(array == 2, np.nan, array).astype(dtype)
    x = b.input("x", array.shape, dtype)
    outputs = {
        f"{op}{diagonal}": b.op(op, operand, diagonal=diagonal)
        for op in ("tril", "triu")
        for diagonal, operand in ((0, x), (5, b.transpose(x, perm=(0, 1, 3, 2))), (-40, x), (-1, x))
    }
    assert_exact_on_kernels(b.build(**outputs), {"x": array})


def test_one_hot_counts_from_the_end_and_ignores_the_rest():
    b, indices = nbp.GraphBuilder(), np.array([[0, 18, 19], [-1, -19, -20]], np.int32)
    x = b.input("x", indices.shape, "int32")
    graph = b.build(y=b.one_hot(x, depth=19), lone=b.one_hot(x[0, 1], depth=19))
    assert_exact_on_kernels(graph, {"x": indices})


@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_totals_of_integers(dtype):
    b, array = nbp.GraphBuilder(), np.random.default_rng(0).integers(-3, 3, (3, 4, 5)).astype(dtype)
    array[0], array[1, 1] = 0, 1
    x, results = b.input("x", array.shape, dtype), []
    for op in ("sum", "prod", "max", "min"):
        results += [b.op(op, x), b.op(op, x, axes=(0, 2)), b.op(op, x, axes=(1,), keepdim=True)]
    for op in ("argmax", "argmin"):
        results += [b.op(op, x), b.op(op, x, axis=1, last=True, keepdim=True)]
    for op in ("cumsum", "cumprod"):
        results += [b.op(op, x), b.op(op, x, axis=1, exclusive=True, reverse=True)]
    graph = b.build(**{f"y{index}": each for index, each in enumerate(results)})
    assert_exact_on_kernels(graph, {"x": array})
