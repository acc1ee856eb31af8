"""Random uses of the rarer ops that have kernels. Each is continuous, so one tolerance suits."""

import numpy as np

from tests.support import layers, windows
from tests.support.growth import activation, concat, cut, join, step, strided
from tests.support.narrow import narrow_weight


@step(2, 3, 4)
def along_an_axis(g, x):
    axis = g.choice(1, -1, g.random.randrange(len(x.shape)))
    return g.choice(
        lambda: g.b.log_softmax(x, axis=axis) * 0.2,
        lambda: g.b.softmax(x, axis=axis),
        lambda: g.b.cumsum(x, axis=axis, reverse=g.chance(0.3)) / x.shape[axis],
        lambda: g.b.topk(x, k=min(2, x.shape[axis]), axis=axis)[0],
        lambda: g.b.min(x, axes=(axis,), keepdim=True),
        lambda: g.b.mean(x, axes=(axis,), keepdim=True),
        lambda: g.b.rms_norm(x, g.weight(x.shape[-1]), epsilon=0.01),
        lambda: g.b.take_along_axis(x, g.numbers.integers(x.shape[axis], size=x.shape), axis=axis),
    )()


@step()
def choose(g, x):
    return g.choice(
        lambda: g.b.where(x > 0, x, x * 0.1),
        lambda: g.b.cast(x > 0, dtype="float32") * x,
        lambda: g.b.cos(x),
        lambda: g.b.tile(x, repeats=[g.choice(1, 1, 2) for _ in x.shape]),
    )()


@step(4)
def filter_image(g, x):
    size = g.random.randint(1, 20), g.random.randint(1, 40)
    return g.choice(
        lambda: g.b.adaptive_pool2d(x, size=(min(3, x.shape[2]), min(5, x.shape[3]))),
        lambda: g.b.interpolate(x, size=size, mode="linear", coordinates="half_pixel"),
        lambda: g.b.pool2d(x, kernel=7, stride=1, padding=3, mode=g.choice("max", "avg")),
        lambda: g.b.pad(x, pads=(0, 0, 2, 1, 0, 0, 1, 0), mode=g.choice("edge", "wrap")),
        lambda: g.b.lrn(x, size=3, alpha=0.5),
        lambda: g.b.grid_sample(x, np.tanh(g.array(x.shape[0], *size, 2))),
    )()


@step(4)
def signal(g, x):
    """The image as one long column, as a 1-D network has it."""
    y = g.b.reshape(x, shape=(*x.shape[:2], -1, 1))
    taps, gap, groups = g.choice(3, 4, 7), g.choice(1, 3), g.choice(1, x.shape[1])
    filters = g.choice(1, 3, 20) if groups == 1 else groups
    weight = g.weight(filters, x.shape[1] // groups, taps, 1, spread=(taps * x.shape[1]) ** -0.5)
    padding = ((taps - 1) * gap, 0, 0, 0)
    return g.b.conv2d(y, weight, groups=groups, padding=padding, dilation=(gap, 1))


@step(4)
def volume(g, x):
    y, channels = g.b.expand(g.b.unsqueeze(x, axes=(3,)), shape=(-1, -1, -1, 2, -1)), x.shape[1]
    geometry = {"stride": (g.choice(1, 2), 1, 1), "padding": (1,) * 6, "dilation": (1, 1, 1)}
    weight = g.weight(5, channels, 3, 3, 3, spread=(27 * channels) ** -0.5)
    y = g.b.pool_nd(g.b.conv_nd(y, weight, **geometry), kernel=(2, 2, 2), **geometry)
    return g.b.sum(y, axes=(3,))


@step(2, 3, 4)
def narrow_layer(g, x):
    """Its products are of floats, so the reference needs no rounding."""
    format, filters = g.choice("float16", "bfloat16", "int8", "uint4"), g.choice(5, 16, 40)
    is_image, seed = len(x.shape) == 4 and g.chance(0.7), g.random.randrange(100)
    shape = (filters, x.shape[1], 3, 3) if is_image else (x.shape[-1], filters)
    weight = g.b.weight(narrow_weight(shape, format, int(is_image), g.choice(None, 16), seed))
    return g.b.conv2d(x, weight, padding=1) if is_image else x @ weight


STEPS = [along_an_axis, along_an_axis, choose, filter_image, filter_image, signal, signal, volume]
STEPS += [windows.crop, windows.crop, windows.token_layer, windows.roll, layers.conv, layers.pool]
STEPS += [layers.pointwise, layers.transposed, activation, join, concat, cut, strided]
STEPS += [narrow_layer, narrow_layer]
