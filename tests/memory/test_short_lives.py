"""Lowering keeps no buffer alive for longer than it must."""

import nbpasses as nbp
from nbpasses.tuning.planner import LONG_WAIT_OPS
from tests.support.checks import assert_runs_right, least_arena, random_array


def least_of(graph):
    feeds = nbp.zoo.sample_inputs(graph)
    least = least_arena(graph, feeds, threads=1)
    assert_runs_right(graph, feeds, threads=1, budget=least)
    return least


def test_a_later_sweep_copies_the_input_again():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 3, 200, 20))
    gate = b.adaptive_pool2d(b.tanh(b.conv2d(x, random_array(4, 3, 3, 3))))
    y = b.adaptive_pool2d(b.tanh(b.conv2d(x, random_array(4, 3, 3, 3, seed=1)) * gate))
    assert least_of(b.build(y=y)) < x.value.nbytes / 4


def test_an_early_small_part_does_not_bring_its_concat_to_life():
    b = nbp.GraphBuilder()
    early = later = b.tanh(b.input("x", (4, 64)))
    for _ in range(LONG_WAIT_OPS + 2):
        later = b.softmax(later)
    joined = b.concat(early, later @ random_array(64, 448), axis=1)
    plan = nbp.compile(b.build(y=joined @ random_array(512, 2)), threads=1).plan
    assert max(plan.map.live[:LONG_WAIT_OPS]) < joined.value.nbytes / 2


def test_attention_in_the_patches_of_a_convolution_goes_patch_by_patch():
    b = nbp.GraphBuilder()
    patches = b.tanh(b.input("x", (1, 7200))).reshape(150, 3, 4, 4)
    tokens = b.flatten(b.conv2d(patches, random_array(8, 3, 1, 1)), start=2).transpose(0, 2, 1)
    query, key, value = ((tokens @ random_array(8, 48, seed=n))[:, None] for n in range(3))
    graph = b.build(y=b.attention(query, key, value, scale=0.02)[:, 0] @ random_array(48, 2))
    assert least_of(graph) < key.value.nbytes / 3
