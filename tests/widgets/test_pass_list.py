"""The list of passes: its figures, and a user's own passes."""

import sys
import threading
from dataclasses import dataclass, field

import pytest

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.render.passes import bytes_change
from nbpasses.rewrite import PASSES
from tests.support.checks import least_arena
from tests.widgets.driving import do, measure_all, row

DROPPED = "stream"


@pytest.fixture
def explorer():
    before = dict(PASSES)
    yield nbp.explore(nbp.zoo.teaching(), threads=1)
    PASSES.clear()
    PASSES.update(before)


@pytest.mark.parametrize("slack", [None, 1, 40])
def test_each_figure_is_what_unticking_the_pass_does(explorer, slack):
    graph = nbp.zoo.teaching()
    budget = slack and slack * least_arena(graph, nbp.zoo.sample_inputs(graph), threads=1)
    explorer.session.set_budget(budget)
    measure_all(explorer)
    rows = [own for own in explorer.passes_pane.state["rows"] if not own["idle"]]
    assert 4 < len(rows) < 15 and row(explorer, "dead_code_pass")["idle"]
    assert ("needed" in [own["footprint"] for own in rows]) == (slack == 1)
    for own in rows:
        others = [name for name in DEFAULT_PIPELINE if name != own["name"]]
        try:
            without = nbp.compile(graph, others, budget, threads=1).footprint
            for column, part in (("arena", "arena_bytes"), ("footprint", "total_bytes")):
                change = getattr(without, part) - getattr(explorer.plan.footprint, part)
                assert own[column] == (bytes_change(change) or "same")
        except nbp.BudgetError:
            assert own["footprint"] == "needed"


def test_default_restores_the_order_and_the_options(explorer):
    code = explorer.session.code
    explorer.session.move("view_pass", 0)
    explorer.session.configure("memory_optimize_pass", fit="equal")
    do(explorer.passes_pane, "preset", defaults=True)
    assert explorer.session.code == code


def test_a_users_pass_appears_fails_prints_and_is_replaced(explorer):
    passes = explorer.passes_pane
    nbp.register_pass(lambda graph: sys.exit(sys.stdout.write("looking")), name="mine")
    explorer.session.catch_up()
    assert [passes.state["rows"][0][key] for key in ("name", "family")] == ["mine", "Yours"]
    passes.act("toggle", name="mine", enabled=True)
    assert "`mine` failed" in passes.error and not row(explorer, "mine")["enabled"]
    assert passes.printed == "looking"
    nbp.register_pass(lambda graph, record: record.refused(None, OSError("not today")), name="mine")
    do(passes, "toggle", name="mine", enabled=True)
    do(passes, "show", name="mine")
    assert explorer.passes.names == ["mine", *DEFAULT_PIPELINE]
    assert "not today" in explorer.details_pane.state["html"]


def test_required_and_dict_options(explorer):
    seen, passes = [], explorer.passes_pane

    @nbp.register_pass
    def tabled(graph, *, table, limit):
        seen.append((table, limit))
        graph.nodes[0].hints["seen"] = True

    passes.act("toggle", name="tabled", enabled=True)
    assert "option `table`" in passes.error and passes.state["shown"] == "tabled"
    do(passes, "option", name="tabled", option="table", text="{'a': [1]}")
    do(passes, "option", name="tabled", option="limit", text="3")
    do(passes, "toggle", name="tabled", enabled=True)
    measure_all(explorer)
    do(passes, "toggle", name="tabled", enabled=False)
    assert seen[0] == ({"a": [1]}, 3) and "tabled" not in explorer.passes.names


def unmark(node):
    node.hints.pop(DROPPED, None)


def arena_of_code(explorer):
    names = globals() | {"graph": nbp.zoo.teaching()}
    exec(explorer.passes_pane.state["code"], names)
    return names["model"].plan.arena_bytes


@pytest.mark.parametrize("edit", ["function", "global", "registration"])
def test_an_edited_pass_is_picked_up(explorer, monkeypatch, edit):
    streamed = explorer.plan.arena_bytes
    if edit == "registration":
        nbp.register_pass(unmark)
    explorer = nbp.explore(nbp.zoo.teaching(), passes=[*DEFAULT_PIPELINE, unmark], threads=1)
    assert explorer.plan.arena_bytes > streamed

    def edited(node):
        pass

    edited.__name__ = "unmark"
    if edit == "registration":
        nbp.register_pass(edited)
    elif edit == "function":
        monkeypatch.setitem(globals(), "unmark", edited)
    else:
        monkeypatch.setitem(globals(), "DROPPED", "nothing")
    assert explorer.plan.arena_bytes == streamed == arena_of_code(explorer)


def test_a_pass_that_is_edited_to_fail_marks_the_figures_as_old(explorer):
    nbp.register_pass(lambda graph: None, name="mine")
    explorer.session.toggle("mine")
    nbp.register_pass(lambda graph: 1 / 0, name="mine")
    with pytest.raises(nbp.PassError, match="ZeroDivisionError"):
        explorer.session.run()
    assert "from before a pass was edited" in explorer.summary_pane.state["cautions"]
    do(explorer.passes_pane, "toggle", name="mine", enabled=False)
    assert explorer.summary_pane.state["cautions"] == ""


def test_two_lambdas_are_two_rows():
    passes = ["stream_pass", lambda graph: None, lambda node: node.hints.pop("stream", None)]
    explorer = nbp.explore(nbp.zoo.teaching(), passes=passes, threads=1)
    whole = arena_of_code(explorer)
    do(explorer.passes_pane, "toggle", name="<lambda> 2", enabled=False)
    assert whole > explorer.plan.arena_bytes == arena_of_code(explorer)


def test_a_cell_that_runs_beside_an_action_keeps_its_output_and_its_change(explorer, capsys):
    def cell():
        sys.stdout.write("from the cell")
        printed.set()
        explorer.session.set_budget("1MiB")

    printed, thread = threading.Event(), threading.Thread(target=cell)

    @nbp.register_pass
    def starts_cell(graph):
        if not printed.is_set():
            thread.start()
            printed.wait()
            sys.stdout.write("from the pass")

    do(explorer.passes_pane, "toggle", name="starts_cell", enabled=True)
    thread.join()
    assert (capsys.readouterr().out, explorer.passes_pane.printed) == (
        "from the cell",
        "from the pass",
    )
    assert row(explorer, "starts_cell")["enabled"] and explorer.summary_pane.state["budget"]


def test_a_pass_that_is_given_as_an_object_is_the_one_that_runs():
    @dataclass(frozen=True)
    class Count(nbp.Pass):
        counts: dict = field(default_factory=dict)

        def run(self, graph, record):
            self.counts["ops"] = len(graph)

    count = Count()
    nbp.explore(nbp.zoo.teaching(), passes=[count], threads=1)
    assert count.counts == {"ops": len(nbp.zoo.teaching())}


def test_a_toggle_takes_the_plan_that_was_measured(explorer):
    measure_all(explorer)
    first, trials = explorer.plan, list(explorer.session.outcome.nearby_plans.values())
    explorer.session.toggle("stream_pass", False)
    expected = nbp.compile(nbp.zoo.teaching(), explorer.passes, threads=1).plan
    assert explorer.plan in trials and explorer.plan.arena_bytes == expected.arena_bytes
    assert max(explorer.session.run().errors.values()) < 1e-4
    explorer.session.toggle("stream_pass", True)
    assert explorer.plan is first
    explorer.session.set_budget(2 * first.arena_bytes)
    assert explorer.plan is not first
