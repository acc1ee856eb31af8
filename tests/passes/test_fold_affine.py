import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir import MissingWeight
from tests.support.checks import labels, random_array, refusals, run_checked

BACK, FORWARD = "fold_affine_pass", "fold_affine_forward_pass"


def norm(b, x):
    scale, bias, mean, spread = (random_array(x.shape[1], seed=seed) for seed in range(4))
    return b.batch_norm(x, scale, bias, mean, np.abs(spread) + 0.5)


def per_channel(x, seed=0):
    return random_array(x.shape[1], *[1] * (len(x.shape) - 2), seed=seed)


STEPS = {
    "batch norm": norm,
    "numbers": lambda b, x: b.scale(x * 2.0 - 1.0, scale=3.0, bias=0.5),
    "vectors": lambda b, x: per_channel(x) * (x + per_channel(x, 1)) / (per_channel(x, 2) ** 2 + 1),
}
IMAGE = (2, 4, 5, 5)
LAYERS = {
    "conv": (IMAGE, lambda b, x: b.conv2d(x, random_array(6, 4, 3, 3), random_array(6))),
    "grouped": (IMAGE, lambda b, x: b.conv2d(x, random_array(6, 2, 2, 2), groups=2, stride=2)),
    "depthwise": (IMAGE, lambda b, x: b.conv2d(x, random_array(4, 1, 3, 3), groups=4)),
    "transposed": (IMAGE, lambda b, x: b.conv2d_transpose(x, random_array(4, 3, 2, 2), groups=2)),
    "matmul": ((3, 4), lambda b, x: b.matmul(x, random_array(4, 6)) + random_array(6)),
    "flipped": ((3, 4), lambda b, x: b.matmul(x, random_array(6, 4), transpose_y=True) + 1.0),
}


def builder(shape=IMAGE):
    b = nbp.GraphBuilder()
    return b, b.input("x", shape)


def bare(layer):
    b, x = builder(LAYERS[layer][0])
    return labels(b.build(y=LAYERS[layer][1](b, x)))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("layer", LAYERS)
def test_steps_fold_into_the_layer_before(layer, step):
    shape, write = LAYERS[layer]
    b, x = builder(shape)
    folded = run_checked(b.build(y=STEPS[step](b, write(b, x))), BACK).graph
    assert labels(folded) == bare(layer)
    assert not run_checked(folded, BACK).changed


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("layer", sorted(LAYERS.keys() - {"transposed"}))
def test_steps_fold_into_the_layer_after(layer, step):
    shape, write = LAYERS[layer]
    b, x = builder(shape)
    graph = b.build(y=write(b, STEPS[step](b, b.layer_norm(x))))
    assert labels(run_checked(graph, FORWARD).graph) == ["layer_norm", *bare(layer)]


@pytest.mark.parametrize(("mean", "bias", "folds"), [(0.5, 1, 1), (0.5, 0, 0), (1e5, 1, 0)])
def test_a_shift_of_an_input_folds_only_if_the_bias_hides_its_rounding(mean, bias, folds):
    b, x = builder()
    y = b.conv2d((x - mean) / 0.3, random_array(6, 4, 3, 3), *[random_array(6)][:bias])
    result = run_checked(b.build(y=y), FORWARD)
    assert labels(result.graph) == ["subtract", "conv2d"][folds:]
    assert folds or "could cancel" in refusals(result)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda b, x: b.conv2d(x, random_array(3, 4, 3, 3), padding=(0, 0, 1, 0)), "padding"),
        (lambda b, x: b.conv2d(x, random_array(3, 4, 3, 3), auto_pad="same_upper"), "padding"),
        (LAYERS["transposed"][1], "its own bias"),
        (lambda b, x: b.matmul(x, random_array(5, 2)), "no bias"),
    ],
)
def test_a_factor_folds_forward_where_a_shift_cannot(write, reason):
    b, x = builder()
    result = run_checked(b.build(y=write(b, x + 1.0)), FORWARD)
    assert not result.changed and reason in refusals(result)
    b, x = builder()
    assert len(run_checked(b.build(y=write(b, x * 3.0)), FORWARD).graph) == 1


def test_numbers_along_another_axis_do_not_fold():
    b, x = builder((1, 4, 4, 4))
    y = b.conv2d(x * random_array(4), random_array(4, 4, 1, 1)) * random_array(4, 1)
    assert not run_checked(b.build(y=y), BACK, FORWARD).changed
    b, x = builder((4, 4, 4))
    assert not run_checked(b.build(y=norm(b, b.matmul(x, random_array(4, 4)))), BACK).changed


def test_a_result_that_is_read_elsewhere_does_not_fold():
    b, x = builder()
    y = LAYERS["conv"][1](b, x)
    result = run_checked(b.build(z=y + norm(b, y)), BACK)
    assert not result.changed and "is also read by" in refusals(result)


def test_folding_needs_no_weights_file():
    b, x = builder()
    absent = [MissingWeight(np.float32, shape, "absent") for shape in [(4, 4, 1, 1), (4,), (1,)]]
    filters, vector, number = map(b.weight, absent)
    y = b.batch_norm(b.conv2d(x * number + number, filters), *[vector] * 4)
    assert labels(nbp.DfgPassManager([BACK, FORWARD]).run(b.build(y=y)).graph) == ["conv2d"]


def test_a_long_chain_folds_without_deep_recursion():
    b, x = builder()
    y = LAYERS["conv"][1](b, x)
    for _ in range(600):
        y = y * -1.0 + 0.5
    assert labels(run_checked(b.build(y=y), BACK).graph) == ["conv2d"]
