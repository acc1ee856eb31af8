"""Each op translation, in both formats and both directions, against Paddle."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines, models

GROUPS = ("arithmetic", "layout", "spatial", "layers", "control")


@pytest.fixture(scope="module", params=["pdmodel", "pir"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    python = models.paddle2_python() if request.param == "pdmodel" else sys.executable
    command = [python, "-m", "tests.peers.paddle_cases", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    return folder


def wrong_cases(run, prefix):
    wrong = set()
    for index in (0, 1):
        with np.load(f"{prefix}-{index}.npz") as known:
            results = run({"x": known["x"], "i": known["i"]})
            results = results.values() if isinstance(results, dict) else results
            for position, (owner, actual) in enumerate(zip(known["owners"], results, strict=True)):
                expected = known[f"arr_{position}"]
                if actual.dtype != expected.dtype or accuracy.error(actual, expected) > 1e-4:
                    wrong.add(str(owner))
    return wrong


@pytest.mark.parametrize("group", GROUPS)
def test_ops_are_read_right(exported, group):
    graph = nbp.load(exported / group)
    nbp.verify(graph)
    assert not wrong_cases(lambda feed: nbp.interpret(graph, feed), exported / group)
    assert not wrong_cases(nbp.compile(graph, threads=1).run, exported / group)


@pytest.mark.parametrize("group", GROUPS)
def test_ops_are_written_right(exported, group, tmp_path):
    saved = nbp.save(nbp.load(exported / group), tmp_path)
    again = nbp.load(saved)
    assert not wrong_cases(lambda feed: nbp.interpret(again, feed), exported / group)
    assert not wrong_cases(engines.paddle(saved, optimize=False), exported / group)
    assert not wrong_cases(engines.paddle(saved), exported / group)


def test_opaque_ops_go_back_to_their_own_format_only(exported, tmp_path):
    graph = nbp.DfgPassManager().run(nbp.load(exported / "opaque")).graph
    assert graph.op_counts()["paddle.thresholded_relu"] == 1
    if (exported / "opaque.json").exists():
        with pytest.raises(nbp.UnsupportedError, match="thresholded_relu"):
            nbp.save(graph, tmp_path)
    else:
        assert not wrong_cases(engines.oracle(nbp.save(graph, tmp_path)), exported / "opaque")
