import nbpasses as nbp
from tests.widgets.driving import do, looping


def chart(pane, along, budget):
    do(pane, "start", along=along, budget=budget)
    while pane.state["working"]:
        assert "fits 1" not in pane.art
        do(pane, "advance")


def test_the_chart_is_that_of_the_passes_and_goes_when_they_change():
    graph = nbp.zoo.teaching("side")
    explorer = nbp.explore(graph, shapes={"side": 32}, threads=1)
    pane, answers = explorer.growth_pane, []
    for streams in (True, False):
        explorer.session.toggle("stream_pass", streams)
        assert pane.art == ""
        chart(pane, ["side"], "1MiB")
        found = nbp.growth(graph, "side", "1MiB", passes=explorer.passes, threads=1)
        assert pane.facts() == found.answer and f"up to {found.largest.label} fits" in pane.art
        answers.append(found.largest.sizes)
    assert answers[0] > answers[1]

    explorer.session.set_shapes({"side": 16})
    pane.act("start", along=["side"], budget="lots")
    assert "not a size" in pane.error and pane.facts() == found.answer
    assert nbp.explore(looping()).growth_pane.state["axes"] == []
