"""What PaddleSlim's quantisers write, during training and after it, against Paddle."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from benchmarks import accuracy, models
from tests.memory.plans import kernels_of


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    command = [models.paddle2_python(), "-m", "tests.peers.paddle_quantized", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    return folder


@pytest.mark.parametrize("when", ["aware", "after"])
@pytest.mark.parametrize("form", ["by-tensor", "by-channel", "linear"])
def test_each_form_agrees(exported, when, form):
    folder = exported / f"{when}-{form}"
    graph, known = nbp.load(folder / "model.pdmodel"), np.load(folder / "known.npz")
    feeds = {"x": known["x"]}
    # Quantising moves the result by a hundred times as much as this.
    assert accuracy.error(*nbp.interpret(graph, feeds).values(), known["y"]) < 1e-3
    if (when, form) in (("aware", "by-channel"), ("after", "linear")):
        model = nbp.compile(nbp.with_shapes(graph, {"x": known["x"].shape}), threads=1)
        assert accuracy.error(*model.run(feeds).values(), known["y"]) < 1e-3
        assert "integer_matmul" in kernels_of(model.plan)
        assert "reference" not in kernels_of(model.plan)
