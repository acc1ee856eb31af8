"""Budgets, the frontier, and the account of the peak."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import least_arena, random_array

GRAPHS = {
    "unet": lambda: nbp.zoo.unet(128, channels=16, levels=3),
    "mobilenet": lambda: nbp.zoo.mobilenet_v2(160, width=0.5, classes=10, batch=2),
    "transformer": lambda: nbp.zoo.transformer(200, layers=1, batch=4),
}


def plan(graph, budget):
    return nbp.compile(graph, budget=budget, threads=1).plan


@pytest.mark.parametrize("name", GRAPHS)
def test_a_refusal_names_the_least_budget_that_works(name):
    graph = GRAPHS[name]()
    with pytest.raises(nbp.BudgetError) as refusal:
        plan(graph, "1KiB")
    least = refusal.value.least_bytes
    smallest = plan(graph, least)
    assert smallest.arena_bytes == least
    assert f"{least} bytes" in str(refusal.value)
    assert f"`{smallest.explain_peak().entries[0][0].name}`" in str(refusal.value)
    with pytest.raises(nbp.BudgetError):
        plan(graph, least - 1)


@pytest.mark.parametrize("name", GRAPHS)
def test_the_frontier_lists_what_budgets_give(name):
    graph = GRAPHS[name]()
    frontier = nbp.frontier(graph, threads=1)
    points = frontier.points
    assert len(points) > 2
    assert points[0].arena_bytes == least_arena(graph, nbp.zoo.sample_inputs(graph), threads=1)
    assert points[frontier.default].arena_bytes == plan(graph, None).arena_bytes
    assert points[frontier.default].relative_time <= 1.1
    assert points[-1].relative_time == 1
    for point in (points[1], points[len(points) // 2], points[-1]):
        chosen = plan(graph, point.arena_bytes)
        assert chosen.arena_bytes <= point.arena_bytes and chosen.seconds <= point.seconds


def test_a_budget_holds_for_each_shape_and_a_refusal_leaves_the_model_usable():
    model = nbp.compile(nbp.zoo.teaching(("height", "width")), budget="64KiB", threads=1)
    for size in ((32, 32), (300, 40), (40, 48)):
        model.run({"x": random_array(1, 3, *size)})
        assert model.plan.arena_bytes <= 64 * 1024
        with pytest.raises(nbp.BudgetError):
            model.run({"x": random_array(1, 3, 900, 900)})


def test_the_largest_image_that_fits():
    def shapes(n):
        return {"x": (1, 3, n, n)}

    graph = nbp.zoo.teaching(("height", "width"))
    side = nbp.largest_fit(graph, "100KiB", shapes, threads=1)
    model = nbp.compile(graph, budget="100KiB", threads=1)
    assert model.plan_for(shapes(side)).arena_bytes <= 100 * 1024
    with pytest.raises(nbp.BudgetError):
        model.plan_for(shapes(side + 1))
    with pytest.raises(nbp.BudgetError):
        nbp.largest_fit(graph, 64, shapes)


def test_any_batch_fits_once_one_item_does():
    graph = nbp.zoo.teaching(batch="n")
    assert nbp.largest_fit(graph, "100KiB", lambda n: {"n": n}, limit=50, threads=1) == 50


def test_the_peak_adds_up_and_names_the_op_in_the_way():
    b = nbp.GraphBuilder()
    wide = b.conv2d(b.input("x", (1, 3, 64, 64)), random_array(32, 3, 1, 1), name="wide")
    graph = b.build(y=b.mean(b.cumprod(wide, axis=2, name="running"), axes=(1,)))
    chosen = plan(graph, None)
    peak = chosen.explain_peak()
    assert sum(buffer.size for buffer, _ in peak.entries) == peak.bytes == chosen.bound_bytes
    assert peak.bytes >= wide.value.nbytes
    assert "`running` (cumprod) cannot run in bands" in peak.blocker
    assert all("`" in reason for _, reason in peak.entries)


def test_a_plan_with_no_arena_has_no_peak():
    b = nbp.GraphBuilder()
    chosen = plan(b.build(y=b.relu(b.input("x", (8, 8)))), 0)
    assert (chosen.arena_bytes, chosen.explain_peak().entries) == (0, [])


def test_a_budget_may_be_a_fraction_of_another_arena():
    graph = nbp.zoo.teaching()
    half = nbp.compile(graph, ["offset_packing_pass"]).plan.arena_bytes / 2
    assert nbp.compile(graph, budget=half).plan.arena_bytes <= half


@pytest.mark.parametrize("shape", [(1, 1, 2**25, 1), (2**20, 1, 2**10, 2**10)])
def test_an_input_past_the_limits_is_refused_before_planning(shape):
    b = nbp.GraphBuilder()
    graph = b.build(y=b.pool2d(b.input("x", shape), kernel=(3, 1)))
    with pytest.raises(nbp.PlanError, match="past the limits"):
        nbp.compile(graph)


@pytest.mark.parametrize(("tokens", "is_banded"), [(16, False), (34, False), (256, True)])
def test_few_tokens_do_not_read_large_weights_twice_by_default(tokens, is_banded):
    b = nbp.GraphBuilder()
    hidden = b.relu(b.input("x", (tokens, 384)) @ np.ones((384, 1536), np.float32))
    graph = b.build(y=hidden @ np.ones((1536, 384), np.float32))
    assert bool(plan(graph, None).loops) == is_banded
