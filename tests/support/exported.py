"""Random blocks as exporters write them, and of the sizes at which the rarer passes act."""

import numpy as np

from tests.support import growth, layers, sweeps
from tests.support.growth import activation, step
from tests.support.layers import _conv, _dense

_LOWEST = float(np.finfo(np.float32).min)


@step(3, 4)
def rms_norm(g, x):
    mean_square = g.b.mean(x**2.0, axes=(-1,), keepdim=True)
    return x / g.b.sqrt(mean_square + 0.01) * g.weight(x.shape[-1])


@step(4)
def group_norm(g, x):
    groups = g.choice(1, x.shape[1])
    normal = g.b.layer_norm(g.b.reshape(x, shape=(x.shape[0], groups, -1)), epsilon=0.01)
    return g.b.reshape(normal, shape=x.shape)


@step()
def gather_in_order(g, x):
    return g.b.gather(activation(g, x), np.arange(x.shape[-1]), axis=-1)


def _heads(g, x, heads, depth):
    return _dense(g, x, heads * depth).reshape(*x.shape[:2], heads, depth).transpose(0, 2, 1, 3)


def _seen(g, batch, tokens):
    """Causal, or padding of keys or queries, which may hide a row or a whole item."""
    lengths = g.numbers.integers(0, tokens + 1, (batch, 1))
    real = g.choice(np.arange(tokens) < lengths, np.arange(tokens) >= lengths)
    seen = g.choice(np.tri(tokens, dtype=bool), real[:, None, None], real[:, None, :, None])
    return seen if g.depth or g.chance(0.5) else g.input(f"seen{len(g.feeds)}", seen)


@step(3)
def masked_attention(g, x):
    batch, tokens, width = x.shape
    if tokens > 100:
        return
    heads, depth = g.choice((1, 4), (2, 8), (3, 5))
    query, key, value = (_heads(g, x, heads, depth) for _ in range(3))
    scores = g.b.matmul(query, key, transpose_y=True) * depth**-0.5
    mild = g.choice(-1e4, -1e9, -3.0)
    for _ in range(g.choice(1, 2, 2, 3)):
        seen, low = _seen(g, batch, tokens), g.choice(_LOWEST, _LOWEST, -np.inf)
        fill = np.float32(g.choice(low, mild))
        scores = g.choice(
            lambda s: g.b.where(seen, s, fill),  # noqa: B023
            lambda s: g.b.where(g.b.logical_not(seen), fill, s),  # noqa: B023
            lambda s: s + g.b.where(seen, np.float32(0), np.float32(low)),  # noqa: B023
        )(scores)
    shares = g.b.softmax(scores)
    if g.chance(0.5):
        shares = g.b.where(g.b.isnan(shares), np.float32(0), shares)
    y = _dense(g, (shares @ value).transpose(0, 2, 1, 3).reshape(batch, tokens, -1), width)
    g.ends.append(y)  # A row that is hidden whole may be NaN.


@step(3)
def wide_transformer(g, x):
    if x.shape[0] > 1 or x.shape[1] > 100:
        return None
    tokens = _dense(g, g.b.gather(x, np.arange(64) % x.shape[1], axis=1), 512)
    if g.chance(0.5):
        y = _dense(g, g.b.gelu(_dense(g, tokens, 1152)), 512)
    else:
        mixed = g.b.attention(*(_heads(g, tokens, 4, 64) for _ in range(3)), scale=0.1)
        y = _dense(g, mixed.transpose(0, 2, 1, 3).reshape(1, 64, -1), 512)
    return _dense(g, y + tokens, x.shape[2])


@step(3)
def across_channels(g, x):
    if x.shape[1] < 16:
        return None
    maps = (_dense(g, x, 3).transpose(0, 2, 1) for _ in range(2))
    query, key = (y / (g.b.sum(g.b.abs(y), axes=(2,), keepdim=True) + 1) for y in maps)
    return x @ _dense(g, g.b.matmul(query, key, transpose_y=True), x.shape[2]).transpose(0, 2, 1)


@step(4)
def detector_head(g, x):
    parts = [activation(g, _conv(g, x, width)) for width in (4, 9)]
    boxes, scores = g.b.split(g.b.concat(parts, axis=1), axis=1, sections=(4, 9))
    return g.b.concat(g.b.tanh(boxes), g.b.sigmoid(scores), axis=1)


@step(4)
def strided_shortcut(g, x):
    x = activation(g, x)
    main = _conv(g, x, 2 * x.shape[1], (3, 3), stride=2, padding=1)
    shortcut = _conv(g, x, main.shape[1], stride=2)
    return main * sweeps._gate(g, main) + shortcut


STEPS = [rms_norm, group_norm, gather_in_order, *[masked_attention] * 4, wide_transformer]
STEPS += [across_channels, detector_head, strided_shortcut, layers.to_tokens]
STEPS += [layers.attention, layers.dense, growth.activation]
