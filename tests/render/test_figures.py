"""A figure is true, or says that it is unknown or partial."""

import re

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.analysis.gaps import gaps_of
from nbpasses.debug.comparison import output_errors
from nbpasses.ir import Node
from nbpasses.ops import OPS
from nbpasses.render.markup import Name, clip, table
from nbpasses.render.runs import outputs_verdict
from nbpasses.units import format_bytes, format_bytes_up, format_seconds, parse_bytes
from tests.formats.onnx.models import model_from
from tests.support.pages import Page

SIZE = r"-?\d+(?:\.\d+)? (?:B|[KMG]iB)"


def with_an_unknown_op(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 4))
    graph = b.build(y=b.softmax(b.softmax(b.tanh(b.softmax(x), name="gone"))))
    old = next(node for node in graph.nodes if node.name == "gone")
    result = graph.new_value("odd", np.float32, None)
    graph.insert(Node("custom.Odd", "odd", old.inputs), [result], old)
    graph.replace_uses(old.output, result)
    graph.remove(old)
    return nbp.with_shapes(graph, {}), ["custom.Odd", "register_op"]


def without_weights(tmp_path):
    path = nbp.save(nbp.zoo.teaching(), tmp_path / "net.pdmodel")
    (tmp_path / "net.pdiparams").unlink()
    return nbp.load(path), ["net.pdiparams is missing", "load the model again"]


def with_sizes_from_data(tmp_path):
    b = nbp.GraphBuilder()
    found = b.nonzero(b.softmax(b.input("x", (4, 4))) > 0.3, name="found")
    return b.build(y=b.cast(found, dtype="float32").sum()), ["found", "depend on data"]


def before_a_plan(graph):
    result = nbp.DfgPassManager().run(graph)
    reuse = nbp.DfgPassManager(["memory_optimize_pass"]).run(graph)
    things = [graph, result, reuse[0], reuse.graph.attrs["reuse_pool"], nbp.Liveness(graph)]
    return [*things, nbp.draw(graph, "bytes"), nbp.compile(graph, threads=1)]


def with_a_plan(graph):
    plan = nbp.compile(graph, threads=1).plan
    return [plan, plan.explain_peak(), nbp.frontier(graph, threads=1), nbp.side_by_side(plan, plan)]


def forms_of(thing):
    page = Page(thing._repr_html_())
    return repr(thing), page.text + "".join(t for svg in page.images for t in svg.itertext())


@pytest.mark.parametrize("make", [with_an_unknown_op, without_weights, with_sizes_from_data])
def test_every_display_of_a_partial_figure_names_the_cause_and_the_next_step(make, tmp_path):
    graph, words = make(tmp_path)
    texts = [
        text for thing in before_a_plan(graph) + with_a_plan(graph) for text in forms_of(thing)
    ]
    texts.append(Page(nbp.report(graph, tmp_path / "report.html").read_text("utf-8")).text)
    for text in texts:
        assert all(word in text for word in ["partial", *words]), text
    assert re.search(rf"arena {SIZE} \(partial\)", repr(nbp.compile(graph)))


def test_only_the_unknown_op_is_named_and_declaring_it_closes_the_gap(tmp_path):
    text = "g (float[2, 5] x) => (y) { t = local.Odd(x)  s = Softmax(t)  y = Tanh(s) }"
    model = model_from(text, opset=11)
    graph = nbp.load(model)
    assert "`local.Odd`" in repr(graph) and "onnx." not in repr(graph)
    try:
        nbp.register_op("local.Odd")(lambda x: -x)
        assert "Load it again" in repr(graph) and not gaps_of(nbp.load(model))
        assert "(partial)" not in nbp.report(graph, tmp_path / "report.html").read_text("utf-8")
        assert nbp.check_passes(graph)
    finally:
        del OPS["local.Odd"]


def test_no_display_gives_an_open_shape_a_size(tmp_path):
    b = nbp.GraphBuilder()
    x = b.input("x", ("rows", 64))
    y = b.softmax(b.softmax(b.softmax(b.softmax(x) @ np.eye(64))))
    graph = b.build(y=y, shape=b.shape(x) * 2)
    weights = format_bytes(sum(value.nbytes for value in graph.weights))
    texts = [text for thing in before_a_plan(graph) for text in forms_of(thing)]
    texts.append(Page(nbp.report(graph, tmp_path / "report.html").read_text("utf-8")).text)
    for text in texts:
        assert "unknown" in text and "with_shapes" in text and "Largest results" not in text
        assert set(re.findall(SIZE, text)) <= {weights, "16 B"}, text  # A shape is two integers.
    notes = [note.text for step in nbp.DfgPassManager().run(graph) for note in step.record.notes]
    assert set(re.findall(SIZE, " ".join(notes))) <= {"16 B"}


def test_the_advice_for_open_shapes_can_be_run():
    graph = nbp.zoo.transformer("tokens", batch="batch", layers=1)
    advice = re.search(r"`(nbp\.with_shapes.*)`", gaps_of(graph).notes[0])[1]
    assert not gaps_of(eval(advice))


def test_a_whole_graph_has_no_caution():
    graph = nbp.zoo.teaching()
    for thing in before_a_plan(graph) + with_a_plan(graph):
        assert not any("partial)" in text or "unknown" in text for text in forms_of(thing))


def test_the_rows_of_a_peak_add_up_where_buffers_overlap():
    graphs = [nbp.zoo.teaching(64), nbp.zoo.unet(64), nbp.zoo.resnet(128), nbp.zoo.teaching(8)]
    overlaps = []
    for peak in (nbp.compile(graph, threads=1).plan.explain_peak() for graph in graphs):
        assert all(sum(row.bytes for row in peak.rows(limit)) == peak.bytes for limit in (1, 99))
        overlaps.append(sum(buffer.size for buffer, _ in peak.entries) > peak.bytes)
        assert all(("overlap" in text) == overlaps[-1] for text in forms_of(peak))
    assert any(overlaps)


def test_a_slice_of_the_batch_is_not_called_whole():
    b = nbp.GraphBuilder()
    x, weights = b.input("x", (16, 64, 256)), np.ones((256, 256))
    graph = b.build(y=b.softmax(b.softmax(x @ weights) @ weights) @ weights)
    passes = ["slice_batch_pass", "offset_packing_pass"]
    sliced = nbp.compile(graph, passes, budget=2**18, threads=1).plan
    assert "one slice" in repr(sliced.explain_peak()) and "whole" not in repr(sliced.explain_peak())
    assert "one slice" not in repr(nbp.compile(graph, [], threads=1).plan.explain_peak())


def test_the_results_of_regions_are_counted():
    b = nbp.GraphBuilder()
    x = b.input("x", (4, 4))
    y = b.cond(b.input("flag", (), "bool"), lambda: b.softmax(x), lambda: b.tanh(x))
    assert nbp.compile(b.build(y=y), []).plan.unshared_bytes == 2 * 64


def test_a_refused_budget_names_one_that_can_be_typed():
    graph = nbp.zoo.teaching()
    least = nbp.frontier(graph, threads=1).points[0].arena_bytes
    with pytest.raises(nbp.BudgetError, match="1 B more") as refusal:
        nbp.compile(graph, budget=least - 1, threads=1)
    assert "trades" not in str(refusal.value)
    nbp.compile(graph, budget=re.search(f"budget of ({SIZE})", str(refusal.value))[1], threads=1)


def test_bytes_that_are_rounded_up_are_enough():
    for count in (0, 1023, 1024, 1025, 2**20 - 1, 10_119_040, 2**30 + 1, *range(9000, 9100)):
        assert count <= parse_bytes(format_bytes_up(count)) <= 1.01 * count


def test_times_have_no_exponent():
    times = [format_seconds(seconds) for seconds in (2900, 2.9, 0.29, 0.0029, 2.9e-6)]
    assert times == ["2,900 s", "2.90 s", "290 ms", "2.90 ms", "0.003 ms"]


def test_a_verdict_names_the_outputs_that_differ():
    expected = {"a": np.array([np.nan, np.inf]), "b": np.array([2.0]), "c": np.array([1.0])}
    assert "✓" in outputs_verdict(output_errors(expected, expected))
    wrong = Page(outputs_verdict(output_errors(expected | {"b": np.array([1.0])}, expected))).text
    assert wrong.startswith("✗ the output b differs") and "0.5" in wrong


def test_long_names_stay_apart():
    layers = [f"/encoder/layer.{n}/intermediate/intermediate_act_fn/Mul_output_0" for n in range(5)]
    assert all(f"layer.{n}/" in clip(name, 30) for n, name in enumerate(layers))
    assert all(len(clip(layers[0], length)) <= length for length in range(1, 70))
    names = [f"{'a' * 30}{middle}{'z' * 30}" for middle in "pqr"]
    text = Page(table(["Name"], [[Name(name)] for name in names])).text
    assert all(middle in text for middle in "pqr")
