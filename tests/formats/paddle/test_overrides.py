"""Sizes other than those that a program declares, in its inputs and in its branches."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.ops.test_misfit import WIDE, X, bound, rewritten, two_widths


def recogniser(width):
    b = nbp.GraphBuilder()
    weights = np.random.default_rng(0).normal(size=(4, 3, 8, 3))
    columns = b.conv2d(b.input("x", ("batch", 3, 8, width)), weights)
    return b.build(y=b.softmax(b.transpose(b.squeeze(columns, axes=[2]), perm=(0, 2, 1))))


@pytest.mark.parametrize("width", [40, "width"])
def test_shapes_override_a_declared_width(tmp_path, width):
    graph = nbp.load(nbp.save(recogniser(10), tmp_path), {"x": (2, 3, 8, width)})
    feeds = {"x": np.random.default_rng(1).random((2, 3, 8, 40), np.float32)}
    expected = nbp.interpret(recogniser(40), feeds)["y"]
    np.testing.assert_allclose(nbp.compile(graph).run(feeds)["y"], expected, atol=1e-5)


@pytest.mark.parametrize("make", [two_widths, bound, rewritten])
def test_a_branch_that_does_not_fit_is_saved_and_read_again(tmp_path, make):
    graph = make()
    for folder in ("once", "twice"):
        graph = nbp.load(nbp.save(graph, tmp_path / folder))
        model = nbp.compile(graph, threads=1)
        with pytest.raises(nbp.ShapeError, match=r"a branch or a loop .*matmul"):
            model.run({"x": X, "wide": False})
        np.testing.assert_allclose(model.run({"x": X, "wide": True})["y"], X @ WIDE + 2, rtol=1e-5)
