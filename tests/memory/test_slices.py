"""Any batch is cut into slices, whatever its divisors."""

import pytest

import nbpasses as nbp
from nbpasses.memory.schedule.slicing import sliced
from nbpasses.ops import infer_shapes, with_shapes
from tests.memory.plans import banded_plan
from tests.support.checks import assert_close, assert_runs_right, random_array


def network(batch):
    """Its items are so quick that slices of one would not repay their calls."""
    b = nbp.GraphBuilder()
    x = b.relu(b.conv2d(b.input("x", (batch, 3, 32, 32)), random_array(16, 3, 3, 3), padding=1))
    x = b.relu(b.conv2d(x, random_array(32, 16, 3, 3) / 12, padding=1, stride=2))
    gated = x * b.sigmoid(b.mean(x, axes=(2, 3), keepdim=True))
    x = x + b.conv2d(gated, random_array(32, 32, 3, 3) / 17, padding=1)
    return b.build(y=b.conv2d(x, random_array(4, 32, 1, 1)))


def plan_for(batch, threads):
    return nbp.memory.make_plan(nbp.DfgPassManager().run(network(batch)).graph, threads=threads)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("awkward", "plain"), [(101, 100), (1009, 1000), (2 * 509, 1024)])
def test_a_batch_with_no_small_divisor_takes_the_arena_of_its_neighbours(awkward, plain, threads):
    plan, neighbour = plan_for(awkward, threads), plan_for(plain, threads)
    assert plan.arena_bytes <= 1.1 * neighbour.arena_bytes < neighbour.whole_bound_bytes / 5
    work = [sum(step.flops for step in own.map.steps) for own in (plan, neighbour)]
    assert work[0] * plain == work[1] * awkward


@pytest.mark.parametrize("threads", [1, 2])
def test_the_items_that_are_left_over_are_right(threads):
    graph = network(101)
    model = assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=threads)
    assert [len(children) for children in model.plan.nested.values()] == [2]


@pytest.mark.parametrize("size", [2, 3, 4])
def test_slices_follow_a_batch_that_is_merged_with_heads(size):
    graph = nbp.DfgPassManager().run(nbp.zoo.transformer(6, layers=1, batch=7)).graph
    feeds, cut = nbp.zoo.sample_inputs(graph), sliced(graph, size)
    expected = nbp.interpret(graph, feeds)
    infer_shapes(cut)
    assert_close(nbp.interpret(cut, feeds), expected)
    assert_close(nbp.Model.from_plan(banded_plan(cut, 2, passes=[])).run(feeds), expected)


def test_loops_found_for_one_batch_serve_one_with_items_left_over():
    graph = network("n")
    model = nbp.compile(graph, threads=1)
    for batch in (100, 99, 97, 96):
        feeds = {"x": random_array(batch, 3, 32, 32)}
        model.plan_for({"n": batch})
        assert_close(model.run(feeds), nbp.interpret(with_shapes(graph, {"n": batch}), feeds))
        assert model.plan.nested
