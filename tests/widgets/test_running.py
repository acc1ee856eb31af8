"""The Run pane: its verdicts, and stepping through loops and slices."""

import re

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import least_arena, random_array
from tests.widgets.driving import do, looping


def two_outputs():
    b = nbp.GraphBuilder()
    x = b.input("x", (8, 8))
    return b.build(good=b.softmax(x, name="soft"), bad=b.tanh(b.exp(x, name="grown"), name="bent"))


def exp_to_relu(node):
    if node.op == "exp":
        node.op = "relu"


def checked_steps(explorer):
    run, verdicts = explorer.run_pane, {}
    do(run, "check", checking=True)
    while not run.state["done"]:
        do(run, "step_op", direction=1)
        assert "reference" in run.state["tensor"]
        verdicts[explorer.session.state.current_step.name] = "✓" in run.state["tensor"]
    return verdicts


def test_each_tensor_and_output_is_compared_with_the_graph_without_passes():
    explorer = nbp.explore(two_outputs(), passes=[exp_to_relu], threads=1)
    assert checked_steps(explorer) == {"soft": True, "grown": False, "bent": False}
    run = explorer.run_pane
    do(run, "run")
    assert "bad" in run.state["verdict"] and "good" not in run.state["verdict"]
    assert run.state["output"] == "bad" and "differs" in run.state["tensor"]
    do(run, "output", name="good")
    assert "matches" in run.state["tensor"]


def test_narrow_arithmetic_is_told_from_a_fault():
    b = nbp.GraphBuilder()
    x = b.matmul(b.input("x", (8, 64)), random_array(64, 64) / 8)
    graph = nbp.quantize(b.build(y=b.exp(x / 4)), weights="int4").graph
    for passes, mark in ((["narrow_pass"], "≈"), (["narrow_pass", exp_to_relu], "✗")):
        run = nbp.explore(graph, passes=passes, threads=1).run_pane
        do(run, "run")
        assert mark in run.state["verdict"]
        assert nbp.check_passes(graph, passes=passes).ok == (mark == "≈")
    assert not nbp.check_passes(graph, passes=["narrow_pass"], tolerance=1e-3)


def test_matching_nans_match():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.sqrt(b.input("x", (8, 8)), name="root"))
    explorer = nbp.explore(graph, threads=1)
    assert np.isnan(explorer.session.run().outputs["y"]).any()
    assert checked_steps(explorer) == {"root": True}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inputs_that_change_in_place_are_followed(dtype):
    graph, x = two_outputs(), np.arange(64, dtype=dtype).reshape(8, 8)
    session = nbp.explore(graph, {"x": x}, threads=1).session
    session.run()
    session.step()
    x /= 255
    verdict = session.run()
    assert max(verdict.errors.values()) < 1e-5 and session.state.stepper is None
    np.testing.assert_allclose(verdict.outputs["bad"], np.tanh(np.exp(x)), atol=1e-5)


def test_stepping_in_a_loop():
    explorer = nbp.explore(looping(), threads=1)
    session, run = explorer.session, explorer.run_pane
    for turn in (1, 2, 3, 1, 2):
        session.select("mix")
        do(run, "run_to")
        assert f"mix (softmax), iteration {turn} of" in run.state["status"]
    status = run.state["status"]
    do(run, "step_op", direction=-1)
    assert "iteration 1 of" in run.state["status"]
    do(run, "step_op", direction=1)
    assert run.state["status"] == status

    session.select("never")
    run.act("run_to")
    assert "does not run on these inputs" in run.error and run.state["status"] == status
    session.select("if_0")
    do(run, "run_to")
    assert "if_0 (if), iteration 2 of" in run.state["status"]
    session.select("while_0")
    do(run, "run_to")
    assert "while_0 (while)" in run.state["status"] and not run.state["done"]
    assert "4×8" in run.state["tensor"]


@pytest.mark.parametrize("batch", [4, 7])
def test_stepping_through_the_slices_of_a_batch(batch):
    graph = nbp.zoo.teaching(8, batch=batch)
    budget = 2 * least_arena(graph, nbp.zoo.sample_inputs(graph), threads=1)
    explorer = nbp.explore(graph, budget=budget, threads=1)
    slices = sum(loop.iterations for loop in explorer.plan.map.loops if loop.kind == "items")
    assert slices > 1
    run, seen = explorer.run_pane, []
    while not run.state["done"]:
        do(run, "step_op", direction=1)
        seen += re.findall(r"widen .* (slice \d+ of \d+)", run.state["status"])
    assert seen == [f"slice {number + 1} of {slices}" for number in range(slices)]
    reached = []
    for _ in range(run.state["position"]):
        explorer.session.select("widen")
        do(run, "run_to")
        reached += re.findall(r"widen .* (slice \d+ of \d+)", run.state["status"])
    assert list(dict.fromkeys(reached)) == seen
