"""One plan serves many sizes, with the answers and about the memory of a plan for each."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir.sizes import typical
from nbpasses.memory import check_plan
from nbpasses.runtime.compiler import Compiler
from tests.support.cases import any_case
from tests.support.checks import assert_close, random_array
from tests.support.decoders import DEPTH, HEADS, decoder
from tests.support.open_sizes import check_open_sizes


@pytest.fixture
def searches(monkeypatch):
    """One entry for each time that any model goes to the planner."""
    made, planner = [], Compiler._planner
    monkeypatch.setattr(Compiler, "_planner", lambda *args: made.append(1) or planner(*args))
    return made


def unet():
    return nbp.zoo.unet(("height", "width"), channels=16, levels=2)


def image(height, width, batch=1):
    return {"x": random_array(batch, 3, height, width)}


def assert_right(model, graph, feeds):
    assert_close(model.run(feeds), nbp.interpret(graph, feeds))


def test_random_graphs_at_random_sizes(pytestconfig):
    numbers = range(max(40, pytestconfig.getoption("--cases") // 10))
    taken, served = np.sum([check_open_sizes(any_case(number)) for number in numbers], axis=0)
    assert taken >= 2 * len(numbers) and served >= taken / 2


def test_the_second_size_is_the_last_that_waits_for_the_planner(searches):
    model = nbp.compile(graph := unet(), threads=2)
    for size in [(64, 48), (96, 80), (4, 4), (8, 160), (192, 12), (100, 100), (96, 80)]:
        assert_right(model, graph, image(*size))
        assert model.plan.inputs[0].shape[2:] == size
    assert len(searches) == 2
    assert_right(model, graph, image(400, 16))
    assert len(searches) == 3


def test_with_limits_no_call_waits_and_the_footprint_is_known(searches):
    model = nbp.compile(graph := unet(), threads=1, up_to={"height": 256, "width": 192})
    footprint, planned = model.footprint, len(searches)
    fixed = nbp.compile(nbp.with_shapes(graph, {"height": 256, "width": 192}), threads=1)
    assert footprint.arena_bytes == pytest.approx(fixed.plan.arena_bytes, rel=0.05)
    assert model.plan.map.loops and any(
        place.takes_over for place in model.plan.placements.values()
    )
    for size in [(64, 48), (256, 192), (4, 4), (252, 8)]:
        assert_right(model, graph, image(*size))
        assert model.plan.arena_bytes <= footprint.arena_bytes == model.footprint.arena_bytes
    assert len(searches) == planned + 1  # The one is the fixed model's.


def test_memory_follows_the_size_and_not_the_limit():
    model = nbp.compile(unet(), threads=1, up_to={"x": (1, 3, 1024, 1024)})
    model.run(image(64, 64))
    assert len(model._plans.machine._arena) < model.footprint.arena_bytes / 10


@pytest.mark.parametrize("size", [(64, 48), (200, 100), (252, 8)])
def test_the_plan_at_one_size_passes_the_checker_and_can_be_stepped(size):
    model = nbp.compile(graph := unet(), threads=1, up_to={"height": 256, "width": 192})
    expected = nbp.interpret(graph, feeds := image(*size))
    model.run(feeds)
    check_plan(model.plan)
    assert_close(model.run(feeds, poison=True), expected)
    assert len(model.profile(feeds, runs=1).rows) == len(model.plan.steps)


def test_the_checker_refuses_offsets_that_only_fit_the_typical_sizes():
    model = nbp.compile(unet(), threads=1, up_to={"height": 64, "width": 64})
    plan = model._plans.first.open.executors[0].planned
    assert plan.trace.holds_at([1, 3, 32, 64])
    buffer, place = max(plan.placements.items(), key=lambda item: typical(item[1].offset))
    sinking = replace(place, offset=place.offset - 64 * (64 - plan.inputs[0].shape[2]))
    check_plan(replace(plan, placements={**plan.placements, buffer: sinking}))
    assert plan.trace.holds_at([1, 3, 64, 64]) and not plan.trace.holds_at([1, 3, 32, 64])


def test_a_batch_is_sliced_whatever_its_size(searches):
    b = nbp.GraphBuilder()
    wide = b.relu(b.conv2d(b.input("x", ("n", 3, 32, 32)), random_array(64, 3, 3, 3), padding=1))
    gated = wide * b.sigmoid(b.adaptive_pool2d(wide))
    graph = b.build(y=b.conv2d(gated, random_array(4, 64, 1, 1) / 8))
    model, arenas = nbp.compile(graph, threads=1, up_to={"n": 20}), set()
    for batch in (20, 1, 7):
        assert_right(model, graph, image(32, 32, batch))
        arenas.add(model.plan.arena_bytes)
    assert len(searches) == 1 and max(arenas) <= 2 * min(arenas)


@pytest.mark.parametrize("threads", [1, 2])
def test_slices_of_several_items_leave_any_number_over(threads, searches):
    b = nbp.GraphBuilder()
    x = b.input("x", ("n", "tokens", 256))
    hidden = b.relu(x @ (random_array(256, 2048) / 16))
    mixed = b.softmax(hidden @ b.transpose(hidden, (0, 2, 1)) / 2048) @ hidden
    graph = b.build(y=mixed @ random_array(2048, 8))
    model = nbp.compile(graph, budget="1MiB", threads=threads, up_to={"n": 32, "tokens": 24})
    for batch, tokens in [(32, 24), (1, 3), (2, 1), (9, 5), (16, 24), (31, 2)]:
        assert_right(model, graph, {"x": random_array(batch, tokens, 256)})
        (step,) = model.plan.nested
        assert step.node.attrs["sizes"][0] * step.workers > 1 and repr(model.plan)
    assert len(searches) == 1


@pytest.mark.parametrize(("most_items", "most_tokens"), [(12, 32), (13, 200)])
def test_a_slice_takes_many_short_items_or_one_long_one(most_items, most_tokens, searches):
    b = nbp.GraphBuilder()
    x = b.input("x", ("n", "tokens", 256))
    hidden = b.relu(x @ (random_array(256, 2048) / 16))
    graph = b.build(y=(hidden - b.mean(hidden, axes=(1,), keepdim=True)) @ random_array(2048, 8))
    model = nbp.compile(graph, threads=1, up_to={"n": most_items, "tokens": most_tokens})
    known = model.footprint.arena_bytes
    for batch, tokens, items in [
        (12, most_tokens, 1),
        (12, 2, 12),
        (7, 9, 4),
        (1, 5, 1),
        (3, 31, 2),
    ]:
        assert_right(model, graph, {"x": random_array(batch, tokens, 256)})
        (step,) = model.plan.nested
        assert step.node.attrs["sizes"][0] == items and model.plan.arena_bytes <= known
    assert len(searches) == 1


def test_a_cache_that_gets_longer_needs_no_new_plan(searches):
    model = nbp.compile(graph := decoder(), threads=1)
    for past in (3, 4, 5, 64, 3000, 2):
        feeds = {v.name: random_array(1, HEADS, past, DEPTH, seed=past) for v in graph.inputs[1:]}
        assert_right(model, graph, {"input_ids": np.array([[past % 7]]), **feeds})
    assert len(searches) == 2


def test_masks_and_positions_follow_the_shape(searches):
    b = nbp.GraphBuilder()
    x = b.input("x", ("tokens", 8))
    count = b.gather(b.shape(x), np.array(0))
    position = b.arange(end=count)
    x = x + b.gather(random_array(50, 8), position)
    seen = b.less_equal(b.unsqueeze(position, axes=(0,)), b.unsqueeze(position, axes=(1,)))
    scores = b.where(seen, x @ b.transpose(x, (1, 0)), np.float32(-np.inf))
    graph = b.build(y=b.softmax(scores) @ x / b.sqrt(b.cast(count, dtype="float32")), n=count * 2)
    model = nbp.compile(graph, threads=1, up_to={"tokens": 50})
    for tokens in (50, 1, 2, 8, 33):
        assert_right(model, graph, {"x": random_array(tokens, 8)})
    assert len(searches) == 1 and not any(step.allocates for step in model.plan.map.steps)
    assert_right(model, graph, {"x": random_array(0, 8)})


def test_branches_and_loops_see_the_sizes(searches):
    b = nbp.GraphBuilder()
    x, weight = b.input("x", ("rows", 16)), random_array(16, 16) / 4
    y = b.cond(b.input("flag", (), bool), lambda: b.tanh(x @ weight), lambda: x * 2)
    _, y = b.while_loop(lambda n, t: n < 3, lambda n, t: (n + 1, b.softmax(t @ weight) + x), (0, y))
    model = nbp.compile(graph := b.build(y=y), threads=1, up_to={"rows": 300})
    for rows in (300, 1, 16, 77):
        assert_right(model, graph, {"x": random_array(rows, 16), "flag": np.array(rows % 2 == 0)})
    assert len(searches) == 1 and len(model.plan.nested) == 2


@pytest.mark.parametrize("length_is_counted", [False, True])
def test_sizes_that_depend_on_data(length_is_counted, searches):
    b = nbp.GraphBuilder()
    x = b.input("x", (100, 64))
    is_chosen = b.greater_than(b.sum(x, axes=(1,)), 0)
    if length_is_counted:
        rows = b.gather(x, b.arange(end=b.sum(b.cast(is_chosen, dtype="int64"))))
    else:
        rows = b.gather_nd(x, b.nonzero(is_chosen))
    model = nbp.compile(graph := b.build(y=b.relu(rows @ random_array(64, 32))), threads=1)
    for count in (20, 30, 2, 64, 100, 31):
        feeds = {
            "x": np.abs(random_array(100, 64)) * np.where(np.arange(100) < count, 1, -1)[:, None]
        }
        assert_right(model, graph, feeds)
        assert model.later_plans[0].outputs[0].shape == (count, 32)
    assert len(searches) == 3


def test_a_budget_holds_at_every_size():
    model = nbp.compile(graph := unet(), budget="1MiB", threads=1)
    for size in [(32, 32), (48, 64), (96, 128), (64, 32), (128, 128)]:
        assert_right(model, graph, image(*size))
        assert model.plan.arena_bytes <= 2**20
    with pytest.raises(nbp.BudgetError):
        model.run(image(512, 512))


def test_a_pass_that_needs_plain_numbers_gets_them():
    def halve_by_height(graph):
        (name, value), rows = *graph.outputs.items(), graph.inputs[0].shape[2]
        graph.set_output(name, nbp.ops.emit(graph, "scale", [value], {"scale": 1 / rows}).output)

    model = nbp.compile(graph := unet(), [halve_by_height], threads=1)
    heights = (8, 12, 16, 20, 24, 28, 32, 12)
    with pytest.warns(UserWarning, match="planned when first seen.*needs .*height") as warned:
        results = [model.run(image(height, 8)) for height in heights]
    for height, result in zip(heights, results, strict=True):
        (expected,) = nbp.interpret(graph, image(height, 8)).values()
        np.testing.assert_allclose(*result.values(), expected / height, atol=1e-5)
    assert [each.filename for each in warned] == [__file__]
    with pytest.warns(UserWarning, match="planned when first seen.*height"):
        nbp.compile(graph, [halve_by_height], up_to={"height": 32, "width": 8})


def test_limits_are_kept_by_a_pickle_and_a_refusal_loses_nothing():
    model = pickle.loads(pickle.dumps(nbp.compile(graph := unet(), up_to={"height": 32})))
    for _ in range(2):
        with pytest.raises(nbp.InputError, match="`height` up to 32"):
            model.run(image(36, 8))
        with pytest.raises(nbp.ShapeError, match="8 or 12 for `height`"):
            model.run(image(10, 8))
        assert_right(model, graph, image(32, 200))
    with pytest.raises(nbp.InputError, match="up to 32"):
        model.plan_for({"height": 64, "width": 8})


@pytest.mark.parametrize(
    ("up_to", "message"),
    [
        (64, "must be a dict"),
        ({"heigth": 64}, "neither an input nor an open dimension"),
        ({"height": 0}, "above 0"),
        ({"height": 64.0}, "whole number"),
        ({"x": (64, 64)}, "each dimension"),
        ({"x": (1, 4, 64, 64)}, "fixed size 3"),
    ],
)
def test_bad_limits(up_to, message):
    with pytest.raises(nbp.InputError, match=message):
        nbp.compile(unet(), up_to=up_to)


def test_a_limit_that_the_model_cannot_take_gets_the_nearest():
    with pytest.raises(nbp.ShapeError, match="68 or 72 for `height`"):
        nbp.compile(unet(), up_to={"height": 70, "width": 40})


def test_a_concat_streams_after_windows_without_padding(searches):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, "h", "w")), random_array(16, 3, 7, 7) / 12)
    parts = [b.relu(b.conv2d(x, random_array(width, 16, 1, 1) / 4)) for width in (48, 32, 40)]
    graph = b.build(y=b.conv2d(b.concat(*parts, axis=1), random_array(4, 120, 3, 3) / 30))
    model = nbp.compile(graph, threads=1, up_to={"h": 200, "w": 100})
    assert model.plan.arena_bytes < model.plan.whole_bound_bytes / 10
    for size in [(200, 100), (9, 9), (50, 13)]:
        assert_right(model, graph, image(*size))
    assert len(searches) == 1


def test_a_batch_without_a_limit_is_planned_at_one_and_grows(searches):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", ("n", 3, "h", "w")), random_array(16, 3, 3, 3) / 5, padding=1)
    graph = b.build(y=b.conv2d(b.relu(x), random_array(4, 16, 3, 3) / 12))
    model = nbp.compile(graph, threads=1, up_to={"h": 64, "w": 48})
    whole = nbp.compile(graph, threads=1, up_to={"n": 1, "h": 64, "w": 48})
    assert model.footprint.arena_bytes == whole.footprint.arena_bytes
    searches.clear()
    assert_right(model, graph, {"x": random_array(1, 3, 20, 31)})
    assert not searches
    assert_right(model, graph, {"x": random_array(3, 3, 20, 31)})


def test_a_filter_keeps_its_lanes_when_the_open_channels_are_one():
    b = nbp.GraphBuilder()
    x = b.pool2d(b.input("x", ("n", "c", 1, 1)), kernel=2, mode="avg", stride=(2, 1), padding=1)
    model = nbp.compile(graph := b.build(y=b.sigmoid(x)), threads=1, up_to={"n": 3, "c": 4})
    feeds = {"x": np.float32([2, -2]).reshape(1, 2, 1, 1)[:, :1]}
    assert_close(model.run(feeds, poison=True), nbp.interpret(graph, feeds))


def test_elastic_slices_on_both_sides_of_an_op_that_mixes_the_batch(searches):
    b = nbp.GraphBuilder()
    x = b.softmax(b.input("x", ("n", "tokens", 16)) @ random_array(16, 32) / 4)
    x = b.softmax(b.softmax(x, axis=0) @ random_array(32, 8))
    model = nbp.compile(graph := b.build(y=x), threads=1, up_to={"n": 3, "tokens": 40})
    for shape in [(3, 40), (2, 5)]:
        assert_right(model, graph, {"x": random_array(*shape, 16)})
    assert len(searches) == 1


def test_no_kernel_is_run_on_a_slice_that_the_sizes_leave_empty():
    b = nbp.GraphBuilder()
    third = b.input("x", ("batch", 3, 2, "width"))[2:3]
    graph = b.build(y=b.op("conv2d", third, random_array(4, 3, 1, 1)))
    model = nbp.compile(graph, threads=1, up_to={"batch": 3, "width": 6})
    for batch, width in [(3, 6), (2, 4), (2, 5), (3, 2)]:
        assert_right(model, graph, image(2, width, batch))
