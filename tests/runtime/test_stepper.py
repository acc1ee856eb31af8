"""What the stepper shows is what lies in the arena."""

import itertools

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.debug.walk import Walk
from tests.memory.plans import banded_plan, loops_of
from tests.memory.test_regrouped_rows import GRAPHS
from tests.memory.test_takeover import planned
from tests.support.checks import assert_close, least_arena, random_array


def tight(graph):
    least = least_arena(graph, nbp.zoo.sample_inputs(graph), threads=1)
    return nbp.compile(graph, budget=least, threads=1)


def control_flow():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (12, 20)), name="start")
    square = random_array(20, 20) / 4
    _, y = b.while_loop(
        lambda turn, _: turn < 3,
        lambda turn, y: (turn + 1, b.softmax(b.matmul(y, square, name="mix")) + x),
        (0, x),
    )
    y = b.cond(b.max(y) > 0, lambda: b.softmax(y, name="taken"), lambda: b.exp(y, name="left"))
    return b.build(y=y)


def branches():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, 14, 9)), random_array(8, 3, 3, 3), padding=1)
    joined = b.concat([b.pool2d(x, kernel=3, padding=1), b.tanh(x)], axis=1)
    y = b.layer_norm(b.transpose(joined, perm=(0, 2, 3, 1)))
    return b.build(y=b.mean(y, axes=(1, 2)) * 2, z=b.softmax(y, axis=2))


MODELS = {
    "whole": lambda: nbp.Model.from_plan(banded_plan(nbp.zoo.teaching(12), 0)),
    "rings": lambda: nbp.Model.from_plan(banded_plan(nbp.zoo.teaching(12), 1)),
    "branches": lambda: nbp.Model.from_plan(banded_plan(branches(), 3)),
    **{
        make.__name__: lambda make=make: nbp.Model.from_plan(banded_plan(make(), 2))
        for make in GRAPHS
    },
    "takeover": lambda: nbp.Model.from_plan(planned("read twice")),
    "slices": lambda: tight(nbp.zoo.teaching(8, batch=3)),
    "tokens": lambda: tight(nbp.zoo.transformer(6, batch=2, width=16, layers=1)),
    "control flow": lambda: nbp.compile(control_flow(), budget="1MiB"),
}


def started(name):
    model = MODELS[name]()
    feeds = nbp.zoo.sample_inputs(model.graph)
    return model, feeds, model.stepper(feeds)


def every_value(graph, feeds):
    graph = graph.copy()
    for value in graph.values:
        value.storage = value.name
        graph.set_output(f"all {value.name}", value)
    outputs = nbp.interpret(graph, feeds)
    return {value.name: outputs[f"all {value.name}"] for value in graph.values}


@pytest.mark.parametrize("name", MODELS)
def test_all_that_is_shown_after_each_firing_is_right(name):
    model, feeds, stepper = started(name)
    expected = every_value(model.plan.graph, feeds)
    seen = {value: np.zeros(array.shape, bool) for value, array in expected.items()}
    while not stepper.done:
        stepper.step()
        for value, array in expected.items():
            if (held := stepper.tensor(value)) is not None:
                np.testing.assert_allclose(held.array, array[held.index], atol=1e-4, err_msg=value)
                seen[value][held.index] = True
    # Nothing reads the last count of the loop.
    assert {value for value, parts in seen.items() if not parts.all()} <= {"while_0.0"}
    assert_close(stepper.finish(), nbp.interpret(model.graph, feeds))


@pytest.mark.parametrize("name", MODELS)
def test_a_firing_changes_no_bytes_but_those_it_names(name):
    model, _, stepper = started(name)
    flat, changed = model.plan.map, 0
    while not stepper.done:
        before = stepper.arena.copy()
        stepper.step()
        changed += (before != stepper.arena).sum()
        ranges = [(b.offset, b.offset + b.size) for b in flat.buffers if b.kind == "scratch"]
        for start, stop in stepper.written + ranges:
            before[start:stop] = stepper.arena[start:stop]
        # A `while` also moves its state between two firings.
        assert "while" in loops_of(model.plan) or (before == stepper.arena).all()
    assert changed


@pytest.mark.parametrize("name", MODELS)
def test_going_back_restores_the_arena(name):
    model, feeds, stepper = started(name)
    arena, firing = stepper.step(3).arena.copy(), stepper.current
    model.run({"x": -feeds["x"]})
    stepper.finish()
    assert stepper.back(stepper.position - 3).current == firing
    np.testing.assert_array_equal(stepper.arena, arena)
    assert (stepper.back(9).position, stepper.current, stepper.written) == (0, None, [])


def test_a_ring_holds_only_its_latest_rows():
    _, _, stepper = started("rings")
    for _ in range(4):
        stepper.run_to("widen")
    held = stepper.tensor("wide")
    assert held.index[2].stop == stepper.current.rows[1] and held.index[2].start > 0
    assert stepper.check("wide") < 1e-5
    start, stop = stepper.written[0]
    stepper.arena[start:stop] = 0
    assert stepper.check("wide") > 0.1


def test_a_slice_is_shown_at_its_place_in_the_batch():
    _, _, stepper = started("slices")
    while stepper.run_to("widen").current.item < 2:
        pass
    assert stepper.tensor("wide").index[0] == slice(2, 3)
    assert stepper.check("wide") < 1e-5


def test_stepping_into_a_loop_and_a_branch():
    model, _, stepper = started("control flow")
    names = []
    while not stepper.done:
        position = stepper.position
        if stepper.step().position > position:
            names.append(model.plan.map.steps[stepper.current.step].name)
    assert (names.count("mix"), names.count("taken"), names.count("left")) == (3, 1, 0)
    assert stepper.reset().run_to("mix").tensor("mix").array.shape == (12, 20)
    assert stepper.check("start") < 1e-5


def test_names_that_are_not_there():
    _, _, stepper = started("whole")
    assert stepper.tensor("wide") is None
    with pytest.raises(nbp.Error, match="`wide` is not"):
        stepper.check("wide")
    with pytest.raises(nbp.Error, match="no step of the plan is named `nothing`"):
        stepper.run_to("nothing")


def test_a_view_whose_rows_would_wrap_round_a_ring_is_not_shown():
    b = nbp.GraphBuilder()
    image = b.reshape(b.softmax(b.input("x", (1, 24, 4))), shape=(1, 4, 6, 4), name="image")
    graph = b.build(y=b.softmax(image.reshape(1, 24, 4)))
    plan = banded_plan(graph, 7, passes=["view_pass", "stream_pass"])
    stepper = nbp.Model.from_plan(plan).stepper(nbp.zoo.sample_inputs(graph))
    while not stepper.step().done:
        assert stepper.tensor("image") is None


def nested_loops():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 8))

    def inner(turn, y):
        return turn + 1, b.softmax(y, name="inner")

    def outer(turn, y):
        return turn + 1, b.while_loop(lambda turn, _: turn < 2, inner, (0, y + x))[1]

    return b.build(y=b.while_loop(lambda turn, _: turn < 3, outer, (0, x))[1])


def test_the_position_has_the_turn_of_each_loop():
    graph = nested_loops()
    stepper = nbp.compile(graph, threads=1).stepper(nbp.zoo.sample_inputs(graph))
    turns = [stepper.run_to("inner").current.iterations for _ in range(6)]
    assert turns == [(outer, inner) for outer in range(3) for inner in range(2)]
    assert [words.split(" of ")[0] for words in stepper.where] == ["iteration 3", "iteration 2"]
    loop = next(node for node in stepper.plan.graph.nodes if node.op == "while")
    assert stepper.run_to(loop.name).done and stepper.check(loop.outputs[1].name) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_ops_are_stepped_through_and_back_in_every_turn_and_slice(name):
    _, _, stepper = started(name)
    firsts = {}
    while not stepper.done:
        position = stepper.position
        firing = stepper.step().current
        assert stepper.position == position + 1
        firsts.setdefault((firing.step, firing.item, firing.iterations), stepper.position)
    stops = list(firsts.values())
    assert [stepper.reset().step_op().position] + [
        stepper.step_op().position for _ in stops[1:]
    ] == stops
    assert [stepper.back_op().position for _ in stops] == [*stops[-2::-1], 0]


@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failed_move_leaves_the_stepper_where_it_was(monkeypatch, fault):
    model, feeds, stepper = started("rings")
    arena, fire, calls = stepper.step(3).arena.copy(), Walk._run_step, itertools.count()

    def fail_once(*arguments):
        if next(calls) == 2:
            raise fault
        return fire(*arguments)

    monkeypatch.setattr(Walk, "_run_step", fail_once)
    with pytest.raises(fault):
        stepper.step(5)
    np.testing.assert_array_equal(stepper.arena, arena)
    assert (stepper.position, stepper.step().position, stepper.done) == (3, 4, False)
    assert_close(stepper.finish(), nbp.interpret(model.graph, feeds))


def test_the_reference_is_the_graph_without_passes():
    def to_tanh(node):
        node.op = "tanh" if node.name == "wide" else node.op

    graph = nbp.zoo.teaching(8)
    stepper = nbp.compile(graph, [to_tanh], threads=1).stepper(nbp.zoo.sample_inputs(graph))
    assert (
        stepper.run_to("stem").check("stem") < 1e-5 and stepper.run_to("wide").check("wide") > 0.1
    )
