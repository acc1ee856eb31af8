"""The measuring tools themselves: a comparison that cannot fail proves nothing."""

import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np
import pytest

from benchmarks import accuracy, cache, chart, engines, inputs, models, tables
from benchmarks.measure import Measurement
from benchmarks.suites import Case


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1, -4], [1, -4], 0),
        ([2, -4], [1, -4], 0.25),
        ([1, math.nan], [1, -4], math.inf),
        ([[1, -4]], [1, -4], math.inf),
        ([1, 0], [0, 0], math.inf),
    ],
)
def test_error_is_that_of_the_worst_output(actual, expected, error):
    same = np.ones(3)
    actual_outputs = {"a": same, "b": np.array(actual)}
    assert accuracy.error(actual_outputs, [same, np.array(expected)]) == error


@pytest.mark.parametrize("name", [*models.OCR, *models.VISION, "minilm"])
def test_answers_depend_on_the_input(name):
    shape = (1, 3, 160, 160) if name == "det" else None
    run = engines.onnxruntime(models.path(name, "onnx"))
    first, second = (run(inputs.make(name, shape, seed)) for seed in (0, 1))
    assert np.abs(first[0]).max() > 0.1
    assert 20 * accuracy.LIMIT < accuracy.error(first, second) < math.inf


def test_an_interrupted_download_leaves_nothing_that_looks_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda *args, **kwargs: tmp_path)

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.folder("model", interrupted)
    folder = cache.folder("model", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]
    assert cache.folder("model", interrupted) == folder


def test_each_figure_is_compared_with_the_peer_that_does_best_on_it():
    def measured(seconds, growth):
        return Measurement(seconds, 1.0, arena=None, growth=growth, peak=100, error=0.0)

    peers = {"openvino": measured(2, 80), "paddle": measured(4, 40)}
    results = {
        Case("det", (1, 3, 32, 32)): {"nbpasses": measured(1, 10), **peers},
        Case("det", (1, 3, 64, 64)): {"nbpasses": measured(4, 40), **peers},
    }
    table = tables.ratios_table(results)
    assert "| det 1x3x32x32 | 0.50 | 0.25 |" in table
    assert "| **geometric mean** | **1.00** | **0.50** |" in table
    labels = list(ET.fromstring(chart.chart(results)).itertext())
    assert "2,000 ms OpenVINO" in labels
    assert "1,000 ms nbpasses (0.50×)" in labels


def test_the_harness_runs_every_engine():
    options = ["--models", "cls", "--rounds", "1", "--seconds", "0"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"| {name} |" in done.stdout for name in tables.NAMES.values())
