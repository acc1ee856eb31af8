"""Threads that each run slices of the batch of their own."""

from dataclasses import replace

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.memory import check_plan
from tests.support.checks import assert_close, assert_runs_right, least_arena, random_array


def network(batch, activation="tanh"):
    b = nbp.GraphBuilder()
    x = b.input("x", (batch, 8, 30, 32))
    for seed in range(24):
        x = b.op(activation, b.conv2d(x, random_array(8, 8, 3, 3, seed=seed) / 8, padding=1))
    return b.build(y=x)


def workers(plan):
    return max(step.workers for step in plan.steps)


@pytest.mark.parametrize(("batch", "threads"), [(8, 2), (11, 2), (23, 3), (24, 4)])
def test_short_steps_are_not_shared(batch, threads):
    graph = network(batch)
    feeds = nbp.zoo.sample_inputs(graph)
    model = assert_runs_right(graph, feeds, threads=threads)
    plan = model.plan
    assert workers(plan) == threads
    assert 0.9 * plan.arena_bytes < plan.bound_bytes <= plan.arena_bytes
    assert_close(model.stepper(feeds).finish(), nbp.interpret(graph, feeds))


def test_a_tight_budget_keeps_to_one_slice_at_a_time():
    graph = network(8)
    least = least_arena(graph, nbp.zoo.sample_inputs(graph), threads=2)
    assert workers(nbp.compile(graph, budget=least, threads=2).plan) == 1


def test_a_slice_with_a_step_in_python_is_shared():
    graph = network(8, "asinh")
    assert workers(assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=2).plan) == 1


def test_the_checker_wants_an_arena_for_each_lane():
    plan = nbp.compile(network(8), threads=2).plan
    (step,) = plan.nested
    place = plan.placements[step.scratch]
    plan.placements[step.scratch] = replace(place, size=place.size // 2)
    with pytest.raises(nbp.PlanError, match="overrun their arena"):
        check_plan(plan)


def token_network(batch, tokens):
    b = nbp.GraphBuilder()
    x = b.gather(random_array(5, 16), b.input("ids", (batch, tokens), np.int64))
    for seed in range(12):
        x = b.softmax(x @ random_array(16, 16, seed=seed))
    return b.build(y=x)


def test_slices_shorter_than_their_call_do_not_run_in_parallel():
    assert workers(nbp.compile(token_network(256, 8), threads=2).plan) == 1


def test_a_bad_index_in_any_slice_is_refused():
    graph, ids = token_network(8, 1000), np.arange(8000).reshape(8, 1000) % 5
    model = nbp.compile(graph, threads=2)
    assert workers(model.plan) == 2
    with pytest.raises(nbp.InputError, match="the index 7"):
        model.run({"ids": np.where(np.arange(8)[:, None] == 3, 7, ids)})
    assert_close(model.run({"ids": ids}), nbp.interpret(graph, {"ids": ids}))
