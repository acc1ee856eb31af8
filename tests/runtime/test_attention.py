"""Attention skips what its mask hides, and still gives what the plain ops give."""

import numpy as np
import pytest

import nbpasses as nbp
from tests.support.checks import assert_same_where_finite, random_array

KEYS, LOWEST = 200, np.finfo(np.float32).min
PLACES = np.arange(KEYS)
#: Each tells, from the places of the queries, the keys that they see.
VISIBLE = {
    "causal": lambda at: at >= PLACES,
    "a window": lambda at: (at >= PLACES) & (at - 20 < PLACES),
    "padded on the left": lambda at: (at >= PLACES) & (PLACES >= 150),
    "a hole": lambda at: (at >= 0) & ((PLACES < 5) | (PLACES >= 195)),
    "one sees nothing": lambda at: (at != at[-1]) & (PLACES < 60),
    "nothing": lambda at: at + PLACES < 0,
}


def attention_of(queries, **attrs):
    shapes = {"q": (1, 4, queries, 24), "k": (1, 2, KEYS, 24), "v": (1, 2, KEYS, 20)}
    feeds = {name: random_array(*shape) for name, shape in shapes.items()}
    b = nbp.GraphBuilder()
    operands = [b.input(name, shape) for name, shape in shapes.items()]
    graph = b.build(y=b.attention(*operands, b.input("mask", (queries, KEYS)), **attrs))
    return graph, nbp.compile(graph, threads=1), feeds


@pytest.mark.parametrize("queries", [3, 70])
@pytest.mark.parametrize(
    ("attrs", "entries"),
    [
        ({}, [-np.inf, LOWEST, -1e30, -1e3]),
        ({"zero_masked_rows": True}, [-np.inf, LOWEST]),
        ({"fill": -1e4}, [np.inf, LOWEST]),
        ({"fill": -2.0}, [np.inf]),
    ],
)
def test_every_mask_gives_the_plain_answer(queries, attrs, entries):
    graph, model, feeds = attention_of(queries, scale=0.5, **attrs)
    at = np.linspace(40, KEYS - 1, queries, dtype=int)[:, None]
    for sees in VISIBLE.values():
        for entry in entries:
            feeds["mask"] = np.where(sees(at), 0, entry).astype(np.float32)
            expected = nbp.interpret(graph, feeds)
            assert_same_where_finite(model.run(feeds, poison=True), expected, 1e-3)


@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("entry", [-np.inf, LOWEST])
def test_the_hidden_end_of_a_cache_is_not_read(queries, entry):
    graph, model, feeds = attention_of(queries)
    feeds["mask"] = np.where(PLACES < 100, 0, np.full((queries, 1), entry)).astype(np.float32)
    expected = nbp.interpret(graph, feeds)
    feeds["k"][:, :, 128:] = feeds["v"][:, :, 128:] = np.nan
    assert_same_where_finite(model.run(feeds), expected)


def test_huge_hidden_values_before_the_first_visible_key_count_for_nothing():
    graph, model, feeds = attention_of(1)
    feeds["mask"] = np.where(PLACES < 100, LOWEST, np.float32(0))[None]
    expected = nbp.interpret(graph, feeds)
    feeds["v"][:, :, :100] = LOWEST
    assert_same_where_finite(model.run(feeds), expected)


def test_heads_that_do_not_fall_into_equal_groups_are_refused():
    b = nbp.GraphBuilder()
    query, key = b.input("q", (1, 6, 2, 4)), b.input("k", (1, 4, 2, 4))
    with pytest.raises(nbp.ShapeError, match="do not broadcast"):
        b.attention(query, key, key)


@pytest.mark.parametrize("most_queries", [4, 40])
def test_one_plan_takes_any_numbers_of_queries_and_keys(most_queries):
    b = nbp.GraphBuilder()
    query, key = b.input("q", (1, 6, "queries", 16)), b.input("k", (1, 2, "keys", 16))
    graph = b.build(y=b.attention(query, key, key, b.input("mask", ("queries", "keys"))))
    model = nbp.compile(graph, up_to={"queries": most_queries, "keys": 300})
    for queries, keys in [(4, 300), (1, 129), (2, 1), (3, 0), (0, 5), (most_queries, 47)]:
        mask = np.triu(np.full((queries, keys), LOWEST), keys - queries + 1)
        feeds = {"q": random_array(1, 6, queries, 16), "k": random_array(1, 2, keys, 16)}
        feeds["mask"] = mask
        assert_same_where_finite(model.run(feeds), nbp.interpret(graph, feeds), 1e-3)


def test_a_cache_of_transposed_keys_is_read_where_it_lies():
    b = nbp.GraphBuilder()
    scores = b.input("q", (2, 3, 2, 20)) @ b.input("k", (2, 3, 20, 150))
    graph = b.build(y=b.softmax(scores * 0.2) @ b.input("v", (2, 3, 150, 24)))
    feeds = nbp.zoo.sample_inputs(graph)
    model = nbp.compile(graph, threads=1)
    assert model.plan.arena_bytes < feeds["k"].nbytes / 4
    assert_same_where_finite(model.run(feeds), nbp.interpret(graph, feeds))


@pytest.mark.parametrize("attrs", [{"zero_masked_rows": True}, {"fill": -1e4}])
def test_it_is_one_op_again_after_saving_as_onnx(attrs, tmp_path):
    graph, _, feeds = attention_of(3, scale=0.5, **attrs)
    entries = np.float32([0, 1, LOWEST, np.inf if "fill" in attrs else -np.inf])
    feeds["mask"] = np.resize(entries, (3, KEYS))
    feeds["mask"][1] = entries[3]
    loaded = nbp.load(nbp.save(graph, tmp_path / "model.onnx"))
    again = nbp.DfgPassManager().run(loaded).graph
    assert [(node.op, node.inputs[1].shape[1]) for node in again.nodes] == [("attention", 2)]
    assert_same_where_finite(nbp.interpret(again, feeds), nbp.interpret(graph, feeds))
