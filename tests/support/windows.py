"""Random layers that pass between images, tokens and windows."""

import numpy as np

from tests.support import layers
from tests.support.growth import activation, step


def _pixels(g, x):
    return g.b.transpose(x, perm=(0, 2, 3, 1))


def _planes(g, x):
    return g.b.transpose(x, perm=(0, 3, 1, 2))


def _on_tokens(g, pixels, layer):
    batch, height, width, channels = pixels.shape
    y = layer(g, g.keep(g.b.reshape(pixels, shape=(batch, height * width, channels))))
    return g.b.reshape(y, shape=(batch, height, width, -1))


def _cut(g, x, axis, start, stop, stride=1):
    return g.b.slice(x, starts=(start,), ends=(stop,), axes=(axis,), steps=(stride,))


def _rolled(g, x, axis, shift):
    size = x.shape[axis]
    if shift % size == 0:
        return x
    return g.b.concat(
        _cut(g, x, axis, shift % size, size), _cut(g, x, axis, 0, shift % size), axis=axis
    )


@step(4)
def token_layer(g, x):
    layer = g.choice(layers.dense, layers.feed_forward, layers.layer_norm, activation, _wave)
    return _planes(g, _on_tokens(g, _pixels(g, x), layer))


def _wave(g, x):
    """An op with no kernel."""
    return g.b.asinh(x)


@step(4)
def crop(g, x):
    height = x.shape[2]
    start = g.random.randrange(min(4, height))
    y = _cut(g, activation(g, x), 2, start, max(start + 1, height - g.choice(0, 1, 3)))
    return g.choice(layers.conv, layers.pool, layers.transposed, token_layer, _wave)(g, y)


@step(4)
def cropped_skip(g, x):
    """The skip of an unpadded convolution, plain or transposed."""
    if min(x.shape[2:]) < 3:
        return None
    y, channels = activation(g, x), x.shape[1]
    inner = _cut(g, _cut(g, y, 2, 1, -1), 3, 1, -1)
    weight = g.weight(channels, channels, 3, 3, spread=(9 * channels) ** -0.5)
    if g.chance(0.5):
        return g.b.conv2d(y, weight) + inner
    return g.b.conv2d_transpose(y, weight, padding=2) + inner


@step(4)
def roll(g, x):
    y = layers.layer_norm(g, _pixels(g, x))
    return _planes(g, _rolled(g, y, 1, g.choice(1, 2, -1, -3))) + x


@step(4)
def merge_patches(g, x):
    if x.shape[2] % 2 or x.shape[3] % 2:
        return None
    y, far = g.b.tanh(_pixels(g, x)), max(x.shape)
    parts = [_cut(g, _cut(g, y, 1, i, far, 2), 2, j, far, 2) for i in (0, 1) for j in (0, 1)]
    return _planes(g, layers.dense(g, g.b.concat(*parts, axis=3)))


@step(4)
def window_attention(g, x):
    batch, channels, height, width = x.shape
    side, shift, heads, depth = g.choice(2, 3, 4), g.choice(0, 1), g.choice(1, 2, 3), g.choice(4, 5)
    y = _on_tokens(g, _pixels(g, x), layers.layer_norm)
    y = g.b.pad(y, pads=(0, 0, 0, 0, 0, -height % side, -width % side, 0))
    y = _rolled(g, _rolled(g, y, 1, shift), 2, shift)
    down, across, tokens = y.shape[1] // side, y.shape[2] // side, side * side
    y = g.b.reshape(y, shape=(batch, down, side, across, side, channels))
    y = g.b.reshape(g.b.transpose(y, perm=(0, 1, 3, 2, 4, 5)), shape=(-1, tokens, channels))
    query, key, value = (
        g.b.transpose(
            g.b.reshape(
                y @ g.weight(channels, heads * depth, spread=channels**-0.5),
                shape=(-1, tokens, heads, depth),
            ),
            perm=(0, 2, 1, 3),
        )
        for _ in range(3)
    )
    scores = g.b.matmul(query, key, transpose_y=True) * 0.4 + g.weight(1, heads, tokens, tokens)
    if shift:
        zones = np.sign(g.array(1, down * across, 1, tokens, 1))
        mask = g.b.abs(g.b.weight(zones) - zones.swapaxes(3, 4)) * -50.0
        grouped = g.b.reshape(scores, shape=(batch, down * across, heads, tokens, tokens))
        scores = g.b.reshape(grouped + mask, shape=scores.shape)
    y = g.b.transpose(g.b.matmul(g.b.softmax(scores), value), perm=(0, 2, 1, 3))
    y = g.b.reshape(y, shape=(-1, tokens, heads * depth))
    y = y @ g.weight(heads * depth, channels, spread=(heads * depth) ** -0.5)
    y = g.b.reshape(y, shape=(batch, down, across, side, side, channels))
    y = g.b.transpose(y, perm=(0, 1, 3, 2, 4, 5))
    y = g.b.reshape(y, shape=(batch, down * side, across * side, channels))
    y = _rolled(g, _rolled(g, y, 1, -shift), 2, -shift)
    return _planes(g, _cut(g, _cut(g, y, 1, 0, height), 2, 0, width)) + x


@step(4)
def class_token(g, x):
    tokens = layers.to_tokens(g, layers.pointwise(g, x))
    batch, _, width = tokens.shape
    joined = g.b.concat(g.weight(batch, 1, width), tokens, axis=1)
    y = layers.feed_forward(g, layers.attention(g, layers.layer_norm(g, joined)))
    return g.choice(lambda: y[:, 0], lambda: y[:, -1:], lambda: y[:, 1:])()


@step(4)
def detector_head(g, x):
    """Maps of two sizes are joined, split into boxes and classes, and narrowed."""
    batch, maps = x.shape[0], []
    for y in (x, g.b.pool2d(x, kernel=1, stride=2)):
        boxes, classes = (g.b.conv2d(y, g.weight(n, y.shape[1], 1, 1, spread=0.3)) for n in (8, 3))
        maps.append(g.b.reshape(g.b.concat(boxes, classes, axis=1), shape=(batch, 11, -1)))
    joined = g.b.concat(*maps, axis=2)
    boxes, classes = g.b.split(g.keep(joined) if g.chance(0.2) else joined, axis=1, sections=(8, 3))
    bins = g.b.transpose(g.b.reshape(boxes, shape=(batch, 2, 4, -1)), perm=(0, 2, 1, 3))
    sides = g.b.conv2d(g.b.softmax(bins, axis=1), g.weight(1, 4, 1, 1))
    return g.b.concat(g.b.reshape(sides, shape=(batch, 2, -1)), g.b.sigmoid(classes), axis=1)


@step(4)
def recurrence(g, x):
    steps = g.b.transpose(g.b.mean(x, axes=(3,)), perm=(2, 0, 1))
    units, gates = g.choice(3, 20), g.choice(3, 3, 4)
    given = steps @ g.weight(x.shape[1], gates * units, spread=0.5)
    weight, first = g.weight(gates * units, units, spread=0.3), g.weight(units)
    if gates == 3:
        y, last = g.b.gru(given, weight, g.weight(3 * units), first, reverse=g.chance(0.7))
    else:
        y, _, last = g.b.lstm(given, weight, np.zeros(3 * units, np.float32), first, first)
    return g.choice(lambda: layers.dense(g, y), lambda: y + last, lambda: g.b.tanh(last))()


@step(4)
def position_bias(g, x):
    """Tokens attend with a bias that is looked up in a table."""
    tokens = g.b.unsqueeze(layers.to_tokens(g, x[:, :, :6, :7]), axes=(1,))
    count = tokens.shape[2]
    indices = g.numbers.integers(-9, 9, (count, count)).astype(g.choice(np.int32, np.int64))
    bias = g.b.gather(g.b.tanh(tokens[:1, 0, :1, :1]) * g.weight(1, 2, 9), indices, axis=2)
    return g.b.attention(tokens, tokens, tokens, bias, scale=0.3)


STEPS = [detector_head, recurrence, position_bias]
STEPS += [token_layer, token_layer, token_layer, crop, crop, cropped_skip, roll, merge_patches]
STEPS += [window_attention, window_attention, class_token]
STEPS += [layers.conv, layers.conv, layers.residual, layers.pyramid, layers.squeeze_excite]
