"""Plans that agree with themselves, but not with their graphs, are refused."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.kinds.indexed import Addressing, Gather
from nbpasses.kernels.lowering import aliasing
from nbpasses.memory import check_plan
from nbpasses.memory.approaches import Approach
from nbpasses.memory.planner import Planner
from nbpasses.memory.schedule.slicing import SLICE
from nbpasses.ops import OPS, Reach
from nbpasses.plan.checker.layouts import before_copy
from nbpasses.plan.steps import Kernel
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor, dense_strides
from tests.guard_pages import check_guarded
from tests.memory import mutations
from tests.memory.mutations import plan_with_fault
from tests.memory.plans import banded_plan, every_loop
from tests.runtime import kernel_cases
from tests.support.cases import numbered_case
from tests.support.checks import random_array
from tests.support.random_graphs import FAMILIES


def refuses(plan, message):
    with pytest.raises(nbp.PlanError, match=message):
        check_plan(plan)


def named(steps, name):
    return [step for step in steps if step.node.name == name]


def computing(steps, name):
    return next(step for step in named(steps, name) if step.kernel is not Kernel.COPY)


def quantized(b, x):
    return b.quantize(x, b.weight(np.float32(0.1)), b.weight(np.uint8(3)))


def integer_conv(b, x):
    weight, zeros = np.ones((16, 16, 3, 3), np.int8), (np.uint8(3), np.int8(0))
    parameters = map(b.weight, (weight, *zeros))
    return b.integer_conv2d(quantized(b, x), *parameters, padding=1, dtype="float32", name="op")


def conv(*weight, **attrs):
    return lambda b, x: b.conv2d(x, random_array(*weight), name="op", **attrs)


def op(name, **attrs):
    return lambda b, x: b.op(name, x, name="op", **attrs)


WINDOWED = {
    "conv": conv(16, 16, 5, 3, stride=2),
    "conv, dilated": conv(16, 16, 2, 2, dilation=3),
    "winograd": conv(16, 16, 3, 3, padding=1),
    "depthwise": conv(16, 1, 3, 3, groups=16, padding=1),
    "integer_conv": integer_conv,
    "conv_transpose": lambda b, x: b.conv2d_transpose(
        x, random_array(16, 16, 4, 4), stride=2, name="op"
    ),
    "pool": op("pool2d", kernel=3, stride=2),
    "pool, adaptive": op("adaptive_pool2d", size=(12, 12)),
    "resize": op("interpolate", size=(17, 30), mode="linear"),
    "resize, reflecting": op("pad", pads=(0, 0, 3, 0, 0, 0, 0, 1), mode="reflect"),
    "pad": op("pad", pads=(0, 0, 2, 0, 0, 0, 1, 0)),
    "join": lambda b, x: b.concat([random_array(1, 16, 2, 24), x], axis=2, name="op"),
    "filter": op("pool2d", kernel=7, padding=3, mode="avg"),
    "filter, adaptive": op("adaptive_pool2d", size=(7, 5)),
    "filter, resampling": op("resample", axes=(2, 3), size=(13, 11), antialias=True),
}


def windowed_plan(kind, spoil):
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 2048, 24, 24)), random_array(16, 2048, 1, 1))
    graph = b.build(y=b.conv2d(WINDOWED[kind](b, x), random_array(16, 16, 1, 1)))

    def spoil_op(steps):
        step = computing(steps, "op")
        assert step.kernel == kind.split(",")[0]
        spoil(step)

    return plan_with_fault(graph, spoil_op, 1, passes=["winograd_pass", "stream_pass"])


WRONG_TABLES = {
    "no rows above": lambda first, stop: (first + 1, stop),
    "no rows below": lambda first, stop: (first, stop - 1),
    "half the stride": lambda first, stop: (first // 2, stop - first + first // 2),
    "twice the stride": lambda first, stop: (2 * first, stop + first),
}


@pytest.mark.parametrize("fault", WRONG_TABLES)
@pytest.mark.parametrize("kind", WINDOWED)
def test_a_wrong_halo_or_stride_is_refused(kind, fault):
    def spoil(step):
        index = step.kernel == "join"
        old, size = step.reaches[index], step.inputs[index].shape[2]
        tables = WRONG_TABLES[fault](old.first, old.stop)
        step.reaches[index] = Reach(2, *(table.clip(0, size) for table in tables))

    check_plan(windowed_plan(kind, lambda step: None))
    refuses(windowed_plan(kind, spoil), "`op` needs more rows")


@pytest.mark.parametrize("kind", [kind for kind in WINDOWED if kind != "join"])
def test_a_kernel_with_other_windows_than_its_op_is_refused(kind):
    def spoil(step):
        attrs = dict(vars(step.kind))
        if "rows" in attrs:
            attrs["rows"] = replace(attrs["rows"], before=attrs["rows"].before + 1)
        elif "taps" in attrs:
            attrs["taps"] = attrs["taps"]._replace(indices=attrs["taps"].indices[:, :1])
        elif "sources" in attrs:
            attrs["sources"] = [[table[::-1] for table in own] for own in attrs["sources"]]
        elif "pads" in attrs:
            attrs["pads"] = (0, 0, 1, 0, 0, 0, 2, 0)
        else:
            attrs["stride"] = (1, 2)
        step.kind = replace(step.kind, **attrs)

    refuses(windowed_plan(kind, spoil), "`op` takes other elements")


def test_a_gather_along_another_axis_is_refused():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.gather(b.input("x", (4, 4)), b.input("at", (4,), np.int64), name="op"))

    def spoil(steps):
        computing(steps, "op").kind = Gather(Addressing(axis=1))

    refuses(plan_with_fault(graph, spoil, 0), "`op` takes other elements")


def test_a_pool_that_is_filtered_along_one_axis_only_is_refused():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.relu(b.pool2d(b.input("x", (1, 3, 20, 20)), kernel=7, padding=3)))

    def spoil(steps):
        first, second = (step for step in steps if step.kernel == "filter")
        second.inputs = first.inputs
        steps.remove(first)

    refuses(plan_with_fault(graph, spoil, 0, passes=[]), "takes other elements")


@pytest.mark.parametrize(
    ("write", "axis"),
    [
        (lambda b, x: b.softmax(x, name="op"), 2),
        (lambda b, x: b.softmax(x, axis=1, name="op"), 1),  # Its vectors go across the lines.
        (lambda b, x: b.matmul(x, random_array(12, 12), name="op"), 2),
        (lambda b, x: b.cumsum(x, axis=1, reverse=True, name="op"), 1),
        (lambda b, x: b.topk(x, k=5, name="op")[0], 2),
    ],
)
def test_bands_along_an_axis_that_the_op_needs_whole_are_refused(write, axis):
    b = nbp.GraphBuilder()
    graph = b.build(y=write(b, b.input("x", (2, 12, 12))))

    def spoil(steps):
        step = computing(steps, "op")
        step.axis, step.reaches[0], step.node.hints["stream"] = axis, Reach(axis), True

    refuses(plan_with_fault(graph, spoil, 2, passes=[]), "`op` cannot run in bands")


def two_of_a_kind():
    b = nbp.GraphBuilder()
    x = b.input("x", (1, 2, 8, 16))
    return b, b.split(b.tanh(x), axis=3, parts=2), b.slice(x, starts=(0,), ends=(8,), axes=(3,))


OPERANDS = {
    "subtract": lambda b, p, q, r: b.subtract(p, q, name="op"),
    "matmul": lambda b, p, q, r: b.matmul(p, q, name="op"),
    "attention": lambda b, p, q, r: b.attention(p, q, r, name="op"),
    "where": lambda b, p, q, r: b.where(b.greater_than(r, p), p, q, name="op"),
    "fused": lambda b, p, q, r: b.divide(b.subtract(b.sin(r, name="op"), p), q),
    "in NumPy": lambda b, p, q, r: b.einsum(p, q, equation="abij,abji->ab", name="op"),
    "weights": lambda b, p, q, r: b.layer_norm(
        p, random_array(8), random_array(8, seed=1), name="op"
    ),
    "derived weights": lambda b, p, q, r: b.batch_norm(
        p, *(abs(random_array(2, seed=seed)) for seed in range(4)), name="op"
    ),
    "bounds": lambda b, p, q, r: b.clip(b.cast(p, dtype="int32"), min=-1, max=3, name="op"),
}


@pytest.mark.parametrize("fault", ["swapped", "one twice"])
@pytest.mark.parametrize("kind", OPERANDS)
def test_wrong_operands_are_refused(kind, fault):
    b, (p, q), r = two_of_a_kind()
    graph = b.build(y=OPERANDS[kind](b, p, q, r))

    def spoil(steps):
        inputs = next(step for step in reversed(steps) if step.inputs[1:]).inputs
        inputs[-2:] = inputs[-1], inputs[-2 if fault == "swapped" else -1]

    passes = ["fuse_elementwise_pass", "view_pass"]
    check_plan(banded_plan(graph, 0, passes=passes))
    refuses(plan_with_fault(graph, spoil, 0, passes=passes), "where its op reads")


def test_a_view_of_the_wrong_half_is_refused(monkeypatch):
    b, (p, q), _ = two_of_a_kind()
    graph, sliced = b.build(y=b.relu(p) - q), Tensor.sliced
    with monkeypatch.context() as patch:
        patch.setattr(
            Tensor,
            "sliced",
            lambda t, axis, cut: sliced(t, axis, slice(len(range(t.shape[axis])[cut]))),
        )
        plan = banded_plan(graph, 0, passes=["view_pass"])
    refuses(plan, "does not put all of")


def test_a_layout_that_the_kernel_cannot_read_is_refused():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.conv2d(b.input("x", (1, 8, 6, 6)), random_array(8, 8, 1, 1), name="op"))

    def spoil(steps):
        computing(steps, "op").inputs[0] = steps.pop(0).inputs[0]

    refuses(plan_with_fault(graph, spoil, 0), "`op` cannot take `x` in its layout")


def joined():
    b = nbp.GraphBuilder()
    x = b.input("x", (8, 16))
    return b.build(
        y=b.softmax(b.concat([x, b.square(x, name="made")], axis=1, name="c"), name="op")
    )


def without(name):
    return lambda steps: mutations.a_step_left_out(steps, named(steps, name)[0], None)


def writing(name, change):
    def spoil(steps):
        step = named(steps, name)[0]
        step.inputs, step.outputs = ([*map(change, own)] for own in (step.inputs, step.outputs))

    return spoil


def forgetting_a_part(steps):
    (tensor,) = computing(steps, "op").inputs
    tensor.writers = tensor.writers[1:]


def one_section_twice(steps):
    (copy,), made = named(steps, "c"), computing(steps, "made")
    copy.outputs = [replace(made.output)]
    computing(steps, "op").inputs[0].writers = (copy,)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without("c"), "`c` does not put all of `x`"),
        (without("made"), "no step computes `made`"),
        (writing("c", lambda own: own.sliced(0, slice(7))), "`c` does not put all of `x`"),
        (writing("c", lambda own: own.sliced(1, slice(0, None, 2))), "`c` does not put all of `x`"),
        (writing("made", lambda own: own.sliced(1, slice(15))), "`made` does not write each"),
        (forgetting_a_part, "`op` reads `c` without waiting for `c`"),
        (one_section_twice, "`c` does not put all of `x`"),
    ],
)
def test_a_missing_or_partial_writer_is_refused(spoil, message):
    check_plan(banded_plan(joined(), 0))
    refuses(plan_with_fault(joined(), spoil, 0), message)


def test_outputs_in_the_wrong_order_are_refused():
    b, (p, q), _ = two_of_a_kind()
    plan = banded_plan(b.build(p=p, q=q), 0)
    plan.outputs.reverse()
    refuses(plan, "the output `p` does not hold")


def test_a_view_is_followed_back_through_a_copy_or_not_at_all():
    random, followed = np.random.default_rng(0), 0

    def tensor(shape, gap=1):
        strides = [gap * own for own in dense_strides(shape, random.permutation(len(shape)))]
        return Tensor(
            "t", Buffer("t", MemorySpace.ARENA, 999), np.dtype("u1"), shape, tuple(strides)
        )

    def positions(own):
        return np.tensordot(own.strides, np.indices(own.shape), 1).ravel().tolist()

    for _ in range(3000):
        source, target = tensor((2, 3, 4)), tensor((2, 3, 4), random.choice([1, 1, 2]))
        view = target.view(
            random.choice([1, 2, 3, 4, 6], 3), random.choice([0, 1, 2, 3, 4, 6, 12], 3)
        )
        if (earlier := before_copy(view, source, target)) is not None:
            came_from = dict(zip(positions(target), positions(source), strict=True))
            assert positions(earlier) == [came_from[own] for own in positions(view)]
            followed += 1
    assert followed > 300


def sliced_plan(size=2, write=lambda b, x: b.softmax(x), threads=1, batch_parallel=False):
    b = nbp.GraphBuilder()
    x = b.relu(b.input("x", (7, 7, 16)) + b.input("bias", (1, 7, 16)))
    graph = nbp.DfgPassManager(["slice_batch_pass"]).run(b.build(y=write(b, x))).graph
    for node in graph.nodes:
        node.hints[SLICE] = True
    block = Planner(graph, threads).approaches.space(Approach(size, batch_parallel=batch_parallel))
    plan = replace(block.build(every_loop(block, 0)), graph=graph)
    return plan, next(iter(plan.nested))


@pytest.mark.parametrize(
    "attrs",
    [
        {"slices": 3},
        {"slices": 5},
        {"sizes": (2, 2)},
        {"sizes": (1, 4)},
        {"sizes": (3, 1), "slices": 3},
        {"sizes": (1,), "slices": 7},
        {"cut": (False, False)},
        {"cut": (True, True)},
    ],
    ids=str,
)
def test_slices_that_skip_or_share_items_are_refused(attrs):
    plan, step = sliced_plan()
    check_plan(plan)
    step.node.attrs |= attrs
    refuses(plan, "do not cover|does not fit its operands")


def test_slices_in_the_wrong_plans_are_refused():
    plan, step = sliced_plan()
    plan.nested[step].reverse()
    refuses(plan, "not those of its regions")


def test_an_op_that_mixes_the_items_cannot_be_sliced(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(OPS, "softmax", replace(OPS["softmax"], reach=OPS["relu"].reach))
        plan, _ = sliced_plan(write=lambda b, x: b.softmax(x, axis=0))
    refuses(plan, "runs on a slice, but needs other items")


def test_a_slice_that_computes_another_op_is_refused():
    plan, step = sliced_plan()
    step.node.regions[1].last.attrs["axis"] = 1
    refuses(plan, "is not an op of the graph")


def test_slices_abreast_need_plans_for_one_thread():
    plan, step = sliced_plan(1, threads=2, batch_parallel=True)
    check_plan(plan)
    step.workers = 1
    refuses(plan, "another number of threads")


SCRATCH = ["attention-3-70-45-20-28-(70,45)", "winograd4-(2,37,", "winograd2-(1,16,"]
SCRATCH += ["recurrent-gru-9-1-48-linear_before_reset=False"]


@pytest.mark.parametrize("fault", ["a float short", "none", "the result", "over the input"])
@pytest.mark.parametrize("start", SCRATCH)
def test_too_little_or_overlapping_scratch_is_refused(start, fault):
    name = next(name for name in kernel_cases.CASES if name.startswith(start))
    plan = kernel_cases.plan_of(name, 0, 2)
    check_plan(plan)
    step = next(step for step in plan.steps if step.scratch)
    if fault == "a float short":
        step.scratch.nbytes -= 4
    elif fault == "none":
        step.scratch = None
    elif fault == "the result":
        step.scratch = step.output.buffer
    else:
        live = next(own for own in step.buffers if own.memory_space is MemorySpace.ARENA)
        if live is step.scratch:  # Nothing else is in the arena, so the place is made too small.
            changes = {"size": plan.placements[live].size - 64}
        else:
            changes = {"offset": plan.placements[live].offset}
        plan.placements[step.scratch] = replace(plan.placements[step.scratch], **changes)
    refuses(plan, "scratch|puts `.*` over|does not fit the place")


def test_scratch_is_needed_for_each_thread():
    plan = kernel_cases.plan_of(SCRATCH[0], 0, 2)
    plan.threads = 3
    refuses(plan, "has less scratch")


def test_a_read_past_a_returned_array_is_refused(monkeypatch):
    b = nbp.GraphBuilder()
    q, parameters = quantized(b, b.input("x", (64, 6))), (np.uint8(3), np.int8(1))
    y = b.integer_matmul(q, *map(b.weight, (np.ones((6, 20), np.int8), *parameters)), name="op")
    monkeypatch.setattr(aliasing, "_is_safe", lambda *arguments: True)
    refuses(banded_plan(b.build(y=y, q=q), 0), "`op` reads past .* not in the arena")


def refuse_or_run_mutants(numbers):
    refused = Counter()
    for number in numbers:
        case = numbered_case(number, list(FAMILIES))._replace(dynamic=False)
        graph, feeds = case.graph()
        graph = nbp.DfgPassManager(case.passes).run(graph).graph
        for mutate in mutations.MUTATIONS:
            if (plan := mutations.mutant(graph, mutate, number)) is None:
                continue
            if mutations.is_refused(plan):
                refused[mutate] += 1
            else:
                mutations.check_accepted(plan, graph, feeds)
    assert refused.total() > 3 * len(numbers) and len(refused) > len(mutations.MUTATIONS) - 2


def test_a_random_fault_is_refused_or_harmless(pytestconfig):
    numbers = range(max(40, pytestconfig.getoption("--cases") // 5))
    check_guarded(refuse_or_run_mutants, [(numbers,)], ["after"])
