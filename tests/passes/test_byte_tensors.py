"""Between its products, a quantised network stays in bytes. Scales are powers of two."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import banded_plan, kernels_of
from tests.passes.test_quantization import PASSES, weight
from tests.support.checks import assert_close, assert_runs_right, labels, random_array, run_checked

FUSED = (*PASSES, "identity_pass", "simplify_layout_pass", "fuse_elementwise_pass")


def rounded(b, x, scale=1 / 32, zero=91, dtype="uint8"):
    zero = np.array(zero + np.iinfo(dtype).min, dtype)
    parameters = b.weight(np.float32(scale)), b.weight(zero)
    return b.dequantize(b.quantize(x, *parameters), *parameters)


def mobile_block(dtype="uint8", height=12, width=10):
    """Its activations are spelled out, with a rounding after each op, as quantisers leave them."""
    b = nbp.GraphBuilder()

    def q(x, *grid):
        return rounded(b, x, *grid, dtype=dtype)

    x = q(b.input("x", (1, 8, height, width)))
    y = q(b.conv2d(x, weight(b, 20, 8, 1, 1), np.arange(20) / 8 - 1))
    y = q(y * q(b.sigmoid(y), 1 / 256, 0), 1 / 64, 20)
    y = q(b.pad(y, pads=(0, 0, 0, 0, 0, 0, 1, 1)), 1 / 64, 20)
    y = q(b.relu6(b.conv2d(y, weight(b, 20, 1, 3, 3), stride=2, groups=20)), 1 / 128, 3)
    y = q(y * q(b.max(y, axes=(3,), keepdim=True)), 1 / 256, 0)
    y = q(b.interpolate(y, scale=(2.0, 2.0)), 1 / 256, 0)
    y = q(x + q(b.conv2d(y, weight(b, 8, 20, 1, 1)), 1 / 256), 1 / 16)
    return b.build(y=b.conv2d(q(b.concat([y, x], axis=1), 1 / 16), weight(b, 5, 16, 1, 1)))


FEEDS = {"x": random_array(1, 8, 12, 10)}


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_layers_read_and_write_bytes(dtype):
    graph = mobile_block(dtype)
    passed = run_checked(graph, *FUSED, feeds=FEEDS, tolerance=0).graph
    counts = passed.op_counts()
    assert [counts[op] for op in ("look_up", "sigmoid", "pad", "conv2d")] == [2, 0, 0, 0]
    movers = ("integer_conv2d", "interpolate", "concat")
    assert all(node.output.dtype == np.uint8 for node in passed.nodes[:-1] if node.op in movers)
    assert len(np.unique(nbp.interpret(graph, FEEDS)["y"])) > 100
    kernels = kernels_of(assert_runs_right(graph, FEEDS, tolerance=0).plan)
    assert {"depthwise", "look_up", "resize"} <= set(kernels) and "reference" not in kernels
    banded = nbp.Model.from_plan(banded_plan(graph, 2, 3))
    assert_close(banded.run(FEEDS, poison=True), nbp.interpret(graph, FEEDS), 0)


def test_a_wide_image_of_bytes_is_turned():
    result = run_checked(mobile_block(height=8, width=96), *FUSED, "turn_images_pass", tolerance=0)
    first = next(node for node in result.graph.nodes if node.op == "integer_conv2d")
    assert first.output.dims == (1, 20, 96, 8)


@pytest.mark.parametrize("suffix", ["onnx", "pdmodel"])
def test_tables_and_stored_bytes_can_be_saved(suffix, tmp_path):
    graph = mobile_block()
    nbp.save(nbp.DfgPassManager(FUSED).run(graph).graph, tmp_path / f"saved.{suffix}")
    saved = nbp.load(tmp_path / f"saved.{suffix}")
    assert_close(nbp.interpret(saved, FEEDS), nbp.interpret(graph, FEEDS), 1e-6)


def test_a_product_takes_in_its_batch_norm():
    b = nbp.GraphBuilder()
    y = b.conv2d(rounded(b, b.input("x", (1, 8, 5, 5))), weight(b, 6, 8, 1, 1), np.arange(6) / 8)
    statistics = [np.arange(6) - 2.5, np.arange(6) / 4, np.arange(6) / -2, 4.0 ** np.arange(6) - 1]
    y = b.batch_norm(y, *map(np.float32, statistics), epsilon=1.0)
    passed = run_checked(b.build(y=b.relu(y)), *FUSED, tolerance=1e-6).graph
    assert labels(passed)[-1] == "integer_conv2d+multiply+add+relu"


@pytest.mark.parametrize(("largest", "op"), [(127, "integer_conv2d"), (128, "conv2d")])
def test_codes_that_paddle_holds_in_floats_are_multiplied_as_bytes(largest, op):
    b = nbp.GraphBuilder()

    def codes(x):
        x = b.maximum(b.assign(x), b.weight(np.float32(-127 / 64)))
        return b.quantize(x, b.weight(np.float32(1 / 64)), b.weight(np.int8(0)))

    filters = np.linspace(-largest, largest, 48).round().reshape(6, 8, 1, 1)
    y = b.conv2d(b.cast(codes(b.input("x", (1, 8, 9, 9))), dtype="float32"), np.float32(filters))
    y = codes(y * np.float32(2.0 ** -np.arange(6)).reshape(6, 1, 1) * 2**-12)
    found = labels(run_checked(b.build(y=y), *FUSED, tolerance=0).graph)
    assert [label.split("+")[0] for label in found if "conv" in label] == [op]
    assert not any("maximum" in label for label in found)


@pytest.mark.parametrize("filler", [0.0, 0.5])
def test_only_padding_with_zeros_joins_a_convolution(filler):
    b = nbp.GraphBuilder()
    x = rounded(b, b.input("x", (1, 8, 5, 5)))
    x = rounded(b, b.pad(x, pads=(0, 0, 1, 2, 0, 0, 0, 1), value=filler))
    graph = b.build(y=b.conv2d(x, weight(b, 6, 8, 3, 3)))
    assert run_checked(graph, *FUSED, tolerance=0).graph.op_counts()["pad"] == bool(filler)


NO_TABLES = {
    "two tensors": lambda b, x: x + rounded(b, b.input("z", (3, 4))),
    "a number for each channel": lambda b, x: x * np.float32([1, 2, 3, 4]),
    "a number with more axes": lambda b, x: x * np.full((1, 1, 1), 2, np.float32),
    "a number from the caller": lambda b, x: x * b.input("z", ()),
}


@pytest.mark.parametrize("name", NO_TABLES)
def test_a_table_is_a_function_of_one_byte(name):
    b = nbp.GraphBuilder()
    graph = b.build(y=rounded(b, NO_TABLES[name](b, rounded(b, b.input("x", (3, 4))))))
    assert "look_up" not in labels(run_checked(graph, *PASSES, tolerance=0).graph)
