"""Random scatters, index arithmetic and narrow layouts. Each is continuous in its input."""

import numpy as np

from tests.support import growth, layers
from tests.support.growth import step


def _part(x, axis, cut):
    return x[(slice(None),) * axis + (cut,)]


def _entries(g, sizes, *listed):
    return np.stack([g.numbers.integers(-size, size, listed) for size in sizes], axis=-1)


@step(1, 2, 3, 4)
def scatter(g, x):
    """The updates come from a tensor of the same shape, which may be `x` itself."""
    other, axis = g.partner(x), g.random.randrange(len(x.shape))
    sizes, listed = x.shape[: axis + 1], g.choice((3,), (2, 2))
    size, reduce = x.shape[axis], g.choice(None, None, "add", "max")
    count = g.random.randint(1, size)
    bounds = {"starts": (size - count,), "ends": (size,), "axes": (axis,)}
    return g.choice(
        lambda: g.b.scatter_nd(
            x,
            _entries(g, sizes, *listed),
            g.b.gather_nd(other, _entries(g, sizes, *listed)),
            reduce=reduce,
        ),
        lambda: g.b.put_along_axis(
            x, g.numbers.integers(size, size=x.shape), other, axis=axis, reduce=reduce
        ),
        lambda: g.b.set_value(x, _part(other, axis, slice(count)), **bounds),
    )()


@step(2, 3, 4)
def gather_entries(g, x):
    shared = g.random.randrange(len(x.shape))
    indices = _entries(g, x.shape[shared : shared + 1], *x.shape[:shared], g.choice(1, 5, 19))
    return g.b.gather_nd(x, indices, batch_dims=shared)


@step()
def other_numbers(g, x):
    """What jumps where `x` is 0 is then multiplied by it."""
    dtype = g.choice("int64", "int32", "int16", "float64")
    given = g.numbers.integers(1, 9, [g.choice(1, size) for size in x.shape]).astype(dtype)
    whole = g.b.cast(x > 0, dtype=dtype) * 7 - given
    whole = g.b.op(g.choice("divide", "maximum", "add"), whole, given)
    return g.b.cast(g.b.clip(whole, min=-2, max=2), dtype="float32") * x


@step(2, 3, 4)
def few_queries(g, x):
    queries = _part(x, len(x.shape) - 2, slice(g.choice(1, 2, 5)))
    return g.b.tanh(g.b.matmul(queries, g.partner(x), transpose_y=True) / x.shape[-1])


@step(2, 3)
def pairs(g, x):
    points = x[..., : g.choice(2, 3)]
    gaps = g.b.abs(g.b.unsqueeze(points, axes=(-2,)) - g.b.unsqueeze(points, axes=(-3,)))
    return g.b.max(gaps, axes=(-1,)) if g.chance(0.5) else gaps


@step(1, 2, 3, 4)
def stack(g, x):
    parts = [g.b.unsqueeze(own, axes=(-1,)) for own in (x, g.partner(x), x)[: g.choice(2, 3)]]
    y = g.b.concat(parts, axis=-1) * g.weight(len(parts))
    return g.b.reshape(y, shape=(*x.shape[:-1], -1))


STEPS = [scatter, scatter, scatter, gather_entries, other_numbers, few_queries, pairs, stack]
STEPS += [growth.activation, growth.join, growth.concat, growth.cut, growth.strided, growth.mirror]
STEPS += [growth.transpose, growth.reshape, growth.expand, growth.reduce, layers.conv, layers.dense]
