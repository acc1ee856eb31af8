import pytest

import nbpasses as nbp
from tests.support.checks import labels, random_array, refusals, run_checked

FUSE = "fuse_elementwise_pass"


def conv(b, x):
    return b.conv2d(x, random_array(4, 4, 1, 1))


CASES = {
    "a residual": (lambda b, x: b.relu(conv(b, x) + x), "conv2d+add+relu"),
    "a bias": (lambda b, x: b.gelu(b.matmul(x, random_array(6, 2)) + 1.0), "matmul+add+gelu"),
    "on the right": (lambda b, x: x - b.tanh(x), "tanh+subtract"),
    "the later producer": (
        lambda b, x: b.conv2d_transpose(x, random_array(4, 4, 1, 1)) + conv(b, x),
        "conv2d_transpose conv2d+add",
    ),
    "a convolution before a resize": (
        lambda b, x: conv(b, x) + b.interpolate(b.adaptive_pool2d(x), size=(6, 6)),
        "adaptive_pool2d interpolate conv2d+add",
    ),
    "a gate": (
        lambda b, x: conv(b, x) * b.sigmoid(b.adaptive_pool2d(x)),
        "adaptive_pool2d sigmoid conv2d+multiply",
    ),
    "no host": (lambda b, x: b.relu(b.softmax(x)), "softmax relu"),
    "a broadcast host": (
        lambda b, x: conv(b, b.adaptive_pool2d(x)) + x,
        "adaptive_pool2d conv2d add",
    ),
    "twice": (lambda b, x: b.add(*[conv(b, x)] * 2), "conv2d add"),
    "float64": (lambda b, x: b.relu(b.abs(b.cast(x, dtype="float64"))), "cast abs relu"),
    "a late limit": (lambda b, x: b.clip(conv(b, x), max=b.mean(x)), "conv2d mean clip"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_fuses(name):
    write, ops = CASES[name]
    b = nbp.GraphBuilder()
    result = run_checked(b.build(y=write(b, b.input("x", (1, 4, 6, 6)))), FUSE)
    assert labels(result.graph) == ops.split() and result.changed == ("+" in ops)


def test_a_kernel_takes_at_most_eight_steps():
    b = nbp.GraphBuilder()
    x = y = b.input("x", (3,))
    for _ in range(6):
        y = b.tanh(y) - x
    graph = b.build(y=y)
    result = run_checked(graph, FUSE)
    assert [len(node.epilogue) for node in result.graph.nodes] == [8, 2]
    assert "more than 8" in refusals(result)
    pairs = run_checked(graph, (FUSE, {"max_steps": 1})).graph
    assert [len(node.epilogue) for node in run_checked(pairs, FUSE).graph.nodes] == [7, 3]
    with pytest.raises(nbp.PassError, match="from 0 to 8"):
        nbp.make_pass(FUSE, max_steps=9)


def test_a_lateral_convolution_does_not_wait_for_the_top_of_a_pyramid():
    b = nbp.GraphBuilder()
    wide = b.conv2d(b.input("x", (1, 3, 8, 8)), random_array(16, 3, 1, 1))
    top = b.pool2d(wide[:, :4], kernel=2, stride=2)
    for _ in range(24):
        top = b.softmax(top)
    graph = b.build(y=b.conv2d(wide, random_array(4, 16, 1, 1)) + b.interpolate(top, scale=(2, 2)))
    assert labels(run_checked(graph, "fuse_elementwise_pass").graph)[-1] == "interpolate+add"
