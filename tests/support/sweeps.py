"""Random blocks in which something waits for a later sweep."""

import numpy as np

from tests.support import layers
from tests.support.growth import activation, step
from tests.support.layers import _conv, _dense


def _gate(g, x):
    return g.b.sigmoid(_conv(g, g.b.adaptive_pool2d(x), x.shape[1]))


@step(4)
def gated_bottleneck(g, x):
    stride, wide = g.choice(1, 1, 2), g.choice(x.shape[1], x.shape[1], 24)
    narrow = _conv(g, activation(g, _conv(g, x, 5)), 4, (3, 3), stride=stride, padding=1)
    y = _conv(g, g.keep(activation(g, narrow)) if g.chance(0.2) else narrow, wide)
    shortcut = x if y.shape == x.shape else _conv(g, x, wide, stride=stride)
    return g.b.tanh(y * _gate(g, y) + shortcut)


@step(4)
def modulation(g, x):
    query, context, level = g.b.split(_conv(g, g.b.tanh(x), 17), sections=(8, 8, 1), axis=1)
    context = g.b.tanh(_conv(g, context, 8, (3, 3), groups=8, padding=1))
    return _conv(g, query * (context + g.b.adaptive_pool2d(context) * level), x.shape[1]) + x


def _unit(g, x, axis):
    return x / g.b.sqrt(g.b.sum(x * x, axes=(axis,), keepdim=True) + 0.1)


@step(3)
def global_query(g, x):
    query, key = (_unit(g, _dense(g, x, 8), 2) for _ in range(2))
    total = g.b.mean(_unit(g, _dense(g, query, 1), 1) * query, axes=(1,), keepdim=True)
    return _dense(g, key * total + query, x.shape[2]) + x


@step(3)
def spatial_gate(g, x):
    if x.shape[1] > 200:
        return None
    kept, mixed = g.b.split(g.b.tanh(_dense(g, x, 2 * g.choice(5, 16))), parts=2, axis=2)
    mixed = layers.layer_norm(g, mixed) if g.chance(0.7) else mixed
    mixed = _dense(g, mixed.transpose(0, 2, 1), x.shape[1]).transpose(0, 2, 1)
    return _dense(g, kept * mixed, x.shape[2]) + x


def _attended(g, query, key, value, bias=None):
    scores = g.b.matmul(query, key, transpose_y=True) * query.shape[-1] ** -0.5
    return g.b.softmax(scores if bias is None else scores + bias) @ value


@step(3)
def interleaved_heads(g, x):
    """Two layers share a bias that is made from the input."""
    batch, tokens, width = x.shape
    if tokens > 100:
        return None
    heads, depth = g.choice((2, 32), (4, 32), (3, 4))
    bias = g.weight(heads, 1, 1) * g.b.tanh(x[:, None, :, :1]) + g.weight(tokens, tokens)
    for _ in range(g.choice(1, 2)):
        fused = _dense(g, g.b.tanh(x), 3 * heads * depth).reshape(batch, tokens, heads, -1)
        parts = (own.transpose(0, 2, 1, 3) for own in g.b.split(fused, parts=3, axis=3))
        mixed = _attended(g, *parts, bias).transpose(0, 2, 1, 3).reshape(batch, tokens, -1)
        x = _dense(g, g.b.hardswish(mixed) if g.chance(0.3) else mixed, width) + x
    return x


@step(3)
def windows_on_five_axes(g, x):
    batch, tokens, width = x.shape
    count = next(own for own in (4, 3, 2, 1) if tokens % own == 0)
    if tokens // count > 100:
        return None
    heads, depth = g.choice((1, 8), (2, 32), (3, 5))
    sides, perm, back = g.choice(
        ((count, tokens // count), (0, 1, 3, 2, 4), (0, 1, 3, 2, 4)),
        ((tokens // count, count), (0, 3, 2, 1, 4), (0, 3, 2, 1, 4)),
    )
    parts = g.b.split(_dense(g, x, 3 * heads * depth), parts=3, axis=2)
    operands = [own.reshape(batch, *sides, heads, depth).transpose(*perm) for own in parts]
    shape = (*operands[0].shape[:4], tokens // count)
    bias = g.choice(None, g.weight(*(own if g.chance(0.5) else 1 for own in shape)))
    mixed = _attended(g, *operands, bias).transpose(*back).reshape(batch, tokens, -1)
    return _dense(g, mixed, width) + x


@step(3)
def talking_heads(g, x):
    batch, tokens, width = x.shape
    if tokens > 100:
        return None
    fused = _dense(g, x, 48).reshape(batch, tokens, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    scores = g.b.matmul(fused[0] * 0.3, fused[1], transpose_y=True)
    scores = _dense(g, scores.transpose(0, 2, 3, 1), 2).transpose(0, 3, 1, 2)
    mixed = (g.b.softmax(scores) @ fused[2]).transpose(0, 2, 1, 3).reshape(batch, tokens, 16)
    return _dense(g, mixed, width) + x


@step(3)
def linear_attention(g, x):
    (batch, tokens, width), heads = x.shape, g.choice(2, 3, 4)
    parts = g.b.split(_dense(g, x, 9 * heads), parts=3, axis=2)
    query, key, value = (y.reshape(batch, tokens, heads, 3).transpose(0, 2, 1, 3) for y in parts)
    mixed = query @ (g.b.softmax(key, axis=2).transpose(0, 1, 3, 2) @ value)
    mixed = mixed + value if g.chance(0.5) else mixed
    return _dense(g, mixed.transpose(0, 2, 1, 3).reshape(batch, tokens, -1), width) + x


@step(3)
def unfolded(g, x):
    batch, tokens, _ = x.shape
    line = g.b.pad(_dense(g, x, 6).transpose(0, 2, 1), pads=(0, 0, 1, 0, 0, 1))
    windows = g.b.gather(line, np.add.outer(np.arange(3), np.arange(tokens)), axis=2)
    return _dense(g, windows.reshape(batch, 18, tokens).transpose(0, 2, 1), 8)


@step(3)
def token_batch_norm(g, x):
    y = _dense(g, x, 7)
    rows = g.b.batch_norm(y.reshape(-1, 7), *(1 + np.abs(g.array(7)) for _ in range(4)))
    return g.b.tanh(rows.reshape(*y.shape))


@step(3, 4)
def repeated(g, x):
    axis = g.random.randrange(len(x.shape))
    repeats = tuple(size if own == axis else 1 for own, size in enumerate(x.shape))
    return x - g.b.tile(g.b.mean(g.b.tanh(x), axes=(axis,), keepdim=True), repeats=repeats)


@step(3, 4)
def assigned(g, x):
    cuts = [
        slice(g.choice(0, 0, size // 2), size, g.choice(1, 1, 1, 2))
        for size in x.shape[: g.random.randint(1, len(x.shape))]
    ]
    grid = np.stack(np.mgrid[tuple(cuts)], axis=-1)
    return g.b.scatter_nd(x, grid, g.b.tanh(x[tuple(cuts)]))


STEPS = [*[gated_bottleneck] * 3, modulation, layers.pyramid, layers.to_tokens, layers.to_tokens]
STEPS += [global_query, spatial_gate, interleaved_heads, windows_on_five_axes, talking_heads]
STEPS += [linear_attention, unfolded, token_batch_norm, repeated, assigned]
