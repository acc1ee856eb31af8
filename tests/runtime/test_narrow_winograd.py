"""Narrow weights take Winograd's method, and stay narrow."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.memory.plans import banded_plan, kernels_of
from tests.support.checks import assert_close, random_array
from tests.support.narrow import narrow_weight


def layer(format, filters=16, side=61, **options):
    """Its channels are transformed in two parts. A hole of zeros is summed plainly."""
    b, x = nbp.GraphBuilder(), random_array(2, 75, side, side + 4)
    x[:, :, 5:16, 7:18] = 0
    weight = b.weight(narrow_weight((filters, 75, 3, 3), format, 1, **options))
    return b.build(y=b.relu(b.op("conv2d", b.input("x", x.shape), weight, padding=1))), {"x": x}


@pytest.mark.parametrize(("format", "options"), [("float16", {}), ("uint4", {"block": 32})])
def test_the_numbers_are_right_and_the_weights_no_larger(format, options):
    graph, feeds = layer(format, **options)
    direct = nbp.compile(graph, ["narrow_pass"])
    plan = banded_plan(graph, 8, threads=3)
    assert "winograd" in kernels_of(plan) and "winograd" not in kernels_of(direct.plan)
    model = nbp.Model.from_plan(plan)
    assert model.footprint.weights_bytes == direct.footprint.weights_bytes
    outputs = model.run(feeds, poison=True)
    assert_close(outputs, nbp.interpret(graph, feeds), 1e-5)
    assert not np.any(outputs["y"][:, :, 6:15, 8:17])


def test_a_layer_that_rounds_its_input_is_direct():
    graph, _ = layer("int8", arithmetic="int8")
    assert "winograd" not in kernels_of(nbp.compile(graph).plan)
