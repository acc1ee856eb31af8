"""What planning keeps for a signal does not grow with its length."""

import itertools
import tracemalloc

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import ramps
from nbpasses.ops.ramps import Ramp, extreme_rows
from nbpasses.tuning import planner as tuning
from tests.support.cases import Case, check_bands, check_execution
from tests.support.checks import random_array, run_checked


def conv(b, x, filters, taps, **attrs):
    weight = random_array(filters, x.shape[1] // attrs.get("groups", 1), taps, 1)
    return b.conv2d(x, weight, padding=(taps // 2, 0) * 2, **attrs)


LAYERS = {
    "conv": lambda b, x: conv(b, x, 16, 3),
    "strided": lambda b, x: conv(b, x, 16, 5, stride=(2, 1), dilation=(3, 1)),
    "depthwise": lambda b, x: conv(b, x, 16, 7, groups=16),
    "transposed": lambda b, x: b.conv2d_transpose(x, random_array(16, 16, 4, 1), stride=(2, 1)),
    "max pool": lambda b, x: b.pool2d(x, kernel=(3, 1), stride=(2, 1)),
    "average": lambda b, x: b.pool2d(x, kernel=(31, 1), padding=(15, 0, 15, 0), mode="avg"),
    "reflection": lambda b, x: b.pad(x, pads=(0, 0, 3, 0, 0, 0, 3, 0), mode="reflect"),
    "upsampling": lambda b, x: b.interpolate(x, scale=(2.0, 1.0)),
    "pad": lambda b, x: b.pad(x, pads=(0, 0, 9, 0, 0, 0, 2, 0), value=1),
    "crop": lambda b, x: b.slice(x, starts=(3,), ends=(-5,), axes=(2,)),
    "join": lambda b, x: b.concat([random_array(1, 16, 4, 1), x], axis=2),
    "norm": lambda b, x: b.softmax(x, axis=1),
}


def peak_of_loading(layer, length):
    b = nbp.GraphBuilder()
    x = b.relu(conv(b, b.input("x", (1, 1, length, 1)), 16, 9))
    graph = b.build(y=conv(b, b.relu(LAYERS[layer](b, x)), 1, 3))
    tracemalloc.start()
    try:
        model = nbp.compile(graph, threads=1)
        nbp.runtime.executor.Executor(model.plan, {})
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layer", LAYERS)
def test_planning_checking_and_binding_take_no_more_for_a_longer_signal(layer):
    peak_of_loading(layer, 5000)  # This compiles the kernels.
    assert peak_of_loading(layer, 8_000_000) < 1.2 * peak_of_loading(layer, 500_000) < 2**24


@pytest.mark.parametrize("coordinates", ["asymmetric", "paddle", "half_pixel"])
@pytest.mark.parametrize("attrs", [{"scale": (3.0,)}, {"scale": (4.0,)}, {"size": (2_100_007,)}])
def test_a_long_signal_is_upsampled_from_the_same_samples(attrs, coordinates):
    b = nbp.GraphBuilder()
    graph = b.build(
        y=b.interpolate(b.input("x", (1, 1, 300_001)), coordinates=coordinates, **attrs)
    )
    run_checked(graph, "decompose_pass", tolerance=0)


def test_a_ramp_stands_for_its_array():
    entries, rows = np.arange(-3, 30), np.arange(-2, 45)
    for start, step, limit, divisor in itertools.product((-9, 0, 4), (1, 3), (1, 7, 25), (1, 2, 5)):
        formula = Ramp(40, start, step, limit, divisor)
        array = np.array([min(limit, max(0, (start + r * step) // divisor)) for r in range(40)])
        np.testing.assert_array_equal(formula, array)
        np.testing.assert_array_equal(formula.take(rows), array.take(rows, mode="clip"))
        for side in ("left", "right"):
            found = formula.searchsorted(entries, side)
            np.testing.assert_array_equal(found, array.searchsorted(entries, side))
        for slope in (0.125, 0.5, 1, 2.5):
            gaps = array - slope * np.arange(40)
            assert np.ptp(gaps[extreme_rows(formula)]) == np.ptp(gaps)


@pytest.mark.parametrize("family", ["image", "windows", "token"])
def test_random_graphs_are_right_when_every_signal_counts_as_long(family, monkeypatch):
    monkeypatch.setattr(ramps, "LONGEST_ARRAY", 0)
    monkeypatch.setattr(tuning, "MOST_ITERATIONS", 6)
    for seed in range(15):
        check_bands(Case(family, seed, 8))
        check_execution(Case(family, seed, 8, budget=0))
