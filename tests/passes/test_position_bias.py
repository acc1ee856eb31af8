"""A bias by distance becomes a line of numbers for each head."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import (
    assert_close,
    assert_runs_right,
    random_array,
    refusals,
    run_checked,
)

PASS = "position_bias_pass"
HEADS, QUERIES, KEYS = 4, 70, 90
BUCKETS = np.subtract.outer(np.arange(QUERIES), np.arange(KEYS)).clip(-20, 11) + 20
LOW = np.finfo(np.float32).min
MASKS = {
    "alone": lambda b, bias, seen: bias,
    "added": lambda b, bias, seen: b.where(seen, np.float32(0), LOW) + bias,
    "chosen": lambda b, bias, seen: b.where(seen, bias, LOW),
    "expanded": lambda b, bias, seen: b.expand(bias, shape=(2, HEADS, QUERIES, KEYS)),
}


def built(mask, buckets=BUCKETS, perm=(2, 0, 1)):
    b = nbp.GraphBuilder()
    query, key = b.input("q", (2, HEADS, QUERIES, 8)), b.input("k", (2, HEADS, KEYS, 8))
    bias = b.transpose(b.gather(random_array(32, HEADS), buckets), perm=perm)[None]
    seen = b.input("s", (2, 1, 1, KEYS)) > 0
    return b.build(y=b.attention(query, key, b.tanh(key), mask(b, bias, seen), scale=0.3))


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_no_tensor_as_large_as_the_scores_is_left(mask):
    graph = built(mask)
    left = run_checked(graph, PASS).graph
    assert max(value.size for value in left.values + left.weights) < QUERIES * KEYS
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=2)


def test_other_buckets_are_refused():
    buckets = BUCKETS.copy()
    buckets[40, 50] += 1
    result = run_checked(built(MASKS["added"], buckets), PASS)
    assert not result.changed
    assert "distances alone" in refusals(result)


def test_queries_and_keys_are_not_mistaken_for_each_other():
    assert not run_checked(built(MASKS["alone"], BUCKETS.T, (2, 1, 0)), PASS).changed


def test_a_filler_that_leaves_the_bias_its_digits_is_left_alone():
    graph = built(lambda b, bias, seen: b.where(seen, bias, np.float32(-5)))
    assert not run_checked(graph, PASS).changed


def test_it_is_saved_for_paddle(tmp_path):
    graph = built(MASKS["chosen"])
    nbp.save(run_checked(graph, PASS).graph, tmp_path / "biased.pdmodel")
    feeds = nbp.zoo.sample_inputs(graph)
    loaded = nbp.load(tmp_path / "biased.pdmodel")
    assert_close(nbp.interpret(loaded, feeds), nbp.interpret(graph, feeds))


def test_a_mask_of_queries_that_hides_nothing_leaves_one_of_keys():
    b = nbp.GraphBuilder()
    both = b.logical_and(np.ones((QUERIES, 1), bool), b.input("s", (1, KEYS)) > 0)
    result = run_checked(b.build(y=both), "simplify_indexing_pass")
    assert result.graph.outputs["y"].producer.op == "expand"
