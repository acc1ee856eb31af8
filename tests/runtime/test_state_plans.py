"""When a model with state plans, and what its footprint and budgets count."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.runtime.compiler import Compiler
from tests.support.decoders import DEPTH, HEADS, VOCABULARY, WIDTH, feeds_for
from tests.support.states import GRAPHS, advanced


def plans_made():
    return patch.object(Compiler, "_planner", autospec=True, side_effect=Compiler._planner)


@pytest.mark.parametrize("name", ["decoder", "merged"])
def test_a_cache_that_gets_longer_needs_no_new_plan(name):
    model = nbp.compile(GRAPHS[name], carry="auto")
    with plans_made() as planned:
        advanced(name, 5, 1, model=model)
        assert planned.call_count == 2
        advanced(name, 3, 1, model=model)
        state, _ = advanced(name, 6, model=model)
        for _ in range(300):
            model.run(feeds_for(GRAPHS[name], 1), state=state)
        assert (planned.call_count, state.length) == (2, 306)
    advanced(name, 2, 1, model=model)
    assert model.footprint.state_bytes == state.nbytes


@pytest.mark.parametrize("name", ["decoder", "merged"])
def test_with_limits_no_call_plans_and_the_footprint_is_known(name):
    limits = {"batch": 2, "tokens": 6, "past": 9} | ({"frames": 5} if name == "merged" else {})
    model = nbp.compile(GRAPHS[name], carry="auto", up_to=limits)
    known = model.footprint
    with plans_made() as planned:
        advanced(name, 1, 1, 6, 1, 2, model=model)
        state = model.new_state()
        for tokens in (6, 3, 6):
            model.run(feeds_for(GRAPHS[name], tokens, batch=2), state=state)
        with pytest.raises(nbp.InputError, match="`past` up to 9"):
            model.run(feeds_for(GRAPHS[name], 1, batch=2), state=state)
    assert (planned.call_count, state.length) == (0, 15)
    assert model.footprint.parts == known.parts and known.state_bytes == state.nbytes


@pytest.mark.parametrize("name", ["decoder", "merged"])
def test_a_limit_on_the_cache_alone_plans_ahead_and_the_rest_grows(name):
    model = nbp.compile(GRAPHS[name], carry="auto", up_to={"past": 9})
    known = model.footprint
    with plans_made() as planned:
        advanced(name, 1, 1, 6, 1, 2, model=model)
        assert (planned.call_count, model.footprint.parts) == (0, known.parts)
    model.run(feeds_for(GRAPHS[name], 40, batch=2), state=(state := model.new_state()))
    assert model.footprint.state_bytes >= state.nbytes > known.state_bytes


def test_a_budget_is_not_refused_for_a_size_that_was_only_guessed():
    compiled = partial(nbp.compile, GRAPHS["decoder"], carry="auto", threads=1)
    budget = compiled(up_to={"past": 4000, "tokens": 1100}).footprint.total_bytes
    assert compiled(up_to={"past": 4000}, total_budget=budget).footprint.total_bytes <= budget


def test_a_limit_on_the_cache_alone_counts_in_the_footprint_of_a_model_with_a_mask():
    b = nbp.GraphBuilder()
    seen = b.concat(b.input("past", (1, "past_length")), b.input("x", (1, "new")), axis=1)
    positions = b.arange(end=b.shape(seen)[1])
    masked = seen * b.gather(b.input("mask", (1, "all")), positions, axis=1)
    graph = b.build(y=b.sum(masked), present=seen)
    model = nbp.compile(graph, carry="auto", up_to={"past_length": 1000})
    assert model.plan.inputs[2].shape[1] == model.plan.outputs[1].shape[0] == 2000
    state, ones = model.new_state(), partial(np.ones, dtype=np.float32)
    for new in (3, 1):
        mask = ones((1, state.length + new))
        y = model.run({"x": ones((1, new)), "mask": mask}, state=state)["y"]
        assert y == state.length and model.footprint.state_bytes > 4 * 1000


def test_a_total_budget_bounds_the_state():
    graph, feeds = GRAPHS["decoder"], feeds_for(GRAPHS["decoder"], 1)
    roomy = nbp.compile(graph, carry="auto", threads=1)
    advanced("decoder", 1, model=roomy)
    budget = 2 * roomy.footprint.total_bytes
    model = nbp.compile(graph, carry="auto", threads=1, total_budget=budget)
    row_bytes = 4 * 4 * WIDTH

    def state_of(nbytes):
        shape = (1, HEADS, nbytes // row_bytes, DEPTH)
        return model.new_state({v.name: np.zeros(shape, np.float32) for v in graph.inputs[1:]})

    model.run(feeds, state=state_of(budget // 8))
    assert budget // 8 <= model.footprint.state_bytes < model.footprint.total_bytes <= budget
    with pytest.raises(nbp.BudgetError):
        model.run(feeds, state=state_of(budget))


@pytest.mark.parametrize(("name", "copies"), [("decoder", 1), ("merged", 1), ("recurrent", 2)])
def test_the_footprint_counts_the_state(name, copies):
    model = nbp.compile(GRAPHS[name], carry="auto")
    state, _ = advanced(name, 1, 1, model=model)
    assert model.footprint.state_bytes == copies * state.nbytes > 0
    assert model.footprint.outputs_bytes == 4 * VOCABULARY
