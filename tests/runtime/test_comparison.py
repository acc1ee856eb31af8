import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.debug.comparison import relative_error
from tests.formats.onnx.models import floats, model_from


def wrong_activation(graph):
    next(node for node in graph.nodes if node.name == "wide").op = "abs"


def test_the_default_pipeline_agrees():
    comparison = nbp.check_passes(nbp.zoo.teaching())
    assert comparison and comparison.divergence is None
    assert 0 < dict(comparison.errors)["fold_affine_pass"] < 1e-5


def test_the_first_wrong_pass_and_op_are_named():
    passes = ["fold_affine_pass", wrong_activation, "fuse_elementwise_pass"]
    comparison = nbp.check_passes(nbp.zoo.teaching(), passes=passes)
    assert not comparison
    assert "numbers part after `wrong_activation`, at `wide`: the output `y`" in repr(comparison)


def test_an_output_wired_to_another_value_is_found():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.tanh(b.relu(b.input("x", ("n",)), name="early")))
    feeds = {"x": np.array([1.0, 2.0])}
    for pick, op in (
        (lambda g: g.nodes[0].output, "early"),
        (lambda g: g.inputs[0], "the outputs"),
    ):
        found = nbp.check_passes(graph, feeds, [lambda g, pick=pick: g.set_output("y", pick(g))])
        assert found.divergence.op == op


def test_an_input_with_a_default_may_be_fed():
    text = "g (float[2, 4] x, float gain) => (y) { p = Mul(x, gain)  y = Relu(p) }"
    graph = nbp.load(model_from(text, gain=np.float32(2)))
    assert nbp.check_passes(graph, {"x": floats(2, 4), "gain": -3.0})


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 3.0], [1.0, 4.0], 0.25),
        ([np.nan, 1.0], [1.0, 1.0], np.inf),
        ([np.nan, -np.inf, 2.0], [np.nan, -np.inf, 2.0], 0),
        ([1.0], [1.0, 1.0], np.inf),
        ([True], [False], 1),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == error
