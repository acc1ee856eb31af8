"""The panes, driven by the actions that their scripts send."""

import re

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.units import format_bytes
from nbpasses.widgets import MemoryPane, RunPane
from tests.passes.test_recompute import selective_kernels
from tests.widgets.driving import do, looping


@pytest.fixture
def explorer():
    return nbp.explore(nbp.zoo.teaching("side"), shapes={"side": 32}, threads=1)


def test_the_copied_code_compiles_what_is_shown(explorer):
    passes, first = explorer.passes_pane, explorer.plan.arena_bytes
    do(passes, "toggle", name="offset_packing_pass", enabled=False)
    do(passes, "move", name="memory_optimize_pass", position=0)
    do(passes, "option", name="memory_optimize_pass", option="skip", text="wide, skip")
    do(passes, "option", name="memory_optimize_pass", option="fit", text="'equal'")
    do(explorer.summary_pane, "settings", shapes={"x": "1x3x48x48"}, budget="8 MiB")
    assert explorer.passes.passes[0].skip == ("wide", "skip")
    names = {"nbp": nbp, "graph": nbp.zoo.teaching("side")}
    exec(passes.state["code"], names)
    assert names["model"].plan.arena_bytes == explorer.plan.arena_bytes != first
    assert format_bytes(explorer.plan.arena_bytes) in repr(explorer)


@pytest.mark.parametrize(
    ("pane", "action", "arguments", "message"),
    [
        ("summary_pane", "settings", {"shapes": {}, "budget": "1kB"}, "no plan fits"),
        ("summary_pane", "settings", {"shapes": {}, "budget": "lots"}, "not a size"),
        ("summary_pane", "settings", {"shapes": {"x": "1x4x8x8"}}, "has shape"),
        ("summary_pane", "settings", {"shapes": {"x": "1.5"}}, "not a shape"),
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
    explorer.session.select("pool")
    assert pane.error == ""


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
        assert memory.state["written"] == list(session.state.current_step.writes)
    last = session.state.current_step
    do(run, "step_op", direction=-1)
    assert session.state.current_step != last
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
    do(explorer.summary_pane, "settings", shapes={"x": "1x3x8x8"})
    plain = nbp.compile(nbp.zoo.teaching(8), [], threads=1).plan
    assert (
        f"No passes</b>: {format_bytes(plain.arena_bytes)}" in explorer.memory_pane.state["aside"]
    )


def test_ops_that_a_budget_repeats_are_drawn_and_can_be_selected():
    session = nbp.explore(selective_kernels(), budget="56 KiB", threads=1).session
    again = next(own for own in session.plan.map.buffers if own.name.endswith(".again"))
    session.select_buffer(again.index)
    assert session.state.selected_node in session.outcome.final_graph
    assert session.state.selected_node not in session.result.graph


def test_a_shape_and_a_budget_are_set_together(explorer):
    summary = explorer.summary_pane
    do(summary, "settings", shapes={}, budget="600 KiB")
    summary.act("settings", shapes={"x": "1x3x512x512"})
    assert "no plan fits" in summary.error
    do(summary, "settings", shapes={"x": "1x3x512x512"}, budget="200 MiB")
    assert explorer.plan.inputs[0].shape == (1, 3, 512, 512)


def test_an_empty_batch_can_be_shown():
    explorer = nbp.explore(nbp.zoo.teaching(8, batch="n"), threads=1)
    do(explorer.summary_pane, "settings", shapes={"x": "0x3x8x8"})
    do(explorer.memory_pane, "beside", what="live")


@pytest.mark.parametrize("fault", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_if_the_last_pane_fails_no_pane_changes(explorer, monkeypatch, fault):
    def fail(*arguments):
        raise fault

    explorer.session.step(2)
    before = [(pane.state, pane.art) for pane in explorer.children]
    with monkeypatch.context() as patch:
        patch.setattr(RunPane, "view", fail)
        explorer.passes_pane.act("toggle", name="stream_pass", enabled=False)
        explorer.run_pane.act("step", count=1)
    assert explorer.passes_pane.error and explorer.run_pane.error
    assert [(pane.state, pane.art) for pane in explorer.children] == before
    assert "stream_pass" in explorer.passes.names and explorer.session.state.stepper.position == 2


def test_the_peak_is_the_step_and_not_a_copy_that_shares_its_name():
    explorer = nbp.explore(nbp.zoo.teaching(), threads=1)
    pool, memory = explorer.plan.map, explorer.memory_pane
    assert pool.steps[0].name == pool.steps[1].name == "stem"
    do(memory, "beside", what="live")
    for step in pool.steps:
        do(memory, "step", index=step.index)
        assert f"{format_bytes(pool.live[step.index])} live" in memory.state["aside"]
        assert explorer.details_pane.state["title"] == step.label
    explorer.session.select("stem")
    assert memory.state["step"] == 1
    explorer.session.select("")
    assert f'data-step="{pool.peak}"' in explorer.details_pane.state["html"]


def test_ops_of_one_name_in_two_branches_are_told_apart():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 8))
    y = b.cond(x.sum() > 0, lambda: b.softmax(x), lambda: b.tanh(x))
    graph = b.build(y=b.cond(y.max() > 0, lambda: b.exp(y), lambda: y))
    for region in list(graph.walk())[1:]:
        for node in region.nodes:
            node.name = "twin"
    explorer = nbp.explore(graph, passes=[], threads=1)
    twins = [step for step in explorer.plan.map.steps if step.name == "twin"]
    keys = set()
    for step in twins:
        do(explorer.memory_pane, "step", index=step.index)
        keys.add(key := explorer.graph_pane.state["selected"])
        explorer.session.select("")
        do(explorer.graph_pane, "click", key=key)
        assert explorer.memory_pane.state["step"] == step.index
    assert len(keys) == len(twins) >= 3


def test_a_search_says_where_else_to_look(explorer):
    explorer.graph_pane.act("search", text="batch_norm")
    assert "The original graph has 1 match" in explorer.graph_pane.error
    do(explorer.graph_pane, "original", original=True)
    do(explorer.graph_pane, "search", text="batch_norm")
    assert explorer.graph_pane.state["found"] == "1/1"


def test_the_pinned_plan_outlives_other_views(explorer):
    memory, pinned = explorer.memory_pane, format_bytes(explorer.plan.arena_bytes)
    do(memory, "beside", what="pinned")
    do(explorer.passes_pane, "preset", defaults=False)
    do(memory, "beside", what="plain")
    do(memory, "beside", what="pinned")
    assert f"Pinned</b>: {pinned}" in memory.state["aside"]
    assert pinned != format_bytes(explorer.plan.arena_bytes)


def test_both_sides_of_a_comparison_zoom_alike(explorer):
    memory = explorer.memory_pane
    do(memory, "pin")
    do(memory, "zoom", start=4, stop=5)
    ours, theirs = (
        re.findall(r"<text.*?</text>", art) for art in (memory.art, memory.state["aside"])
    )
    assert ours == theirs and 'data-start="4"' in memory.state["aside"]


def test_partial_figures_say_so():
    graph = nbp.zoo.teaching()
    graph.nodes[2].op = "mystery"
    explorer = nbp.explore(graph, threads=1)
    assert "mystery" in explorer.summary_pane.state["cautions"]
    for text in (repr(explorer), explorer.memory_pane.state["facts"]):
        assert f"{format_bytes(explorer.plan.arena_bytes)} (partial)" in text


def test_the_hint_suits_tokens():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.input("ids", ("batch", "length"), "int64") + 1)
    assert nbp.explore(graph).summary_pane.state["inputs"][0]["example"] == "1x128"


def test_a_report_is_of_what_is_shown(explorer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer.session.toggle("stream_pass", False)
    do(explorer.summary_pane, "report")
    (page,) = tmp_path.iterdir()
    assert page.name in explorer.summary_pane.printed
    assert format_bytes(explorer.plan.arena_bytes) in page.read_text()
    assert nbp.report(explorer, "again.html").read_text() == page.read_text()


def test_a_total_budget_is_typed_kept_in_the_code_and_refused_like_a_budget(explorer):
    summary, before = explorer.summary_pane, explorer.plan.footprint
    assert summary.state["figures"][0]["value"] == format_bytes(before.total_bytes)
    assert before.layers[0].name in explorer.details_pane.state["html"]
    total = before.total_bytes - 1
    do(summary, "settings", shapes={}, total_budget=str(total))
    do(summary, "settings", shapes={}, budget="1MiB")
    assert explorer.plan.footprint.total_bytes <= total
    names = {"nbp": nbp, "graph": nbp.zoo.teaching()}
    exec(explorer.session.code, names)
    assert names["model"].footprint.total_bytes == explorer.plan.footprint.total_bytes
    with pytest.raises(nbp.BudgetError, match="total budget"):
        explorer.session.set_total_budget("1kB")
    assert summary.state["total_budget"] == format_bytes(total)
