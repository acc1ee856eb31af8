"""Feed-forward blocks by groups of hidden units."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_runs_right, random_array, refusals, run_checked

ALWAYS = ("slice_hidden_pass", {"least_bytes": 0, "cached_bytes": 0})


def block(tokens=5, gated=False, between="gelu", returned=False):
    b = nbp.GraphBuilder()
    x = b.input("x", (2, tokens, 96))
    hidden = b.op(between, x @ (random_array(96, 384) / 10) + random_array(384))
    if gated:
        hidden = hidden * (x @ (random_array(96, 384, seed=1) / 10))
    y = b.tanh(hidden @ (random_array(384, 96) / 20) + random_array(96) + x)
    return b.build(y=y, **({"hidden": hidden} if returned else {}))


@pytest.mark.parametrize("before", [[], ["fuse_elementwise_pass"]])
@pytest.mark.parametrize("gated", [False, True])
def test_each_group_reads_its_own_weights(gated, before):
    graph = block(gated=gated)
    result = run_checked(graph, *before, ALWAYS).graph
    assert result.op_counts()["matmul"] == 6 * (2 + gated)
    assert max(node.output.shape[-1] for node in result.nodes) == 96
    assert sum(w.nbytes for w in result.weights) == sum(w.nbytes for w in graph.weights)
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), passes=[*before, ALWAYS])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"tokens": 40}, "cost little"),
        ({"between": "softmax"}, "cannot be followed"),
        ({"returned": True}, "cannot be followed"),
    ],
)
def test_other_blocks_stay_whole(options, why):
    result = run_checked(block(**options), ALWAYS)
    assert not result.changed and why in refusals(result)


def test_a_wide_block_on_few_tokens_needs_less_memory():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 50, 16)) @ random_array(16, 768)
    x = x + b.gelu(b.layer_norm(x) @ random_array(768, 3072)) @ random_array(3072, 768)
    graph = b.build(y=x @ random_array(768, 16))
    others = [name for name in nbp.passes.DEFAULT_PIPELINE if name != ALWAYS[0]]
    tiled, whole = (nbp.compile(graph, passes=passes, threads=1).plan for passes in (None, others))
    assert tiled.arena_bytes <= 0.75 * whole.arena_bytes
