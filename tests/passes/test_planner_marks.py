"""The passes that only tell the planner what it may do, seen through the plans that follow."""

import pytest

import nbpasses as nbp
from tests.memory.plans import kernels_of, loops_of
from tests.support.checks import (
    assert_runs_right,
    least_arena,
    random_array,
    refusals,
    run_checked,
)


def without(*names):
    return [name for name in nbp.DfgPassManager().names if name not in names]


def plan_of(graph, passes=None, tight=False):
    """The plan, once it has given the reference's numbers."""
    feeds, options = nbp.zoo.sample_inputs(graph), {"passes": passes, "threads": 1}
    budget = least_arena(graph, feeds, **options) if tight else None
    return assert_runs_right(graph, feeds, budget=budget, **options).plan


def conv(b, x, filters, taps=1, seed=0, **attrs):
    kernel = random_array(filters, x.shape[1] // attrs.get("groups", 1), taps, taps, seed=seed)
    return b.conv2d(x, kernel / kernel[0].size ** 0.5, padding=taps // 2, **attrs)


def test_a_streamed_arena_does_not_grow_with_the_height():
    short, tall = (plan_of(nbp.zoo.teaching((rows, 32)), tight=True) for rows in (40, 400))
    assert short.arena_bytes == tall.arena_bytes < tall.whole_bound_bytes / 40
    assert len(short.steps) == len(tall.steps)
    assert loops_of(plan_of(nbp.zoo.teaching(40), without("stream_pass"), tight=True)) == []


def test_one_loop_crosses_strides_branches_and_upsampling_into_a_global_pool():
    b = nbp.GraphBuilder()
    x = conv(b, b.input("x", (1, 3, 202, 22)), 16, 3)
    low = conv(b, b.pool2d(x, kernel=2, stride=2), 16, 3, dilation=1)
    up = b.conv2d_transpose(low, random_array(16, 16, 2, 2) / 4, stride=2)
    joined = b.concat([up + x, b.interpolate(low, scale=2.0, mode="linear")], axis=1)
    plan = plan_of(b.build(y=b.adaptive_pool2d(b.relu(conv(b, joined, 32, 3)))), tight=True)
    assert loops_of(plan) == ["bands"]
    assert plan.arena_bytes < plan.whole_bound_bytes / 15


def test_ops_that_are_skipped_or_declare_no_rows_run_whole():
    b = nbp.GraphBuilder()
    x = conv(b, b.input("x", (1, 3, 40, 20)), 16, 3, name="kept")
    graph = b.build(y=conv(b, conv(b, x, 32), 4), found=b.nonzero(x > 9))
    passes = [("stream_pass", {"skip": ("kept",)}), "offset_packing_pass"]
    why = refusals(run_checked(graph, passes[0]))
    assert "it is in `skip`" in why and "`nonzero` does not declare" in why
    flat = plan_of(graph, passes, tight=True).map
    looped = {step.name for loop in flat.loops for step in flat.steps[loop.first : loop.last + 1]}
    assert looped and "kept" not in looped


@pytest.mark.parametrize("batch", [2, 7, 12])
@pytest.mark.parametrize(
    "network",
    [nbp.zoo.teaching, lambda batch: nbp.zoo.transformer(24, batch=batch, width=32, layers=1)],
)
def test_a_sliced_batch_needs_the_arena_of_one_item(network, batch):
    one, many = (plan_of(network(batch=own), tight=True) for own in (1, batch))
    assert "items" in loops_of(many) and "items" not in loops_of(one)
    assert many.arena_bytes <= 1.1 * one.arena_bytes
    unsliced = plan_of(network(batch=batch), without("slice_batch_pass"), tight=True)
    assert unsliced.arena_bytes > many.arena_bytes


@pytest.mark.parametrize(
    "mix",
    [
        lambda b, x: b.softmax(x, axis=0, name="mix"),
        lambda b, x: b.cumsum(x, axis=0, name="mix"),
        lambda b, x: b.subtract(x, b.mean(x, axes=(0,), keepdim=True, name="mix")),
        lambda b, x: b.matmul(x, b.matmul(x, x, transpose_x=True, name="mix")) / 9,
        lambda b, x: b.slice(x, starts=(3,), ends=(-9,), axes=(0,), steps=(-1,), name="mix"),
        lambda b, x: b.reshape(b.reshape(x.T, shape=(-1,), name="mix"), shape=(4, 64)),
    ],
)
def test_ops_that_mix_the_items_are_not_sliced(mix):
    b = nbp.GraphBuilder()
    x = b.tanh(b.input("x", (4, 8)) @ random_array(8, 512)) @ random_array(512, 64) / 20
    graph = b.build(y=b.tanh(mix(b, x) @ random_array(64, 512) / 8) @ random_array(512, 3))
    (step,) = run_checked(graph, "slice_batch_pass")
    assert "mix" in [note.node for note in step.record.refusals]
    passes = ["slice_batch_pass", "offset_packing_pass"]
    plan = plan_of(graph, passes, tight=True)
    assert "mix" in [step.node.name for step in plan.steps]


def one_conv(channels=16, filters=16, taps=3, size=64, **attrs):
    b = nbp.GraphBuilder()
    return b.build(y=conv(b, b.input("x", (1, channels, size, size)), filters, taps, **attrs))


def test_winograd_is_used_on_large_images_if_allowed_and_affordable():
    assert "winograd" in kernels_of(plan_of(one_conv()))
    assert "winograd" not in kernels_of(plan_of(one_conv(size=8)))
    assert "winograd" not in kernels_of(plan_of(one_conv(), without("winograd_pass")))
    assert "winograd" not in kernels_of(plan_of(one_conv(), tight=True))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"taps": 5}, "not a dense 3x3"),
        ({"groups": 2, "channels": 32}, "not a dense 3x3"),
        ({"stride": (1, 2)}, "stride or a dilation"),
        ({"dilation": (2, 1)}, "stride or a dilation"),
        ({"channels": 3}, "channels"),
        ({"filters": 4}, "channels"),
    ],
)
def test_winograd_says_where_it_does_not_apply(options, why):
    result = run_checked(one_conv(size=8, **options), "winograd_pass")
    assert not result.changed and why in refusals(result)


def copies_of(plan):
    return [step.label for step in plan.steps].count("copy (concat)")


def test_a_dense_block_copies_nothing():
    b = nbp.GraphBuilder()
    x = conv(b, b.input("x", (2, 3, 9, 11)), 10)
    for seed in range(3):
        x = b.concat([x, b.relu(conv(b, x, 7, 3, seed))], axis=1)
    graph = b.build(y=conv(b, x, 4))
    whole = ("stream_pass", "slice_batch_pass")
    aliased, copied = (
        plan_of(graph, without(*whole, *off)) for off in ((), ("concat_in_place_pass",))
    )
    assert (copies_of(aliased), copies_of(copied)) == (0, 6)
    assert aliased.arena_bytes < copied.arena_bytes


@pytest.mark.parametrize(
    ("write", "copies"),
    [
        (lambda b, x, a, c: b.concat([a, c], axis=1), 0),
        (lambda b, x, a, c: b.concat([a, c, a], axis=1), 1),
        (lambda b, x, a, c: b.concat([a, c, x], axis=1), 1),
        (lambda b, x, a, c: b.concat([a[:, :3], c], axis=1), 1),
        (lambda b, x, a, c: b.concat([a, c], axis=1) * b.concat([c, a], axis=1), 2),
    ],
)
def test_a_part_is_copied_only_if_it_must_also_lie_elsewhere(write, copies):
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 6, 9, 11))
    joined = write(b, x, conv(b, x, 6, 3), conv(b, x, 6))
    passes = ["view_pass", "concat_in_place_pass"]
    assert copies_of(plan_of(b.build(y=conv(b, joined, 4)), passes)) == copies


def test_a_part_that_is_read_later_survives_an_op_in_place_on_the_concat():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 6, 9, 11))
    part = conv(b, x, 6, 3)
    joined = b.tanh(b.concat([part, conv(b, x, 6)], axis=1))
    plan = plan_of(b.build(y=conv(b, joined, 6) + part))
    assert copies_of(plan) == 1


def test_a_concat_of_inputs_is_left_alone():
    b = nbp.GraphBuilder()
    x = b.input("x", (3, 4))
    result = run_checked(b.build(y=b.concat([x, x], axis=0)), "concat_in_place_pass")
    assert not result.changed and "inputs or weights" in refusals(result)


def test_packing_reaches_the_bound_and_without_it_each_variable_has_a_slot():
    graph = nbp.zoo.unet(32, channels=8, levels=2)
    packed, apart = (plan_of(graph, passes) for passes in (["offset_packing_pass"], []))
    assert packed.bound_bytes <= packed.arena_bytes <= 1.02 * packed.bound_bytes
    assert apart.arena_bytes == sum(buffer.size for buffer in apart.map.buffers)
    assert apart.arena_bytes > 4 * packed.arena_bytes
