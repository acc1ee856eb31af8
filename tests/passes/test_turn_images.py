"""Wide images run as their transposes."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_runs_right, random_array, refusals, run_checked

PASS = "turn_images_pass"


def built(body, shape=(1, 3, 12, 60)):
    b = nbp.GraphBuilder()
    x = b.input("x", shape)
    stem = b.conv2d(x, random_array(16, 3, 3, 5) / 6, stride=(1, 2), padding=(0, 1, 2, 3))
    return b.build(y=body(b, b.relu(stem)))


def blocks(b, x):
    for _ in range(4):
        x = b.conv2d(x, random_array(16, 1, 5, 5) / 5, groups=16, padding=2)
        x = b.relu(b.conv2d(x, random_array(16, 16, 1, 1) / 4))
    return b.adaptive_pool2d(x)


BODIES = {
    "pool": lambda b, x: b.pool2d(x, kernel=(3, 2), stride=(2, 1), padding=(1, 0, 0, 1)),
    "bins": lambda b, x: b.adaptive_pool2d(x, size=(5, 7)),
    "resize": lambda b, x: b.interpolate(x, scale=(2, 1.5), mode="linear"),
    "transposed": lambda b, x: b.conv2d_transpose(
        x, random_array(16, 4, 2, 3), stride=(2, 3), output_padding=(1, 0)
    ),
    "a row": lambda b, x: x * random_array(30),
    "a column": lambda b, x: x + b.input("z", (12, 1)),
    "a gate": lambda b, x: x * b.sigmoid(b.adaptive_pool2d(x)),
    "channels": lambda b, x: b.concat(*b.split(x, sections=(4, 12), axis=1)[::-1], axis=1),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_each_op_runs_turned_with_the_same_numbers(body):
    graph = built(body)
    turned = run_checked(graph, PASS).graph
    assert turned.outputs["y"].producer.op == "transpose"
    assert sum(node.output.shape[2:] == (12, 30) for node in turned.nodes[:-1]) == 0
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=2)


def test_a_line_of_text_needs_a_fraction_of_the_memory():
    graph = built(blocks, (1, 3, 8, 2000))
    upright = [name for name in nbp.passes.DEFAULT_PIPELINE if name != PASS]
    model = assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=1)
    assert 3 * model.plan.arena_bytes < nbp.compile(graph, upright, threads=1).plan.arena_bytes


def test_a_short_clip_goes_down_its_height():
    b, window = nbp.GraphBuilder(), {"stride": (1, 2, 1), "dilation": (1, 1, 2)}
    x = b.input("x", (2, 3, 4, 30, 9))
    x = b.conv_nd(x, random_array(8, 3, 2, 3, 3), padding=(1, 0, 2, 0, 1, 1), **window)
    x = b.interpolate(x * random_array(15, 1) + random_array(8), scale=(2, 1, 1.5))
    graph = b.build(y=b.pool_nd(x, kernel=(2, 3, 1), padding=(0, 1, 0, 1, 0, 0), **window))
    assert run_checked(graph, PASS).graph.outputs["y"].producer.op == "transpose"
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph))


def test_a_gate_for_each_column_does_not_turn_the_image_that_it_multiplies():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (1, 16, 30, 30)))
    gate = b.conv2d(b.adaptive_pool2d(x, size=(1, 30)), random_array(16, 16, 1, 1))
    assert not run_checked(b.build(y=blocks(b, x * gate)), PASS).changed


def test_a_square_image_is_left_alone():
    assert not run_checked(built(blocks, (1, 3, 30, 30)), PASS).changed


@pytest.mark.parametrize(
    ("graph", "why"),
    [
        (built(blocks, (1, 3, 2, 60)), "2 or 3 columns"),
        (built(lambda b, x: b.softmax(x, axis=-1)), "whole to be turned back"),
    ],
)
def test_it_refuses_where_it_would_cost_more_than_it_saves(graph, why):
    result = run_checked(graph, PASS)
    assert not result.changed
    assert why in refusals(result)
