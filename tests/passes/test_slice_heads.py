"""Attention by groups of heads."""

import pytest

import nbpasses as nbp
from tests.support.checks import (
    assert_runs_right,
    labels,
    least_arena,
    random_array,
    refusals,
    run_checked,
)

ALWAYS = ("slice_heads_pass", {"least_bytes": 0})


def block(heads=4, width=256, tokens=9, joined=False, mask=None, after=None, returned=None):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, tokens, width))

    def linear(y, columns, seed):
        matrix = random_array(width, columns, seed=seed) / width**0.5
        return y @ matrix + random_array(columns, seed=seed)

    if joined:
        parts = b.split(linear(x, 3 * width, 0), sections=(width,) * 3, axis=2)
    else:
        parts = [linear(x, width, seed) for seed in range(3)]
    operands = [
        b.transpose(part.reshape(2, tokens, heads, -1), perm=(0, 2, 1, 3)) for part in parts
    ]
    masks = [b.input("mask", mask)] if mask else []
    mixed = b.attention(*operands, *masks, scale=0.125)
    y = linear(b.transpose(mixed, perm=(0, 2, 1, 3)).reshape(2, tokens, width), width, 3) + x
    others = {"keys": operands[1], "mixed": mixed}
    y = b.op(after, y) if after else y
    return b.build(y=y, **({returned: others[returned]} if returned else {}))


@pytest.mark.parametrize("before", [[], ["fuse_elementwise_pass"]])
@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ({}, 4),
        ({"joined": True}, 4),
        ({"heads": 2}, 2),
        ({"heads": 6, "width": 192}, 3),
        ({"after": "tanh"}, 4),
        ({"mask": (2, 1, 1, 9)}, 4),
        ({"mask": (9, 9)}, 4),
    ],
)
def test_each_group_makes_its_own_queries_keys_and_values(options, groups, before):
    graph = block(**options)
    result = run_checked(graph, *before, ALWAYS)
    counts = result.graph.op_counts()
    assert (counts["attention"], counts["matmul"]) == (groups, 4 * groups)
    assert sum(w.nbytes for w in result.graph.weights) == sum(w.nbytes for w in graph.weights)
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), passes=[*before, ALWAYS])


def test_a_mask_for_each_head_keeps_its_numbers():
    run_checked(block(mask=(1, 4, 9, 9)), ALWAYS)


@pytest.mark.parametrize(
    "options", [{"heads": 1}, {"width": 32}, {"returned": "keys"}, {"returned": "mixed"}]
)
def test_attention_that_cannot_be_cut_or_is_needed_whole_stays(options):
    assert labels(run_checked(block(**options), ALWAYS).graph).count("attention") == 1


def test_small_attention_is_left_whole():
    assert "too small" in refusals(run_checked(block(), "slice_heads_pass"))


def test_groups_lower_the_least_arena():
    graph = nbp.zoo.transformer(200, layers=2)
    feeds = nbp.zoo.sample_inputs(graph)
    others = [name for name in nbp.DfgPassManager().names if name != "slice_heads_pass"]
    least = least_arena(graph, feeds, threads=1)
    assert least < 0.9 * least_arena(graph, feeds, threads=1, passes=others)
    assert_runs_right(graph, feeds, threads=1, budget=least)


@pytest.mark.parametrize("fused", [False, True])
def test_heads_are_followed_through_rotation_and_shared_keys(fused):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 9, 256))

    parts = b.split(x @ (random_array(256, 512) / 16), sections=(256, 128, 128), axis=2)

    def heads(count, seed):
        y = parts[seed] if fused else x @ (random_array(256, 64 * count, seed=seed) / 16)
        return y.reshape(1, 9, count, 64).transpose(0, 2, 1, 3)

    def rotated(y):
        turned = b.concat(y[..., 32:] * -1.0, y[..., :32], axis=3)
        return y * random_array(9, 64) + turned * random_array(9, 64, seed=1)

    def shared(y):
        return b.expand(b.unsqueeze(y, axes=(2,)), shape=(1, 2, 2, 9, 64)).reshape(1, 4, 9, 64)

    operands = rotated(heads(4, 0)), shared(rotated(heads(2, 1))), shared(heads(2, 2))
    mixed = b.attention(*operands, scale=0.1).transpose(0, 2, 1, 3).reshape(1, 9, 256)
    graph = b.build(y=mixed @ random_array(256, 8))
    assert labels(run_checked(graph, ALWAYS).graph).count("attention") == 2


def test_heads_are_followed_through_a_split_and_a_bias_that_layers_share():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 9, 256))
    bias = random_array(4, 1, 1) * b.input("places", (9,)) + random_array(9, 9)
    for seed in range(2):
        fused = (x @ (random_array(256, 768, seed=seed) / 16)).reshape(1, 9, 4, 192)
        parts = [own.transpose(0, 2, 1, 3) for own in b.split(fused, parts=3, axis=3)]
        mixed = b.attention(*parts, bias, scale=0.1).transpose(0, 2, 1, 3).reshape(1, 9, 256)
        x = b.hardswish(mixed) @ (random_array(256, 256, seed=seed) / 16)
    graph = run_checked(b.build(y=x), ALWAYS).graph
    assert labels(graph).count("attention") == 8
    assert max(value.size for value in graph.values if value.producer) == x.value.size


def test_heads_that_share_all_keys_stay_together():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 9, 256))
    query = (x @ (random_array(256, 256) / 16)).reshape(1, 9, 4, 64).transpose(0, 2, 1, 3)
    key = (x @ (random_array(256, 64) / 16))[:, None]
    mixed = b.attention(query, key, key, scale=0.1).transpose(0, 2, 1, 3).reshape(1, 9, 256)
    result = run_checked(b.build(y=mixed @ random_array(256, 8)), ALWAYS)
    assert not result.changed and "share their keys" in refusals(result)


@pytest.mark.parametrize(("keys_are_returned", "softmaxes"), [(False, 3), (True, 1)])
def test_linear_attention_sums_its_tokens_for_a_group_at_a_time(keys_are_returned, softmaxes):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 50, 8))
    key, value = (
        (x @ random_array(8, 24, seed=seed)).reshape(1, 50, 6, 4).transpose(0, 2, 1, 3)
        for seed in range(2)
    )
    summary = b.softmax(key, axis=2).transpose(0, 1, 3, 2) @ value
    graph = b.build(y=value @ summary, **({"key": key} if keys_are_returned else {}))
    assert labels(run_checked(graph, ALWAYS).graph).count("softmax") == softmaxes
