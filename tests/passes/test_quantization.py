"""Scales are powers of two, so that every rewrite must give exactly the same numbers."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of
from tests.runtime.test_integers import integers
from tests.support.checks import (
    assert_close,
    assert_runs_right,
    labels,
    random_array,
    refusals,
    run_checked,
)

PASSES = ("quantization_pass", "constant_folding_pass")


def rounded(b, x, dtype="uint8", scale=1 / 32):
    parameters = b.weight(np.float32(scale)), b.weight(np.array(90, dtype))
    return b.dequantize(b.quantize(x, *parameters), *parameters)


def weight(b, *shape, axis=0):
    along = [size if index == axis else 1 for index, size in enumerate(shape)]
    scale = 2.0 ** (integers(np.uint8, *along) % 3 - 12.0)
    parameters = (
        integers(np.int8, *shape),
        scale.astype(np.float32),
        integers(np.int8, *along) // 16,
    )
    return b.dequantize(*map(b.weight, parameters))


def residual_network(dtype):
    b = nbp.GraphBuilder()
    x = rounded(b, b.input("x", (2, 8, "height", 9)), dtype)
    y = rounded(b, b.conv2d(x, weight(b, 8, 8, 3, 3), np.arange(8) / 8, padding=1), dtype)
    y = rounded(b, b.conv2d(y, weight(b, 8, 1, 3, 3), padding=1, groups=8), dtype)
    y = rounded(b, b.max(rounded(b, x + y, dtype, 1 / 16), axes=(2, 3)), dtype)
    return b.build(y=b.matmul(y, weight(b, 5, 8), transpose_y=True))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_products_are_of_unsigned_bytes_and_other_roundings_are_fused(dtype):
    graph, feeds = residual_network(dtype), {"x": random_array(2, 8, 12, 9)}
    counts = run_checked(graph, *PASSES, feeds=feeds, tolerance=0).graph.op_counts()
    assert [counts[op] for op in ("integer_conv2d", "integer_matmul", "conv2d")] == [2, 1, 0]
    assert [counts[op] for op in ("to_bytes", "round")] == [1, 2]
    kernels = kernels_of(assert_runs_right(graph, feeds, tolerance=0).plan)
    assert "reference" not in kernels and "depthwise" in kernels


def test_views_between_a_dequantisation_and_its_product_are_passed():
    b = nbp.GraphBuilder()
    x = b.unsqueeze(rounded(b, b.input("x", (1, 8, 20)), "int8"), axes=(3,))
    y = b.conv2d(x, b.unsqueeze(weight(b, 6, 8, 3), axes=(3,)))
    z = rounded(b, b.input("z", (4, 8))) @ b.transpose(weight(b, 6, 8), perm=(1, 0))
    counts = run_checked(b.build(y=y, z=z), *PASSES, tolerance=0).graph.op_counts()
    assert [counts[op] for op in ("integer_conv2d", "integer_matmul", "dequantize")] == [1, 1, 0]


def test_scales_along_the_sum_keep_a_product_in_floats():
    b = nbp.GraphBuilder()
    graph = b.build(y=rounded(b, b.input("x", (4, 8))) @ weight(b, 8, 8, axis=0))
    result = run_checked(graph, *PASSES, tolerance=0)
    assert "more than one scale" in refusals(result) and labels(result.graph)[-1] == "matmul"


def test_an_input_is_divided_exactly_and_not_multiplied():
    b = nbp.GraphBuilder()
    graph = b.build(y=rounded(b, b.input("x", (256,)), scale=2 / 255))
    assert_runs_right(graph, {"x": np.arange(256, dtype=np.float32) / 255}, tolerance=0)


def test_signed_inputs_and_pools_of_bytes_get_kernels():
    b = nbp.GraphBuilder()
    x = b.pool2d(b.input("x", (1, 8, 9, 9), "int8"), kernel=3, padding=1, mode="max")
    parameters = (integers(np.int8, 6, 8, 3, 3), np.int8(-5), np.int8(0))
    graph = b.build(y=b.integer_conv2d(x, *map(b.weight, parameters), padding=1), x=x)
    model = assert_runs_right(graph, {"x": integers(np.int8, 1, 8, 9, 9) | -128}, tolerance=0)
    assert "reference" not in kernels_of(model.plan)


@pytest.mark.parametrize("passes", [[], PASSES])
def test_a_quantised_network_can_be_saved_for_paddle(passes, tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, 8, 12, 9))
    parameters = b.choose_quantization(x)
    dynamic = b.build(
        y=b.conv2d(b.dequantize(b.quantize(x, *parameters), *parameters), weight(b, 4, 8, 1, 1))
    )
    feeds = {"x": random_array(2, 8, 12, 9)}
    for graph in (dynamic, residual_network("int8")):
        nbp.save(nbp.DfgPassManager(passes).run(graph).graph, tmp_path / "saved.pdmodel")
        saved = nbp.load(tmp_path / "saved.pdmodel")
        assert_close(nbp.interpret(saved, feeds), nbp.interpret(graph, feeds), 1e-6)
