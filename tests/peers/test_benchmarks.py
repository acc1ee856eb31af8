"""The measuring tools themselves: a comparison that cannot fail proves nothing."""

import math
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np
import pytest

from benchmarks import accuracy, cache, chart, engines, inputs, measure, models, pnnx, tables
from benchmarks.measure import Blank, Measurement, Settings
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


def measured(seconds, added_mib, error=0.0, **sizes):
    return Measurement(seconds, 1.0, error, added_mib * tables.MIB, **sizes)


def test_each_figure_is_compared_with_the_right_peer_that_does_best_on_it():
    sizes = {"arena": 2 * tables.MIB, "weights": 4 * tables.MIB, "footprint": 7 * tables.MIB}
    peers = {
        "export": measured(0.5, 4),
        "ncnn": Blank("no such layer"),
        "onnxruntime": measured(0.1, 1, error=0.5),
        "openvino": measured(2, 80),
        "paddle": measured(4, 40),
    }
    results = {
        Case("det", (1, 3, 32, 32)): {"nbpasses": measured(1, 10, **sizes), **peers},
        Case("det", (1, 3, 64, 64)): {"nbpasses": measured(4, 40, **sizes), **peers},
    }
    table = tables.ratios_table(results)
    assert "| det 1x3x32x32 | 0.50 | 0.25 |" in table
    assert "| **geometric mean** | **1.00** | **0.50** |" in table
    assert "| det 1x3x32x32 | 0.25 | 0.10 |" in tables.ratios_table(results, "export")
    row = "| det 1x3x32x32 | 2.00 | 4.00 | 7.00 | 3.00 | 10.0 | 4.00 |  | 1.00 | 80.0 | 40.0 |"
    assert row in tables.process_table(results)
    assert "ncnn is blank for det 1x3x64x64: no such layer" in tables.blanks_list(results)
    labels = set(ET.fromstring(chart.chart(results)).itertext())
    assert {"2,000 ms OpenVINO", "1,000 ms nbpasses (0.50×)"} <= labels
    assert {"2.00 MiB", "40.0 MiB Paddle", "10.0 MiB nbpasses (0.25×)"} <= labels


def test_an_engine_run_two_ways_gets_its_best_figures_and_its_worst_error():
    variants = [measured(1, 50, error=1e-4), measured(2, 30, error=1e-6)]
    assert measure.best_of(variants) == measured(1, 30, error=1e-4)


@pytest.mark.parametrize("stage", ["convert", "run"])
def test_a_model_that_ncnn_cannot_take_is_blank_with_the_reason(stage, tmp_path, monkeypatch):
    case = Case("cls", (1, 3, 48, 192))
    if stage == "convert":
        # pnnx traces with random integers, which are no valid token types.
        case, reason = Case("minilm", (1, 8)), "pnnx ended with status"
    else:
        param = tmp_path / "model.ncnn.param"
        param.write_text("7767517\n1 1\nNoSuchLayer layer 0 1 out0\n")
        monkeypatch.setattr(pnnx, "converted", lambda case: param)
        reason = "cannot load"
    assert reason in measure.measure(case, Settings(engines=["ncnn"]))["ncnn"].reason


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
    for name in tables.NAMES.values():
        time, added, first, error = re.search(
            rf"\| {name} \| (\d\S*) \| (\S+) \| (\S+) \| (\S+) \|", done.stdout
        ).groups()
        assert float(time) > 0 and float(first) > 0
        assert float(added) > (0.1 if name == "export" else 1)
        assert float(error) < accuracy.LIMIT
