import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import labels, random_array, refusals, run_checked

W = random_array(4, 2, 3, 3)
PADS = (0, 0, 1, 2, 0, 0, 0, 1)


def pooled(b, x):
    return b.adaptive_pool2d(x)


def mixed(x):
    return (x.transpose(0, 1, 3, 2) @ random_array(4, 3) + random_array(3)).transpose(0, 1, 3, 2)


ARITHMETIC = {
    "a scalar chain": (lambda b, x: (3.0 - x * 5.0 / 3.0) / 4.0, "scale"),
    "two biases": (lambda b, x: 1.0 - x + 1e-8, "scale scale"),
    "a square": (lambda b, x: x**2.0 + x * x, "square square add"),
    "a cube": (lambda b, x: x**3.0, "square multiply"),
    "a root": (lambda b, x: b.abs(x) ** 0.5, "abs sqrt"),
    "a gate": (lambda b, x: x + pooled(b, x) * x, "adaptive_pool2d scale multiply"),
    "a gate as large as x": (lambda b, x: x + b.tanh(x) * x, "tanh multiply add"),
    "a number over x": (lambda b, x: 2.0 / x, "divide"),
    "a fourth power": (lambda b, x: x**4.0, "pow"),
    "rounding by a large sum": (lambda b, x: x + 12582912.0 - 12582912.0, "scale scale"),
    "integers": (lambda b, x: b.divide(b.cast(x, dtype="int32"), 2), "cast divide"),
}
LAYOUT = {
    "reshapes": (lambda b, x: b.unsqueeze(b.flatten(x), axes=(0,)), "reshape"),
    "there and back": (lambda b, x: b.relu(b.reshape(b.flatten(x), shape=x.shape)), "relu"),
    "transposes": (
        lambda b, x: b.transpose(b.transpose(x, perm=(0, 2, 3, 1)), perm=(0, 2, 1, 3)),
        "transpose",
    ),
    "transposes that cancel": (
        lambda b, x: b.transpose(b.transpose(x, perm=(0, 2, 3, 1)), perm=(0, 3, 1, 2)),
        "assign",
    ),
    "zero padding": (lambda b, x: b.conv2d(b.pad(x, pads=PADS), W, padding=1, stride=2), "conv2d"),
    "other padding": (lambda b, x: b.conv2d(b.pad(x, pads=PADS, value=1), W), "pad conv2d"),
    "mirror padding": (lambda b, x: b.conv2d(b.pad(x, pads=PADS, mode="reflect"), W), "pad conv2d"),
    "padding twice": (
        lambda b, x: b.conv2d(b.pad(x, pads=PADS), W, auto_pad="same_upper"),
        "pad conv2d",
    ),
    "a late broadcast": (
        lambda b, x: x + b.tanh(b.expand(pooled(b, x), shape=x.shape)),
        "adaptive_pool2d tanh add",
    ),
    "a filled operand": (lambda b, x: x * b.full(shape=(3, 2, 4, 5), value=2), "multiply expand"),
    "a tile of one row": (lambda b, x: b.tile(x[:, :, :1], repeats=(3, 1, 4, 1)), "slice expand"),
    "a tile of all rows": (lambda b, x: b.tile(x, repeats=(1, 1, 2, 1)), "tile"),
    "tokens mixed": (lambda b, x: mixed(b.layer_norm(x)), "layer_norm matmul unsqueeze add"),
    "an image's channels mixed": (
        lambda b, x: mixed(b.flatten(b.conv2d(x, W, padding=1), start=2)[:, None]),
        "conv2d reshape transpose matmul add transpose",
    ),
    "a global mean": (lambda b, x: b.mean(x, axes=(-1, 2), keepdim=True), "adaptive_pool2d"),
    "a flat mean": (lambda b, x: b.mean(x, axes=(2, 3)), "adaptive_pool2d squeeze"),
    "a global pool": (lambda b, x: b.pool2d(x, kernel=(4, 5)), "adaptive_pool2d"),
    "a mean of rows": (lambda b, x: b.mean(x, axes=(3,), keepdim=True), "mean"),
}


@pytest.mark.parametrize("name", ARITHMETIC | LAYOUT)
def test_rules_and_their_limits(name):
    write, ops = (ARITHMETIC | LAYOUT)[name]
    b = nbp.GraphBuilder()
    graph = b.build(y=write(b, b.input("x", (1, 2, 4, 5))))
    result = run_checked(graph, "simplify_layout_pass" if name in LAYOUT else "simplify_pass")
    assert labels(result.graph) == ops.split()
    assert result.changed == (labels(graph) != ops.split())


def test_a_division_that_is_rounded_afterwards_stays_exact():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.floor(b.reshape(b.input("x", (1,)) / 41.0, shape=(1, 1))))
    assert np.float32(41) * np.float32(1 / 41) < 1
    result = run_checked(graph, "simplify_pass", feeds={"x": np.float32([41])})
    assert "its last digit may matter" in refusals(result)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_negated_zero_keeps_its_sign(dtype):
    b, x = nbp.GraphBuilder(), np.array([0.0, -0.0, 2.0], dtype)
    graph = b.build(y=b.input("x", (3,), dtype) * -2.0)
    simplified = run_checked(graph, "simplify_pass").graph
    assert labels(simplified) == ["scale"]
    for outputs in (nbp.interpret(simplified, {"x": x}), nbp.compile(graph).run({"x": x})):
        assert np.signbit(outputs["y"]).tolist() == [True, False, True]
