"""Random arithmetic that IEEE 754 defines to the last bit, ending in ops that show that bit.

Sums are only taken of small whole numbers, so their order cannot matter. Each graph then has one
right answer, however steep its last op.
"""

import numpy as np

from tests.support import growth
from tests.support.growth import step

_NUMBERS = (255.0, 255.0, 41.0, 127.5, 49.0, 3.0, 7.0, 0.1, 1 / 255, 2.0)
_EPSILONS = (1e-8, 1e-7, 1e-10, 1e-12, 1e-5)


def edge_values(g, shape):
    """Pixels, masks, probabilities or timestamps, with flat regions."""
    values, offset = g.choice(
        ([0, 0, 255, 255, 41, 82, 49, 128, 1], 0),
        ([0, 255], 0),
        ([0, 1, 1, 1], 0),
        ([0, 1, 1, 0.5, 0.25], 0),
        ([0, 128, 256, 1024, -512], 1_700_000_000),
        ([0, 1, 2, -1, -2], 500_000),
    )
    array = g.numbers.choice(np.float32(values), shape)
    for value in g.random.sample(values, 2):
        array[growth.patch(g.random, shape)] = value
    g.offset = offset
    return array + np.float32(offset)


def _bound(g, x):
    """The largest magnitude in `x` if all of it is whole numbers, and else infinity."""
    array = g.array_of(x)
    with np.errstate(invalid="ignore"):
        return np.abs(array).max() if (array == np.rint(array)).all() else np.inf


def _sums_exactly(g, x, terms):
    return _bound(g, x) * terms < 2**22


@step()
def arithmetic(g, x):
    c = g.choice(*_NUMBERS)
    vector = np.float32(g.random.choices(_NUMBERS, k=x.shape[-1]))
    return g.choice(
        lambda: x / c,
        lambda: x / c,
        lambda: x * c,
        lambda: x / vector,
        lambda: 1.0 - x,
        lambda: 1.0 - x / c,
        lambda: 1.0 - x + g.choice(*_EPSILONS),
        lambda: x / c * c,
        lambda: g.b.scale(x, scale=-1.0, bias=1.0) + g.choice(*_EPSILONS),
        lambda: x - 1.0,
        lambda: g.b.scale(x, scale=-1 / c, bias=1.0),
        lambda: (x - float(g.offset)) / g.choice(1e3, 10.0, 1e-3),
        lambda: x + x * g.b.max(x, axes=(-1,), keepdim=True) / c,
        lambda: x * g.b.clip(x + 3.0, min=0, max=6) / 6.0,
        lambda: g.b.op(g.choice("relu", "abs", "relu6"), x),
        lambda: g.b.where(g.array(*x.shape) > 0, x, g.partner(x)),
    )()


@step()
def reduce(g, x):
    axes = tuple(axis for axis in range(len(x.shape)) if g.chance(0.4)) or (-1,)
    sums = _sums_exactly(g, x, np.prod([x.shape[axis] for axis in axes]))
    return g.b.op(
        g.choice("max", "min", *("sum", "mean") * 2 * int(sums)), x, axes=axes, keepdim=True
    )


@step(4)
def pool(g, x):
    side, mode = g.choice(2, 3, 3, 7), "avg" if _sums_exactly(g, x, 400) else "max"
    if g.chance(0.2) and min(x.shape[2:]) >= 3:
        return g.b.adaptive_pool2d(x, size=(3, 2), mode=mode)
    options = {"padding": side // 2, "stride": g.choice(1, 1, 2), "count_padding": g.chance(0.5)}
    return g.b.pool2d(x, kernel=side, mode=mode, **options)


def _counts(g, *shape):
    """Weights that count, subtract or select."""
    kind = g.choice([1], [1], [1, -1], [0, 0, 0, 1], [-1, 0, 1, 2])
    return g.numbers.choice(np.float32(kind), shape)


def _scaled(g, x):
    """A quotient that is still whole, so that a fold into the next layer would show."""
    c = g.choice(41.0, 255.0, 49.0)
    return x * c / c if g.chance(0.4) and _sums_exactly(g, x, c) else x


def _with_bias(g, y):
    return y + g.choice(*_EPSILONS, 0.5, -9.0) if g.chance(0.3) else y


@step(4)
def count(g, x):
    depth, side = x.shape[1], g.choice(1, 3, 3)
    if not _sums_exactly(g, x, 2 * depth * side * side):
        return None
    groups = g.choice(1, 1, 1, depth)
    filters = depth if groups > 1 else g.choice(1, 3, 16, 20)
    weight = _counts(g, filters, depth // groups, side, side)
    bias = [np.full(filters, g.choice(*_EPSILONS), np.float32)] if g.chance(0.2) else []
    return _with_bias(g, g.b.conv2d(_scaled(g, x), weight, *bias, padding=side // 2, groups=groups))


@step()
def add_up(g, x):
    if not _sums_exactly(g, x, 2 * x.shape[-1]):
        return None
    return _with_bias(g, _scaled(g, x) @ _counts(g, x.shape[-1], g.choice(1, 2, 8, 20)))


@step(2, 3, 4)
def difference(g, x):
    """Exact however large the numbers are, since each result has only two terms."""
    width = x.shape[-1]
    if width < 2 or not np.isfinite(g.array_of(x)).all():
        return None
    return x @ np.float32(np.eye(width) - np.roll(np.eye(width), 1, 0)) / g.choice(1e3, 41.0)


@step()
def quantized(g, x):
    def bytes_and_back(y, step):
        parameters = g.b.weight(np.float32(step)), g.b.weight(np.uint8(g.choice(0, 3, 128)))
        return g.b.dequantize(g.b.quantize(y, *parameters), *parameters)

    if len(x.shape) > 1 and g.chance(0.5):
        weight = np.int8(_counts(g, x.shape[-1], 8)), np.float32(0.5), np.int8(0)
        x = bytes_and_back(x, 2) @ g.b.dequantize(*map(g.b.weight, weight))
    return bytes_and_back(g.b.relu(x), g.choice(82, 6, 98, 0.1, 2))


@step()
def halves(g, x):
    if not _sums_exactly(g, x, 2**12 * x.shape[-1]):
        return None
    weight = np.float16(_counts(g, x.shape[-1], 5))
    return g.b.cast(g.b.relu(g.b.cast(x, dtype="float16") @ weight), dtype="float32")


@step()
def steep(g, x):
    """It is returned, and read by nothing else, since its own last digit is not defined."""
    array = g.array_of(x)
    met = float(g.numbers.choice(array.ravel()))
    y = g.choice(
        lambda: g.b.op(g.choice("floor", "floor", "ceil", "round", "sign"), x),
        lambda: g.b.op(g.choice("sqrt", "log", "reciprocal", "acos"), x),
        lambda: g.b.sqrt(met - x),
        lambda: g.b.where(g.b.equal(x, met), x, 7.0),
        lambda: g.b.cast(g.b.op(g.choice("less_than", "greater_equal"), x, met), dtype="float32"),
        lambda: x ** g.choice(2.2, 0.5),
        lambda: g.partner(x) / x,
        lambda: g.b.tanh((x - met) * 1e9),
    )()
    g.ends.append(y)


@step(2, 4)
def standardise(g, x):
    """The input, before a trained layer, so it too can only be returned."""
    x = g.tensors[0]
    if len(x.shape) not in (2, 4) or not g.offset:
        return
    channels = x.shape[1]
    ones, spread = np.ones(channels, np.float32), g.offset / 3e5
    y = g.choice(
        lambda: (x - float(g.offset)) / spread,
        lambda: g.b.batch_norm(x, ones, ones / 3, ones * g.offset, ones * spread**2),
    )()
    weight = g.weight(5, channels, *[1] * (len(x.shape) - 2), spread=channels**-0.5)
    if len(x.shape) == 4:
        g.ends.append(g.b.conv2d(y, weight, g.weight(5)))
    else:
        g.ends.append(g.b.matmul(y, weight, transpose_y=True) + g.weight(5))


STEPS = [*[arithmetic] * 6, *[steep] * 4, reduce, reduce, pool, pool, count, count, count, add_up]
STEPS += [difference, quantized, halves, standardise, growth.transpose, growth.cut, growth.concat]
