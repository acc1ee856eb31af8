"""Each way of writing a layer is recognised, gives the same numbers, and near misses are left."""

import math

import numpy as np
import pytest

import nbpasses as nbp

LOWEST = float(np.finfo(np.float32).min)
ROOT = math.sqrt(2 / math.pi)


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def run(name, build, feeds, dynamic):
    """The ops left after one pass, whose result must give the original's numbers."""
    b = nbp.GraphBuilder()
    inputs = [
        b.input(key, ("n", *array.shape[1:]) if dynamic else array.shape, array.dtype)
        for key, array in feeds.items()
    ]
    results = build(b, *inputs)
    graph = b.build(**results) if isinstance(results, dict) else b.build(y=results)
    result = nbp.DfgPassManager([name, "dead_code_pass"]).run(graph).graph
    for key, expected in nbp.interpret(graph, feeds).items():
        actual = nbp.interpret(result, feeds)[key]
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
    return [node.op for node in result.nodes]


@pytest.fixture(params=[False, True], ids=["static", "dynamic"])
def dynamic(request):
    return request.param


ACTIVATIONS = [
    (lambda b, x: x * (b.erf(x / math.sqrt(2)) + 1) * 0.5, ["gelu"]),
    (lambda b, x: (0.5 * x) * (1 + b.erf(x * math.sqrt(0.5))), ["gelu"]),
    (lambda b, x: x * b.scale(b.erf(b.scale(x, scale=0.70710678)), scale=0.5, bias=0.5), ["gelu"]),
    (lambda b, x: x * (b.erf(x / math.sqrt(2)) + 1), ["gelu", "scale"]),
    (lambda b, x: 0.5 * x * (1 + b.tanh(ROOT * (x + 0.044715 * x**3))), ["gelu"]),
    (lambda b, x: 0.5 * x * (1 + b.tanh(x * ROOT * (1 + 0.044715 * x * x))), ["gelu"]),
    (lambda b, x: x * b.clip(x + 3, min=0, max=6) / 6, ["hardswish"]),
    (lambda b, x: x * (b.relu6(x + 3) / 6), ["hardswish"]),
    (lambda b, x: b.hardsigmoid(x) * x, ["hardswish"]),
    (lambda b, x: x * b.sigmoid(x), ["silu"]),
    (lambda b, x: x * b.sigmoid(1.702 * x), ["scale", "silu", "scale"]),
    (lambda b, x: x * b.tanh(b.softplus(x)), ["mish"]),
]
NEAR_MISSES = [
    lambda b, x: x * (b.erf(x / 1.4) + 1) * 0.5,
    lambda b, x: x * (b.erf(x / math.sqrt(2)) + 2) * 0.5,
    lambda b, x: (x + 1) * b.sigmoid(x),
    lambda b, x: x * b.sigmoid(x + 1),
    lambda b, x: x * b.sigmoid(b.relu(x)),
    lambda b, x: x * b.hardsigmoid(x, slope=0.2),
    lambda b, x: x * b.clip(x + 3, min=0),
    lambda b, x: x * b.clip(3 - x, min=0, max=6),
    lambda b, x: x * b.sigmoid(x * np.ones((1, 1, 1), np.float32)),
    lambda b, x: {"gate": (gate := b.sigmoid(x)), "y": x * gate},
]


@pytest.mark.parametrize(("build", "ops"), ACTIVATIONS)
def test_activations(build, ops, dynamic):
    feeds = {"x": 3 * floats(4, 50)}
    assert run("recognize_activations_pass", build, feeds, dynamic) == ops
    scaled = run("recognize_activations_pass", lambda b, x: build(b, x * 2 + 1), feeds, dynamic)
    assert scaled[2:] == ops


@pytest.mark.parametrize("build", NEAR_MISSES)
def test_what_only_looks_like_an_activation(build):
    ops = run("recognize_activations_pass", build, {"x": 3 * floats(4, 50)}, dynamic=False)
    assert not {"gelu", "hardswish", "silu"} & set(ops)


def normed(b, x, axes=(-1,), square=lambda c: c**2, variance_axes=None, finish=None):
    centred = x - b.mean(x, axes=axes, keepdim=True)
    padded = b.mean(square(centred), axes=variance_axes or axes, keepdim=True) + 0.01
    return finish(centred, padded) if finish else centred / b.sqrt(padded)


@pytest.mark.parametrize(
    ("build", "ops"),
    [
        (lambda b, x: normed(b, x) * floats(6) + floats(6), ["layer_norm"]),
        (lambda b, x: floats(5, 6) * normed(b, x, (1, 2), lambda c: c * c), ["layer_norm"]),
        (
            lambda b, x: normed(b, x, (2,), b.square, finish=lambda c, v: c * v**-0.5),
            ["layer_norm"],
        ),
        (lambda b, x: normed(b, x, finish=lambda c, v: c * (1 / b.sqrt(v))), ["layer_norm"]),
        (lambda b, x: normed(b, x, (1,)), ["transpose", "layer_norm", "transpose"]),
        (lambda b, x: normed(b, x) * floats(5, 1), ["layer_norm", "multiply"]),
        (lambda b, x: normed(b, x, variance_axes=(1,)), None),
        (lambda b, x: normed(b, x, square=lambda c: c**4), None),
    ],
)
def test_layer_norm(build, ops, dynamic):
    left = run("recognize_layer_norm_pass", build, {"x": floats(4, 5, 6)}, dynamic)
    assert left == ops if ops else "layer_norm" not in left


def swapped(b, x):
    return b.transpose(x, perm=(0, 1, 3, 2))


def guarded(b, shares):
    return b.where(b.isnan(shares), np.float32(0), shares)


def floored(b, q, k, keep, floor):
    mask = b.where(keep, np.float32(0), np.float32(-np.inf))
    return b.maximum(q @ swapped(b, k) + mask, np.float32(floor))


SHARES = {
    "bert": lambda b, q, k, keep, bias: b.softmax(q @ swapped(b, k) / 2 + bias),
    "paddle": lambda b, q, k, keep, bias: b.softmax(
        b.matmul(b.scale(q, scale=0.5), k, transpose_y=True)
    ),
    "sdpa": lambda b, q, k, keep, bias: guarded(
        b,
        b.softmax(
            (q * 0.7) @ (swapped(b, k) * 0.7) + b.where(keep, np.float32(0), np.float32(-np.inf))
        ),
    ),
    "gpt2": lambda b, q, k, keep, bias: b.softmax(
        b.where(keep, q @ swapped(b, k) * 0.5, np.float32(LOWEST)) + bias
    ),
    "masked_fill": lambda b, q, k, keep, bias: b.softmax(
        b.where(keep, np.float32(-1e9), q @ swapped(b, k))
    ),
    "mild_fill": lambda b, q, k, keep, bias: b.softmax(
        b.where(keep, q @ swapped(b, k) + bias, np.float32(-2)) * 0.7
    ),
    "opt": lambda b, q, k, keep, bias: b.softmax(floored(b, q, k, keep, LOWEST)),
    "scaled_mask": lambda b, q, k, keep, bias: b.softmax((bias + q @ swapped(b, k)) * 0.3),
    "doubled": lambda b, q, k, keep, bias: b.softmax((s := q @ swapped(b, k)) + s),
}
NOT_ATTENTION = {
    "other_axis": lambda b, q, k, keep, bias: b.softmax(q @ swapped(b, k), axis=2),
    "mild_fill_then_bias": lambda b, q, k, keep, bias: b.softmax(
        b.where(keep, q @ swapped(b, k), np.float32(-2)) + bias
    ),
    "mild_floor": lambda b, q, k, keep, bias: b.softmax(floored(b, q, k, keep, -1)),
    "scaled_floor": lambda b, q, k, keep, bias: b.softmax(floored(b, q, k, keep, LOWEST) * 1e-37),
    "capped": lambda b, q, k, keep, bias: b.softmax(b.tanh(q @ swapped(b, k))),
    "self_masked": lambda b, q, k, keep, bias: b.softmax((s := q @ swapped(b, k)) + b.relu(s)),
}


def attention_feeds():
    keep = floats(2, 1, 5, 7) > 0
    keep[0, 0, 1], keep[1, 0, 2] = False, True  # One row is masked whole, whichever way it is read.
    q, k, v = floats(2, 3, 5, 4), floats(2, 3, 7, 4), floats(2, 3, 7, 6)
    return {"v": v, "q": q, "k": k, "keep": keep, "bias": floats(2, 1, 1, 7)}


@pytest.mark.parametrize("form", [*SHARES, *NOT_ATTENTION])
def test_attention(form, dynamic):
    def build(b, v, *others):
        return (SHARES | NOT_ATTENTION)[form](b, *others) @ v

    ops = run("recognize_attention_pass", build, attention_feeds(), dynamic)
    assert ("attention" in ops) == ("matmul" not in ops) == (form in SHARES)


def test_a_mask_may_turn_out_to_have_the_larger_batch():
    feeds = {name: x if name == "bias" else x[:1] for name, x in attention_feeds().items()}

    def build(b, v, *others):
        return SHARES["bert"](b, *others) @ v

    assert "attention" in run("recognize_attention_pass", build, feeds, dynamic=True)


def test_attention_whose_shares_are_an_output_is_left():
    def build(b, v, *others):
        return {"shares": (shares := SHARES["bert"](b, *others)), "y": shares @ v}

    assert "attention" not in run("recognize_attention_pass", build, attention_feeds(), False)


@pytest.mark.parametrize("outer", [(), (3,)])
def test_attention_with_fewer_axes(outer, dynamic):
    feeds = {"q": floats(*outer, 5, 4), "k": floats(*outer, 7, 4), "mask": floats(*outer, 5, 7)}

    def build(b, q, k, mask):
        return b.softmax(b.matmul(q, k, transpose_y=True) + mask) @ k

    assert "softmax" not in run("recognize_attention_pass", build, feeds, dynamic)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(("query", "key"), [((1, 3), (3,)), ((3,), (1, 3)), ((3,), ()), ((), (3,))])
def test_attention_whose_operands_differ_in_rank(query, key, merged):
    def build(b, q, k, mask):
        scores = b.matmul(q, k, transpose_y=True) + mask
        return b.softmax(b.reshape(scores, shape=(3, 5, 7)) if merged else scores) @ k

    feeds = {"q": floats(*query, 5, 4), "k": floats(*key, 7, 4), "mask": floats(3, 1, 7)}
    is_broadcast = merged and () in (query, key)
    assert ("softmax" in run("recognize_attention_pass", build, feeds, False)) == is_broadcast


@pytest.mark.parametrize("shapes", [[], [(2, 3, 5, 7), (6, 5, 7)], [(2, 3, 7, 5), (6, 5, 7)]])
def test_attention_with_heads_merged_into_the_batch(shapes):
    def build(b, q, k, mask):
        scores = b.reshape(b.matmul(q, k, transpose_y=True), shape=(2, 3, 5, 7)) + mask
        shares = b.softmax(b.reshape(scores, shape=(6, 5, 7)))
        for shape in shapes:
            shares = b.reshape(shares, shape=shape)
        return shares @ k

    feeds = {"q": floats(6, 5, 4), "k": floats(6, 7, 4), "mask": floats(2, 1, 5, 7)}
    ops = run("recognize_attention_pass", build, feeds, False)
    assert ("softmax" in ops) == ((2, 3, 7, 5) in shapes)


@pytest.mark.parametrize("mask", [(5, 7), (3, 1, 1, 7), (2, 1, 4, 5, 7)])
def test_attention_in_windows_on_five_axes(mask):
    def build(b, q, k, mask):
        return b.softmax(b.matmul(q, k, transpose_y=True) + mask) @ k

    feeds = {"q": floats(2, 3, 4, 5, 6), "k": floats(2, 3, 4, 7, 6), "mask": floats(*mask)}
    assert "softmax" not in run("recognize_attention_pass", build, feeds, False)


@pytest.mark.parametrize(
    ("channels", "ops"), [(6, "multiply add"), (3, "reshape batch_norm reshape")]
)
def test_reshapes_around_a_batch_norm(channels, ops):
    def build(b, x):
        statistics = 1 + np.abs(floats(4, channels))
        return b.batch_norm(x.reshape(-1, channels), *statistics).reshape(4, 5, 6)

    assert run("sink_reshapes_pass", build, {"x": floats(4, 5, 6)}, False) == ops.split()


def test_reshapes_around_a_product():
    def build(b, x):
        return b.reshape(b.reshape(x, shape=(-1, 6)) @ floats(6, 3) + floats(3), shape=(4, 5, 3))

    assert run("sink_reshapes_pass", build, {"x": floats(4, 5, 6)}, False) == ["matmul", "add"]


@pytest.mark.parametrize(("last", "ops"), [((2, 3, 5, 4), 1), ((3, 2, 5, 4), 3)])
def test_a_transpose_between_reshapes(last, ops):
    def build(b, x):
        return b.reshape(b.transpose(b.reshape(x, shape=(6, 4, 5)), perm=(0, 2, 1)), shape=last)

    assert len(run("sink_reshapes_pass", build, {"x": floats(2, 3, 4, 5)}, False)) == ops


def test_random_chains_of_views():
    rng, shortened = np.random.default_rng(0), 0

    def build(b, x):
        for _ in range(rng.integers(3, 6)):
            dims, at = list(x.shape), rng.integers(x.ndim)
            if rng.random() < 0.4:
                x = b.transpose(x, perm=rng.permutation(x.ndim))
            elif x.ndim > 3:
                dims[at : at + 2] = [math.prod(dims[at : at + 2])]
                x = b.reshape(x, shape=dims)
            else:
                part = rng.choice([n for n in (1, 2, 3) if dims[at] % n == 0])
                x = b.reshape(x, shape=[*dims[:at], part, dims[at] // part, *dims[at + 1 :]])
        return x

    for _ in range(200):
        feeds = {"x": floats(*rng.integers(1, 4, 4).tolist())}
        shortened += len(run("sink_reshapes_pass", build, feeds, False)) < 3
    assert shortened > 10


@pytest.mark.parametrize("axis", [2, 3])
def test_steps_between_one_dimensional_convolutions_stay_images(axis, dynamic):
    def conv(b, x):
        weight = np.expand_dims(floats(3, 3, 1), axis)
        return b.squeeze(b.conv2d(b.unsqueeze(x, axes=(axis,)), weight), axes=(axis,))

    def build(b, x):
        y = b.batch_norm(conv(b, x), *np.abs(floats(4, 3)))
        return conv(b, b.relu(y * floats(3, 1) + floats(5))) + y

    ops = run("sink_reshapes_pass", build, {"x": floats(2, 3, 5)}, dynamic)
    assert (ops.count("squeeze"), ops.count("unsqueeze")) == (1, 1)


@pytest.mark.parametrize(
    ("order", "op"), [([[0, 1], [2, 3]], "reshape"), ([[0, 2], [1, 3]], "gather")]
)
def test_a_gather_of_everything(order, op):
    def build(b, x):
        return b.gather(x, np.array(order))

    assert run("simplify_indexing_pass", build, {"x": floats(4, 3)}, False) == [op]


ROTARY = {
    "slices": lambda b, x: b.concat(-x[..., 4:], x[..., :4], axis=-1),
    "a split": lambda b, x: b.concat((p := b.split(x, axis=2, parts=2))[1] * -1, p[0], axis=2),
}
NOT_ROTARY = {
    "the other sign": lambda b, x: b.concat(x[..., 4:], -x[..., :4], axis=-1),
    "not swapped": lambda b, x: b.concat(-x[..., :4], x[..., 4:], axis=-1),
    "uneven": lambda b, x: b.concat(-x[..., 3:], x[..., :3], axis=-1),
    "scaled": lambda b, x: b.concat(x[..., 4:] * -2, x[..., :4], axis=-1),
    "tokens": lambda b, x: b.concat(-x[:, 2:], x[:, :2], axis=1),
    "another tensor": lambda b, x: b.concat(-b.tanh(x)[..., 4:], x[..., :4], axis=-1),
}


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("form", [*ROTARY, *NOT_ROTARY])
def test_rotary(form, flipped):
    def build(b, x, cos, sin):
        swapped = (ROTARY | NOT_ROTARY)[form](b, x)
        return sin * swapped + cos * x if flipped else x * cos + swapped * sin

    feeds = {"x": floats(2, 4, 8), "cos": floats(4, 8), "sin": floats(1, 4, 8)}
    ops = run("recognize_attention_pass", build, feeds, dynamic=False)
    assert (ops == ["rotary"]) == (form in ROTARY)


@pytest.mark.parametrize(("same", "concats"), [(True, 0), (False, 1)])
def test_a_rotary_table_with_equal_halves_is_made_once(same, concats):
    def build(b, x, angles):
        both = b.concat(angles, angles if same else -angles, axis=1)
        cos, sin = (b.unsqueeze(b.op(name, both) * 1.5, axes=(0,)) for name in ("cos", "sin"))
        for _ in range(2):
            x = x * cos + ROTARY["slices"](b, x) * sin
        return x

    feeds = {"x": floats(2, 4, 8), "angles": floats(4, 4)}
    ops = run("recognize_attention_pass", build, feeds, dynamic=False)
    assert [ops.count(op) for op in ("rotary", "cos", "concat")] == [2, 1, concats]
