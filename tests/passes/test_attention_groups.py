"""Keys and values that are repeated for groups of heads are never stored so."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_runs_right, labels, random_array, run_checked

HEADS_FIRST = (0, 2, 1, 3)


def heads_first(b, x):
    x = b.unsqueeze(b.transpose(x, perm=HEADS_FIRST), axes=(2,))
    return b.expand(x, shape=(2, 2, 3, 11, 8)).reshape(2, 6, 11, 8)


def tokens_first(b, x):
    x = b.expand(x.reshape(2, 11, 2, 1, 8), shape=(2, 11, 2, 3, 8))
    return b.transpose(x.reshape(2, 11, 6, 8), perm=HEADS_FIRST)


def tiled(b, x):
    x = b.unsqueeze(b.transpose(x, perm=HEADS_FIRST), axes=(2,))
    return b.tile(x, repeats=(1, 1, 3, 1, 1)).reshape(2, 6, 11, 8)


def by_turns(b, x):
    x = b.unsqueeze(b.transpose(x, perm=HEADS_FIRST), axes=(1,))
    return b.expand(x, shape=(2, 3, 2, 11, 8)).reshape(2, 6, 11, 8)


@pytest.mark.parametrize(
    ("for_keys", "for_values", "key_heads"),
    [
        (heads_first, heads_first, 2),
        (tokens_first, tiled, 2),
        (by_turns, by_turns, 6),
        (heads_first, by_turns, 6),
    ],
)
def test_only_repeats_of_each_head_in_turn_are_shared(for_keys, for_values, key_heads):
    b = nbp.GraphBuilder()
    key, value = (
        for_keys(b, b.input("k", (2, 11, 2, 8))),
        for_values(b, b.input("v", (2, 11, 2, 8))),
    )
    scores = b.matmul(b.input("q", (2, 6, 5, 8)), key, transpose_y=True) + b.input("mask", (5, 11))
    graph = run_checked(b.build(y=b.softmax(scores) @ value), "recognize_attention_pass").graph
    (attention,) = (node for node in graph.nodes if node.op == "attention")
    assert [operand.dims[1] for operand in attention.operands[:3]] == [6, key_heads, key_heads]


def test_groups_of_heads_take_their_own_shared_keys():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 9, 128))
    operands = [
        b.transpose(part.reshape(1, 9, -1, 64), perm=HEADS_FIRST)
        for seed, heads in enumerate((6, 2, 2))
        for part in [x @ (random_array(128, 64 * heads, seed=seed) / 16)]
    ]
    mixed = b.transpose(b.attention(*operands), perm=HEADS_FIRST).reshape(1, 9, -1)
    graph = b.build(y=mixed @ random_array(384, 128))
    sliced = run_checked(graph, ("slice_heads_pass", {"least_bytes": 0})).graph
    assert labels(sliced).count("attention") == 2
    assert_runs_right(sliced, nbp.zoo.sample_inputs(graph))
