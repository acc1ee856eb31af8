"""nbval runs the tutorials. These tests guard what it cannot see."""

import re

import nbformat
import numpy as np
import pytest

import nbpasses as nbp
from tests.refresh_notebooks import NOTEBOOKS, WIDGET
from tests.support.tutorials import take_the_tour


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_is_saved_as_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # nbval does not compare the outputs of a cell that was saved without running.
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("assert " in cell.source for cell in cells)
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert WIDGET not in output.get("data", {})
    for target in re.findall(r"\]\(([^)]+\.ipynb)\)", "".join(c.source for c in notebook.cells)):
        assert (path.parent / target).is_file()
    assert path.stat().st_size < 300_000


def test_the_section_on_pytorch_is_saved_as_run_with_it():
    cells = [c for c in nbformat.read(NOTEBOOKS[1], 4).cells if c.source.startswith("if has_torch")]
    assert cells and all(cell.outputs for cell in cells)


def test_the_things_to_try_in_the_tour_work():
    names = take_the_tour(nbp.zoo.mobilenet_v2())
    assert names["is_example"] and names["result"]["fold_affine_pass"].changed
    explorer = names["explorer"]
    explorer.session.toggle("stream_pass", False)
    assert explorer.plan.arena_bytes > names["model"].plan.arena_bytes
    again = nbp.compile(names["graph"], passes=explorer.passes, threads=1)
    assert again.plan.arena_bytes == explorer.plan.arena_bytes


def two_heads(shape, dtype):
    b = nbp.GraphBuilder("own")
    image = b.cast(b.input("image", shape, dtype), dtype="float32")
    features = b.conv2d(image, np.ones((4, 1, 3, 3)) * np.arange(4).reshape(4, 1, 1, 1))
    scores = b.reshape(features, (-1, 4 * 26 * 26)) @ np.eye(4 * 26 * 26, 5, -900)
    return b.build(scores=scores, logs=b.log(scores - 9), positive=scores > 1e3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nbp.zoo.unet(("height", "width"), batch="batch", channels=4, levels=1),
        lambda: nbp.with_shapes(nbp.zoo.teaching("side"), {"side": 16}),
        lambda: two_heads(("batch", "channels", 28, 28), "float32"),
        lambda: two_heads((1, 1, 28, 28), "uint8"),
    ],
)
def test_the_tour_takes_another_model(make):
    graph = make()
    names = take_the_tour(graph)
    assert names["errors"].keys() == graph.outputs.keys() and max(names["errors"].values()) < 1e-3
    for given, taken in zip(graph.inputs, names["graph"].inputs, strict=True):
        assert taken.is_static and (taken.shape == given.shape or not given.is_static)
