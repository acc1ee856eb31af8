"""Backward LSTMs and GRUs run forward on flipped time."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import (
    assert_runs_right,
    least_arena,
    random_array,
    refusals,
    run_checked,
)

PASS = "forward_recurrence_pass"
STEPS, UNITS = 200, 16


def built(op, gates_returned=False, lengths=()):
    b, count = nbp.GraphBuilder(), {"lstm": 4, "gru": 3}[op]
    gates = b.tanh(b.input("x", (STEPS, 2, 5))) @ random_array(5, count * UNITS)
    states = [b.input(name, (2, UNITS)) for name in ("hidden", "cell")[: count - 2]]
    extra = np.zeros(3 * UNITS, np.float32) if op == "lstm" else random_array(3 * UNITS)
    matrix = random_array(count * UNITS, UNITS) / 4
    every, *last = b.op(op, gates, matrix, extra, *states, *lengths, reverse=True)
    return b.build(y=every, last=last[-1], **({"gates": gates} if gates_returned else {}))


@pytest.mark.parametrize("op", ["lstm", "gru"])
def test_the_gates_are_never_whole(op):
    graph = built(op)
    assert not any(node.attrs.get("reverse") for node in run_checked(graph, PASS).graph.nodes)
    feeds, others = nbp.zoo.sample_inputs(graph), set(nbp.passes.DEFAULT_PIPELINE) - {PASS}
    without = [name for name in nbp.passes.DEFAULT_PIPELINE if name in others]
    least = least_arena(graph, feeds, threads=1)
    assert 2 * least < least_arena(graph, feeds, passes=without, threads=1)
    assert_runs_right(graph, feeds, budget=least, threads=1)


def test_gates_that_are_needed_elsewhere_stay_as_they_are():
    result = run_checked(built("lstm", gates_returned=True), PASS)
    assert not result.changed
    assert "is an output" in refusals(result)


@pytest.mark.parametrize("op", ["lstm", "gru"])
def test_items_of_different_lengths_do_not_start_together_and_so_stay(op):
    assert not run_checked(built(op, lengths=[np.array([150, 7])]), PASS).changed
