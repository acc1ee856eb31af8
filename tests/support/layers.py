"""Random layers of image networks and of transformers."""

import numpy as np

from tests.support.growth import activation, step, strided

WIDTHS = (1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 17, 24, 33, 70)


def _window(g, x, dilations=(1, 1, 1, 2)):
    """A kernel and its geometry, or None if the window does not fit."""
    side = g.choice(1, 2, 3, 3, 3, 5)
    kernel = g.choice((side, side), (side, side), (side, g.choice(1, 2, 3)))
    stride = g.choice((1, 1), (1, 1), (1, 1), (2, 2), (2, 1), (1, 2), (3, 2))
    dilation = (g.choice(*dilations),) * 2
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, dilation, strict=True)]
    even = tuple(span // 2 for span in spans) * 2
    uneven = tuple(g.random.randrange(span) for span in spans * 2)
    padding = g.choice(even, even, even, (0, 0, 0, 0), uneven)
    if any(x.shape[2 + i] + padding[i] + padding[i + 2] < spans[i] for i in (0, 1)):
        return None
    return kernel, {"stride": stride, "padding": padding, "dilation": dilation}


def _groups(g, channels):
    """The groups, and the number of filters."""
    divisors = [count for count in (2, 3, 4) if channels % count == 0]
    groups = g.choice(1, 1, channels, channels, *divisors[:1])
    each = g.choice(1, 1, 1, 2) if groups == channels > 1 else g.choice(*WIDTHS, channels)
    return groups, groups * each


def _affine(g, x):
    channels = x.shape[1]
    along = (channels, *[1] * (len(x.shape) - 2))
    statistics = [g.array(channels, spread=0.5) for _ in range(4)]
    statistics[3] = 1 + np.abs(statistics[3])
    return g.choice(
        lambda: g.b.batch_norm(x, *statistics),
        lambda: g.b.batch_norm(x, *statistics),
        lambda: x * g.weight(*along) + g.weight(*along),
        lambda: x * 0.8 + 0.3,
        lambda: g.weight(*along) - x,
        lambda: x * g.weight(x.shape[-1]),
        lambda: x / statistics[3].reshape(along),
        lambda: g.b.prelu(x, g.weight(*along)),
    )()


def _finish(g, y):
    for extra in (_affine, activation, _affine):
        if g.chance(0.4):
            y = extra(g, g.keep(y) if g.chance(0.3) else y)
    return y


def _conv(g, x, filters, kernel=(1, 1), groups=1, **geometry):
    depth = x.shape[1] // groups
    weight = g.weight(filters, depth, *kernel, spread=(depth * kernel[0] * kernel[1]) ** -0.5)
    bias = [g.weight(filters)] if g.chance(0.5) else []
    return g.b.conv2d(x, weight, *bias, groups=groups, **geometry)


@step(4)
def affine(g, x):
    return _affine(g, x)


@step(4)
def conv(g, x):
    if (window := _window(g, x)) is None:
        return None
    kernel, geometry = window
    if g.chance(0.1):
        geometry |= {"auto_pad": g.choice("same_upper", "same_lower"), "padding": (0, 0, 0, 0)}
    groups, filters = _groups(g, x.shape[1])
    return _finish(g, _conv(g, x, filters, kernel, groups, **geometry))


@step(4)
def pointwise(g, x):
    return _finish(g, _conv(g, x, g.choice(*WIDTHS)))


@step(4)
def residual(g, x):
    wide = _finish(g, _conv(g, x, g.choice(*WIDTHS)))
    groups = g.choice(1, wide.shape[1])
    wide = _finish(g, _conv(g, wide, wide.shape[1], (3, 3), groups, padding=1))
    return _conv(g, wide, x.shape[1]) + x


@step(4)
def wide_block(g, x):
    """Dense 3x3 convolutions with enough channels for every kind of kernel."""
    y = activation(g, _conv(g, x, g.choice(16, 19, 32, 48, 70)))
    z = _finish(
        g,
        _conv(g, y, g.choice(y.shape[1], 17, 24, 64), (3, 3), padding=g.choice(1, 1, (0, 1, 2, 1))),
    )
    return z + y if z.shape == y.shape else z


@step(4)
def concat_then_sum(g, x):
    a = g.keep(_conv(g, x, g.choice(*WIDTHS)))
    joined = g.keep(g.b.concat(a, activation(g, x), axis=1))
    return _conv(g, joined, a.shape[1], (3, 3), padding=1) + a


@step(4)
def padded(g, x):
    top, left, bottom, right = (g.choice(0, 1, 2) for _ in range(4))
    options = g.choice({}, {}, {}, {"value": 0.5}, {"mode": "edge"})
    y = g.b.pad(x, pads=(0, 0, top, left, 0, 0, bottom, right), **options)
    return conv(g, y) if g.chance(0.8) else y


@step(4)
def transposed(g, x):
    side, stride = g.choice((2, 2), (2, 2), (3, 2), (4, 2), (3, 1), (1, 2), (2, 3))
    groups, filters = _groups(g, x.shape[1])
    spread = (x.shape[1] // groups * side) ** -0.5
    weight = g.weight(x.shape[1], filters // groups, side, side, spread=spread)
    return _finish(
        g,
        g.b.conv2d_transpose(
            x,
            weight,
            *[g.weight(filters)][: g.choice(0, 1)],
            stride=stride,
            padding=tuple(g.random.randint(0, (side - 1) // 2) for _ in range(4)),
            dilation=g.choice(1, 1, 1, 2),
            output_padding=(g.random.randrange(stride), 0),
            groups=groups,
        ),
    )


@step(4)
def pool(g, x):
    if (window := _window(g, x, dilations=(1,))) is None:
        return None
    options = {"ceil_mode": g.chance(0.3), "count_padding": g.chance(0.3)}
    return g.b.pool2d(x, kernel=window[0], mode=g.choice("max", "avg"), **window[1], **options)


@step(4)
def global_pool(g, x):
    size = g.choice((1, 1), (1, 1), (2, 3))
    pooled = g.b.adaptive_pool2d(x, size=size, mode=g.choice("avg", "avg", "max"))
    return dense(g, g.b.flatten(pooled)) if g.chance(0.5) else pooled


@step(4)
def squeeze_excite(g, x):
    if g.chance(0.5):
        x = _finish(g, _conv(g, x, g.choice(24, 33, 70)))
    pooled = g.b.mean(x, axes=(2, 3), keepdim=True) if g.chance(0.3) else g.b.adaptive_pool2d(x)
    gate = g.b.hardsigmoid(_conv(g, g.b.relu(_conv(g, pooled, 3)), x.shape[1]))
    return x + x * gate if g.chance(0.5) else x * gate


def _resized(g, x, **extent):
    mode = g.choice("nearest", "linear")
    coordinates = g.choice("asymmetric", "half_pixel", "align_corners")
    rounding = g.choice("floor", "floor", "ceil", "round_prefer_floor")
    return g.b.interpolate(x, mode=mode, coordinates=coordinates, rounding=rounding, **extent)


@step(4)
def resize(g, x):
    if g.chance(0.5):
        return _resized(g, x, scale=g.choice((2.0, 2.0), (3.0, 1.0), (1.5, 2.0)))
    return _resized(g, x, size=(g.random.randint(1, 20), g.random.randint(1, 9)))


@step(4)
def pyramid(g, x):
    """Down, up, and joined with the skip."""
    down = _finish(g, _conv(g, x, x.shape[1], (3, 3), stride=2, padding=1))
    up = _resized(g, down, size=x.shape[2:])
    return g.choice(lambda: up + _conv(g, x, x.shape[1]), lambda: g.b.concat(up, x, axis=1))()


@step(4)
def shuffle_channels(g, x):
    batch, channels, height, width = x.shape
    if channels % 2:
        return None
    halves = g.b.reshape(x, shape=(batch, 2, channels // 2, height, width))
    return g.b.reshape(g.b.transpose(halves, perm=(0, 2, 1, 3, 4)), shape=x.shape)


@step(4)
def to_tokens(g, x):
    return g.b.transpose(g.b.flatten(x, start=2), perm=(0, 2, 1))


def _dense(g, x, width):
    depth, flipped = x.shape[-1], g.chance(0.2)
    weight = g.weight(*((width, depth) if flipped else (depth, width)), spread=depth**-0.5)
    y = g.b.matmul(x, weight, transpose_y=flipped)
    return y + g.weight(width) if g.chance(0.7) else y


@step(1, 2, 3, 4)
def dense(g, x):
    if g.chance(0.3):
        x = x * g.weight(x.shape[-1]) + g.weight(x.shape[-1])
    y = _dense(g, x, g.choice(*WIDTHS))
    return y * g.choice(0.5, g.weight(y.shape[-1])) if g.chance(0.3) else y


@step(2, 3)
def feed_forward(g, x):
    return _dense(g, activation(g, _dense(g, x, g.choice(24, 70, 130))), x.shape[-1]) + x


@step(2, 3, 4)
def layer_norm(g, x):
    scale, bias = g.weight(x.shape[-1]), g.weight(x.shape[-1])
    # A large epsilon, since a constant row would otherwise magnify rounding errors.
    if g.chance(0.7):
        return g.b.layer_norm(x, *[scale, bias][: g.choice(0, 1, 2, 2)], epsilon=0.01)
    centred = x - g.b.mean(x, axes=(-1,), keepdim=True)
    variance = g.b.mean(centred**2.0, axes=(-1,), keepdim=True)
    return centred / g.b.sqrt(variance + 0.01) * scale + bias


@step(2, 3, 4)
def similarity(g, x):
    flag = g.choice("transpose_x", "transpose_y")
    return g.b.matmul(g.b.tanh(x), g.partner(x), **{flag: True}) * max(x.shape) ** -0.5


@step(3)
def across_channels(g, x):
    heads, depth = g.choice(1, 2, 3), g.choice(1, 3, 20)
    batch, tokens, width = x.shape
    query, key, value = (
        g.b.transpose(g.b.reshape(part, shape=(batch, tokens, heads, depth)), perm=(0, 2, 3, 1))
        for part in g.b.split(_dense(g, x, 3 * heads * depth), axis=2, parts=3)
    )
    query, key = (
        y / (g.b.sum(g.b.abs(y), axes=(3,), keepdim=True) + 1) if g.chance(0.7) else g.b.tanh(y)
        for y in (query, strided(g, key) if g.chance(0.2) else key)
    )
    mixed = g.b.softmax(g.b.matmul(query, key, transpose_y=True)) @ value
    merged = g.b.reshape(g.b.transpose(mixed, perm=(0, 3, 1, 2)), shape=(batch, tokens, -1))
    return _dense(g, merged, width) if g.chance(0.8) else mixed


@step(3)
def attention(g, x):
    batch, tokens, width = x.shape
    heads, depth = g.choice(1, 2, 3), g.choice(1, 4, 5, 16)
    if g.chance(0.3):  # Wide enough to be cut into groups of heads.
        heads, depth = g.choice((2, 64), (4, 32), (6, 32))
    if g.chance(0.3):
        parts = g.b.split(_dense(g, x, 3 * heads * depth), axis=2, parts=3)
    else:
        parts = [_dense(g, x, heads * depth) for _ in range(3)]
    query, key, value = (
        g.b.transpose(g.b.reshape(part, shape=(batch, tokens, heads, depth)), perm=(0, 2, 1, 3))
        for part in parts
    )
    query, value = g.b.tanh(query) if g.chance(0.2) else query, key if g.chance(0.1) else value
    query, key, value = (strided(g, y) if g.chance(0.1) else y for y in (query, key, value))
    if depth % 2 == 0 and g.chance(0.4):
        tables = [g.array(tokens, g.choice(depth, depth // 2)) for _ in range(2)]
        query, key = (g.b.rotary(y, *tables) for y in (query, key))
    causal = np.triu(np.full((tokens, tokens), -1e4, np.float32), 1)
    masks = g.choice([], [causal], [g.weight(batch, 1, 1, tokens)], [g.b.tanh(x[:, None, :, :1])])
    if g.chance(0.3):
        buckets = np.subtract.outer(np.arange(tokens), np.arange(tokens)).clip(-3, 4) + 3
        bias = g.b.transpose(g.b.gather(g.array(8, heads), buckets), perm=(2, 0, 1))
        masks = [bias + masks[0] if masks else bias]
    if g.chance(0.5):
        if heads % 2 == 0 and g.chance(0.4):  # Pairs of heads share their keys and values.
            key, value = key[:, : heads // 2], value[:, : heads // 2]
        mixed = g.b.attention(query, key, value, *masks, scale=0.25)
    else:
        scores = g.b.matmul(query, g.b.transpose(key, perm=(0, 1, 3, 2))) / 4.0
        mixed = g.b.matmul(g.b.softmax(scores + masks[0] if masks else scores), value)
    merged = g.b.reshape(g.b.transpose(mixed, perm=(0, 2, 1, 3)), shape=(batch, tokens, -1))
    return _dense(g, merged, width) + x


IMAGE = [conv, conv, conv, conv, pointwise, pointwise, residual, residual, affine, padded]
IMAGE += [concat_then_sum, transposed, pool, pool, global_pool, squeeze_excite, resize, pyramid]
IMAGE += [shuffle_channels, wide_block]
TOKEN = [dense, dense, feed_forward, feed_forward, layer_norm, layer_norm, similarity]
TOKEN += [attention, attention, across_channels]
