"""Layers that wait for a shape that depends on data are planned when it arrives."""

import pickle

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of, loops_of
from tests.support.checks import assert_close, assert_runs_right, random_array


def positive_rows(b, x):
    return b.gather_nd(x, b.nonzero(b.greater_than(x[:, 0], 0)))


def box_head(width=48, twice=False):
    """`early` is finished before the cut, and `y` also reads a value from before it."""
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", ("count", 40)))
    y = b.relu(positive_rows(b, x) @ random_array(40, width) + b.mean(x))
    if twice:
        y = positive_rows(b, y - 0.5) @ random_array(width, 33)
    return b.build(y=y, early=b.softmax(x), total=b.sum(y))


def vocoder():
    """The length is the sum of durations."""
    b = nbp.GraphBuilder()
    length = b.sum(b.input("durations", ("tokens",), "int64"), axes=(0,), keepdim=True)
    wave = b.reshape(b.sin(b.cast(b.arange(end=length), dtype="float32")), shape=(1, 1, -1, 1))
    y = b.conv2d(wave * random_array(1, 16, 1, 1), random_array(32, 16, 3, 1), padding=(1, 0, 1, 0))
    for seed in range(3):
        y = b.tanh(b.conv2d(y, random_array(32, 32, 3, 1, seed=seed) / 10, padding=(1, 0, 1, 0)))
    return b.build(y=b.sum(y, axes=(1,)))


def rows(count, positive):
    x = random_array(count, 40)
    x[:, 0] = np.where(np.arange(count) < positive, 1, -1)
    return {"x": x}


def durations(*numbers):
    return {"durations": np.array(numbers)}


@pytest.mark.parametrize("passes", [None, []])
@pytest.mark.parametrize("positive", [0, 1, 37])
@pytest.mark.parametrize("twice", [False, True])
def test_layers_after_a_selection_run_on_kernels(twice, positive, passes):
    model = assert_runs_right(box_head(twice=twice), rows(50, positive), passes=passes, threads=2)
    assert "planned at run time" in repr(model)
    assert [plan.has_later_stage for plan in model.later_plans] == [True] * twice + [False]
    if positive > 1:
        assert all("matmul" in kernels_of(plan) for plan in model.later_plans)


def test_a_cheap_tail_stays_in_numpy():
    model = assert_runs_right(box_head(width=4), rows(50, 20))
    assert not model.plan.has_later_stage and model.later_plans == []


def test_a_stage_is_planned_once_for_a_shape_whatever_the_inputs_were():
    graph, plans = box_head(), []
    model = nbp.compile(graph, threads=1)
    for feeds in (rows(50, 20), rows(50, 10), rows(30, 20)):
        assert_close(model.run(feeds), nbp.interpret(graph, feeds))
        plans += model.later_plans
    assert plans[0] is plans[2] is not plans[1]


def test_a_number_that_decides_shapes_is_part_of_the_plan():
    b = nbp.GraphBuilder()
    y = positive_rows(b, b.input("x", (50, 40))) @ random_array(40, 40)
    y = b.slice(y, starts=(0,), ends=b.input("count", (1,), "int64"), axes=(0,))
    graph = b.build(y=b.clip(y @ random_array(40, 30), max=b.input("top", ())))
    model, plans = nbp.compile(graph), []
    for count, top in ((5, 1.0), (9, 1.0), (5, 2.0)):
        feeds = rows(50, 20) | {"count": np.array([count]), "top": np.float32(top)}
        assert_close(model.run(feeds), nbp.interpret(graph, feeds))
        plans += model.later_plans
    assert plans[0] is plans[2] and kernels_of(plans[1]).count("matmul") == 2


def test_a_stage_streams_within_the_budget_in_the_one_arena():
    model = assert_runs_right(vocoder(), durations(700, 900), budget="64KiB", threads=1)
    (plan,) = model.later_plans
    assert "bands" in loops_of(plan) and "reference" not in kernels_of(plan)
    assert len(model._plans.machine._arena) <= 64 * 1024 < plan.whole_bound_bytes


def test_a_stage_that_cannot_meet_the_budget_says_so_and_the_model_stays_usable():
    graph = vocoder()
    model = nbp.compile(graph, [], budget="64KiB", threads=1)
    with pytest.raises(nbp.BudgetError, match="no plan fits 64"):
        model.run(durations(700, 900))
    assert_close(model.run(durations(7, 9)), nbp.interpret(graph, durations(7, 9)))


def test_pickles_and_plans_keep_their_stages():
    graph, feeds = nbp.with_shapes(box_head(twice=True), {"count": 50}), rows(50, 30)
    model, expected = nbp.compile(graph), nbp.interpret(graph, feeds)
    model.run(feeds)
    for twin in (model, nbp.Model.from_plan(model.plan)):
        twin = pickle.loads(pickle.dumps(twin))
        assert_close(twin.run(feeds), expected)
        assert len(twin.later_plans) == 2


def test_the_profile_and_the_stepper_reach_every_stage():
    graph, feeds = box_head(twice=True), rows(50, 30)
    model, expected = nbp.compile(graph, threads=1), nbp.interpret(graph, feeds)
    profile = model.profile(feeds)
    steps = [step for plan in (model.plan, *model.later_plans) for step in plan.map.steps]
    assert [row.name for row in profile.rows] == [step.name for step in steps]
    assert all(row.seconds > 0 for row in profile.rows)
    assert_close(model.stepper(feeds).finish(), expected)
    last = model.stepper(feeds, stage=2)
    assert last.plan is model.later_plans[1]
    np.testing.assert_allclose(next(iter(last.finish().values())), expected["y"], atol=1e-4)
    with pytest.raises(nbp.InputError, match="last stage of this run is 2"):
        model.stepper(feeds, stage=3)
    assert "later stage" in model._repr_html_() and "matmul" in profile._repr_html_()


def test_a_variable_is_not_reused_before_the_stage_has_read_it():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (40, 40)))
    y = positive_rows(b, x) @ random_array(40, 40) @ x
    shared = nbp.DfgPassManager(["mkldnn_placement_pass", "mkldnn_inplace_pass"])
    graph = shared.run(b.build(y=y, z=b.sum(b.exp(x)))).graph
    assert any(value.storage != value.name for value in graph.values)
    assert_runs_right(graph, rows(40, 20), passes=[])


def test_what_a_later_stage_lacks_is_named_before_anything_runs():
    graph = box_head()
    (product,) = (node for node in graph.nodes if node.op == "matmul")
    product.inputs[1].weight = nbp.ir.MissingWeight("float32", (40, 48), "the file is absent")
    with pytest.raises(nbp.UnsupportedError, match="cannot run: the file is absent"):
        nbp.compile(graph).run(rows(50, 20))
