import itertools

import pytest

import nbpasses as nbp
from nbpasses.render.drawing.drawing import FIRST_BOXES
from nbpasses.render.drawing.layout import layout_of
from nbpasses.render.passes import change_drawing


def without_scopes(graph):
    for node in graph.nodes:
        node.scope = ""
    return graph


def test_structure_finds_the_residual_blocks_that_scopes_would_give():
    graph = nbp.zoo.resnet(32, channels=8)
    scopes = itertools.groupby(graph.nodes, lambda node: node.scope)
    expected = [[node.name for node in nodes] for scope, nodes in scopes if "block" in scope]
    drawing = nbp.draw(without_scopes(graph))
    found = [[item.name for item in block.items] for block in drawing.outline.blocks.values()]
    assert all(block in found for block in expected[:-1])  # The last one takes in the pool.
    assert len(drawing.scene().boxes) <= FIRST_BOXES


@pytest.mark.parametrize("expand", [False, True, "stage3", "conv2d_20"])
def test_each_op_is_in_one_box_and_no_boxes_overlap(expand):
    graph = nbp.zoo.mobilenet_v2(32, width=0.25)
    scene = nbp.draw(graph, expand=expand).scene()
    drawn = [item.name for box in scene.boxes for item in box.items if item.node]
    assert sorted(drawn) == sorted(node.name for node in graph.nodes)
    assert any(box.key == "conv2d_20" for box in scene.boxes) == (expand in (True, "conv2d_20"))
    layout = layout_of(scene)
    assert layout.edges.keys() == scene.edges.keys()
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(layout.boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_a_mask_that_feeds_every_layer_is_drawn_as_stubs():
    b = nbp.GraphBuilder()
    x, mask = b.input("x", (4,)), b.input("mask", (4,))
    for _ in range(30):
        x = b.relu(x + mask)
    scene = nbp.draw(b.build(y=x), expand=True).scene()
    assert sum(box.title == "from mask" for box in scene.boxes) > 20


def test_regions_are_drawn_with_their_edges():
    b = nbp.GraphBuilder()
    x = b.input("x", (4,))
    y = b.while_loop(lambda t: t.sum() < 9, lambda t: b.add(t, x, name="inner"), x, name="loop")
    scene = nbp.draw(b.build(y=y)).scene()
    names = [box.items[0].name for box in scene.boxes]
    edges = {(names[tail], names[head]): style for (tail, head), style in scene.edges.items()}
    assert [block.title for block, _ in scene.frames] == ["loop: body"]
    assert edges["x", "inner"] == edges["inner", "loop"] == ""
    assert edges["loop", "loop.state0"] == "back"


def test_a_diff_marks_what_a_pass_did():
    step = nbp.DfgPassManager(["fold_affine_pass"]).run(nbp.zoo.teaching())[0]
    drawing = change_drawing(step)
    scene = drawing.scene()
    styles = zip(scene.boxes, drawing.painter(scene.boxes).styles, strict=True)
    assert {box.key: style for box, style in styles if style != "heat0"} == {
        "stem": "changed",
        "norm": "removed",
    }
    assert sorted(filter(None, scene.edges.values())) == ["added", "removed", "removed"]


def test_mistakes_are_named():
    with pytest.raises(nbp.Error, match="storage"):
        nbp.draw(nbp.zoo.teaching(), "size")
    with pytest.raises(nbp.Error, match="no op or block"):
        nbp.draw(nbp.zoo.teaching(), expand="nothing")


def test_a_drawing_is_saved_only_as_svg(tmp_path):
    drawing = nbp.draw(nbp.zoo.teaching())
    with pytest.raises(nbp.InputError, match=r"g\.svg"):
        drawing.save(tmp_path / "g.png")
    assert drawing.save(tmp_path / "g.svg").read_text(encoding="utf-8").startswith("<svg")
    assert [path.name for path in tmp_path.iterdir()] == ["g.svg"]
