"""The streams' measuring tools, which must be able to fail."""

import numpy as np
import pytest

from benchmarks import models, stream_timing
from benchmarks.stream_timing import Timing
from benchmarks.streams import STREAMS


def timing(seconds, error=0.0):
    return Timing([9.0] * 5 + seconds, [9.0] * 5 + seconds, error, limit=1e-3)


def test_the_ratio_leaves_out_the_first_calls_and_a_wrong_peer():
    timings = {"nbpasses": timing([1, 5]), "onnxruntime": timing([6]), "openvino": timing([1], 1)}
    assert stream_timing.ratio(timings) == 0.5
    assert "**0.50**" in stream_timing.means_table({"rec": timings})
    assert stream_timing.calls_table({"rec": timings}).count("**wrong**") == 1
    assert stream_timing.ratio({"nbpasses": timing([1])}) is None


@pytest.mark.parametrize(("name", "count"), [("minilm", 100), ("piper", 20)])
def test_streams_repeat_and_their_sizes_change(name, count):
    first, second = (
        [next(iter(feed.values())) for feed in STREAMS[name].calls(np.random.default_rng(0))]
        for _ in range(2)
    )
    assert len(first) == count and all(map(np.array_equal, first, second))
    assert len({array.shape for array in first}) > count / 2


def test_an_answer_that_differs_from_onnx_runtimes_is_wrong(monkeypatch):
    rec, cls = models.path("rec", "onnx"), models.path("cls", "onnx")
    paths = iter([rec, rec, cls])  # The first gives the expected answers.
    monkeypatch.setattr(models, "path", lambda name, format: next(paths))
    timings = stream_timing.measure("rec", ["openvino", "onnxruntime"], threads=1, calls=2)
    assert [each.is_right for each in timings.values()] == [True, False]
    assert len(timings["openvino"].wall) == 2
