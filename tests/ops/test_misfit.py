"""A branch that is not taken need not fit, whatever the graph came from."""

import pickle

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.plan.steps import Kernel

RNG = np.random.default_rng(0)
WIDE, NARROW = RNG.random((12, 4), np.float32), RNG.random((6, 4), np.float32)
X = RNG.random((2, 12), np.float32)


def two_widths():
    b = nbp.GraphBuilder()
    x, wide = b.input("x", (2, "n")), b.input("wide", (), bool)
    shift = b.weight(np.ones(4, np.float32)) * 2
    return b.build(y=b.cond(wide, lambda: x @ WIDE + shift, lambda: x @ NARROW + shift))


def bound():
    return nbp.with_shapes(two_widths(), {"n": 12})


def rewritten():
    graph = bound()
    nbp.DfgPassManager(["constant_folding_pass"]).transform(graph)
    return graph


@pytest.mark.parametrize("make", [two_widths, bound, rewritten])
@pytest.mark.parametrize("trip", ["none", "pickle"])
@pytest.mark.parametrize("passes", [None, []])
def test_the_branch_that_fits_runs_and_the_other_says_why_not(make, trip, passes):
    graph = pickle.loads(pickle.dumps(make())) if trip == "pickle" else make()
    model = nbp.compile(graph, passes, threads=1)
    for run in (model.run, lambda feeds: nbp.interpret(graph, feeds)):
        with pytest.raises(nbp.ShapeError, match=r"a branch or a loop .*matmul"):
            run({"x": X, "wide": False})
        np.testing.assert_allclose(run({"x": X, "wide": True})["y"], X @ WIDE + 2, rtol=1e-5)


def test_the_branch_that_fits_is_planned_on_kernels():
    (plans,) = nbp.compile(bound(), threads=1).plan.nested.values()
    assert Kernel.REFERENCE not in {step.kernel for step in plans[0].steps}


def test_a_shape_that_is_worked_out_outside_a_branch_is_known_inside():
    b = nbp.GraphBuilder()
    x, wide = b.input("x", (2, "n")), b.input("wide", (), bool)
    shape, flat = b.shape(x), x.reshape(-1)
    y = b.cond(wide, *(lambda w=w: b.reshape(flat, shape=shape) @ w for w in (WIDE, NARROW)))
    result = nbp.compile(b.build(y=y), threads=1).run({"x": X, "wide": True})
    np.testing.assert_allclose(result["y"], X @ WIDE, rtol=1e-5)


def test_a_branch_need_only_fit_in_the_turn_that_takes_it():
    b = nbp.GraphBuilder()
    x = b.input("x", (2, "n"))

    def body(turn, state):
        return turn + 1, b.cond(turn > 0, lambda: state @ NARROW, lambda: state[:, :6])

    graph = b.build(y=b.while_loop(lambda turn, state: turn < 2, body, (0, x))[1])
    result = nbp.compile(graph, threads=1).run({"x": X})["y"]
    np.testing.assert_allclose(result, X[:, :6] @ NARROW, rtol=1e-5)
