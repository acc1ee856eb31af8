"""Scatters that only assign to a slice."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import assert_close, assert_runs_right, labels, random_array, run_checked

PASS, SHAPE = "slice_assignment_pass", (3, 6, 5)


def scattered(lines, exported=False, **attrs):
    """`lines` has the coordinates along each leading axis."""
    b = nbp.GraphBuilder()
    axes, grid = np.ix_(*lines), tuple(map(len, lines))
    if exported:
        parts = [b.unsqueeze(b.expand(own, shape=grid), axes=(-1,)) for own in axes]
        indices = b.concat(*parts, axis=-1)
    else:
        indices = np.stack(np.broadcast_arrays(*axes), axis=-1)
    updates = b.input("updates", grid + SHAPE[len(grid) :])
    return b.build(y=b.scatter_nd(b.input("x", SHAPE), indices, updates, **attrs))


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("lines", "op"),
    [
        (([0, 1, 2], [1, 2, 3]), "set_value"),
        (([1], [0, 2, 4], [3, 4]), "set_value"),
        (([2],), "set_value"),
        ([range(size) for size in SHAPE], "assign"),
        (([0, 1, 2], range(6)), "assign"),
    ],
)
def test_an_even_grid_needs_no_indices(lines, op, exported):
    graph = scattered(lines, exported)
    assert labels(run_checked(graph, PASS).graph) == [op]
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph))


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("lines", [([2, 1, 0],), ([0], [0, 1, 3]), ([-1],), ([0], [-2, -1, 0])])
def test_other_grids_stay(lines, exported):
    assert not run_checked(scattered(lines, exported), PASS).changed


def test_a_scatter_that_adds_stays():
    assert not run_checked(scattered(([0, 1],), reduce="add"), PASS).changed


def test_a_diagonal_stays():
    b = nbp.GraphBuilder()
    indices = np.array([[[0, 0], [0, 1]], [[1, 1], [1, 2]]])
    graph = b.build(y=b.scatter_nd(b.input("x", (3, 3)), indices, b.input("updates", (2, 2))))
    assert not run_checked(graph, PASS).changed


def test_an_index_out_of_range_is_still_refused():
    graph = scattered(([2, 3],))
    with pytest.raises(nbp.InputError, match="index 3"):
        nbp.compile(graph).run(nbp.zoo.sample_inputs(graph))


@pytest.mark.parametrize("start", [0, 1])
def test_a_causal_mask_of_open_size_needs_one_plan_and_no_indices(start):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, "tokens", "tokens"))
    updates = b.tril(x)[:, :, start:]
    sizes, parts = b.shape(updates), []
    for axis, shape in enumerate([(-1, 1, 1), (-1, 1), (-1,)]):
        line = b.arange(end=b.shape(x)[axis])[start * (axis == 2) :]
        parts.append(b.unsqueeze(b.expand(b.reshape(line, shape=shape), shape=sizes), axes=(-1,)))
    graph = b.build(y=b.scatter_nd(x, b.concat(*parts, axis=-1), updates))
    model = nbp.compile(graph, up_to={"tokens": 40})
    for tokens in (40, 7, 19):
        feeds = {"x": random_array(2, tokens, tokens)}
        assert_close(model.run(feeds), nbp.interpret(graph, feeds), 0)
    assert not model._plans.first.plans  # No size needed a plan of its own.
    assert not {step.node.op for step in model.plan.steps} & {"scatter_nd", "arange"}
