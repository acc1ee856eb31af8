"""The graphs that `kernel_cases` sizes. Each writes into the builder `b`, and gives its result."""

import math

import numpy as np

from tests.support.checks import random_array


def weights(*shape, fan_in=None):
    return random_array(*shape) / math.sqrt(fan_in or math.prod(shape[1:]))


def tail(b, y, fused):
    """What a kernel may be given to do before it stores its result."""
    if fused == "residual":
        return b.relu(y + b.input("skip", y.shape))
    if fused == "gate":
        return b.tanh(b.input("gate", (*y.shape[:2], 1, 1)) - y)
    return b.hardswish(y) if fused else y


def conv(shape, filters, taps, *, b, groups=1, fused=None, room=0, **attrs):
    taps = (taps, taps) if isinstance(taps, int) else taps
    if room:  # Winograd's scratch is held to an eighth of the largest value.
        b.input("room", (2 * room,))
    kernel = weights(filters, shape[1] // groups, *taps)
    y = b.conv2d(b.input("x", shape), kernel, random_array(filters), groups=groups, **attrs)
    return tail(b, y, fused)


def given_weight(shape, filters, taps, *, b, groups=1, **attrs):
    kernel = b.tanh(b.input("w", (filters, shape[1] // groups, *taps))) * 0.2
    y = b.conv2d(b.input("x", shape), kernel, random_array(filters), groups=groups, **attrs)
    return b.hardswish(y)


def conv_transpose(shape, filters, taps, *, b, groups=1, fused=None, **attrs):
    taps = (taps, taps) if isinstance(taps, int) else taps
    kernel, x = weights(shape[1], filters // groups, *taps), b.input("x", shape)
    y = b.conv2d_transpose(x, kernel, random_array(filters), groups=groups, **attrs)
    return tail(b, y, fused)


def source(b, shape, layout):
    """`last` is channels last. `ring` is too, and is made by a step that can share a loop."""
    if layout is None:
        return b.input("x", shape)
    rank = len(shape)
    x = b.input("x", (shape[0], *shape[2:], shape[1]))
    x = b.tanh(x) if layout == "ring" else x
    return b.transpose(x, perm=(0, rank - 1, *range(1, rank - 1)))


def unary(op, shape, *, b, fused=None, layout=None, **attrs):
    return tail(b, b.op(op, source(b, shape, layout), **attrs), fused)


def signal(op, channels, filters, taps, *, b, groups=1, **attrs):
    """One column, between convolutions: in bands, it reads one ring and writes another."""
    x = b.tanh(b.conv2d(b.input("x", (2, 4, 61, 1)), weights(channels, 4, 1, 1)))
    if not taps:
        y = b.op(op, x)
    elif op == "pool2d":
        y = b.pool2d(x, kernel=(taps, 1), **attrs)
    else:
        shape = (filters, channels // groups) if op == "conv2d" else (channels, filters // groups)
        y = b.op(op, x, weights(*shape, taps, 1), random_array(filters), groups=groups, **attrs)
    y = b.tanh(y + x) if y.shape == x.shape else y
    return b.conv2d(y, weights(5, filters, 3, 1))


def volume(op, shape, filters, taps, *, b, groups=1, fused=None, **attrs):
    sizes = (filters, shape[1] // groups) if op == "conv_nd" else (shape[1], filters // groups)
    attrs = {"stride": (1, 1, 1), "dilation": (1, 1, 1), **attrs}
    y = b.op(op, source(b, shape, "ring"), weights(*sizes, *taps), groups=groups, **attrs)
    return tail(b, y + random_array(filters, 1, 1, 1), fused)


def norm(op, shape, layout, *, b):
    """Over the channels."""
    x = b.transpose(source(b, shape, layout), perm=(0, 2, 3, 1))
    affine = [random_array(shape[1], seed=seed) for seed in range(1 + (op == "layer_norm"))]
    return b.op(op, x, *affine)


def best(shape, count, axis, largest, *, b):
    """Rounding makes ties."""
    values, places = b.topk(b.round(b.input("x", shape) * 9), k=count, axis=axis, largest=largest)
    return values * 0.01 + b.cast(places, dtype="float32")


def warp(shape, *, b, **attrs):
    return b.grid_sample(b.input("x", shape), b.input("grid", (shape[0], 11, 13, 2)) * 0.7, **attrs)


def boxes(shape, *, b, **attrs):
    """Some reach outside the image, and some have their corners swapped."""
    corners = b.input("corners", (9, 4)) * 8.0 + np.float32([2, 2, 18, 18])
    return b.roi_align(b.input("x", shape), corners, np.arange(9) % shape[0], **attrs)


def binary(op, left, right, *, b, **attrs):
    return b.op(op, b.input("x", left), b.input("z", right), **attrs)


def choice(shape, mask, *, b):
    x, gate = b.input("x", shape), b.input("gate", mask)
    inside = b.logical_and(gate > -0.5, b.logical_not(gate > 1.0))
    return b.tanh(b.where(inside, x, b.input("z", shape[-1:]))) + b.where(x > 0, 2.0, x)


def through_bytes(shape, *, b):
    levels = b.cast(b.clip(b.input("x", shape) * 64.0 + 128.0, min=0, max=255), dtype="uint8")
    return b.sin(b.cast(levels, dtype="float32") * b.input("z", shape[-1:]))


def whole_numbers(b, name, shape, below, dtype="int64"):
    """From `-below` to `below - 1`."""
    return b.cast(b.floor(b.tanh(b.input(name, shape)) * (below - 0.01)), dtype=dtype)


def integers(shape, other, dtype, *, b):
    x, z = whole_numbers(b, "x", shape, 100, dtype), whole_numbers(b, "z", other, 5, dtype)
    y = b.where(x > z, b.remainder(x * 3, z), b.clip(b.divide(x, z) - z, min=-9))
    return b.cast(y, dtype="float32")


def through_halves(shape, *, b):
    """The second cast rounds what the first makes denormal."""
    x = b.input("x", shape)
    small, large = (b.cast(x * factor, dtype="float16") for factor in (2.0**-15, 64.0))
    return b.cast(small, dtype="float32") * 2.0**15 + b.cast(b.abs(large), dtype="float32")


def entries(shape, listed, depth, *, b, batch_dims=0):
    indices = whole_numbers(b, "i", (*listed, depth), min(shape[batch_dims:][:depth]))
    return b.tanh(b.gather_nd(b.tanh(b.input("x", shape)), indices, batch_dims=batch_dims))


def scatter(shape, listed, depth, *, b, **attrs):
    """Some entries are named twice."""
    indices = whole_numbers(b, "i", (*listed, depth), min(shape[:depth]))
    updates = b.input("z", (*listed, *shape[depth:]))
    return b.tanh(b.scatter_nd(b.tanh(b.input("x", shape)), indices, updates, **attrs))


def put(shape, listed, given, axis, *, b, layout=None, **attrs):
    indices = b.expand(whole_numbers(b, "i", given, shape[axis], "int32"), shape=listed)
    x, updates = source(b, shape, layout), b.input("z", listed)
    return b.put_along_axis(x, indices, updates, axis=axis, **attrs)


def assignment(shape, given, *, b, layout=None, **attrs):
    return b.tanh(b.set_value(source(b, shape, layout), b.input("z", given), **attrs))


def scores(queries, keys, *, b):
    """Both sides are made by steps that can share a loop with the product."""
    x, z = b.tanh(b.input("x", queries)), b.tanh(b.input("z", keys))
    y = b.matmul(x, z, transpose_y=True)
    return b.tanh(y * 0.2 + b.input("mask", y.shape[-2:]))


def woven(shape, dtype, *, b):
    """Pixels to planes, a flip, every other element, and planes to pixels again."""
    pixels = whole_numbers(b, "x", shape, 50, dtype)
    planes = [b.abs(pixels[..., index : index + 1]) for index in range(shape[-1])]
    turned = b.transpose(b.concat(planes[::-1], axis=-1), perm=(0, 3, 1, 2))
    mixed = b.concat([turned[..., ::-1], turned[..., 1::2]], axis=-1).reshape(-1, 1)
    return b.concat([mixed, mixed + 1, mixed[::-1]], axis=-1)


def colours(shape, *, b):
    x = b.tanh(b.input("x", shape))
    return (x - random_array(shape[-1])) * b.input("z", shape) * random_array(shape[-1], seed=1)


def linear(shape, filters, *, b, fused=None):
    y = b.matmul(b.input("x", shape), weights(shape[-1], filters, fan_in=shape[-1]))
    return tail(b, y + random_array(filters), fused)


def points(shape, filters, *, b):
    """In bands, it reads one ring and writes another."""
    y = b.tanh(b.input("x", shape)) @ weights(shape[-1], filters) + random_array(filters)
    return b.cumsum(b.gelu(y))


def layer_norm(shape, axis, operands, *, b):
    affine = [random_array(*shape[axis:], seed=seed) for seed in range(operands)]
    return b.layer_norm(b.input("x", shape), *affine, axis=axis)


def attention(heads, queries, keys, depth, width, mask, *, b, biased=False, group=1):
    shared = heads // group
    sizes = {"q": (heads, queries, depth), "k": (shared, keys, depth), "v": (shared, keys, width)}
    operands = [b.input(name, (2, *size)) for name, size in sizes.items()]
    if mask:
        operands.append(b.input("mask", mask))
    if biased:
        operands.append(b.input("bias", (heads, queries + keys - 1)))
    return b.attention(*operands, scale=depth**-0.5)


def rotary(shape, table, *, b):
    return b.rotary(b.tanh(b.input("x", shape)), b.cos(b.input("angles", table)), weights(*table))


def recurrent(op, steps, items, width, *, b, **attrs):
    gates = {"lstm": 4, "gru": 3, "simple_rnn": 1}[op]
    x, matrix = b.input("x", (steps, items, gates * width)), weights(gates * width, width)
    states = [b.input(name, (items, width)) for name in ("hidden", "cell")[: 1 + (op == "lstm")]]
    extra = {"lstm": [np.zeros(3 * width, np.float32)], "gru": [random_array(3 * width)]}
    every, *last = b.op(op, x, matrix, *extra.get(op, []), *states, **attrs)
    return every + last[0] * last[-1]
