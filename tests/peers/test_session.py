"""`nbp.InferenceSession` beside ONNX Runtime's."""

import numpy as np
import onnxruntime as ort
import pytest

import nbpasses as nbp
from benchmarks import inputs, models
from nbpasses.runtime import session as ours
from tests.runtime.test_session import described_model


def fields(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def test_the_descriptions_and_constants_are_the_same():
    data = described_model().SerializeToString()
    mine, theirs = nbp.InferenceSession(data), ort.InferenceSession(data)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert fields(getattr(mine, method)()) == fields(getattr(theirs, method)())
    for name, value in vars(mine.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert mine.get_provider_options() == theirs.get_provider_options()
    for member in (*ours.GraphOptimizationLevel, *ours.ExecutionMode):
        assert member == int(getattr(getattr(ort, type(member).__name__), member.name))


@pytest.mark.parametrize("name", ["cls", "rec"])
def test_the_calls_that_rapidocr_makes(name):
    options, answers = ort.SessionOptions(), []
    options.intra_op_num_threads = 1
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    for kind in (nbp.InferenceSession, ort.InferenceSession):
        session = kind(str(models.path(name, "onnx")), sess_options=options, providers=providers)
        feeds = {session.get_inputs()[0].name: inputs.make(name, (1, 3, 48, 192))["x"]}
        (result,) = session.run([each.name for each in session.get_outputs()], feeds)
        answers.append((result, session.get_modelmeta().custom_metadata_map))
    np.testing.assert_allclose(answers[0][0], answers[1][0], atol=1e-3)
    assert answers[0][1] == answers[1][1]
