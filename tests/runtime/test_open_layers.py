"""Layers whose geometry changes with the size: one plan must serve each of them at all sizes."""

import random
import warnings

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ir.sizes.trace import SizeTrace, evaluated, terms_of
from nbpasses.ops.resize import PRECISIONS, scaled_length
from tests.support.checks import assert_close, random_array

CHANNELS = 16


def _conv(b, x, size=3, groups=1, **attrs):
    weight = random_array(CHANNELS, CHANNELS // groups, size, size) / (3 * size)
    return b.conv2d(x, weight, groups=groups, **{"padding": size // 2} | attrs)


def _sides(b, x):
    return b.shape(x)[2:]


def _padded_to(b, x, sides, centred=False, **attrs):
    missing, zeros = sides - _sides(b, x), np.zeros(2, np.int64)
    before = b.divide(missing, 2) if centred else zeros
    return b.pad(x, pads=b.concat(zeros, before, zeros, missing - before), **attrs)


def _next_multiple(b, x, of):
    return (b.ceil(_sides(b, x).astype("float32") / of) * of).astype("int64")


def _same_by_hand(b, x):
    """As timm's ports from TensorFlow."""
    sides = _next_multiple(b, x, 2) + 3
    return _conv(b, _padded_to(b, x, sides, centred=True), 5, padding=0, stride=2)


def _rolled(b, x):
    """As Swin shifts its windows."""
    x = b.concat(x[:, :, 3:], x[:, :, :3], axis=2)
    return b.concat(x[:, :, :, 3:], x[:, :, :, :3], axis=3)


def _as_signal(b, x):
    signal = b.pad(x.mean(3), pads=(0, 0, 2, 0, 0, 3), mode="edge")
    return b.interpolate(signal, scale=(1.5,), mode="linear")[..., None]


def _pool_nd(b, x, taps, padding, mode, stride=2):
    ones = np.ones(x.ndim - 2, np.int64)
    sizes = {"kernel": taps * ones, "stride": stride * ones, "dilation": ones}
    lists = {name: own.tolist() for name, own in sizes.items()}
    return b.pool_nd(x, mode=mode, padding=(padding,) * 2 * len(ones), **lists)


def _pool(**attrs):
    return lambda b, x: b.pool2d(x, **attrs)


LAYERS = {
    "same": lambda b, x: _conv(b, x, stride=2, padding="same"),
    "same, depthwise": lambda b, x: _conv(b, x, 5, CHANNELS, stride=2, padding="same"),
    "same, with gaps": lambda b, x: _conv(b, x, 2, stride=3, padding=0, auto_pad="same_lower"),
    "same average": _pool(kernel=3, stride=2, mode="avg", auto_pad="same_upper"),
    "same by hand": _same_by_hand,
    "ceil mode": _pool(kernel=3, stride=2, ceil_mode=True),
    "ceil mode, padded": _pool(kernel=2, stride=3, padding=1, mode="avg", ceil_mode=True),
    "counted overhang": _pool(
        kernel=3, stride=2, mode="avg", ceil_mode=True, count_padding=True, count_overhang=True
    ),
    "dilated average": _pool(kernel=3, dilation=3, stride=2, padding=2, mode="avg"),
    "adaptive": lambda b, x: b.adaptive_pool2d(x, size=(3, 2)),
    "pad to a multiple": lambda b, x: _padded_to(b, x, _next_multiple(b, x, 7), value=1),
    "pad both ends": lambda b, x: _padded_to(b, x, _next_multiple(b, x, 4), True, value=1),
    "reflect to a multiple": lambda b, x: _padded_to(b, x, _next_multiple(b, x, 4), mode="reflect"),
    "resize by hand": lambda b, x: b.interpolate(
        x, size=b.floor(_sides(b, x).astype("float32") * 0.75 + 0.5).astype("int64"), mode="linear"
    ),
    "resize by rounded factors": lambda b, x: b.interpolate(x, scale=(1 / 3, 0.7), mode="linear"),
    "triangle": lambda b, x: b.tril(x, diagonal=1),
    "running total": lambda b, x: b.cumsum(x, axis=3) / 8,
    "rolled": _rolled,
    "strip": lambda b, x: x * b.adaptive_pool2d(x, size=b.concat(b.shape(x)[2:3], np.array([1]))),
    "halves": lambda b, x: b.concat(*b.split(x, axis=3, parts=2)[::-1], axis=3),
    "places of maxima": lambda b, x: _pool_nd(b, x, 2, 0, "argmax").astype("float32") / 64,
    "across channels": lambda b, x: b.lrn(x, size=5, alpha=1),
    "volume": lambda b, x: _pool_nd(b, x[:, None], 3, 1, "max", stride=1)[:, 0],
    "signal": _as_signal,
}


def _with_least_arena(graph, up_to):
    """It has the most loops. A warning would say that a size was pinned."""
    with warnings.catch_warnings(action="error"):
        with pytest.raises(nbp.BudgetError) as refusal:
            nbp.compile(graph, budget=0, up_to=up_to, threads=1)
        return nbp.compile(graph, budget=refusal.value.least_bytes, up_to=up_to, threads=1)


def _assert_one_plan_serves(model, graph, shapes):
    (only,) = model._plans.first.open.executors
    for shape in shapes:
        feeds = {"x": random_array(*shape)}
        model._plans.machine._arena[:] = 0xFF  # As floats, NaN.
        assert_close(model.run(feeds), nbp.interpret(graph, feeds))
        assert model._plans.first._fitted is only, shape
    assert not [step for step in model.plan.steps if step.kernel == "reference"]


@pytest.mark.parametrize("name", LAYERS)
def test_one_plan_serves_all_sides(name):
    most = 56  # Every stride and multiple but 3 divides it, so the paddings are at their least.
    b = nbp.GraphBuilder()
    x = b.input("x", (1, CHANNELS, "height", "width"))
    y = _conv(b, b.relu(LAYERS[name](b, b.relu(_conv(b, x)))))
    graph = b.build(y=y)
    model = _with_least_arena(graph, {"height": most, "width": most})
    heights = [*range(8, 15), most - 1, most]
    widths = random.Random(most).sample(heights, len(heights))
    shapes = [(1, CHANNELS, *sides) for sides in zip(heights, widths, strict=True)]
    _assert_one_plan_serves(model, graph, shapes)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_open_length_is_scaled_as_each_fixed_one_is(precision):
    fractions = [top / bottom for top in (1, 2, 7, 13) for bottom in (*range(3, 50), 300)]
    lengths, kept_open = [*range(2, 150), *range(300, 300_000, 6300)], 0
    for factor in (*fractions, *np.float32(fractions).tolist()):
        trace = SizeTrace()
        scaled = terms_of(scaled_length(trace.dimension(0, "length", 900), factor, precision))
        kept_open += not trace.pinned
        for length in (length for length in lengths if trace.holds_at([length])):
            actual = evaluated(scaled, trace.values_at([length]))
            assert actual == scaled_length(length, factor, precision), (length, factor)
    assert kept_open > len(fractions)


def _ops_when_open(b, y, x_shape=(3, 20, 8)):
    """The ops that are left for any batch and any number of tokens."""
    graph = b.build(y=y)
    with warnings.catch_warnings(action="error"):
        model = nbp.compile(graph, up_to={"x": x_shape}, threads=1)
    _assert_one_plan_serves(model, graph, [(2, 2, 8), (3, 7, 8), x_shape])
    return model.plan.graph.op_counts()


def _tokens():
    b = nbp.GraphBuilder()
    x = b.input("x", ("batch", "tokens", 8))
    batch, tokens = (b.arange(end=b.shape(x)[axis]) for axis in (0, 1))
    return b, x, batch, tokens


@pytest.mark.parametrize("in_order", [True, False])
def test_a_gather_in_order_is_a_reshape(in_order):
    """As transformers reads its masks."""
    b, x, batch, tokens = _tokens()
    row, column = (b.shape(x)[1], 1) if in_order else (1, b.shape(x)[0])
    y = b.gather(x.reshape(-1, 8), batch[:, None] * row + tokens * column)
    assert ("gather" in _ops_when_open(b, y)) != in_order


@pytest.mark.parametrize("least", [0, 1])
def test_a_mask_that_all_positions_pass_is_dropped(least):
    b, x, _, tokens = _tokens()
    y = b.where(b.logical_and(tokens[:, None] >= least, x > 0), x, 0.5)
    assert ("greater_equal" in _ops_when_open(b, y)) == bool(least)


@pytest.mark.parametrize("step", [1, 2])
def test_the_embeddings_of_positions_are_a_slice(step):
    b, x, _, tokens = _tokens()
    y = x + b.gather(random_array(64, 8), tokens * step + 2)
    assert ("gather" in _ops_when_open(b, y)) == (step != 1)


def test_products_of_matrices_for_each_item():
    b, x, _, _ = _tokens()
    per_item = b.tile(random_array(1, 8, 8), repeats=b.concat(b.shape(x)[:1], np.array([1, 1])))
    assert "tile" not in _ops_when_open(b, b.cumsum(x @ per_item, axis=0))


@pytest.mark.parametrize("by_distance", [True, False])
def test_a_bias_is_worked_out_once_for_each_distance(by_distance):
    b, x, _, tokens = _tokens()
    apart = tokens[None] - tokens[:, None] * (1 if by_distance else 2)
    buckets = b.minimum(abs(apart), 5) + (apart > 0).astype("int64") * 6
    bias = b.gather(random_array(12, 2), buckets).transpose(2, 0, 1)[None]
    heads = x.reshape(0, 0, 2, 4).transpose(0, 2, 1, 3)
    y = b.attention(heads, heads, heads, bias)
    assert ("subtract" not in _ops_when_open(b, y)) == by_distance


def test_layers_around_a_convolution_over_tokens_stream_with_it():
    """As in SegFormer, whose widest tensors these are."""
    b, wide = nbp.GraphBuilder(), 16 * CHANNELS
    x = b.input("x", (1, CHANNELS, "height", "width"))
    tokens = b.layer_norm(x.reshape(1, CHANNELS, -1).transpose(0, 2, 1))
    hidden = tokens @ random_array(CHANNELS, wide) + random_array(wide)
    image = hidden.transpose(0, 2, 1).reshape(b.concat(np.array([1, wide]), _sides(b, x)))
    image = b.conv2d(image, random_array(wide, 1, 3, 3), groups=wide, padding=1)
    hidden = b.tanh(image.reshape(1, wide, -1).transpose(0, 2, 1))
    graph = b.build(y=hidden @ random_array(wide, CHANNELS) + random_array(CHANNELS))
    model = _with_least_arena(graph, {"height": 64, "width": 48})
    _assert_one_plan_serves(model, graph, [(1, CHANNELS, *s) for s in ((2, 3), (33, 17), (64, 48))])
    assert model.plan.arena_bytes < 4 * wide * 64 * 48 / 2
