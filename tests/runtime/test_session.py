"""The stand-in for ONNX Runtime's session. tests/peers compares it with the real one."""

import queue

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.runtime import session as ort
from tests.formats.onnx.models import model_from, saved

X = np.array([[1, -2], [3, 4]], np.float32)


def described_model():
    model = model_from(
        """adder (float[N, 2] x, float[2] bias, int64[?] ids) => (float[N, 2] y, bool[count] found)
        { y = Add(x, bias)  found = Cast<to = 9>(ids) }""",
        bias=np.array([10, 20], np.float32),
    )
    model.producer_name, model.doc_string, model.model_version = "tests", "Adds.", 7
    model.graph.doc_string = "Its graph."
    model.metadata_props.add(key="character", value="a\nb")
    return model


@pytest.fixture(scope="module")
def session():
    return nbp.InferenceSession(described_model().SerializeToString())


def test_outputs_come_in_the_order_that_is_asked_for(session):
    feeds = {"x": X, "ids": [0, 3]}
    y, found = session.run(None, feeds)
    assert (y.tolist(), found.tolist()) == ([[11, 18], [13, 24]], [False, True])
    found, y = session.run(output_names=["found", "y"], input_feed=feeds | {"bias": X[0]})
    assert (y.tolist(), found.tolist()) == ([[2, -4], [4, 2]], [False, True])
    assert [each.name for each in session.get_inputs()] == ["x", "ids"]
    for names, message in (["z"], "the outputs are y, found"), ("y", "must be a list"):
        with pytest.raises(nbp.InputError, match=message):
            session.run(names, feeds)


def test_it_describes_the_model(session):
    assert session.get_inputs()[1] == ort.NodeArg("ids", "tensor(int64)", [None])
    assert session.get_outputs()[0] == ort.NodeArg("y", "tensor(float)", ["N", 2])
    assert session.get_outputs()[1].shape == ["count"]
    assert session.get_overridable_initializers() == [ort.NodeArg("bias", "tensor(float)", [2])]
    assert session.get_modelmeta().custom_metadata_map == {"character": "a\nb"}


def test_options_reach_the_model(tmp_path):
    path, options = saved(described_model(), tmp_path), ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 3, 4
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {"arena": "no"})]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ort.InferenceSession(path, options, providers, outputs=["y"], enable_fallback=0)
    assert (session.model.threads, session.get_providers()) == (3, ort.get_available_providers())
    assert [each.name for each in session.get_outputs()] == ["y"]


def test_a_model_that_cannot_run_is_refused_at_once():
    model = model_from("g (float[N] x) => (float[N] y) { y = local.Mystery(x) }")
    with pytest.raises(nbp.UnsupportedError, match="Mystery"):
        nbp.InferenceSession(model.SerializeToString())


def test_an_asynchronous_run_reports_its_results_or_its_error(session):
    calls = queue.Queue()
    session.run_async(["y"], {"x": X, "ids": [1]}, lambda *given: calls.put(given), "mine")
    (y,), data, error = calls.get(timeout=120)
    assert (y[0].tolist(), data, error) == ([11, 18], "mine", "")
    session.run_async(None, {"x": X}, lambda *given: calls.put(given), None)
    assert "the feeds lack" in calls.get(timeout=120)[2]
