"""The panes, driven by the actions that their scripts send."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.rewrite import PASSES
from nbpasses.units import format_bytes
from nbpasses.widgets import MemoryPane
from tests.passes.test_recompute import selective_kernels


@pytest.fixture
def explorer():
    return nbp.explore(nbp.zoo.teaching("side"), shapes={"side": 32}, threads=1)


def do(pane, action, **arguments):
    pane.act(action, **arguments)
    assert pane.error == ""


def row(explorer, name):
    return next(row for row in explorer.passes_pane.state["rows"] if row["name"] == name)


def test_the_copied_code_compiles_what_is_shown(explorer):
    passes, first = explorer.passes_pane, explorer.plan.arena_bytes
    do(passes, "toggle", name="offset_packing_pass", enabled=False)
    do(passes, "move", name="memory_optimize_pass", position=0)
    do(passes, "option", name="memory_optimize_pass", option="skip", text="wide, skip")
    do(passes, "option", name="memory_optimize_pass", option="fit", text="'equal'")
    do(explorer.summary_pane, "shapes", shapes={"x": "1x3x48x48"})
    do(explorer.summary_pane, "budget", text="8 MiB")
    assert explorer.passes.passes[0].skip == ("wide", "skip")
    names = {"nbp": nbp, "graph": nbp.zoo.teaching("side")}
    exec(passes.state["code"], names)
    assert names["model"].plan.arena_bytes == explorer.plan.arena_bytes != first
    assert format_bytes(explorer.plan.arena_bytes) in repr(explorer)


def test_the_changes_in_the_arena_add_up(explorer):
    while not explorer.passes_pane.state["measured"]:
        do(explorer.passes_pane, "measure")
    outcome = explorer.session.outcome
    total = sum(after - before for before, after in outcome.arena_changes().values())
    plain = nbp.compile(outcome.graph, [], threads=1).plan
    assert plain.arena_bytes + total == explorer.plan.arena_bytes
    assert row(explorer, "fold_affine_pass")["bytes"] == "−64.00 KiB"
    assert row(explorer, "dead_code_pass")["idle"]


@pytest.mark.parametrize(
    ("pane", "action", "arguments", "message"),
    [
        ("summary_pane", "budget", {"text": "1kB"}, "no plan fits"),
        ("summary_pane", "budget", {"text": "lots"}, "not a size"),
        ("summary_pane", "shapes", {"shapes": {"x": "1x4x8x8"}}, "has shape"),
        ("summary_pane", "shapes", {"shapes": {"x": "1.5"}}, "not a shape"),
        ("graph_pane", "search", {"text": "zebra"}, "matches"),
        ("run_pane", "run_to", {}, "select an op"),
        (
            "passes_pane",
            "option",
            {"name": "memory_optimize_pass", "option": "min_elements", "text": "many"},
            "takes a value",
        ),
    ],
)
def test_an_error_is_shown_and_changes_nothing(explorer, pane, action, arguments, message):
    pane, plan = getattr(explorer, pane), explorer.plan
    pane.act(action, **arguments)
    assert message in pane.error and pane.progress == "" and explorer.plan is plan
    do(pane, "select", name="pool")


def test_a_users_pass_appears_and_can_be_replaced(explorer, monkeypatch):
    monkeypatch.setitem(PASSES, "mine", None)
    nbp.register_pass(lambda graph: 1 / 0, name="mine")
    do(explorer.passes_pane, "look")
    assert explorer.passes_pane.state["rows"][0]["name"] == "mine"
    explorer.passes_pane.act("toggle", name="mine", enabled=True)
    assert "mine" in explorer.passes_pane.error and not row(explorer, "mine")["enabled"]
    nbp.register_pass(lambda graph, record: record.refused(None, "not today"), name="mine")
    do(explorer.passes_pane, "toggle", name="mine", enabled=True)
    do(explorer.passes_pane, "show", name="mine")
    assert explorer.passes.names == ["mine", *DEFAULT_PIPELINE]
    assert "not today" in explorer.details_pane.state["html"]


def test_run_reports_a_wrong_pass():
    def to_tanh(graph):
        graph.nodes[2].op = "tanh"

    graph = nbp.zoo.teaching()
    feeds = nbp.zoo.sample_inputs(graph, seed=3)
    explorer = nbp.explore(graph, feeds, passes=[to_tanh], threads=1)
    do(explorer.run_pane, "run")
    assert "differs" in explorer.run_pane.state["verdict"]
    do(explorer.passes_pane, "preset", defaults=True)
    assert explorer.run_pane.state["verdict"] == ""
    y = explorer.session.run().outputs["y"]
    np.testing.assert_allclose(y, nbp.interpret(graph, feeds)["y"], atol=1e-4)
    assert "matches" in explorer.run_pane.state["verdict"]


def looping():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 8))

    def body(count, t):
        return count + 1, b.cond(t.sum() > 0, lambda: b.softmax(t) - x, lambda: t * 2)

    return b.build(y=b.while_loop(lambda count, t: count < 2, body, (0, x))[1])


@pytest.mark.parametrize(
    "make", [nbp.zoo.teaching, looping, lambda: nbp.zoo.transformer(8, batch=2, width=16, layers=1)]
)
def test_every_step_buffer_pass_and_view_can_be_shown(make):
    explorer = nbp.explore(make(), threads=1)
    session, run, memory = explorer.session, explorer.run_pane, explorer.memory_pane
    do(run, "check", checking=True)
    do(memory, "beside", what="pool")
    while not run.state["done"]:
        do(run, "step", count=1)
        assert "differs" not in run.state["tensor"]
        assert explorer.graph_pane.state["running"]
        assert memory.state["written"] == list(session.plan.map.steps[session.current_step].writes)
    last = session.current_step
    do(run, "step_op", direction=-1)
    assert session.current_step != last
    for what in ("live", "previous", "pinned", "plain"):
        do(memory, "beside", what=what)
    for buffer in session.plan.map.buffers:
        do(memory, "buffer", index=buffer.index)
        assert memory.state["written"] == [buffer.index] and explorer.graph_pane.state["selected"]
    for colour in ("storage", "bytes", "time"):
        do(explorer.graph_pane, "colour", colour=colour)
    assert " ms<" in explorer.graph_pane.art
    for step in session.result:
        do(explorer.passes_pane, "show", name=step.name)
        assert explorer.graph_pane.state["diff"] == step.name * step.changed


def test_a_pane_stands_alone():
    pane = MemoryPane(nbp.zoo.teaching(), passes=[], threads=1)
    assert pane.art.count('class="buffer') == len(pane.session.plan.map.buffers)
    assert "open dimensions" in MemoryPane(nbp.zoo.teaching("side")).state["obstacle"]
    with pytest.raises(nbp.Error, match="expected a Graph"):
        nbp.explore("model.onnx")


def test_the_plan_with_no_passes_follows_the_shapes(explorer):
    do(explorer.memory_pane, "beside", what="plain")
    do(explorer.summary_pane, "shapes", shapes={"x": "1x3x8x8"})
    plain = nbp.compile(nbp.zoo.teaching(8), [], threads=1).plan
    assert (
        f"No passes</b>: {format_bytes(plain.arena_bytes)}" in explorer.memory_pane.state["aside"]
    )


def test_ops_that_a_budget_repeats_are_drawn_and_can_be_selected():
    session = nbp.explore(selective_kernels(), budget="56 KiB", threads=1).session
    again = next(own for own in session.plan.map.buffers if own.name.endswith(".again"))
    session.select_buffer(again.index)
    assert session.selected_node in session.outcome.final_graph
    assert session.selected_node not in session.result.graph
