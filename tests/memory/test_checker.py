"""Each way of spoiling a good plan is caught, by the check that is meant for it."""

from dataclasses import replace

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.memory import check_plan, make_plan
from nbpasses.ops import Reach
from nbpasses.plan.tensors import MemorySpace
from tests.memory.plans import banded_plan
from tests.support.checks import assert_runs_right, random_array


def network():
    b = nbp.GraphBuilder()
    a = b.conv2d(b.input("x", (1, 8, 12, 10)), random_array(8, 8, 1, 1), name="a")
    near = b.conv2d(a, random_array(8, 8, 3, 3), padding=1, name="near")
    pool = b.pool2d(near, kernel=3, stride=1, padding=1, name="pool")
    soft = b.softmax(pool, axis=1, name="soft")
    return b.build(y=b.pad(b.add(soft, a, name="sum"), pads=(0, 0, 2, 0, 0, 0, 1, 0), name="pad"))


def good_plan(band):
    plan = banded_plan(network(), band, passes=["stream_pass"])
    check_plan(plan)
    return plan


def step(plan, name):
    return next(own for own in plan.steps if own.node.name == name and own.kernel != "copy")


def place(plan, name):
    return plan.placements[step(plan, name).output.buffer]


def move(plan, name, **changes):
    plan.placements[step(plan, name).output.buffer] = replace(place(plan, name), **changes)


def change_ring(plan, name, **changes):
    move(plan, name, ring=replace(place(plan, name).ring, **changes))


def bounds(plan, name):
    (loop,) = plan.loops
    return loop.bounds[plan.steps.index(step(plan, name)) - loop.first]


def write_over(plan, name, victim):
    """Have a step, and its readers, use the buffer of another."""
    old, new = step(plan, name).output.buffer, step(plan, victim).output.buffer
    move(plan, victim, last=len(plan.steps) - 1)
    for tensor in (tensor for own in plan.steps for tensor in own.inputs + own.outputs):
        tensor.buffer = new if tensor.buffer is old else tensor.buffer


def swap(plan, first, second):
    i, j = (plan.steps.index(step(plan, name)) for name in (first, second))
    plan.steps[i], plan.steps[j] = plan.steps[j], plan.steps[i]


def hurry(plan, name):
    own = bounds(plan, name)
    own[1:] = np.minimum(own[1:] + 1, own[-1])


def set_reach(plan, name, reach):
    step(plan, name).reaches[0] = reach


def overwrite_output(plan):
    twin = replace(plan.steps[-1])
    twin.inputs = [plan.inputs[0]]
    plan.steps.append(twin)


WHOLE = {
    "one offset for two": (
        lambda plan: move(plan, "pool", offset=place(plan, "a").offset),
        "`pool` puts `pool` over `a`, which `sum` still needs",
    ),
    "one line in common": (
        lambda plan: move(
            plan, "near", offset=place(plan, "a").offset + place(plan, "a").size - 64
        ),
        "`near` puts `near` over `a`",
    ),
    "a negative offset": (lambda plan: move(plan, "a", offset=-(2**20)), "`a` does not fit"),
    "an odd offset": (lambda plan: move(plan, "a", offset=2**20 + 1), "`a` is not aligned"),
    "too few bytes": (lambda plan: move(plan, "a", size=64), "`a` does not fit"),
    "an early death": (
        lambda plan: move(plan, "a", last=place(plan, "a").last - 1),
        "`a` does not fit",
    ),
    "a late birth": (
        lambda plan: move(plan, "a", first=place(plan, "a").first + 1),
        "`a` does not fit",
    ),
    "in place over a live value": (
        lambda plan: write_over(plan, "soft", "a"),
        "`soft` overwrites `a` before `sum` has read it",
    ),
    "a window in place": (
        lambda plan: write_over(plan, "pool", "near"),
        "`pool` overwrites `near` before `pool` has read it",
    ),
    "a reader first": (
        lambda plan: swap(plan, "near", "pool"),
        "`pool` reads `near` before `near` writes it",
    ),
    "a step left out": (
        lambda plan: plan.steps.remove(step(plan, "near")),
        "`pool` reads `near` before `near` writes it",
    ),
    "no writer": (
        lambda plan: setattr(step(plan, "pool").inputs[0], "writers", ()),
        "`pool` reads `near`, which nothing writes",
    ),
    "past the end": (
        lambda plan: setattr(step(plan, "pool").output, "offset", 1),
        "`pool` reaches outside the buffer",
    ),
    "before the start": (
        lambda plan: setattr(step(plan, "pool").output, "offset", -1),
        "`pool` reaches outside the buffer",
    ),
    "over an input": (
        lambda plan: setattr(step(plan, "a").output, "buffer", plan.inputs[0].buffer),
        "`a` writes to the input `x`",
    ),
    "over a weight": (
        lambda plan: setattr(step(plan, "a").output.buffer, "memory_space", MemorySpace.WEIGHT),
        "`a` writes to the weight",
    ),
    "an output never made": (
        lambda plan: setattr(plan.outputs[0], "writers", ()),
        "nothing writes the output",
    ),
    "the last step left out": (lambda plan: plan.steps.pop(), "nothing writes the output"),
    "an output made twice": (overwrite_output, "overwrites the output"),
    "a ring with no loop": (
        lambda plan: move(plan, "a", ring=place(good_plan(2), "a").ring),
        "needs all of `a`, which is a ring",
    ),
}
BANDED = {
    "a short ring": (
        lambda plan: change_ring(plan, "a", rows=place(plan, "a").ring.rows - 1),
        "the ring of `a` laps rows that `(near|sum)` uses",
    ),
    "a ring larger than its place": (
        lambda plan: change_ring(plan, "a", rows=place(plan, "a").ring.rows + 1),
        "`a` does not fit",
    ),
    "a wrong pitch": (lambda plan: change_ring(plan, "a", pitch=8), "needs all of `a`"),
    "a ring given up between bands": (
        lambda plan: move(plan, "near", last=plan.steps.index(step(plan, "pool"))),
        "`near` does not fit the place or the time",
    ),
    "a reader ahead of its writer": (
        lambda plan: hurry(plan, "pool"),
        "`pool` reads rows of `near` before `near` writes them",
    ),
    "a writer far ahead": (lambda plan: hurry(plan, "a"), "reads rows of|laps rows"),
    "a row left out": (lambda plan: bounds(plan, "near").put(-1, 11), "do not cover each row"),
    "a late start": (lambda plan: bounds(plan, "near").put(0, 1), "do not cover each row"),
    "a row made twice": (lambda plan: bounds(plan, "near").put(4, 0), "do not cover each row"),
    "a step with no rows": (
        lambda plan: setattr(step(plan, "near"), "axis", None),
        "do not cover each row",
    ),
    "a convolution with no halo": (
        lambda plan: set_reach(plan, "near", Reach(2)),
        "`near` needs more rows",
    ),
    "a pool with no halo": (lambda plan: set_reach(plan, "pool", Reach(2)), "`pool` needs more"),
    "a pad with no shift": (lambda plan: set_reach(plan, "pad", Reach(2)), "`pad` reads rows"),
    "all of a ring": (lambda plan: set_reach(plan, "soft", None), "`soft` needs all of `pool`"),
}


@pytest.mark.parametrize("fault", WHOLE | BANDED)
def test_a_spoilt_plan_is_refused(fault):
    spoil, message = (WHOLE | BANDED)[fault]
    plan = good_plan(2 if fault in BANDED else 0)
    spoil(plan)
    with pytest.raises(nbp.PlanError, match=message):
        check_plan(plan)


def without_rings(plan):
    for number, buffer in enumerate(plan.placements):
        plan.placements[buffer] = replace(
            plan.placements[buffer],
            offset=number << 16,
            size=buffer.nbytes,
            first=0,
            last=len(plan.steps) - 1,
            ring=None,
        )
    check_plan(plan)
    return plan


def test_rows_overwritten_in_an_earlier_band_are_missed():
    plan = without_rings(good_plan(2))
    write_over(plan, "soft", "near")
    with pytest.raises(nbp.PlanError, match="`soft` overwrites `near` before `pool` has read it"):
        check_plan(plan)


def test_a_whole_read_cannot_share_a_loop_with_its_writer():
    plan = without_rings(good_plan(2))
    set_reach(plan, "soft", None)
    with pytest.raises(nbp.PlanError, match="needs all of `pool`, but shares a loop with `pool`"):
        check_plan(plan)


def test_scratch_may_not_lie_over_an_operand():
    plan = banded_plan(nbp.zoo.transformer(20, layers=1), 0)
    attention = next(own for own in plan.steps if own.scratch)
    offset = plan.placements[attention.inputs[0].buffer].offset
    plan.placements[attention.scratch] = replace(plan.placements[attention.scratch], offset=offset)
    with pytest.raises(nbp.PlanError, match="puts `scores of"):
        check_plan(plan)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"offset": 2**20}, "overrun their arena"), ({"size": 0}, "does not fit")],
)
def test_nested_plans_are_checked(changes, message):
    graph = nbp.DfgPassManager().run(nbp.zoo.teaching(64, batch=4)).graph
    plan = make_plan(graph, budget=100_000)
    ((inner,),) = plan.nested.values()
    buffer = next(iter(inner.placements))
    inner.placements[buffer] = replace(inner.placements[buffer], **changes)
    vars(inner).pop("arena_bytes", None)
    with pytest.raises(nbp.PlanError, match=message):
        check_plan(plan)


def test_two_results_of_a_step_may_be_joined_after_one_is_changed_in_place():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 4))
    _, p, q = b.while_loop(lambda n, *_: n < 2, lambda n, p, q: (n + 1, q, p * q), (0, x, -x))
    graph = b.build(y=b.softmax(b.concat([b.softmax(p), q], axis=0)) @ random_array(4, 4))
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph))


def test_a_plan_from_elsewhere_is_checked_before_it_runs():
    plan = good_plan(0)
    move(plan, "a", size=64)
    with pytest.raises(nbp.PlanError, match="`a` does not fit"):
        nbp.Model.from_plan(plan)
