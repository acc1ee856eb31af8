"""The strided shortcut of a gated block."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_runs_right, least_arena, random_array, run_checked

PASS = "subsample_first_pass"


def block(gated=True, filters=64, taps=1, height=61, stride=2, **attrs):
    b = nbp.GraphBuilder()
    x = b.tanh(b.conv2d(b.input("x", (1, 3, height, 20)), random_array(16, 3, 1, 1)))
    shortcut = b.conv2d(x, random_array(filters, 16, taps, taps), stride=stride, **attrs)
    gate = b.adaptive_pool2d(b.conv2d(x, random_array(filters, 16, 1, 1)))
    return b.build(y=b.adaptive_pool2d(b.tanh(shortcut + gate if gated else shortcut)))


@pytest.mark.parametrize("options", [{}, {"stride": (3, 1)}, {"auto_pad": "same_upper"}])
def test_the_pixels_are_taken_apart_from_the_product(options):
    graph = run_checked(block(**options), PASS).graph
    assert graph.op_counts()["pool2d"] == 1
    assert not run_checked(graph, PASS).changed


def test_only_those_pixels_wait():
    graph = block()
    feeds = nbp.zoo.sample_inputs(graph)
    others = [name for name in nbp.passes.DEFAULT_PIPELINE if name != "recompute_pass"]
    least = least_arena(graph, feeds, passes=others)
    assert 2 * least < least_arena(graph, feeds, passes=[own for own in others if own != PASS])
    assert_runs_right(graph, feeds, passes=others, budget=least)


@pytest.mark.parametrize(
    "options", [{"gated": False}, {"filters": 16}, {"taps": 2}, {"stride": 1}, {"padding": 1}]
)
def test_other_convolutions_stay(options):
    assert not run_checked(block(**options), PASS).changed
