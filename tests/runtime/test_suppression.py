"""The kernel of non-maximum suppression keeps the very boxes that the reference keeps."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops.ordering import best_first
from nbpasses.runtime import suppression


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "attrs",
    [
        {"limit": 2**62, "overlap": 0.5},
        {"limit": 17, "overlap": 0.25, "threshold": 0.3},
        {"limit": 500, "overlap": 0.0, "centred": True},
        {"limit": 0, "overlap": 0.5},
        {"limit": 9, "overlap": 0.5, "threshold": 2.0},
    ],
)
def test_the_survivors_are_the_references(attrs, dtype, monkeypatch):
    random = np.random.default_rng(0)
    # On a coarse grid, scores tie, boxes are empty, and overlaps equal the bar.
    boxes = random.integers(0, 9, (2, 333, 4)).astype(dtype)
    boxes[0, 5, 1], boxes[1, 7, 2] = np.nan, np.inf
    feeds = {"boxes": boxes, "scores": random.integers(0, 50, (2, 3, 333)).astype(dtype) / 50}
    b = nbp.GraphBuilder()
    graph = b.build(y=b.nms(*(b.input(name, x.shape, dtype) for name, x in feeds.items()), **attrs))
    compiled, kernels = suppression.compiled, []
    monkeypatch.setattr(suppression, "compiled", lambda own: kernels.append(own) or compiled(own))
    actual = nbp.compile(graph).run(feeds)["y"]
    assert bool(kernels) == (dtype == "float32" and attrs.get("threshold") != 2)
    kernels.clear()
    np.testing.assert_array_equal(actual, nbp.interpret(graph, feeds)["y"], strict=True)
    assert not kernels


@pytest.mark.parametrize("largest", [False, True])
def test_long_lines_are_ranked_as_a_stable_sort_ranks_them(largest):
    numbers = np.float32([0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 1, -1, 3e38])
    x = np.random.default_rng(0).choice(numbers, (3, 700))
    expected = np.argsort(-x if largest else x, kind="stable")[:, :690]
    np.testing.assert_array_equal(best_first(x, 690, largest), expected, strict=True)
