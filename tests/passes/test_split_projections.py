"""A product for each part of a fused projection."""

import pytest

import nbpasses as nbp
from tests.support.checks import (
    assert_runs_right,
    least_arena,
    random_array,
    refusals,
    run_checked,
)

PASS = "split_projections_pass"


def gated(mixes=True, returned=False, overlap=0):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 120, 16))
    fused = x @ (random_array(16, 256) / 4)
    kept, gates = fused[..., overlap : 128 + overlap], fused[..., 128:]
    gates = b.matmul(random_array(120, 120) / 11, gates) if mixes else gates
    y = (kept * gates) @ (random_array(128, 16) / 11)
    return b.build(y=y, **({"fused": fused} if returned else {}))


def test_a_part_that_waits_is_no_longer_held_with_one_that_is_needed_whole():
    graph = gated()
    result = run_checked(graph, PASS).graph
    assert max(value.size for value in result.values) == 120 * 128
    feeds = nbp.zoo.sample_inputs(graph)
    others = [name for name in nbp.passes.DEFAULT_PIPELINE if name != PASS]
    least = least_arena(graph, feeds)
    assert least < 0.6 * least_arena(graph, feeds, passes=others)
    assert_runs_right(graph, feeds, budget=least)


def test_parts_that_are_needed_together_stay_together():
    result = run_checked(gated(mixes=False), PASS)
    assert not result.changed and "needed together" in refusals(result)


def test_a_product_that_is_also_needed_whole_stays():
    assert not run_checked(gated(returned=True), PASS).changed


@pytest.mark.parametrize("overlap", [1, 100])
def test_parts_that_overlap_keep_their_numbers(overlap):
    run_checked(gated(overlap=overlap), PASS)


def test_a_part_that_nothing_reads_is_not_made():
    b = nbp.GraphBuilder()
    first, _, last = b.split(b.input("x", (9, 4)) @ random_array(4, 27), parts=3, axis=1)
    assert run_checked(b.build(y=first @ last), PASS).graph.op_counts() == {"matmul": 3}
