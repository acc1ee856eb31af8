"""Loops run on through reshapes, crops and joins of rows."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.memory import check_plan
from tests.memory.plans import banded_plan
from tests.memory.test_checker import bounds, change_ring, place
from tests.support import windows
from tests.support.checks import assert_close, least_arena, random_array
from tests.support.growth import Growth

IMAGE = (1, 4, 12, 6)


def start(batch=1):
    b = nbp.GraphBuilder()
    x = b.input("x", (batch, *IMAGE[1:]))
    return b, b.conv2d(x, random_array(8, 4, 3, 3) / 6, padding=1, name="first")


def last(b, x):
    return b.build(y=b.conv2d(x, random_array(4, x.shape[1], 3, 3) / 8, padding=1, name="last"))


def tokens(batch=1):
    b, x = start(batch)
    y = b.matmul(b.flatten(x, start=2).transpose(0, 2, 1), random_array(8, 16), name="wide")
    return last(b, y.transpose(0, 2, 1).reshape(batch, 16, 12, 6))


def cropped(batch=1):
    b, x = start(batch)
    return last(b, b.asinh(x[:, :, 2:-1]))


def strided(batch=1):
    b, x = start(batch)
    return last(b, b.concat(x[:, :, ::2], x[:, :, 1::2], axis=1))


def joined(batch=1):
    b, x = start(batch)
    return last(b, b.concat(random_array(batch, 8, 2, 6), x, axis=2))


def in_windows(batch=1):
    b, x = start(batch)
    y = x.transpose(0, 2, 3, 1).reshape(batch, 4, 3, 2, 3, 8).transpose(0, 1, 3, 2, 4, 5)
    y = b.layer_norm(y.reshape(batch * 8, 9, 8)).reshape(batch * 8, 9, 2, 4).transpose(0, 2, 1, 3)
    y = b.attention(y, y, y, scale=0.5).transpose(0, 2, 1, 3).reshape(batch, 4, 2, 3, 3, 8)
    return last(b, y.transpose(0, 1, 3, 2, 4, 5).reshape(batch, 12, 6, 8).transpose(0, 3, 1, 2))


GRAPHS = [tokens, cropped, strided, joined, in_windows]


@pytest.mark.parametrize("make", GRAPHS)
def test_one_loop_holds_every_step_and_no_tensor_is_whole(make):
    plan = banded_plan(make(), 1)
    assert [(loop.first, loop.last) for loop in plan.loops] == [(0, len(plan.steps) - 1)]
    scratch = {step.scratch for step in plan.steps}
    rings = [own.ring for buffer, own in plan.placements.items() if buffer not in scratch]
    assert all(ring and ring.rows < ring.full_rows for ring in rings)


@pytest.mark.parametrize(("batch", "threads"), [(1, 1), (1, 3), (2, 2)])
@pytest.mark.parametrize("band", [0, 1, 2, 5])
@pytest.mark.parametrize("make", GRAPHS)
def test_the_numbers_are_those_of_the_reference(make, band, batch, threads):
    graph = make(batch)
    feeds = nbp.zoo.sample_inputs(graph)
    model = nbp.Model.from_plan(banded_plan(graph, band, threads))
    for poison in (True, False):
        assert_close(model.run(feeds, poison=poison), nbp.interpret(graph, feeds))


def test_rows_that_only_meet_at_the_end_make_no_loop():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 6, 8))
    pairs, triples = (b.softmax(x.reshape(1, rows, -1)).reshape(1, 6, 8) for rows in (3, 2))
    graph = b.build(y=b.softmax(pairs + triples))
    with np.errstate(all="raise"):
        assert all(np.isfinite(own.relative_time) for own in nbp.frontier(graph).points)


def test_a_number_for_each_token_does_not_end_a_loop():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 500, 4)) @ random_array(4, 64)
    unit = x / b.sqrt(b.sum(b.abs(x), axes=(2,), keepdim=True))
    graph = b.build(y=unit @ random_array(64, 2))
    assert least_arena(graph, nbp.zoo.sample_inputs(graph)) < x.value.nbytes / 50


def test_unfolded_windows_are_gathered_in_bands():
    b = nbp.GraphBuilder()
    line = (b.input("x", (1, 208, 4)) @ random_array(4, 16)).transpose(0, 2, 1)
    taps = b.gather(line, np.add.outer(np.arange(9), np.arange(200)), axis=2)
    graph = b.build(y=taps.reshape(1, 144, 200).transpose(0, 2, 1) @ random_array(144, 2))
    assert least_arena(graph, nbp.zoo.sample_inputs(graph)) < taps.value.nbytes / 6


def test_the_checker_counts_in_tokens_where_a_step_does():
    plan = banded_plan(tokens(), 1)
    turn = np.flatnonzero(bounds(plan, "wide") == 18)[0]
    bounds(plan, "wide")[turn] += 1
    with pytest.raises(nbp.PlanError, match=r"`wide` reads rows of .* before `first` writes them"):
        check_plan(plan)
    plan = banded_plan(tokens(), 1)
    bounds(plan, "last")[turn] += 1
    with pytest.raises(nbp.PlanError, match=r"`last` reads rows of .* before `wide` writes them"):
        check_plan(plan)


def test_a_ring_must_hold_whole_rows_of_every_user():
    plan = banded_plan(tokens(), 1)
    ring = place(plan, "wide").ring
    change_ring(plan, "wide", rows=ring.rows * 6 - 1, full_rows=72, pitch=ring.pitch // 6)
    with pytest.raises(nbp.PlanError, match=r"the ring of|`last` needs all of"):
        check_plan(plan)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_attention_in_windows_is_recognised_with_or_without_a_shift(seed, batch):
    g = Growth(seed, [])
    x = g.input("x", g.array(batch, 8, 12, 10))
    graph = g.b.build(y=windows.window_attention(g, x))
    model = nbp.compile(graph, threads=1)
    assert "softmax" not in model.plan.graph.op_counts()
    assert_close(model.run(g.feeds), nbp.interpret(graph, g.feeds))


def test_a_matrix_may_lie_across_the_items_of_a_ring():
    """Its rows are outermost in memory, and the loop goes along the batch."""
    b = nbp.GraphBuilder()
    right = b.softmax(b.input("x", (3, 9, 20))).transpose(1, 0, 2)
    graph = b.build(y=b.tanh(b.input("z", (9, 1, 3))) @ right)
    plan, feeds = banded_plan(graph, 2), nbp.zoo.sample_inputs(graph)
    assert plan.placements[plan.steps[-1].inputs[1].buffer].ring
    assert_close(nbp.Model.from_plan(plan).run(feeds, poison=True), nbp.interpret(graph, feeds))
