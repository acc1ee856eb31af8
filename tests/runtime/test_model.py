"""A compiled model, as its users call it."""

import gc
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.arrays import address_of
from nbpasses.ops import OPS
from nbpasses.tuning.runtime import PLANS_KEPT
from tests.memory.plans import kernels_of, loops_of
from tests.support.checks import assert_close, assert_runs_right, random_array

KIB = 1024


def status_bytes(field):
    return KIB * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def resident_growth(function):
    """How far resident memory rises, at its highest, during the call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmHWM")
    function()
    return status_bytes("VmHWM") - before


def traced(function):
    """The bytes that the call leaves allocated, and the most that it held."""
    gc.collect()
    tracemalloc.start()
    try:
        function()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def embedding(dtype="int64"):
    b = nbp.GraphBuilder()
    rows = b.gather(b.weight(random_array(100, 256), "table"), b.input("x", (4, 300), dtype))
    return b.build(y=b.mean(b.layer_norm(rows), axes=(1,)))


NETWORKS = {
    "unet": lambda: nbp.zoo.unet(256, channels=16, levels=2),
    "batch": lambda: nbp.zoo.teaching(128, batch=4),
    "transformer": lambda: nbp.zoo.transformer(300, layers=1),
    "embedding": embedding,
}


@pytest.fixture(scope="module")
def teaching():
    graph = nbp.zoo.teaching(24)
    feeds = nbp.zoo.sample_inputs(graph)
    return nbp.compile(graph), feeds["x"], nbp.interpret(graph, feeds)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_warm_run_allocates_little_but_its_outputs(name):
    graph = NETWORKS[name]()
    model, feeds = nbp.compile(graph, threads=2), nbp.zoo.sample_inputs(graph)
    outputs = model.run(feeds)["y"].nbytes
    assert outputs <= traced(lambda: model.run(feeds))[1] < outputs + 256 * KIB
    if Path("/proc/self/clear_refs").exists():
        # Threads that start late touch their stacks, and that is no cost of each run.
        growth = min(resident_growth(lambda: model.run(feeds)) for _ in range(3))
        assert growth < outputs + 256 * KIB


def test_inputs_and_earlier_outputs_are_left_alone():
    b = nbp.GraphBuilder()
    x = b.input("x", (40, 50))
    y = b.relu(x)
    model = nbp.compile(b.build(same=x, y=y, again=y, fixed=b.weight(np.ones(3, np.float32))))
    given = random_array(40, 50)
    given.flags.writeable = False
    first = model.run({"x": given})
    assert list(first) == ["same", "y", "again", "fixed"]
    first["again"][:] = first["fixed"][:] = first["same"][:] = 7
    assert (model.run({"x": -given})["fixed"] == 1).all()
    np.testing.assert_array_equal(given, random_array(40, 50))
    np.testing.assert_array_equal(first["y"], np.maximum(given, 0))


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=3)[..., ::2],
        lambda x: x[:, ::-1].copy()[:, ::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
    ],
)
def test_any_form_of_the_same_numbers_gives_the_same_answer(teaching, disguise):
    model, x, expected = teaching
    assert_close(model.run({"x": disguise(x)}), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: {"image": x}, r"lack `x: float32\[1, 3, 24, 24\]`, and have `image`, which"),
        (lambda x: {"x": x, "z": x}, "feeds have `z`, which the model does not take"),
        (lambda x: x, "expected a dict"),
        (lambda x: {"x": x[0]}, r"`x` must have shape \[1, 3, 24, 24\], not \[3, 24, 24\]"),
        (lambda x: {"x": x[..., 1:]}, r"not \[1, 3, 24, 23\]"),
        (lambda x: {"x": x.astype(np.uint8)}, "must be float32, not uint8"),
        (lambda x: {"x": None}, "must be float32"),
        (lambda x: {"x": [[1.0], []]}, "not an array"),
    ],
)
def test_a_wrong_input_is_told_what_was_expected(teaching, spoil, message):
    model, x, expected = teaching
    with pytest.raises(nbp.Error, match=message):
        model.run(spoil(x))
    assert_close(model.run({"x": x}), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "from 1 to"),
        ({"threads": 1.5}, "whole number"),
        ({"passes": ["steam_pass"]}, "stream_pass"),
        ({"budget": "plenty"}, "plenty"),
        ({"budget": -1}, "-1"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(nbp.Error, match=message):
        nbp.compile(nbp.zoo.teaching(), **options)


@pytest.mark.parametrize("token", [100, -101, 2**40])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_token_outside_the_table_is_refused(dtype, token):
    graph = embedding(dtype)
    good = np.arange(1200).reshape(4, 300) % 200 - 100
    model = assert_runs_right(graph, {"x": good})
    with pytest.raises(nbp.Error, match=rf"index {token}, but `table` has 100|too large for int32"):
        model.run({"x": np.where(good == 77, token, good)})
    assert_close(model.run({"x": good}), nbp.interpret(graph, {"x": good}))


@pytest.fixture
def registry():
    before = dict(OPS)
    yield
    OPS.clear()
    OPS.update(before)


@pytest.mark.usefixtures("registry")
def test_an_op_of_the_users_runs_between_kernels_and_is_marked():
    @nbp.register_op()
    def mirror(x, *, gain=1.0):
        return x[..., ::-1] * gain

    b = nbp.GraphBuilder()
    y = b.mirror(b.conv2d(b.input("x", (2, 3, 9, 9)), random_array(8, 3, 3, 3)), gain=2.0)
    graph = b.build(y=b.pool2d(y, kernel=2))
    plan = assert_runs_right(graph, nbp.zoo.sample_inputs(graph)).plan
    assert [step.label for step in plan.map.steps if step.allocates] == ["mirror"]
    assert "1 allocating outside the arena" in repr(plan)


@pytest.mark.usefixtures("registry")
def test_an_op_that_replaces_a_built_in_one_is_what_runs():
    nbp.register_op("relu")(lambda x: x + 5)
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(y=b.relu(b.input("x", (4,)))))
    assert kernels_of(model.plan) == ["reference"]
    assert model.run({"x": -np.ones(4)})["y"].tolist() == [4] * 4


@pytest.mark.usefixtures("registry")
def test_an_op_that_breaks_its_shape_rule_is_named():
    nbp.register_op("shorten")(lambda x: x[1:])
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(y=b.shorten(b.input("x", (4,)))))
    with pytest.raises(nbp.Error, match=r"shorten.*\[3\].*\[4\]"):
        model.run({"x": np.ones(4)})


def test_the_profile_has_time_and_work_for_each_step():
    graph = nbp.zoo.teaching(64, batch=4)
    model = nbp.compile(graph, budget="100KiB", threads=1)
    assert {"items", "bands"} <= set(loops_of(model.plan))
    profile = model.profile(nbp.zoo.sample_inputs(graph))
    assert [row.name for row in profile.rows] == [step.name for step in model.plan.map.steps]
    assert all(row.seconds > 0 and row.bytes > 0 for row in profile.rows)
    (narrow,) = (row for row in profile.rows if row.name == "narrow")
    assert narrow.flops == pytest.approx(2 * 4 * 64 * 64 * 64 * 16 * 9, rel=0.01)
    assert narrow.gflops == narrow.flops / narrow.seconds / 1e9


def image(height, width):
    return {"x": random_array(1, 3, height, width)}


def test_few_plans_are_kept():
    graph = nbp.zoo.teaching(("height", "width"))
    model = nbp.compile(graph, threads=1)
    with pytest.raises(nbp.PlanError, match="height"):
        _ = model.plan
    plans = []
    for height in range(10, 12 + PLANS_KEPT):
        model.plan_for({"height": height, "width": 21})
        assert_close(model.run(image(height, 21)), nbp.interpret(graph, image(height, 21)))
        plans.append(model.plan)
    assert model.plan_for({"height": 15, "width": 21}) is plans[5]
    assert model.plan_for({"height": 10, "width": 21}) is not plans[0]


def test_shapes_that_keep_coming_back_earn_room_and_new_ones_take_it_away():
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(y=b.relu(b.input("x", ("width",)))), threads=1)

    def serve(widths):
        return [model.plan_for({"width": width}) for width in widths]

    *_, before, after = (serve(range(1, 31)) for _ in range(4))
    assert after == before
    serve(range(100, 130))
    assert len(model._plans.first._entries) == PLANS_KEPT


def test_what_is_held_of_a_dropped_plan_stays_whole():
    graph = nbp.zoo.teaching(("height", "width"))
    model = nbp.compile(graph, threads=1)
    held = model.plan_for({"height": 10, "width": 21})
    step = model.plan_for({"height": 11, "width": 21}).steps[0]
    for height in range(12, 12 + PLANS_KEPT):
        model.plan_for({"height": height, "width": 21})
    gc.collect()
    assert step.inputs and step.outputs and step.node.output.producer is step.node
    assert_close(nbp.Model.from_plan(held).run(image(10, 21)), nbp.interpret(graph, image(10, 21)))


def test_a_dropped_plan_and_its_program_go_without_the_collector():
    model, dropped = nbp.compile(nbp.zoo.teaching(("height", "width")), threads=1), []
    gc.disable()
    try:
        for height in range(40, 10, -1):
            model.plan_for({"height": height, "width": 21})
            model.run(image(height, 21))
            dropped += [
                weakref.ref(model.plan),
                weakref.ref(model._plans.load(model._plans.first).program),
            ]
        assert sum(reference() is not None for reference in dropped) <= 2 * PLANS_KEPT
    finally:
        gc.enable()


@pytest.mark.parametrize("seed", range(3))
def test_the_arena_stays_at_that_of_the_largest_shape_in_any_order(seed):
    graph = nbp.zoo.unet(("height", "width"), channels=16, levels=2)
    alone = nbp.compile(graph, threads=1).plan_for({"x": (1, 3, 256, 256)}).arena_bytes
    rng = np.random.default_rng(seed)
    sizes = (8 * rng.integers(8, 33, (12, 2))).tolist()
    model = nbp.compile(graph, threads=1)
    for size in (*sizes[: 4 * seed], (256, 256)):
        model.run(image(*size))
    largest = model.plan.arena_bytes
    assert largest == pytest.approx(alone, rel=0.05)
    for size in sizes:
        model.run(image(*size))
        assert model.plan.arena_bytes <= model.footprint.arena_bytes == largest


def test_more_shapes_do_not_pack_the_weights_again():
    graph = nbp.zoo.resnet(("height", "width"), depth=18, classes=10)
    weights = sum(value.nbytes for value in graph.weights)
    model = nbp.compile(graph, [name for name in nbp.DfgPassManager().names if "wino" not in name])
    model.run(image(64, 64))
    kept, most = traced(lambda: [model.run(image(40 + 9 * n, 50)) for n in range(2)])
    assert kept <= most < weights / 8


def test_the_quick_address_of_an_array_is_numpys():
    whole = random_array(5, 7)
    frozen = np.frombuffer(whole.tobytes(), np.float32)
    for array in (whole, whole[2:, ::-1], whole[3, 4, ...], whole[:0], frozen):
        assert address_of(array) == array.ctypes.data


@pytest.mark.parametrize(("length", "wakes"), [(100, False), (10**6, True)])
def test_only_a_run_that_is_long_enough_wakes_other_threads(length, wakes):
    b = nbp.GraphBuilder()
    model = nbp.compile(b.build(y=b.relu(b.input("x", (length,)))), threads=2)
    x = random_array(length)
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(x, 0))
    assert bool(model._plans.machine.pool._calls) == wakes
