import pytest

import nbpasses as nbp
from nbpasses.passes import DEFAULT_PIPELINE
from nbpasses.render.passes import bytes_change, pipeline_text
from nbpasses.units import format_bytes
from tests.support.pages import Page


def text_of(path):
    return Page(path.read_text(encoding="utf-8")).text


def test_a_report_states_its_settings(tmp_path):
    passes = [name for name in DEFAULT_PIPELINE if name != "stream_pass"]
    settings = {"passes": passes, "budget": "1MiB", "threads": 3}
    text = text_of(nbp.report(nbp.zoo.teaching(24), tmp_path / "a.html", **settings))
    assert "x float32 1×3×24×24" in text and "threads 3" in text and "budget 1.00 MiB" in text
    assert "the default ones, without stream_pass" in text
    arena = nbp.compile(nbp.zoo.teaching(24), **settings).plan.arena_bytes
    assert f"{format_bytes(arena)}arena" in text


def test_a_report_of_an_explorer_shows_what_it_shows_now(tmp_path):
    explorer = nbp.explore(nbp.zoo.teaching("side"), shapes={"side": 16}, threads=3)
    explorer.session.toggle("stream_pass", False)
    explorer.session.set_shapes({"side": 40})
    explorer.session.set_budget("2MiB")
    text = text_of(nbp.report(explorer, tmp_path / "a.html"))
    assert f"{format_bytes(explorer.plan.arena_bytes)}arena" in text
    for setting in ("1×3×40×40", "threads 3", "budget 2.00 MiB", "without stream_pass"):
        assert setting in text
    with pytest.raises(nbp.InputError, match="that explorer's"):
        nbp.report(explorer, tmp_path / "b.html", budget="3MiB")


@pytest.mark.parametrize(
    ("passes", "text"),
    [
        (None, "the default ones"),
        ([], "none"),
        (["dead_code_pass"], "`dead_code_pass`"),
        (DEFAULT_PIPELINE[::-1], "the default ones, in another order"),
    ],
)
def test_passes_in_a_line(passes, text):
    assert pipeline_text(nbp.DfgPassManager(passes).passes) == text


def test_a_changed_option_is_stated():
    equal = ("memory_optimize_pass", {"fit": "equal"})
    passes = [equal if name == equal[0] else name for name in DEFAULT_PIPELINE]
    assert "fit='equal'" in pipeline_text(nbp.DfgPassManager(passes).passes)


def test_another_file_is_replaced_only_when_asked(tmp_path):
    path = nbp.report(nbp.zoo.teaching(16), tmp_path / "a.html")
    before = path.read_bytes()
    assert nbp.report(nbp.zoo.teaching(16), path) == path
    with pytest.raises(nbp.Error, match="overwrite=True"):
        nbp.report(nbp.zoo.teaching(24), path)
    with pytest.raises(nbp.BudgetError):
        nbp.report(nbp.zoo.teaching(24), path, budget=1, overwrite=True)
    assert path.read_bytes() == before
    assert "24×24" in text_of(nbp.report(nbp.zoo.teaching(24), path, overwrite=True))


def test_a_graphs_name_cannot_choose_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = nbp.zoo.teaching(16)
    graph.name = "../a b/模型"
    assert str(nbp.report(graph)) == "a_b_模型-report.html"
    assert str(nbp.report(graph, passes=[])) == "a_b_模型-report-2.html"


def test_a_model_is_not_a_graph(tmp_path):
    with pytest.raises(nbp.InputError, match="not a Model"):
        nbp.report(nbp.compile(nbp.zoo.teaching(16)), tmp_path / "a.html")


def test_a_report_leads_with_the_footprint_and_gives_each_pass_its_effect(tmp_path):
    graph, settings = nbp.zoo.teaching(24), {"total_budget": "2MiB", "threads": 1}
    footprint = nbp.compile(graph, **settings).footprint
    text = text_of(nbp.report(graph, tmp_path / "a.html", **settings))
    assert text.index(f"{format_bytes(footprint.total_bytes)}footprint") < text.index("arena")
    assert "total budget 2.00 MiB" in text and footprint.layers[0].name in text
    unfused = [name for name in nbp.passes.DEFAULT_PIPELINE if name != "fuse_elementwise_pass"]
    change = nbp.compile(graph, unfused, **settings).footprint.total_bytes - footprint.total_bytes
    assert change and f"fuse_elementwise_pass {bytes_change(change)}" in text
