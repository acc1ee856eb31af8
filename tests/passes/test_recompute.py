"""Squeeze-excite blocks: pooling first, and making the wide tensor twice."""

import pytest

import nbpasses as nbp
from tests.support.cases import any_case, check_execution
from tests.support.checks import (
    assert_runs_right,
    labels,
    least_arena,
    random_array,
    refusals,
    run_checked,
)

LAVISH = ("recompute_pass", {"extra_work": 1.0})


def squeeze_excite(narrow=4, activation="relu", also_returned=False):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, 60, 20)), random_array(narrow, 3, 3, 3) / 5, padding=1)
    x = b.conv2d(b.tanh(x), random_array(narrow, narrow, 3, 3) / 9, padding=1)
    wide = b.conv2d(x, random_array(64, narrow, 1, 1), random_array(64), name="widen")
    wide = b.op(activation, wide, name="wide") if activation else wide
    gate = b.sigmoid(b.conv2d(b.adaptive_pool2d(wide), random_array(64, 64, 1, 1) / 8))
    y = b.conv2d(b.multiply(wide, gate, name="gated"), random_array(4, 64, 1, 1) / 8)
    return b.build(y=y, **({"wide": wide} if also_returned else {}))


def node(graph, name):
    return next(own for own in graph.nodes if own.name == name)


def test_the_wide_tensor_is_made_again_after_the_gate():
    graph = run_checked(squeeze_excite(), LAVISH).graph
    assert node(graph, "gated").inputs[0].name == "wide.again"
    assert node(graph, "widen.again").inputs == node(graph, "widen").inputs
    assert [reader.op for reader in node(graph, "wide").output.readers] == ["adaptive_pool2d"]
    assert not run_checked(graph, LAVISH).changed


@pytest.mark.parametrize(("activation", "entry"), [("relu", LAVISH), (None, "pool_first_pass")])
def test_the_wide_tensor_is_then_never_whole(activation, entry):
    graph = squeeze_excite(activation=activation)
    feeds = nbp.zoo.sample_inputs(graph)
    rest = ["reorder_pass", "stream_pass", "offset_packing_pass"]
    least = least_arena(graph, feeds, passes=[entry, *rest])
    assert 3 * least < 64 * 60 * 20 * 4 <= least_arena(graph, feeds, passes=rest)
    assert_runs_right(graph, feeds, passes=[entry, *rest], budget=least)


def test_nothing_is_recomputed_where_it_would_not_pay():
    assert not run_checked(squeeze_excite(also_returned=True), LAVISH).changed
    assert not run_checked(nbp.zoo.teaching(), LAVISH).changed
    dear = run_checked(squeeze_excite(), ("recompute_pass", {"extra_work": 0.01}))
    assert len(dear.graph) == len(squeeze_excite()) and "too much work" in refusals(dear)


def test_a_tensor_with_no_narrow_source_is_kept():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 8, 9, 9))
    wide = x
    for _ in range(13):
        wide = b.tanh(wide)
    result = run_checked(b.build(y=wide * b.adaptive_pool2d(wide)), LAVISH)
    assert not result["recompute_pass"].record.added and "anything smaller" in refusals(result)


def test_recomputing_after_storage_was_shared_keeps_the_numbers():
    graph = squeeze_excite()
    passes = ["mkldnn_placement_pass", "mkldnn_inplace_pass", "memory_optimize_pass", LAVISH]
    assert_runs_right(graph, nbp.zoo.sample_inputs(graph), passes=passes)


def selective_kernels():
    """Two costly branches wait for their gates, beside the residual that they are made from."""
    b = nbp.GraphBuilder()
    x = b.relu(b.conv2d(b.input("x", (1, 3, 60, 20)), random_array(8, 3, 1, 1)))
    branches = [
        b.relu(b.conv2d(x, random_array(8, 8, 3, 3, seed=gap) / 8, padding=gap, dilation=gap))
        for gap in (1, 2)
    ]
    both = b.concat(*(branch[:, None] for branch in branches), axis=1)
    gates = b.conv2d(b.adaptive_pool2d(b.sum(both, axes=(1,))), random_array(16, 8, 1, 1))
    mixed = b.sum(both * b.softmax(b.reshape(gates, shape=(1, 2, 8, 1, 1)), axis=1), axes=(1,))
    return b.build(y=b.adaptive_pool2d(b.tanh(mixed + x)))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_budget_buys_recomputation_that_is_too_dear_by_default(threads):
    graph, one_map = selective_kernels(), 8 * 60 * 20 * 4
    feeds = nbp.zoo.sample_inputs(graph)
    assert nbp.compile(graph, threads=threads).plan.arena_bytes > 2.9 * one_map
    model = assert_runs_right(graph, feeds, budget=1.5 * one_map, threads=threads)
    assert any(node.name.endswith(".again") for node in model.plan.graph.nodes)
    assert nbp.frontier(graph, threads=threads).points[0].arena_bytes <= model.plan.arena_bytes
    others = [name for name in nbp.passes.DEFAULT_PIPELINE if name != "recompute_pass"]
    assert least_arena(graph, feeds, passes=others, threads=threads) > 2.9 * one_map


def gated_stage(heavy_tail):
    """The first block's wide result waits, as the residual, for the second block's gate."""
    b = nbp.GraphBuilder()

    def conv(x, filters, taps=1):
        kernel = random_array(filters, x.shape[1], taps, taps) / (x.shape[1] * taps * taps) ** 0.5
        return b.conv2d(x, kernel, padding=taps // 2)

    x = b.relu(conv(b.input("x", (1, 3, 96, 32)), 16, 3))
    for index in range(2):
        y = conv(b.relu(conv(b.relu(conv(x, 16)), 16, 3)), 128)
        y = y * b.sigmoid(conv(b.adaptive_pool2d(y), 128))
        x = b.relu(y + (x if index else conv(x, 128)))
    x = b.pool2d(x, kernel=8, stride=8)
    for _ in range(heavy_tail):
        x = b.relu(conv(x, 256, 3))
    return b.build(y=x)


def test_a_residual_is_made_again_if_that_is_a_small_share_of_the_work():
    wide, graph = 128 * 96 * 32 * 4, gated_stage(heavy_tail=8)
    model = assert_runs_right(graph, nbp.zoo.sample_inputs(graph), threads=1)
    assert model.plan.arena_bytes < 0.6 * wide
    assert nbp.compile(gated_stage(heavy_tail=0), threads=1).plan.arena_bytes > wide


def test_recomputation_that_repays_may_take_more_time_than_streaming():
    frontier = nbp.frontier(gated_stage(heavy_tail=3), threads=1)
    default = frontier.points[frontier.default]
    assert default.arena_bytes < 128 * 96 * 32 * 2 and 1.08 < default.relative_time < 1.135


def test_the_planner_recomputes_what_the_pass_leaves_if_it_repays():
    passes = [
        (name, {"extra_work": 0} if name == "recompute_pass" else {})
        for name in nbp.passes.DEFAULT_PIPELINE
    ]
    graph = gated_stage(heavy_tail=8)
    assert not nbp.DfgPassManager(passes).run(graph)["recompute_pass"].record.added
    plan = nbp.compile(graph, passes=passes, threads=1).plan
    assert any(node.name.endswith(".again") for node in plan.graph.nodes)


def test_each_later_sweep_makes_only_the_views_that_it_reads():
    b = nbp.GraphBuilder()
    y = b.input("x", (1, 2, 9, 9))
    wide = b.conv2d(y, random_array(32, 2, 1, 1))
    for part in [wide[:, start : start + 2] for start in (0, 5, 9)]:
        y = part * b.adaptive_pool2d(b.tanh(y))
    counts = run_checked(b.build(y=y), ("recompute_pass", {"extra_work": 9})).graph.op_counts()
    assert counts["conv2d"] == counts["slice"] == 3


def test_an_op_that_only_moves_keeps_its_name():
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (1, 2, 9, 9)))
    early = b.conv2d(x, random_array(32, 2, 1, 1), name="early")
    result = run_checked(b.build(y=early * b.adaptive_pool2d(x[:, :1])), LAVISH)
    assert [own.name for own in result.graph.nodes][-2] == "early"
    assert "`early` is made later" in result["recompute_pass"].record.actions[0].text


def conv_then_pool(filters=12, taps=1, conv=(), also_returned=False, **pool):
    b = nbp.GraphBuilder()
    kernel = random_array(filters, 8 // dict(conv).get("groups", 1), taps, taps)
    x = b.conv2d(b.input("x", (2, 8, 11, 9)), kernel, 3 + random_array(filters), **dict(conv))
    y = b.pool2d(x, **{"mode": "avg"} | pool) if "kernel" in pool else b.adaptive_pool2d(x, **pool)
    return b.build(y=y, **({"x2": x} if also_returned else {}))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (3, 2)},
        {"kernel": 2, "stride": 2},
        {"kernel": 2, "stride": 2, "ceil_mode": True},
        {"kernel": 2, "stride": 2, "ceil_mode": True, "count_padding": True},
        {"kernel": 3, "conv": {"groups": 4}},
    ],
)
def test_an_average_moves_before_a_pointwise_convolution(options):
    graph = run_checked(conv_then_pool(**options), "pool_first_pass", "dead_code_pass").graph
    assert labels(graph) == ["pool2d" if "kernel" in options else "adaptive_pool2d", "conv2d"]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "max"},
        {"taps": 3},
        {"conv": {"stride": 2}},
        {"conv": {"padding": (0, 1, 0, 0)}},
        {"kernel": 3, "padding": 1, "count_padding": True},
        {"also_returned": True},
        {"also_returned": True, "filters": 32, "kernel": 2},
    ],
)
def test_a_pool_that_does_not_commute_or_saves_nothing_stays(options):
    assert not run_checked(conv_then_pool(**options), "pool_first_pass").changed


def split_attention(gate_pixels=1, mode="avg", also_returned=False):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (2, 3, 11, 9)), random_array(8, 3, 1, 1))
    x = b.reshape(b.tanh(x), shape=(2, 2, 4, 11, 9))
    squeezed = b.adaptive_pool2d(b.sum(x, axes=(1,)), size=(1, gate_pixels))
    mixed = b.sum(x * (squeezed[:, None] + random_array(2, 4, 1, 1)), axes=(1,))
    y = b.pool2d(mixed, kernel=3, stride=2, padding=1, mode=mode, count_padding=True)
    return b.build(y=y, **({"mixed": mixed} if also_returned else {}))


def test_an_average_moves_before_the_gates_of_split_attention():
    graph = run_checked(split_attention(), "pool_first_pass").graph
    assert [own.output.shape for own in graph.nodes if own.op == "multiply"] == [(2, 2, 4, 6, 5)]


@pytest.mark.parametrize("options", [{"gate_pixels": 9}, {"mode": "max"}, {"also_returned": True}])
def test_a_pool_that_does_not_commute_with_its_gates_stays(options):
    assert not run_checked(split_attention(**options), "pool_first_pass").changed


def test_the_operands_of_a_repeated_op_are_not_written_over():
    """In this case's order of passes, ops are put in place before any is repeated."""
    check_execution(any_case(72382))
