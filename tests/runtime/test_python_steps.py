"""Ops that have only a NumPy reference still run in bands, between compiled kernels."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import banded_plan
from tests.support.checks import assert_close, random_array


def between_convolutions(middle, shape=(2, 6, 19, 11)):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", shape), random_array(8, shape[1], 3, 3), padding=1)
    return b.build(y=b.conv2d(middle(b, x), random_array(4, 8, 3, 3), padding=1))


MIDDLES = {
    "tan": lambda b, x: b.tan(b.tanh(x)),
    "where": lambda b, x: b.where(x > 0, x, b.asinh(x)),
    "cumprod": lambda b, x: b.cumprod(b.tanh(x), axis=1),
    "reversed": lambda b, x: b.cumprod(x, axis=3, reverse=True),
}


@pytest.mark.parametrize("band", [1, 4])
@pytest.mark.parametrize("name", MIDDLES)
def test_rows_that_are_independent_pass_through_rings(name, band):
    graph, feeds = between_convolutions(MIDDLES[name]), {"x": random_array(2, 6, 19, 11)}
    plan = banded_plan(graph, band, threads=2)
    assert len(plan.loops) == 1 and any(step.allocates for step in plan.map.steps)
    assert {buffer.kind for buffer in plan.map.buffers} == {"ring"}
    model, expected = nbp.Model.from_plan(plan), nbp.interpret(graph, feeds)
    assert_close(model.run(feeds, poison=True), expected)
    assert_close(model.run(feeds), expected)


def test_an_op_that_works_along_the_rows_gets_them_all():
    graph = between_convolutions(lambda b, x: b.cumsum(x, axis=2))
    feeds, plan = {"x": random_array(2, 6, 19, 11)}, banded_plan(graph, 2)
    assert "tensor" in {buffer.kind for buffer in plan.map.buffers}
    assert_close(nbp.Model.from_plan(plan).run(feeds), nbp.interpret(graph, feeds))


def test_normalising_an_image_does_not_keep_it_whole():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 3, 256, 256))
    scaled = (x - np.float32([0.4, 0.5, 0.6]).reshape(3, 1, 1)) / 0.25
    graph = b.build(y=b.conv2d(scaled, random_array(16, 3, 3, 3), stride=2, padding=1))
    model, feeds = nbp.compile(graph, threads=1), {"x": random_array(1, 3, 256, 256)}
    assert model.plan.arena_bytes < feeds["x"].nbytes / 2
    assert_close(model.run(feeds), nbp.interpret(graph, feeds))
