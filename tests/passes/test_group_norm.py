"""Group and instance norms as pools."""

import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of
from tests.support.checks import (
    assert_runs_right,
    labels,
    least_arena,
    random_array,
    run_checked,
)


def normed(groups, items=2, affine=False, back=None, also_returned=False):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (items, 3, 30, 11)), random_array(12, 3, 3, 3), 9 * random_array(12))
    flat = b.layer_norm(x.reshape(items, groups, -1), epsilon=0.1)
    y = flat * random_array(groups, 1) + random_array(groups, 1, seed=1) if affine else flat
    y = b.relu(y.reshape(*(back or x.shape)))
    return b.build(y=y, **({"flat": flat} if also_returned else {}))


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize(("groups", "items"), [(1, 2), (2, 2), (4, 1), (12, 3)])
def test_a_norm_becomes_pools_with_the_same_numbers(groups, items, affine):
    graph = normed(groups, items, affine)
    ops = labels(run_checked(graph, "group_norm_pass", "dead_code_pass").graph)
    assert (ops.count("layer_norm"), ops.count("adaptive_pool2d")) == (0, 2)
    feeds = nbp.zoo.sample_inputs(graph)
    model = assert_runs_right(graph, feeds, budget=least_arena(graph, feeds))
    assert "reference" not in kernels_of(model.plan)


@pytest.mark.parametrize(
    "options", [{"groups": 7}, {"groups": 4, "back": (2, 12, 9, 28)}, {"also_returned": True}]
)
def test_other_layer_norms_stay(options):
    graph = run_checked(normed(**{"groups": 4} | options), "group_norm_pass").graph
    assert "layer_norm" in labels(graph) and "adaptive_pool2d" not in labels(graph)
