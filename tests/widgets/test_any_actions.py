"""After any actions, valid or not, every pane shows what the copied code compiles to."""

import random
import re
import sys

import pytest

import nbpasses as nbp
from nbpasses.render.passes import bytes_change
from nbpasses.rewrite import PASSES
from nbpasses.units import format_bytes
from tests.widgets.driving import looping

ACTIONS = 70
GRAPHS = {
    "images": (lambda: nbp.zoo.teaching("side", batch="n"), "1x3x16x16 3x3x8x8 0x3x8x8 1x3x?x?"),
    "loop": (lambda: looping("rows"), "4x8 9x8 0x8 1x8"),
    "tokens": (lambda: nbp.zoo.transformer(8, batch=2, width=16, layers=1), "2x8x16"),
}
VERSIONS = [
    lambda graph: None,
    lambda node: node.hints.pop("stream", None),
    lambda node, graph, record: record.refused(node, ValueError("no")),
    lambda graph, table={"a": 1}: graph.nodes[0].hints.update(table),
    lambda node: node.attrs.update(strides=2),
    lambda graph: sys.exit(),
    lambda graph: 1 / 0,
]


def random_action(explorer, shapes, pick):
    """A pane, an action and its arguments."""
    rows = explorer.passes_pane.state["rows"]
    name = pick(["mine", "mine", "absent", *(row["name"] for row in rows if not row["idle"])])
    field = explorer.summary_pane.state["inputs"][0]["name"]
    shape = pick([{}, *({field: text} for text in [*shapes, *shapes, "1x4", "wide"])])
    option = pick(
        [
            ("memory_optimize_pass", "fit", pick(["'equal'", "'smallest'", "5"])),
            ("fuse_elementwise_pass", "max_steps", pick(["1", "8", "None"])),
            ("stream_pass", "skip", pick(["widen", "", "7"])),
            ("recompute_pass", "extra_work", pick(["0.5", "'much'"])),
        ]
    )
    budget = pick([None, None, "", "10", "20KiB", "90KiB", "4MiB", "lots"])
    boxes, index = list(explorer.graph_pane.state["names"]), pick(range(-1, 12))
    return pick(
        [
            *[("passes", "toggle", {"name": name, "enabled": pick([True, True, False])})] * 3,
            *[("summary", "settings", {"shapes": shape, "budget": budget})] * 3,
            *[("passes", "measure", {})] * 2,
            *[("run", "step", {"count": pick([1, 10, -1, 1000])})] * 2,
            ("passes", "move", {"name": name, "position": pick(range(-1, 60))}),
            ("passes", "option", dict(zip(("name", "option", "text"), option, strict=True))),
            ("passes", "preset", {"defaults": pick([True, True, False])}),
            ("passes", "show", {"name": pick([name, ""])}),
            ("graph", "click", {"key": pick(boxes)}),
            ("graph", "search", {"text": pick(["conv", "soft", "zebra", ""])}),
            ("graph", "original", {"original": pick([True, False])}),
            ("graph", "colour", {"colour": pick(["op", "bytes", "storage", "time", "plaid"])}),
            ("memory", pick(["step", "buffer"]), {"index": index}),
            ("memory", "zoom", {"start": index, "stop": index + 3}),
            (
                "memory",
                "beside",
                {"what": pick(["", "live", "pool", "previous", "pinned", "plain"])},
            ),
            ("details", "close", {}),
            ("run", "step_op", {"direction": pick([1, -1])}),
            ("run", "check", {"checking": pick([True, False])}),
            ("run", pick(["run", "run_to", "reset"]), {}),
        ]
    )


def compiled(code, graph):
    names = {"nbp": nbp, "graph": graph}
    exec(code, names)
    return names["model"], names["passes"], names["graph"]


def check_panes(explorer, model, passes, graph):
    summary, memory, run = explorer.summary_pane, explorer.memory_pane, explorer.run_pane
    rows, state = explorer.passes_pane.state["rows"], explorer.session.state
    assert [row["name"] for row in rows if row["enabled"]] == passes.names
    figures = {figure["name"]: figure["value"] for figure in summary.state["figures"]}
    if not model.is_planned:
        assert figures["arena"] == "unknown" and not memory.art and not run.state["ready"]
        return
    plan, pool = model.plan, model.plan.map
    arena, ops = format_bytes(plan.arena_bytes), plan.graph.op_counts().total()
    assert (figures["arena"], figures["ops"]) == (arena, str(ops))
    assert summary.state["inputs"][0]["shape"] == "x".join(map(str, graph.inputs[0].shape))
    assert f"arena {arena}," in memory.state["facts"] and f"An arena of {arena}" in memory.art
    if not memory.state["zoomed"]:
        assert memory.art.count('class="buffer') == len(pool.buffers)
    if not (explorer.graph_pane.state["diff"] or explorer.graph_pane.state["original"]):
        assert sum(map(len, explorer.graph_pane.state["names"].values())) == ops
    if explorer.details_pane.state["title"] == "What fills the memory" and pool.buffers:
        assert f"<b>{format_bytes(plan.bound_bytes)}</b>" in explorer.details_pane.state["html"]
    if run.state["position"]:
        stepper = model.stepper(nbp.zoo.sample_inputs(graph)).step(run.state["position"])
        step = pool.steps[stepper.current.step]
        assert (memory.state["running"], run.state["done"]) == (step.index, stepper.done)
        assert f"step {step.index}: {step.name} " in run.state["status"]
    assert "differs" not in run.state["verdict"] + run.state["tensor"]
    for row in rows:
        if re.match("[+−]", row["arena"]):
            others = [each for each in passes if each.name != row["name"]]
            without = nbp.compile(graph, others, state.outcome.budgets.arena, threads=1).plan
            assert row["arena"] == bytes_change(without.arena_bytes - plan.arena_bytes)
            break


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", GRAPHS)
def test_all_panes_agree_with_the_copied_code(name, seed, monkeypatch):
    make, shapes = GRAPHS[name]
    source = random.Random(f"{name} {seed}")
    monkeypatch.setitem(PASSES, "mine", None)
    nbp.register_pass(VERSIONS[0], name="mine")
    explorer, failures = nbp.explore(make(), threads=1), 0
    explorer.summary_pane.act("settings", shapes={"x": shapes.split()[0]})
    for _ in range(ACTIONS):
        if source.random() < 0.1:  # A cell is run.
            nbp.register_pass(source.choice(VERSIONS), name="mine")
            explorer.session.catch_up()
        pane, action, arguments = random_action(explorer, shapes.split(), source.choice)
        pane = getattr(explorer, f"{pane}_pane")
        before = [(own.state, own.art) for own in explorer.children]
        pane.act(action, **arguments)
        if pane.error and action != "measure":
            failures += 1
            assert not re.match(r"\w+Error", pane.error), "every refusal is deliberate"
            assert [(own.state, own.art) for own in explorer.children] == before
        code = explorer.passes_pane.state["code"]
        if explorer.summary_pane.state["cautions"]:
            with pytest.raises(nbp.Error):
                compiled(code, make())[0].plan  # noqa: B018
        else:
            check_panes(explorer, *compiled(code, make()))
    assert 0 < failures < ACTIONS * 0.7
