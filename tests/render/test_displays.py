import re
import xml.etree.ElementTree as ET

import numpy as np
import pygraphviz
import pytest

import nbpasses as nbp
from nbpasses.display import Displayed
from nbpasses.render import to_dot, to_html
from nbpasses.render.dispatch import DISPLAYS
from nbpasses.render.drawing import layout
from nbpasses.render.tensors import statistics
from nbpasses.units import format_bytes
from tests.support.pages import Page

HOSTILE = '"><evil>&lt;\\N\x01'
# What JupyterLab keeps in an untrusted notebook.
KEPT = {"div", "span", "b", "img", "pre", "details", "summary"}
KEPT |= {"table", "thead", "tbody", "tr", "th", "td"}


def hostile_graph(rows=8):
    b = nbp.GraphBuilder(HOSTILE)
    x = b.input(HOSTILE, (rows, 8))
    with b.scope(HOSTILE):
        a = b.exp(x, name=f"a{HOSTILE}")
        c = b.softmax(b.softmax(b.tanh(a, name=f"b{HOSTILE}")) + a)
    return b.build(**{f"y{HOSTILE}": b.cond(c.sum() > 0, lambda: c * 2, lambda: c)})


def public_objects(graph):
    manager, model = nbp.DfgPassManager(), nbp.compile(graph, threads=1)
    result = manager.run(graph)
    return [
        graph,
        manager,
        result,
        *result,
        result["fuse_elementwise_pass"].record,
        result.graph.attrs["reuse_pool"],
        nbp.Liveness(graph),
        nbp.Program.from_graph(graph),
        model,
        model.plan,
        model.footprint,
        model.plan.explain_peak(),
        nbp.frontier(graph, threads=1),
    ]


def test_every_class_has_a_display_that_keeps_names_as_text_and_survives_distrust():
    graph = hostile_graph()
    model, feeds = nbp.compile(graph, threads=1), nbp.zoo.sample_inputs(graph)
    things = public_objects(graph)
    things += [model.stepper(feeds).step(), model.profile(feeds), nbp.check_passes(graph)]
    b = nbp.GraphBuilder(HOSTILE)
    layer = b.matmul(b.input("x", (8, 64)), np.cos(np.arange(4096.0)).reshape(64, 64), name=HOSTILE)
    dense = b.build(y=layer)
    things.append(nbp.quantize(dense, [nbp.zoo.sample_inputs(dense)] * 2))
    things.append(nbp.growth(hostile_graph(HOSTILE), total_budget="1MiB", limit=8))
    assert set(Displayed.__subclasses__()) == set(DISPLAYS)
    assert all(any(isinstance(thing, kind) for thing in things) for kind in DISPLAYS)
    for thing in [*things, nbp.draw(graph, "storage"), nbp.side_by_side(model.plan, model.plan)]:
        page = Page(thing._repr_html_())
        assert page.tags <= KEPT and page.attributes <= {"style", "class", "src", "alt", "title"}
        assert not any(part.tag.endswith("evil") for svg in page.images for part in svg.iter())
        assert " at 0x" not in repr(thing)
    page = Page(to_html(graph))
    assert '"><evil>&lt;' in page.text and '"><evil>&lt;' in "".join(page.images[0].itertext())


def test_dot_keeps_names_as_text():
    svg = pygraphviz.AGraph(string=to_dot(hostile_graph())).draw(format="svg", prog="dot")
    assert 'a"><evil>&lt;\\N' in "".join(ET.fromstring(svg).itertext())


@pytest.mark.parametrize("wide", [False, True])
def test_displays_are_bounded(wide):
    b = nbp.GraphBuilder()
    parts = [b.input("x", (4, 4))]
    for _ in range(300 if wide else 2000):
        parts.append(b.softmax(parts[0] + len(parts) if wide else parts[-1]))
    graph = b.build(y=b.concat(parts) if wide else parts[-1])
    things = [graph, nbp.Liveness(graph), nbp.compile(graph, []), nbp.Program.from_graph(graph)]
    assert max(len(to_html(thing)) for thing in things) < 200_000


def test_a_graph_with_nothing_to_keep_is_displayed():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.input("x", (0, 2)))
    assert all(Page(to_html(thing)).text for thing in public_objects(graph))


def test_the_map_is_to_scale():
    plan = nbp.compile(nbp.zoo.teaching(), ["offset_packing_pass"], threads=1).plan
    page = Page(to_html(plan))
    assert format_bytes(plan.arena_bytes) in page.text
    groups = [g for g in page.images[0].iter() if g.get("class", "").startswith("buffer")]
    areas = sorted(float(g[0].get("width")) * float(g[0].get("height")) for g in groups)
    expected = sorted(b.size * (b.last - b.first + 1) for b in plan.map.buffers)
    np.testing.assert_allclose(
        np.divide(areas, areas[-1]), np.divide(expected, expected[-1]), atol=0.01
    )


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [("_PROGRAM", "import no_graphviz", "no_graphviz"), ("SECONDS", 0, "took over")],
)
def test_without_graphviz_the_table_is_still_shown(monkeypatch, setting, value, message):
    monkeypatch.setattr(layout, setting, value)
    layout._run_dot.cache_clear()
    page = Page(to_html(nbp.zoo.teaching()))
    assert not page.images and message in page.text and "batch_norm" in page.text


def test_statistics_set_aside_what_is_not_finite():
    array = np.array([[0, 1, np.nan], [3, -np.inf, 0]], np.float32).T
    assert dict(statistics(array)) == {
        "range": "0 to 3",
        "mean": "1, deviation 1.225",
        "zeros": "33.3%",
        "not finite": "2",
    }


def test_the_report_needs_nothing_else(tmp_path):
    graph = hostile_graph()
    html = nbp.report(graph, tmp_path / "new folder" / "报告.html").read_text(encoding="utf-8")
    page = Page(html)
    assert {"svg", "table"} <= page.tags and not page.tags & {"script", "link", "evil"}
    assert not page.attributes & {"src", "href"} and not re.search(r"url\(|@import", html)
    assert format_bytes(nbp.compile(graph).plan.arena_bytes) in page.text
    with pytest.raises(nbp.Error, match=r"must end in \.html"):
        nbp.report(graph, tmp_path / "model.onnx")


def test_side_by_side_takes_models_and_equal_titles():
    models = [nbp.compile(nbp.zoo.teaching(), passes, threads=1) for passes in ([], None)]
    both = nbp.side_by_side(models[0], models[1].plan, titles=["Plan", "Plan"])
    assert repr(both).splitlines() == [f"Plan: {model.plan!r}" for model in models]
    assert len(Page(both._repr_html_()).images) == 2
    with pytest.raises(nbp.InputError, match="not a list"):
        nbp.side_by_side(models)
    with pytest.raises(nbp.InputError, match="titles"):
        nbp.side_by_side(*models, titles="ab")
