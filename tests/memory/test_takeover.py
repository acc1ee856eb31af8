"""A loop's result is written over the rows of its input that are used up."""

from dataclasses import replace

import pytest

import nbpasses as nbp
from nbpasses.memory import check_plan
from nbpasses.memory.schedule.bands import LoopChoice
from nbpasses.memory.schedule.search import Choice
from nbpasses.memory.search_space import SearchSpace
from tests.support.checks import assert_close, least_arena, random_array

WITHOUT = [name for name in nbp.passes.DEFAULT_PIPELINE if name != "take_over_pass"]


def conv(b, x, filters, side=3, **options):
    weight = random_array(filters, x.shape[1], side, side) / (side * x.shape[1] ** 0.5)
    return b.conv2d(x, weight, padding=side // 2, **options)


MIDDLES = {
    "one step": lambda b, x: conv(b, x, 8, name="new"),
    "through a ring": lambda b, x: conv(b, conv(b, x, 4), 8, 1, name="new"),
    "smaller": lambda b, x: conv(b, x, 8, stride=2, name="new"),
    "larger": lambda b, x: conv(b, x, 12, 5, name="new"),
    "rows that read nothing": lambda b, x: b.pad(x, pads=(0, 0, 3, 0, 0, 0, 9, 0), value=1.0),
    "read twice": lambda b, x: b.concat(conv(b, x, 4), conv(b, x, 4, 5), axis=1),
    "changed in place": lambda b, x: conv(b, b.asinh(b.softmax(x, axis=1)), 8, name="new"),
}


def network(middle, batch=1):
    b = nbp.GraphBuilder()
    old = conv(b, b.input("x", (batch, 1, 24, 10)), 8, 1, name="old")
    return b.build(y=conv(b, MIDDLES[middle](b, old), 1, name="end"))


def planned(middle, band=2, threads=1, batch=1):
    """The steps between `old` and `end` are one loop."""
    graph = nbp.DfgPassManager().run(network(middle, batch)).graph
    block = SearchSpace(graph, threads, packed=True, frugal=False)
    names = [step.node.name for step in block.flow.steps]
    first = len(names) - names[::-1].index("old")
    return block.build(Choice(0, 0, (LoopChoice(first, names.index("end") - 1, band),)))


def heir(plan):
    return next(buffer for buffer, place in plan.placements.items() if place.takes_over)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("band", [1, 2, 5])
@pytest.mark.parametrize("middle", MIDDLES)
def test_the_numbers_stay_right(middle, band, threads):
    plan = planned(middle, band=band, threads=threads)
    assert heir(plan)
    feeds = nbp.zoo.sample_inputs(plan.graph)
    model = nbp.Model.from_plan(plan)
    for poison in (True, False):
        assert_close(model.run(feeds, poison=poison), nbp.interpret(network(middle), feeds))


@pytest.mark.parametrize("middle", MIDDLES)
def test_the_checker_refuses_a_result_a_little_higher(middle):
    plan = planned(middle)
    place = plan.placements[heir(plan)]
    plan.placements[heir(plan)] = replace(place, offset=place.offset + 64)
    with pytest.raises(nbp.PlanError, match=r"puts .* over .* still needs"):
        check_plan(plan)


def test_items_of_a_batch_are_not_swept_once_and_so_are_left_apart():
    assert not any(place.takes_over for place in planned("one step", batch=2).placements.values())


def gated_blocks():
    b = nbp.GraphBuilder()
    x = conv(b, b.input("x", (1, 3, 96, 96)), 16)
    for _ in range(2):
        x = b.tanh(conv(b, conv(b, x * b.sigmoid(b.adaptive_pool2d(x)), 16, 1), 16))
    return b.build(y=b.adaptive_pool2d(x * b.adaptive_pool2d(x)))


def test_a_chain_of_whole_tensors_needs_room_for_little_more_than_one():
    graph, whole = gated_blocks(), 16 * 96 * 96 * 4
    feeds = nbp.zoo.sample_inputs(graph)
    passes = [name for name in WITHOUT if name != "recompute_pass"]
    assert least_arena(graph, feeds, passes=passes, threads=1) >= 2 * whole
    model = nbp.compile(graph, [*passes, "take_over_pass"], budget=1.25 * whole, threads=1)
    assert_close(model.run(feeds, poison=True), nbp.interpret(graph, feeds))
    plan = model.plan
    assert whole < plan.bound_bytes <= plan.arena_bytes
    assert "as that is used up" in repr(plan.explain_peak())


@pytest.mark.parametrize("make", [nbp.zoo.mobilenet_v2, nbp.zoo.resnet, nbp.zoo.teaching])
def test_takeovers_never_raise_the_least_arena(make):
    graph = make()
    feeds = nbp.zoo.sample_inputs(graph)
    least, without = (least_arena(graph, feeds, passes=own, threads=1) for own in (None, WITHOUT))
    assert least <= without
