"""Masks, biases, recurrences and returned values do not keep a loop from running through."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import banded_plan, kernels_of
from tests.support.checks import assert_close, assert_runs_right, least_arena, random_array

TOKENS = 200


def assert_right_in_bands(graph, feeds, band=3):
    plan = banded_plan(graph, band, threads=2)
    assert_close(nbp.Model.from_plan(plan).run(feeds, poison=True), nbp.interpret(graph, feeds))
    return plan


def least(graph):
    feeds = nbp.zoo.sample_inputs(graph)
    return assert_runs_right(
        graph, feeds, budget=least_arena(graph, feeds, threads=1), threads=1
    ).plan


def test_a_gate_from_a_second_input_is_made_before_the_block():
    b = nbp.GraphBuilder()
    x = b.softmax(b.input("x", (1, TOKENS, 16)), axis=1)
    wide = b.tanh(x @ random_array(16, 256))
    gate = b.layer_norm(b.input("time", (1, 8)) @ random_array(8, 256))
    graph = b.build(y=b.softmax(b.softmax(wide + gate) @ random_array(256, 16), axis=1))
    assert least(graph).arena_bytes < wide.value.nbytes / 4


@pytest.mark.parametrize("batch", [1, 3])
def test_a_position_bias_is_looked_up_band_by_band(batch):
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (batch, 4, TOKENS, 8)))
    distances = np.arange(TOKENS)[:, None] - np.arange(TOKENS)
    bias = b.gather(b.input("table", (4, 2 * TOKENS)), distances, axis=1)
    graph = b.build(y=b.attention(x, x, x, bias))
    assert_right_in_bands(graph, nbp.zoo.sample_inputs(graph))
    assert least(graph).arena_bytes < bias.value.nbytes / 3


def test_a_constant_mask_does_not_end_a_run_of_slices():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (4, 80, 80)))
    mask = b.abs(b.weight(random_array(80, 1)) - random_array(80))
    plan = least(b.build(y=b.softmax(b.softmax(x, axis=1) + mask) @ random_array(80, 2)))
    assert [loop.kind for loop in plan.map.loops].count("items") == 1


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("band", [0, 2])
def test_a_bad_index_is_refused_and_leaves_the_model_usable(dtype, band):
    b = nbp.GraphBuilder()
    graph = b.build(y=b.softmax(b.gather(random_array(5, 20), b.input("ids", (1, 6), dtype))))
    model, ids = nbp.Model.from_plan(banded_plan(graph, band)), np.arange(-5, 1, dtype=dtype)[None]
    for bad in (5, -6, np.iinfo(dtype).min):
        with pytest.raises(nbp.InputError, match=f"the index {bad}, but .* has 5 entries"):
            model.run({"ids": np.where(ids == -2, bad, ids).astype(dtype)})
        assert_close(model.run({"ids": ids}), nbp.interpret(graph, {"ids": ids}))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_take_along_axis_reads_from_a_ring(axis):
    b = nbp.GraphBuilder()
    x = b.softmax(b.input("x", (3, 9, 5)))
    indices = np.random.default_rng(0).integers(-3, 3, (3, 9, 4))
    graph = b.build(y=b.take_along_axis(x, indices, axis=axis))
    plan = assert_right_in_bands(graph, nbp.zoo.sample_inputs(graph))
    assert any(place.ring for place in plan.placements.values()) == (axis != 1)


def recurrent(batch):
    b = nbp.GraphBuilder()
    x = b.input("x", (batch, TOKENS, 6)).transpose(1, 0, 2)
    state, peepholes = random_array(20), np.zeros(60, np.float32)
    y, _, cell = b.lstm(x @ random_array(6, 80), random_array(80, 20) / 5, peepholes, state, state)
    y, last = b.gru(y @ random_array(20, 60), random_array(60, 20) / 5, random_array(60), state)
    return b.build(y=y @ random_array(20, 3), last=last + cell)


@pytest.mark.parametrize("band", [1, 7])
@pytest.mark.parametrize("batch", [1, 3])
def test_recurrences_carry_their_state_from_band_to_band(batch, band):
    graph = recurrent(batch)
    plan = assert_right_in_bands(graph, nbp.zoo.sample_inputs(graph), band)
    assert kernels_of(plan)[: plan.loops[0].last + 1].count("recurrent") == 2
    assert plan.arena_bytes < TOKENS * batch * 20 * 4


def test_a_returned_value_is_copied_out_as_soon_as_it_is_made():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 4, 40, 40))
    maps = [b.conv2d(x, random_array(16, 4, 1, 1, seed=seed)) for seed in range(3)]
    plan = least(b.build(**{f"y{index}": own for index, own in enumerate(maps)}))
    assert plan.arena_bytes < maps[0].value.nbytes / 2


@pytest.mark.parametrize("band", [1, 7, 40])
@pytest.mark.parametrize("channels", [3, 16, 37])
def test_planes_of_a_signal_are_turned_band_by_band(channels, band):
    b = nbp.GraphBuilder()
    x = b.pad(b.input("x", (2, channels, 93, 1)), pads=(0, 0, -2, 0, 0, 0, -1, 0))
    graph = b.build(y=b.conv2d(x, random_array(channels + 1, channels, 3, 1)))
    plan = assert_right_in_bands(graph, nbp.zoo.sample_inputs(graph), band)
    assert kernels_of(plan) == ["copy", "conv", "copy"] and len(plan.loops) == 1
