"""The parts of the tutorials that need PyTorch or a real model."""

import pytest

import nbpasses as nbp
from benchmarks import models
from tests.support.tutorials import code_cells, run_cells, take_the_tour


def test_the_section_on_pytorch_runs():
    cells = [source for source in code_cells(2) if "has_torch" in source]
    names = run_cells(["import numpy as np; import nbpasses as nbp", *cells])
    assert [type(thing) for thing in names["shown"]] == [nbp.Graph, nbp.Model]


@pytest.mark.parametrize(("name", "form"), [("det", "pdmodel"), ("rec", "onnx")])
def test_the_tour_takes_a_real_model_with_open_shapes(name, form):
    graph = nbp.load(models.path(name, form))
    assert not graph.inputs[0].is_static
    assert max(take_the_tour(graph)["errors"].values()) < 1e-3
