import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.units import format_bytes
from tests.support import decoders
from tests.support.pages import Page
from tests.widgets.driving import do

ROW_BYTES = 4 * decoders.WIDTH


def figure(explorer, name):
    return next(f["value"] for f in explorer.summary_pane.state["figures"] if f["name"] == name)


def test_a_decoder_shows_its_cache_runs_steps_and_gives_its_code():
    graph = decoders.decoder()
    explorer = nbp.explore(graph, carry="auto", threads=1)
    examples = {field["name"]: field["example"] for field in explorer.summary_pane.state["inputs"]}
    do(explorer.summary_pane, "settings", shapes=examples)
    assert figure(explorer, "state") == format_bytes(4 * 129 * ROW_BYTES)
    details = Page(explorer.details_pane.state["html"]).text
    assert f"and 3 moregrows in place: 129 rows of {format_bytes(4 * ROW_BYTES)}" in details
    assert "129 rows" in explorer.plan._repr_html_()

    errors = explorer.session.run().errors
    assert len(errors) == 5 and max(errors.values()) < 1e-5
    do(explorer.run_pane, "step", count=3)
    do(explorer.graph_pane, "colour", colour="time")
    scope = {"nbp": nbp, "graph": graph}
    for _ in range(2):
        exec(explorer.session.code, scope)
    assert scope["model"].footprint.parts == explorer.plan.footprint.parts


def test_a_narrow_cache_is_named_and_runs():
    graph = nbp.with_state(decoders.decoder(1), "auto", cache="int8")
    explorer = nbp.explore(graph, shapes={"batch": 1, "tokens": 2, "past": 9}, threads=1)
    assert "kept in int8" in Page(explorer.details_pane.state["html"]).text
    assert max(explorer.session.run().errors.values()) < 1e-2


@pytest.mark.parametrize("make", [decoders.merged_decoder, lambda: decoders.recurrent(True)])
def test_inputs_may_bring_a_state_or_leave_it_out(make):
    graph, held = make(), {}
    for tokens in (3, 1):
        feeds = decoders.feeds_for(graph, tokens)
        explorer = nbp.explore(graph, feeds | held, carry="auto", threads=1)
        expected, held = decoders.by_hand(graph, feeds, held)
        verdict = explorer.session.run()
        np.testing.assert_allclose(verdict.outputs["logits"], expected["logits"], atol=1e-4)
        assert max(verdict.errors.values()) < 1e-5
        twice = held["state"].nbytes if "state" in held else 0
        state_bytes = sum(array.nbytes for array in held.values()) + twice
        assert figure(explorer, "state") == format_bytes(state_bytes)


def test_a_typed_shape_gives_its_sizes_to_inputs_that_had_none():
    b = nbp.GraphBuilder()
    x, scale = b.input("x", ("batch", "width")), b.input("scale", ("batch", 1))
    explorer = nbp.explore(b.build(y=x * scale))
    do(explorer.summary_pane, "settings", shapes={"x": "3x5"})
    assert [value.shape for value in explorer.plan.graph.inputs] == [(3, 5), (3, 1)]


def test_a_cache_grows_as_state():
    found = nbp.growth(decoders.decoder(1), total_budget="1MiB", threads=1, carry="auto")
    assert (found.along, found.fixed) == (("past",), {"batch": 1, "tokens": 1})
    assert found.largest.parts["state"] == 2 * (found.largest.sizes[0] + 1) * ROW_BYTES


def test_an_export_has_the_settings_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    def fake(model, folder, target):
        folder.mkdir(exist_ok=True)
        (folder / "made").write_text(f"{model.plan.arena_bytes} {target}")
        return folder

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nbp.Model, "export", fake)  # The browser's test makes a real one.
    explorer = nbp.explore(nbp.zoo.teaching(), threads=1)
    pane, first = explorer.summary_pane, tmp_path / "teaching_export" / "made"
    do(pane, "export", folder=" ", target="", replace=False)
    earlier = f"{explorer.plan.arena_bytes} None"
    explorer.session.toggle("stream_pass", False)
    do(pane, "export", folder="", target="", replace=False)
    assert pane.printed.endswith("teaching_export_2")
    pane.act("export", folder="teaching_export", target="", replace=False)
    assert "already holds files" in pane.error and first.read_text() == earlier
    do(pane, "export", folder="teaching_export", target="x86-64-v3", replace=True)
    assert first.read_text() == f"{explorer.plan.arena_bytes} x86-64-v3"

    pane = nbp.explore(nbp.zoo.teaching("side")).summary_pane
    pane.act("export", folder="open", target="", replace=False)
    assert "open dimensions" in pane.error and not (tmp_path / "open").exists()
