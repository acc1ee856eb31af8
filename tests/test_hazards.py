"""Kinds of graph on which shipped runtimes have given wrong results.

Each must be right under every choice of passes, on the first run and on the second.
"""

import random

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.formats.paddle.blocks import (
    FEED_HOLDER,
    FETCH_HOLDER,
    Block,
    Operation,
    Typed,
    Variable,
)
from nbpasses.formats.paddle.desc import encode
from tests.support import layers
from tests.support.cases import BUILT_IN
from tests.support.checks import assert_close, assert_runs_right, least_arena, random_array
from tests.support.growth import Growth

DEFAULTS = list(nbp.passes.DEFAULT_PIPELINE)
STORAGE = ["view_pass", "mkldnn_placement_pass", "mkldnn_inplace_pass", "memory_optimize_pass"]
DEPTH_FIRST = ("graph_to_program_pass", {"sort": "TDFS"})
SQUARE = (4, 4)
X = random_array(*SQUARE)


def pipelines():
    yield from ([], DEFAULTS, DEFAULTS[::-1], STORAGE, [*STORAGE, DEPTH_FIRST])
    yield ["infer_clean_graph_pass", DEPTH_FIRST]
    for name in DEFAULTS:
        yield [name]
        yield [other for other in DEFAULTS if other != name]
    for seed in range(10):
        yield random.Random(seed).sample(BUILT_IN, len(BUILT_IN))


def assert_always_right(graph, *all_feeds):
    for passes in pipelines():
        for feeds in all_feeds:
            assert_runs_right(graph, feeds, passes=passes)


def output_that_is_read_later(b, x):
    a = b.abs(x)
    return a, b.square(a - b.tanh(x))


def fusion_swallows_an_output(b, x):
    s = b.sigmoid(x)
    return s, x * s


def view_outlives_its_bases_last_direct_use(b, x):
    view = b.reshape(b.tanh(x), shape=(2, 8))
    other = b.reshape(b.softmax(b.softmax(x)), shape=(2, 8))
    return (b.softmax(view + other),)


def in_place_on_a_view_of_a_live_value(b, x):
    a = b.tanh(x)
    r = b.relu(b.reshape(a, shape=(2, 8)))
    return b.softmax(r), b.softmax(a)


def overwritten_operand_is_the_broadcast_one(b, x):
    return (b.softmax(b.softmax(x[:1]) + b.softmax(x[1:])),)


def concat_aliasing_meets_a_fused_sum(b, x):
    image = b.reshape(x, shape=(1, 1, 4, 4))
    a, other = (b.conv2d(image, random_array(8, 1, 1, 1, seed=seed)) for seed in (0, 1))
    joined = b.concat(a, other, axis=1)
    return (b.softmax(b.conv2d(joined, random_array(8, 16, 3, 3) / 12, padding=1) + a),)


def weight_shared_by_two_folded_ops(b, x):
    image, shared = b.reshape(x, shape=(1, 4, 2, 2)), b.weight(random_array(3, 4, 1, 1))
    return b.conv2d(image, shared) * 2.0, b.conv2d(b.relu(image), shared) * -3.0


def sub_block_reads_a_renamed_outer_value(b, x):
    renamed = b.relu(b.softmax(x) - 0.2)
    later = b.softmax(b.softmax(b.softmax(x), axis=0))
    return (b.cond(b.input("c", (), bool), lambda: b.softmax(renamed) + later, lambda: later),)


def branch_returns_a_weight_or_an_input(b, x):
    c, weight = b.input("c", (), bool), b.weight(random_array(*SQUARE, seed=1))
    first = b.cond(c, lambda: weight, lambda: b.tanh(x))
    second = b.cond(c, lambda: b.tanh(x), lambda: x)
    return b.softmax(b.relu(first) * 2.0), b.softmax(b.relu(second) * 2.0)


def two_branches_results_share_storage(b, x):
    c = b.input("c", (), bool)
    first = b.cond(c, lambda: b.tanh(x), lambda: b.abs(x))
    return (first + b.cond(c, lambda: b.relu(x), lambda: b.sigmoid(x)),)


@pytest.mark.parametrize(
    "hazard",
    [
        output_that_is_read_later,
        fusion_swallows_an_output,
        view_outlives_its_bases_last_direct_use,
        in_place_on_a_view_of_a_live_value,
        overwritten_operand_is_the_broadcast_one,
        concat_aliasing_meets_a_fused_sum,
        weight_shared_by_two_folded_ops,
        sub_block_reads_a_renamed_outer_value,
        branch_returns_a_weight_or_an_input,
        two_branches_results_share_storage,
    ],
)
def test_graphs(hazard):
    b = nbp.GraphBuilder()
    graph = b.build(*hazard(b, b.input("x", SQUARE)))
    conditions = [{"c": np.array(c)} for c in (True, False)] if len(graph.inputs) > 1 else [{}]
    assert_always_right(graph, *({"x": X} | condition for condition in conditions))


def op(result, kind, *operands, **attrs):
    slots = {slot: [name] for slot, name in zip("XY", operands, strict=False)}
    return Operation(kind, slots, {"Out": [result]}, attrs)


def program_graph(ops, fetched, body=(), types=None):
    """The graph of a Paddle program that is fed `x`."""
    feed = Operation("feed", {"X": ["feed"]}, {"Out": ["x"]}, {"col": 0})
    fetches = [op("fetch", "fetch", name, col=column) for column, name in enumerate(fetched)]
    float32 = np.dtype(np.float32)
    variables = {
        name: Variable(name, *(types or {}).get(name, (float32, SQUARE)))
        for each in [feed, *ops, *body]
        for name in each.writes
    }
    for name, kind in (("feed", FEED_HOLDER), ("fetch", FETCH_HOLDER)):
        variables[name] = Variable(name, float32, None, True, kind)
    blocks = [Block(-1, variables, [feed, *ops, *fetches]), Block(0, {}, list(body))]
    return nbp.Program(encode(blocks[: 1 + bool(body)], ["x"]), {}).to_graph()


def assert_program_gives(graph, *expected):
    outputs = nbp.interpret(graph, {"x": X})
    assert_close(outputs, dict(zip(outputs, expected, strict=True)))
    assert_always_right(graph, {"x": X})


def test_an_op_reads_and_writes_one_name():
    ops = [op("a", "tanh", "x"), op("t", "abs", "x"), op("a", "scale", "a", scale=3.0)]
    graph = program_graph([*ops, op("y", "elementwise_sub", "a", "t", axis=-1)], "ya")
    assert_program_gives(graph, 3 * np.tanh(X) - np.abs(X), 3 * np.tanh(X))


def test_another_valid_order_would_change_the_result():
    ops = [op("t", "tanh", "x"), op("u", "square", "t"), op("t", "abs", "x")]
    graph = program_graph([*ops, op("y", "elementwise_sub", "u", "t", axis=-1)], "y")
    assert_program_gives(graph, np.tanh(X) ** 2 - np.abs(X))


def test_a_loops_only_effect_is_a_write_to_an_outer_name():
    def number(name, value):
        return op(name, "fill_constant", shape=[1], dtype=5, value=value)

    test = op("go", "less_than", "i", "n")
    body = [op("a", "scale", "a", scale=2.0), op("i", "scale", "i", bias=1.0), test]
    slots = {"X": ["a", "i", "n"], "Condition": ["go"]}
    loop = Operation("while", slots, {"Out": []}, {"sub_block": Typed("block_idx", 1)})
    ops = [
        op("a", "tanh", "x"),
        number("i", 0.0),
        number("n", 3.0),
        test,
        loop,
        op("y", "abs", "a"),
    ]
    types = dict.fromkeys("in", (np.dtype(np.float32), (1,))) | {"go": (np.dtype(bool), (1,))}
    assert_program_gives(program_graph(ops, "y", body, types), np.abs(8 * np.tanh(X)))


def assert_each_shape_right(graph, *all_feeds):
    """One model serves them all, after passes that ran while the sizes were unknown."""
    for passes in pipelines():
        for model in (
            nbp.compile(graph, passes=passes),
            nbp.compile(nbp.DfgPassManager(passes).run(graph).graph, passes=[]),
        ):
            for feeds in all_feeds * 2:
                assert_close(model.run(feeds, poison=True), nbp.interpret(graph, feeds))


def test_unknown_dimensions_are_not_taken_as_equal():
    b = nbp.GraphBuilder()
    p, q = b.input("p", ("None", 4)), b.input("q", ("None", 4))
    first = b.sum(b.softmax(b.softmax(p)), axes=0)
    graph = b.build(y=b.softmax(b.tanh(p) + b.softmax(b.softmax(q)) + first))
    sizes = [(1, 5), (5, 1), (3, 3)]
    assert_each_shape_right(
        graph, *({"p": random_array(m, 4), "q": random_array(n, 4, seed=1)} for m, n in sizes)
    )


def test_a_plan_is_not_reused_for_another_shape():
    b = nbp.GraphBuilder()
    x = b.input("x", ("batch", 3, 5, 5))
    y = b.relu(b.conv2d(x, random_array(4, 3, 3, 3)))
    graph = b.build(y=b.softmax(b.reshape(y, shape=[b.shape(x)[0], -1])))
    assert_each_shape_right(graph, *({"x": random_array(batch, 3, 5, 5)} for batch in (1, 2)))
    with pytest.raises(nbp.InputError, match="must have shape"):
        nbp.compile(nbp.with_shapes(graph, {"batch": 1})).run({"x": random_array(2, 3, 5, 5)})


def attention_on_one_key(b, x):
    key = b.reshape(x, shape=(1, 1, 1, 16))
    return (b.attention(b.tanh(key), key, b.abs(key)),)


def attention_on_one_feature(b, x):
    key = b.reshape(x, shape=(1, 2, 8, 1))
    return (b.attention(b.tanh(key), key, b.abs(key)),)


def reversed_batch_in_a_ring(b, x):
    y = b.tanh(
        b.expand(b.reshape(x, shape=(4, 1, 1, 4)), shape=(4, 1, 16, 4)) + random_array(16, 4)
    )
    return (b.tanh(b.tanh(y + y[::-1])),)


def sliced_result_that_is_returned_twice(b, x):
    y = b.softmax(b.softmax(b.softmax(x)))
    return y, y


def part_repeated_in_nested_concats(b, x):
    first, second = (b.reshape(b.op(name, x), shape=(1, 4, 4)) for name in ("tanh", "abs"))
    inner = b.concat(first, second, first)
    return (b.concat(inner, inner, b.relu(inner), axis=1),)


@pytest.mark.parametrize(
    "hazard",
    [
        attention_on_one_key,
        attention_on_one_feature,
        reversed_batch_in_a_ring,
        sliced_result_that_is_returned_twice,
        part_repeated_in_nested_concats,
    ],
)
def test_degenerate_strides_and_repeats_in_the_least_arena(hazard):
    b = nbp.GraphBuilder()
    results = hazard(b, b.input("x", SQUARE))
    graph = b.build(**{f"y{index}": result for index, result in enumerate(results)})
    for passes in (None, ["concat_in_place_pass", "slice_batch_pass", "stream_pass"]):
        budget = least_arena(graph, {"x": X}, passes=passes)
        assert_runs_right(graph, {"x": X}, passes=passes, budget=budget)


@pytest.mark.parametrize("layer", dict.fromkeys(layers.IMAGE))
def test_image_layers_on_reversed_and_repeated_views(layer):
    for seed in range(12):
        g, axis = Growth(seed, []), (0, 2, 3)[seed % 3]
        image = g.b.conv2d(g.input("x", g.array(2, 3, 9, 8)), g.array(4, 3, 1, 1, spread=0.5))
        cut = (*[slice(None)] * axis, slice(None, None, -1) if seed < 9 else slice(1))
        y = layer(g, g.b.expand(image[cut], shape=image.shape))
        if y is not None:
            assert_runs_right(g.b.build(y=y), g.feeds, passes=["view_pass"], threads=1)
