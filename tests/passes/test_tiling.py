"""The tiling transform, apart from the passes that choose where to use it."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.passes.tiling.tiles import as_tile, tiles_of_lengths
from nbpasses.passes.tiling.transform import trace_tiles
from tests.support.checks import random_array

LENGTHS = 5, 12, 7


def hidden_layer(b, between="tanh"):
    return b.op(between, b.input("x", (6, 8)) @ random_array(8, 24) + random_array(24))


def tile_columns(graph, value):
    return trace_tiles(graph, tiles_of_lengths(value, 1, LENGTHS))


def assert_tiled(graph, edit, whole=0):
    """The numbers stay, and only `whole` values still have all 24 columns."""
    feeds = nbp.zoo.sample_inputs(graph)
    expected = nbp.interpret(graph, feeds)
    tiled = nbp.DfgPassManager([edit]).run(graph).graph
    assert sum(node.output.shape == (6, 24) for node in tiled.nodes) == whole
    for name, found in nbp.interpret(tiled, feeds).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-5, atol=1e-5)


def test_tiles_join_by_concat():
    def edit(graph):
        tiling = tile_columns(graph, graph.outputs["y"])
        assert tiling.can_join_by_concat()
        tiling.join_by_concat()

    b = nbp.GraphBuilder()
    assert_tiled(b.build(y=hidden_layer(b)), edit, whole=1)


def test_tiles_join_by_sum():
    def edit(graph):
        product = graph.outputs["y"].producer
        tiling = tile_columns(graph, product.inputs[0])
        assert tiling.can_join_by_sum(product)
        tiling.join_by_sum(product)

    b = nbp.GraphBuilder()
    assert_tiled(b.build(y=hidden_layer(b) @ random_array(24, 3)), edit)


def test_tiles_replace_slices_and_an_unread_one_is_not_made():
    def edit(graph):
        split = graph.outputs["first"].producer
        tiling = trace_tiles(graph, [as_tile(value) for value in split.outputs])
        assert tiling.only_feeds(split)
        tiling.replace_slices(split.outputs)
        assert graph.op_counts()["matmul"] == 2

    b = nbp.GraphBuilder()
    first, _, last = b.split(hidden_layer(b), axis=1, sections=LENGTHS)
    assert_tiled(b.build(first=first, last=last), edit)


def test_an_op_that_mixes_the_axis_cannot_be_tiled():
    b = nbp.GraphBuilder()
    graph = b.build(y=hidden_layer(b, "softmax"))
    assert tile_columns(graph, graph.outputs["y"]) is None


@pytest.mark.parametrize("other_use", ["an output", "a reader"])
def test_no_join_repeats_work(other_use):
    b = nbp.GraphBuilder()
    hidden = hidden_layer(b)
    other = hidden if other_use == "an output" else b.exp(hidden)
    graph = b.build(y=b.relu(hidden) @ random_array(24, 3), other=other)
    product = graph.outputs["y"].producer
    tiling = tile_columns(graph, product.inputs[0])
    assert not tiling.can_join_by_concat()
    assert not tiling.can_join_by_sum(product)
    assert not tiling.only_feeds(product)
