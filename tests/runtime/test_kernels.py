"""Each kernel gives the reference's numbers: whole and in bands, on any number of threads."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.kernels.kinds.copy.spacing import respace
from nbpasses.ops import OPS
from nbpasses.program.binder import Binder
from tests.memory.plans import banded_plan, kernels_of
from tests.runtime.kernel_cases import CASES, check_case
from tests.support.checks import assert_runs_right, least_arena, random_array

FUSIBLE = [name for name, op in OPS.items() if op.fusible and name != "to_bytes"]
BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu")
BINARY += ("pow", "fmod", "remainder")
TESTS = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
TESTS += ("logical_and", "logical_or", "logical_xor")
ATTRIBUTES = {
    "scale": [{"scale": -2.5, "bias": 0.25}],
    "clip": [{"min": -1.5, "max": 2.0}, {"min": 0.5}, {"max": 0.5}],
    "gelu": [{}, {"approximate": True}],
    "leaky_relu": [{}, {"alpha": 3.0}],
    "elu": [{}, {"alpha": 0.3}],
}
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 3.4e38, -3.4e38]


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_the_reference(name):
    for band, threads in ((0, 1), (0, 7), (1, 2), (5, 3)):
        check_case(name, band, threads)


def whole_range(count):
    sizes = np.geomspace(1e-30, 1e30, count)
    parts = [SPECIAL, sizes, -sizes, np.linspace(-100, 100, count), np.linspace(-6, 6, count)]
    return np.concatenate(parts).astype(np.float32)


def run_both(graph, feeds, kernel, passes=None):
    model = nbp.compile(graph, passes, threads=1)
    assert kernel in kernels_of(model.plan) and "reference" not in kernels_of(model.plan)
    with np.errstate(all="ignore"):
        return model.run(feeds)["y"], nbp.interpret(graph, feeds)["y"]


def check_unary(op):
    x = whole_range(2001)
    # These end in 1 + f(x), whose rounding hides any result far below 1.
    floor = 1e-6 if op in ("gelu", "erf", "hardswish", "hardsigmoid", "scale") else 1e-35
    floor = 1e-8 if op in ("sin", "cos") else floor
    for attrs in ATTRIBUTES.get(op, [{}]):
        b = nbp.GraphBuilder()
        graph = b.build(y=b.op(op, b.input("x", x.shape), **attrs))
        actual, expected = run_both(graph, {"x": x}, "elementwise", [])
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=floor)


@pytest.mark.parametrize(
    "op", [*(op for op in FUSIBLE if op not in BINARY), "isnan", "isinf", "logical_not"]
)
def test_a_function_is_right_over_its_whole_range(op):
    check_unary(op)


@pytest.mark.parametrize("op", BINARY + TESTS)
def test_an_operator_is_right_for_every_pair(op):
    numbers = whole_range(13)
    x, z = np.meshgrid(numbers, numbers)
    for feeds in ({"x": x, "z": z}, {"x": x, "z": z[:, :1]}, {"x": x[:1], "z": z}):
        b = nbp.GraphBuilder()
        graph = b.build(y=b.op(op, *(b.input(name, own.shape) for name, own in feeds.items())))
        actual, expected = run_both(graph, feeds, "elementwise", [])
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("op", ["subtract", "divide", "pow", "less_than"])
def test_a_number_may_be_on_either_side(op):
    x = whole_range(13)
    for side in (1, -1):
        b = nbp.GraphBuilder()
        graph = b.build(y=b.op(op, *[b.input("x", x.shape), np.float32(2.5)][::side]))
        np.testing.assert_allclose(*run_both(graph, {"x": x}, "elementwise", []), 1e-6, 1e-37)


def test_whole_powers_are_exact():
    x, z = np.meshgrid(np.arange(-15, 16, dtype=np.float32), np.arange(7, dtype=np.float32))
    b = nbp.GraphBuilder()
    graph = b.build(y=b.pow(b.input("x", x.shape), b.input("z", z.shape)))
    actual, _ = run_both(graph, {"x": x, "z": z}, "elementwise")
    np.testing.assert_array_equal(actual, x.astype(int) ** z.astype(int))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    ("kernel", "write"),
    [
        ("pool", lambda b, x: b.pool2d(x.transpose(0, 3, 1, 2), kernel=3, stride=2, padding=1)),
        ("pool", lambda b, x: b.pool2d(x.transpose(0, 3, 1, 2), kernel=2, mode="avg")),
        ("resize", lambda b, x: b.interpolate(x.transpose(0, 3, 1, 2), scale=2.0)),
        ("filter", lambda b, x: b.pool2d(x, kernel=3, stride=2, padding=1)),
        ("filter", lambda b, x: b.pool2d(x, kernel=3, mode="avg", padding=1)),
        ("filter", lambda b, x: b.adaptive_pool2d(x, size=(3, 5))),
        ("filter", lambda b, x: b.interpolate(x, scale=2.0)),
        ("rowwise", lambda b, x: b.log_softmax(x, axis=1)),
        ("rowwise", lambda b, x: b.logsumexp(x, axes=(3,))),
        ("rowwise", lambda b, x: b.cumsum(x.reshape(10, -1))),
        ("rowwise", lambda b, x: b.min(x.reshape(10, -1), axes=(1,))),
        ("rowwise", lambda b, x: b.argmax(x, axis=1)),
        ("rowwise", lambda b, x: b.argmin(b.round(x).reshape(10, -1), last=True)),
        ("rowwise", lambda b, x: b.argmax(b.round(x), last=True)),
        ("top_k", lambda b, x: b.topk(x, k=24)[1]),
        ("top_k", lambda b, x: b.topk(x.reshape(-1, 240), k=240)[1]),
        ("top_k", lambda b, x: b.topk(x.reshape(-1, 4), k=4)[1]),
        ("top_k", lambda b, x: b.topk(x.reshape(4, -1), k=3)[0]),
        ("top_k", lambda b, x: b.topk(x, k=3, largest=False)[0]),
        (
            "sample",
            lambda b, x: b.grid_sample(
                random_array(2, 3, 4, 4), x.reshape(2, 4, -1, 2), padding="border"
            ),
        ),
        ("matmul", lambda b, x: x.reshape(-1, 3) @ random_array(3, 3)),
        ("rowwise", lambda b, x: b.softmax(x)),
        ("rowwise", lambda b, x: b.layer_norm(x)),
        ("rowwise", lambda b, x: b.max(x, axes=(3,))),
        ("accumulate", lambda b, x: b.max(x, axes=(1,))),
        ("conv", lambda b, x: b.relu(b.conv2d(x, random_array(20, 5, 1, 1)))),
        ("conv", lambda b, x: b.conv2d(x, random_array(20, 5, 3, 3), padding=1)),
        ("depthwise", lambda b, x: b.conv2d(x, random_array(5, 1, 3, 3), groups=5, padding=1)),
    ],
)
def test_a_number_that_is_not_finite_reaches_only_the_results_that_read_it(kernel, write, bad):
    x = random_array(2, 5, 8, 24)
    x[0, 1, 3, 4] = x[1, 4, 7, 23] = bad
    b = nbp.GraphBuilder()
    actual, expected = run_both(b.build(y=write(b, b.input("x", x.shape))), {"x": x}, kernel)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_with_few_filters_a_nan_reaches_no_further_than_the_pixels_that_share_its_vector():
    x = random_array(1, 5, 8, 80)
    x[0, 1, 3, 20] = np.nan
    b = nbp.GraphBuilder()
    graph = b.build(y=b.conv2d(b.input("x", x.shape), random_array(2, 5, 1, 1)))
    actual, expected = run_both(graph, {"x": x}, "conv")
    assert np.isnan(actual[0, :, 3, 20]).all()
    actual[0, :, 3, 16:24] = expected[0, :, 3, 16:24]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("zero_masked_rows", [False, True])
@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_attention_with_whole_rows_and_blocks_masked_out(masked, zero_masked_rows):
    feeds = {name: random_array(1, 2, 50, 16, seed=seed) for seed, name in enumerate("qkv")}
    feeds["mask"] = np.triu(np.full((50, 50), masked, np.float32), 1)
    feeds["mask"][40:, :35] = feeds["mask"][7] = masked
    b = nbp.GraphBuilder()
    operands = [b.input(name, array.shape) for name, array in feeds.items()]
    graph = b.build(y=b.attention(*operands, scale=0.25, zero_masked_rows=zero_masked_rows))
    np.testing.assert_allclose(*run_both(graph, feeds, "attention"), atol=2e-3)


@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "int64", "float64"])
def test_copies_move_any_dtype(dtype):
    b = nbp.GraphBuilder()
    x = b.input("x", (3, 17, 20), dtype)
    y = b.pad(b.concat([x, x[:, ::-2]], axis=1), pads=(0, 1, 2, 1, 0, 3), value=1)
    feeds = {"x": (9 * random_array(3, 17, 20)).astype(int).astype(dtype)}
    model = assert_runs_right(b.build(y=b.transpose(y, perm=(2, 0, 1))), feeds, 0)
    assert "reference" not in kernels_of(model.plan)


def test_a_box_of_an_image_that_does_not_exist_is_refused():
    b = nbp.GraphBuilder()
    images = b.input("images", (2,), "int32")
    y = b.roi_align(random_array(2, 3, 8, 8), b.input("boxes", (2, 4)), images, size=(2, 2))
    model = nbp.compile(b.build(y=y), threads=1)
    boxes = np.float32([[0, 0, 1e12, 1e12], [np.nan, 1, np.inf, 5]])
    assert abs(model.run({"images": [0, -1], "boxes": boxes})["y"][0]).max() < 1e-9
    with pytest.raises(nbp.Error, match="index 2"):
        model.run({"images": [0, 2], "boxes": boxes})


def test_a_weight_that_is_an_input_is_not_transformed_ahead_of_time():
    b = nbp.GraphBuilder()
    b.input("room", (2**19,))
    graph = b.build(y=b.conv2d(b.input("x", (1, 16, 28, 28)), b.input("w", (16, 16, 3, 3))))
    assert "conv" in kernels_of(assert_runs_right(graph, nbp.zoo.sample_inputs(graph)).plan)


def test_a_long_chain_of_fusible_ops():
    b = nbp.GraphBuilder()
    y = b.conv2d(b.input("x", (1, 3, 20, 20)), random_array(8, 3, 11, 11) / 19, padding=5)
    for seed in range(20):
        y = b.hardsigmoid(y, slope=1.0) * (1.5 + random_array(8, 20, 20, seed=seed) / 9) - 0.75
    assert_runs_right(b.build(y=y), {"x": random_array(1, 3, 20, 20)}, 1e-2)


NETWORKS = {
    "mobilenet": lambda: nbp.zoo.mobilenet_v2((67, 93), width=0.5, classes=10),
    "resnet": lambda: nbp.zoo.resnet((131, 150), depth=18, channels=24, classes=10, batch=2),
    "unet": lambda: nbp.zoo.unet((72, 104), channels=16, levels=3),
    "transformer": lambda: nbp.zoo.transformer(77, batch=3, layers=1),
    "vit": lambda: nbp.zoo.vit(96, layers=1, classes=10),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_right_at_the_least_and_the_largest_budget(name):
    graph = NETWORKS[name]()
    feeds = nbp.zoo.sample_inputs(graph)
    least = least_arena(graph, feeds, threads=3)
    small = assert_runs_right(graph, feeds, threads=3, budget=least).plan
    large = assert_runs_right(graph, feeds, threads=2, budget="1GiB").plan
    assert small.arena_bytes == least < large.arena_bytes


def test_pairs_in_a_ring_of_one_are_no_longer_two_apart():
    b = nbp.GraphBuilder()
    pairs = b.tanh(b.concat([b.input(name, (33, 70, 1)) for name in "xz"], axis=-1))
    b.reshape(pairs, shape=(33, -1))
    graph = b.build(y=b.relu(b.input("w", (33, 70))))
    plan = banded_plan(graph, 1, passes=["stream_pass"])
    (copy,) = [step for step in plan.steps if step.node.op == "reshape"]
    assert plan.placements[copy.output.buffer].ring.pitch == 1
    (call,) = copy.kind.launches(Binder(plan, {}), copy)
    assert call.variant[0] is not respace and call.args.y.column == 4
