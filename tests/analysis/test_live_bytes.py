import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.analysis.live_bytes import Lifetimes, live_bytes
from nbpasses.rewrite import replace
from nbpasses.tuning.planner import LONG_WAIT_OPS

X_BYTES = 4 * 8 * 16 * 16


def start():
    b = nbp.GraphBuilder()
    return b, b.tanh(b.input("x", (1, 8, 16, 16)), name="kept")


def held(graph):
    return [wait.value.name for wait in Lifetimes(graph).long_waits]


def test_the_running_sum_is_the_sum_at_each_position():
    rng = np.random.default_rng(0)
    intervals = [(*sorted(rng.integers(0, 21, 2)), rng.integers(100)) for _ in range(50)]
    expected = [sum(n for first, stop, n in intervals if first <= at < stop) for at in range(20)]
    assert live_bytes(intervals, 20) == expected


def test_a_view_takes_no_bytes_but_keeps_its_base_live():
    b, kept = start()
    view = b.reshape(kept, (8, 256))
    other = b.exp(b.tanh(b.input("z", (8, 256))))
    lifetimes = Lifetimes(b.build(y=view + other))
    assert lifetimes.peak_bytes == 3 * X_BYTES
    assert lifetimes.largest_op_bytes == 2 * X_BYTES


def test_the_peak_follows_the_order():
    b, kept = start()
    graph = b.build(y=kept + b.exp(b.tanh(b.input("z", (1, 8, 16, 16)))))
    first, *branch, last = graph.nodes
    assert Lifetimes(graph).peak_bytes == 3 * X_BYTES
    assert Lifetimes(graph).reordered([*branch, first, last]).peak_bytes == 2 * X_BYTES


def test_a_wait_across_a_barrier_is_long():
    b, kept = start()
    graph = b.build(y=kept * b.sigmoid(b.mean(kept, axes=(2, 3), keepdims=True)))
    assert "kept" in held(graph)
    assert X_BYTES <= Lifetimes(graph).peak_held_bytes < 1.1 * X_BYTES


@pytest.mark.parametrize(("ops", "expected"), [(LONG_WAIT_OPS, []), (LONG_WAIT_OPS + 1, ["kept"])])
def test_a_wait_of_many_ops_is_long(ops, expected):
    b, kept = start()
    deep = kept
    for _ in range(ops):
        deep = b.tanh(deep)
    assert held(b.build(y=kept + deep)) == expected


def test_a_sum_of_a_few_parts_is_no_barrier():
    b = nbp.GraphBuilder()
    kept = b.tanh(b.input("x", (64, 32)), name="kept")
    experts = b.tanh(b.input("experts", (64, 4, 32)))
    assert held(b.build(y=kept + b.sum(experts, axes=(1,)))) == []


def test_waits_are_those_of_the_graph_before_a_pass_rewrote_it():
    b, kept = start()
    keys = b.reshape(kept, (256, 8))
    graph = b.build(y=b.matmul(b.input("queries", (4, 256)), keys))
    lifetimes, last = Lifetimes(graph), len(graph.nodes) - 1
    view = graph.nodes[1]
    replace(graph, view, graph.add_input("keys", view.output.dtype, view.output.shape))
    assert lifetimes.is_long_wait(0, last)
