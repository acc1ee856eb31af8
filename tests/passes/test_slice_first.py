"""Slices go before the ops that make their operands."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import flops
from tests.support.checks import labels, random_array, run_checked

PASS = "slice_first_pass"


def built(ending):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, 10, 8))
    return b.build(**ending(b, x, b.layer_norm(x, random_array(8), name="norm")))


def sizes(graph, op):
    return [node.output.shape for node in graph.nodes if node.op == op]


def test_a_classifier_runs_its_last_layer_on_one_token():
    graph = nbp.zoo.vit(32, patch=4, width=16, heads=2, layers=2, classes=5)
    result = run_checked(graph, *nbp.passes.DEFAULT_PIPELINE)
    assert sizes(result.graph, "attention") == [(1, 2, 65, 8), (1, 2, 1, 8)]
    step = result[PASS]
    assert sum(map(flops, step.after.nodes)) < 0.65 * sum(map(flops, step.before.nodes))


def test_a_product_of_integers_makes_only_the_last_token():
    b, weight = nbp.GraphBuilder(), (random_array(8, 40) * 30).astype(np.int8)
    x = b.input("x", (2, 10, 8), "uint8")
    logits = b.integer_matmul(x, weight, np.uint8(7), np.int8(0), dtype="float32") * 0.5
    assert sizes(run_checked(b.build(y=logits[:, 9:]), PASS).graph, "integer_matmul") == [
        (2, 1, 40)
    ]


def test_a_residual_shares_one_slice():
    graph = built(lambda b, x, y: {"y": (b.tanh(y @ random_array(8, 8)) + y)[:, 3:5]})
    assert labels(run_checked(graph, PASS).graph) == [
        "slice",
        "layer_norm",
        "matmul",
        "tanh",
        "add",
    ]


def test_columns_of_a_product_are_those_of_its_weight():
    graph = built(lambda b, x, y: {"y": (y @ random_array(8, 6) + random_array(6))[:, :, 2:4]})
    assert labels(run_checked(graph, PASS).graph) == ["layer_norm", "matmul", "add"]


def test_the_parts_of_a_roll_are_made_apart():
    def roll(b, x, y):
        image = y.reshape(2, 5, 2, 8)
        return {"y": b.concat(image[:, 1:], image[:, :1], axis=1), "z": x + 1}

    assert sizes(run_checked(built(roll), PASS).graph, "layer_norm") == [(2, 2, 8), (2, 8, 8)]


KEPT = {
    "another reader": lambda b, x, y: {"y": y[:, :1], "z": b.tanh(y)},
    "an output": lambda b, x, y: {"y": y[:, :1], "z": y},
    "the axis of the norm": lambda b, x, y: {"y": y[:, :, :4]},
    "the axis of a softmax": lambda b, x, y: {"y": b.softmax(y, axis=1)[:, :4]},
    "a step": lambda b, x, y: {"y": y[:, ::2]},
    "parts that stay apart": lambda b, x, y: {"y": y[:, :5] * y[:, 5:]},
    "parts that overlap": lambda b, x, y: {"y": b.concat(y[:, 2:], y[:, :8], axis=1)},
    "part of a row": lambda b, x, y: {"y": y.reshape(2, 80)[:, :4]},
}


@pytest.mark.parametrize("name", KEPT)
def test_what_must_be_made_whole_is_left(name):
    assert not run_checked(built(KEPT[name]), PASS).changed
