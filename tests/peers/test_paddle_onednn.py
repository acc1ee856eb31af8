"""Graphs that Paddle, with oneDNN and its passes on, gets wrong if they are written plainly."""

import numpy as np
import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines
from tests.formats.onnx.models import floats

IMAGE, MATRIX = (1, 4, 8, 6), (4, 4)


def same_layer_twice(b, x):
    weight = b.weight(floats(4, 16))
    return [x @ weight + floats(16, seed=seed) for seed in (0, 1)]


def shared_norm(b, x):
    normal = b.batch_norm(x, *floats(3, 4), np.ones(4, np.float32))
    return [b.relu(normal) - normal]


def shared_product(b, x):
    product = x @ floats(4, 4)
    return [b.scale(product, scale=0.5) - product]


def unread_constant(b, x):
    b.full(shape=(2, 3), value=1.0, dtype="float32")
    return [b.relu(x)]


def reshaped_product(b, x):
    return [b.transpose(b.reshape(x, shape=(1, 4, -1)), perm=(0, 2, 1)) @ floats(4)]


def convolved(b, x):
    return b.conv2d(x, floats(16, 4, 1, 1))


def activated_concat(b, x):
    first = b.conv2d(x, floats(4, 4, 1, 1), floats(4))
    return [b.hardswish(b.concat(convolved(b, first), first, axis=1))]


CASES = {
    "stack of matrices": (IMAGE, lambda b, x: [convolved(b, x) @ floats(1, 16, 6, 3)]),
    "nearest by a fraction": (
        IMAGE,
        lambda b, x: [b.interpolate(convolved(b, x), scale=(1.5, 0.7), coordinates="paddle")],
    ),
    "weight in a concat": (MATRIX, lambda b, x: [b.concat(floats(4, 1), x, axis=1)]),
    "stretched product": ((4, 1, 6, 6), lambda b, x: [x @ x + floats(1, 2, 6, 6)]),
    "stretched open product": (("n", 4), lambda b, x: [x + b.matmul(x, x, transpose_y=True)]),
    "product with a vector": ((4, 4, 1), lambda b, x: [x @ floats(1) + floats(4)]),
    "one slope": (MATRIX, lambda b, x: [b.prelu(x @ x, floats(1))]),
    "empty slice": (MATRIX, lambda b, x: [b.concat(b.slice(x, starts=(4,), ends=(5,)), x)]),
    "open convolution with a bias": (
        ("n", 4, 2, 1),
        lambda b, x: [b.tanh(b.conv2d(x, floats(8, 1, 1, 1), floats(8), groups=4))],
    ),
    "two activations": (IMAGE, lambda b, x: [b.silu(b.sigmoid(convolved(b, x)))]),
    "activation of a concat": (IMAGE, activated_concat),
    "reshaped product": (IMAGE, reshaped_product),
    "same layer twice": ((1, 2, 4), same_layer_twice),
    "shared norm": (IMAGE, shared_norm),
    "shared product": (MATRIX, shared_product),
    "unread constant": (MATRIX, unread_constant),
}


@pytest.mark.parametrize("name", CASES)
def test_paddle_with_onednn_gives_the_reference_answer(name, tmp_path):
    (shape, body), b = CASES[name], nbp.GraphBuilder()
    graph = b.build(**{f"y{i}": y for i, y in enumerate(body(b, b.input("x", shape)))})
    feeds = {"x": floats(*(1 if dim == "n" else dim for dim in shape))}
    results = engines.paddle(nbp.save(graph, tmp_path))(feeds)
    assert accuracy.error(results, nbp.interpret(graph, feeds)) < accuracy.LIMIT


@pytest.mark.parametrize("optimize", [False, True])
def test_a_mask_that_selects(optimize, tmp_path):
    b, mask = nbp.GraphBuilder(), np.float32([[0, -np.inf, np.inf], [-np.inf] * 3, [0, 0, -1e30]])
    x = b.input("x", (1, 1, 3, 4))
    graph = b.build(y=b.attention(x, x, x, mask[None, None], fill=-2.0, zero_masked_rows=True))
    feeds = {"x": floats(1, 1, 3, 4)}
    results = engines.paddle(nbp.save(graph, tmp_path), optimize=optimize)(feeds)
    assert accuracy.error(results, nbp.interpret(graph, feeds)) < accuracy.LIMIT
