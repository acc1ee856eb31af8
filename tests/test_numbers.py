"""The rule of docs/numbers.md, on graphs whose right answer is known without a runtime."""

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops.registry import OPS
from tests.support.checks import assert_same_where_finite, labels, random_array, refusals

f32 = np.float32
LOWEST = np.finfo(f32).min
ONES = np.ones((2, 1), f32)


def graph_of(write, **feeds):
    b = nbp.GraphBuilder()
    return b.build(y=write(b, *(b.input(name, x.shape, x.dtype) for name, x in feeds.items())))


def run(write, kernel=None, **feeds):
    model = nbp.compile(graph_of(write, **feeds), threads=1)
    assert kernel is None or kernel in [step.kernel for step in model.plan.steps]
    return model.run(feeds)["y"]


def in_a_branch(b, x):
    return b.floor(b.cond(b.max(x) > 0, lambda: x / 41.0, lambda: x))


def image(x):
    return x.reshape(1, 1, 1, -1)


def norm(b, x, mean, variance):
    return b.batch_norm(x, *(np.full(x.shape[1], own, f32) for own in (1, 0, mean, variance)))


# What is computed, of what, and the answer.
KNOWN = {
    "an epsilon": (lambda b, x: b.log(1.0 - x + 1e-8), [1], np.log(1e-8)),
    "an epsilon that is returned": (lambda b, x: 1.0 - x + 1e-8, [1], 1e-8),
    "an epsilon after a product": (
        lambda b, x: b.log(x @ f32([[1], [-1]]) + 1e-8),
        [1, 1],
        -18.42068,
    ),
    "a white pixel": (lambda b, x: b.sqrt(1.0 - x / 255.0), [255], 0),
    "a white pixel, by a product": (lambda b, x: b.sqrt(1.0 - x * (1 / 255)), [255], 0),
    "a power": (lambda b, x: (1.0 - x / 41.0) ** 0.1, [41], 0),
    "a large gain": (lambda b, x: (1.0 - x / 41.0) * 1e9, [41], 0),
    "a gain in steps": (lambda b, x: b.relu(b.relu(1.0 - x / 41.0) * 300.0) * 300.0, [41], 0),
    "a large offset": (lambda b, x: x / 41.0 - 1e6, [41e6], 0),
    "a floor after a maximum": (lambda b, x: b.floor(b.max(x / 41.0)), [41, 1], 1),
    "a floor after a branch": (in_a_branch, [41], 1),
    "a floor after a product": (lambda b, x: b.floor(x @ ONES / 41.0), [20, 21], 1),
    "a floor after a quotient's product": (lambda b, x: b.floor(x / 41.0 @ ONES), [41, 0], 1),
    "a comparison after a pool": (
        lambda b, x: b.equal(b.pool2d(image(x / 41.0), kernel=(1, 2)), 1.0),
        [41, 0],
        1,
    ),
    "a difference of timestamps": (
        lambda b, x: x @ f32([[1], [-1]]) / 1e3,
        [17e8 + 128, 17e8],
        0.128,
    ),
    "a difference of quotients": (
        lambda b, x: b.relu(x / 41.0) @ f32([[1], [-1]]),
        [41 * 2**18, 41 * 2**18 - 41],
        1,
    ),
    "rounding by a large sum": (
        lambda b, x: x @ f32([[0.31], [0.57]]) + 12582912.0 - 12582912.0,
        [1, 1],
        1,
    ),
    "a batch norm's large mean": (lambda b, x: norm(b, x, 17e8, 1e6), [17e8 + 128], 0.128),
    "a flat line's layer norm": (lambda b, x: b.layer_norm(x, epsilon=1e-12), [0.7] * 49, 0),
    "a quantised tie": (
        lambda b, x: b.dequantize(b.quantize(b.relu(x), *(own := quantiser(b, 82))), *own),
        [123],
        164,
    ),
}


def quantiser(b, step):
    return b.weight(f32(step)), b.weight(np.uint8(0))


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_answer(name):
    write, x, answer = KNOWN[name]
    np.testing.assert_allclose(run(write, x=f32([x])), answer, rtol=1e-6)


@pytest.mark.parametrize(("side", "channels"), [(3, 1), (3, 20), (7, 1), (7, 20)])
def test_the_average_of_whole_numbers_is_exact(side, channels):
    def write(b, x):
        return b.floor(b.pool2d(x, kernel=side, stride=1, padding=side // 2, mode="avg"))

    x = np.random.default_rng(0).choice(f32([41, 41, 41, 42, 40]), (1, channels, 40, 50))
    padded, ones = (np.pad(own, [(0, 0)] * 2 + [(side // 2,) * 2] * 2) for own in (x, x * 0 + 1))
    total, count = (
        np.lib.stride_tricks.sliding_window_view(own, (side, side), (2, 3)).sum((4, 5), int)
        for own in (padded, ones)
    )
    np.testing.assert_array_equal(run(write, x=x), total // count)


@pytest.mark.parametrize(("mean", "spread"), [(101325, 10), (48.85, 1e-3), (1.7e9, 1e3), (1, 1e-5)])
def test_a_standardised_input_keeps_its_digits(mean, spread):
    x, weight = random_array(64, 16) * f32(spread) + f32(mean), random_array(16, 32)
    got = run(lambda b, x: (x - mean) / spread @ weight + random_array(32), x=x)
    wanted = (x.astype(float) - f32(mean)) / spread @ weight + random_array(32)
    np.testing.assert_allclose(got, wanted, atol=1e-4)


def test_a_count_of_a_mask_is_whole():
    mask = np.ones((1, 16, 40, 40), f32)
    mask[:, :, 13:32, 8:29] = 0
    counts = run(lambda b, x: b.conv2d(x, np.ones((16, 16, 3, 3), f32), padding=1), x=mask)
    assert set(np.unique(counts / 16)) <= set(range(10)) and not counts[:, :, 14:31, 9:28].any()


CONVOLUTIONS = {
    "Winograd 4x4": ("winograd", (1, 32, 62, 59), 40),
    "Winograd 2x2": ("winograd", (8, 32, 15, 17), 17),
    "one filter": ("conv", (1, 3, 20, 90), 1),
    "three filters": ("conv", (1, 5, 20, 90), 3),
}


@pytest.mark.parametrize("number", [np.nan, np.inf, -3.4e38, 1e20, -32768])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_pixel_reaches_only_the_windows_that_hold_it(name, number):
    kernel, shape, filters = CONVOLUTIONS[name]
    x, weight = random_array(*shape), random_array(filters, shape[1], 3, 3) / 10

    def write(b, x):
        return b.conv2d(x, weight, padding=1)

    wanted = nbp.interpret(graph_of(write, x=x), {"x": x})["y"]
    x[:, 1, 5, 6] = x[:, :, 10, 12] = number
    got = run(write, kernel, x=x)
    reached = np.zeros(got.shape, bool)
    reached[:, :, 4:7, 5:8] = reached[:, :, 9:12, 11:14] = True
    np.testing.assert_allclose(got[~reached], wanted[~reached], atol=2e-4)
    assert np.isfinite(number) or not np.isfinite(got[reached]).any()


def test_winograd_keeps_a_hole_of_zeros():
    x, weight = random_array(1, 32, 62, 59) ** 2, np.abs(random_array(32, 32, 3, 3))
    x[:, :, 13:42, 18:39] = 0
    got = run(lambda b, x: b.sqrt(b.conv2d(x, weight, padding=1)), "winograd", x=x)
    assert not got[:, :, 14:41, 19:38].any() and np.isfinite(got).all()


@pytest.mark.parametrize("tokens", [4, 40])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e9, -1e4])
def test_masks_select(fill, tokens):
    query, key, value = (random_array(2, 2, tokens, 8, seed=seed) for seed in range(3))
    causal, real = np.tri(tokens, dtype=bool), np.arange(tokens) >= [[[[2]]], [[[tokens]]]]
    key[:, :, 0], key[:, :, 1], query[:, :, -1] = np.nan, 1e30, query[:, :, -1] * -1e4

    def write(b, query, key, value, real):
        scores = b.where(causal, b.matmul(query, key, transpose_y=True), f32(fill))
        return b.softmax(b.where(real, scores, f32(fill))) @ value

    with np.errstate(all="ignore"):
        scores = np.where(causal & real, query.astype(float) @ key.swapaxes(2, 3), fill)
        powers = np.exp(scores - scores.max(3, keepdims=True))
        wanted = f32(powers / powers.sum(3, keepdims=True) @ value)
    feeds = {"query": query, "key": key, "value": value, "real": real}
    got = run(write, "attention", **feeds)
    assert_same_where_finite({"y": got}, {"y": wanted})


LONG = 1 << 21
SUMS = {
    "streamed": ((1, 4, LONG // 4, 1), lambda b, x: b.adaptive_pool2d(b.conv2d(x, EYE))),
    "down": ((LONG // 32, 32), lambda b, x: b.mean(x, axes=(0,))),
    "along": ((LONG,), lambda b, x: b.mean(x)),
    "a product": ((2, LONG // 2), lambda b, x: b.matmul(x, x * 0 + 2 / LONG, transpose_y=True)),
    "a norm": ((LONG,), lambda b, x: b.rms_norm(x, epsilon=0) * 1.1),
}
EYE = np.eye(4, dtype=f32)[..., None, None]


@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_does_not_drift(name):
    shape, write = SUMS[name]
    tolerance = 3e-4 if name == "a product" else 2e-5
    np.testing.assert_allclose(run(write, x=np.full(shape, 1.1, f32)), 1.1, rtol=tolerance)


def test_a_trained_network_keeps_its_folds_and_winograd_before_a_search():
    def write(b, x):
        for seed in range(2):
            x = b.conv2d(x, random_array(16, 16, 3, 3, seed=seed) / 12, padding=1)
            x = b.relu(b.batch_norm(x, *(1 + np.abs(random_array(4, 16, seed=seed)))))
        return b.argmax(x, axis=1)

    graph = nbp.DfgPassManager().run(graph_of(write, x=random_array(1, 16, 40, 40))).graph
    assert labels(graph) == ["conv2d+relu", "conv2d+relu", "argmax"]
    assert [node.hints.get("winograd") for node in graph.nodes[:2]] == [True, True]


def test_a_pass_that_holds_back_says_why():
    result = nbp.DfgPassManager().run(
        graph_of(KNOWN["a floor after a product"][0], x=f32([[1, 2]]))
    )
    assert "reaches `floor_0`" in refusals([result["simplify_pass"]])
    assert "counts, selects or subtracts exactly" in refusals([result["fold_affine_pass"]])


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("sigmoid", lambda x: np.clip(x, 0, 1)),
        ("silu", lambda x: x),
        ("scale", lambda x: -x),
        ("multiply", lambda x, y: x - y),
        ("tanh", lambda x: x + 2),
    ],
)
def test_a_replaced_op_is_neither_recognised_nor_made(name, reference):
    def write(b, x):
        return x * b.sigmoid(x) * 1.0 * 3.0 + b.tanh(b.weight(f32([1, 2, 3])))

    before, feeds = dict(OPS), {"x": f32([-1, 0.5, 2])}
    try:
        usual = nbp.interpret(graph_of(write, **feeds), feeds)["y"]
        nbp.register_op(name)(reference)
        wanted = nbp.interpret(graph_of(write, **feeds), feeds)["y"]
        np.testing.assert_allclose(run(write, **feeds), wanted, atol=1e-5)
        assert np.allclose(usual, wanted) == (name in ("silu", "scale"))
    finally:
        OPS.clear()
        OPS.update(before)


def test_a_layer_of_zeros_is_not_taken_as_trained():
    b = nbp.GraphBuilder()
    y = (b.input("x", (3, 4)) @ np.zeros((4, 2), np.float32) - 9.0) * 255.0 / 255.0
    model = nbp.compile(b.build(y=b.op("equal", y, np.float32(-9))))
    assert model.run({"x": np.ones((3, 4), np.float32)})["y"].all()
