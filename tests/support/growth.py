"""A graph being grown at random, and the steps that suit tensors of any rank."""

import math
import random
from contextlib import contextmanager

import numpy as np

import nbpasses as nbp
from nbpasses.ops import evaluate

ACTIVATIONS = [
    *["relu", "relu6", "tanh", "sigmoid", "abs", "leaky_relu"],
    *["hardswish", "hardsigmoid", "silu", "gelu", "erf"],
]


def patch(chooser, shape):
    """The index of a random box, which often spans the channels."""
    cuts = []
    for axis, size in enumerate(shape):
        start = chooser.randrange(size)
        spans = axis == 1 and len(shape) == 4 and chooser.random() < 0.7
        cuts.append(slice(None) if spans else slice(start, start + chooser.randint(1, size)))
    return tuple(cuts)


class Growth:
    """Steps keep magnitudes near 1, so that one tolerance suits every graph."""

    def __init__(self, seed, steps):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.b = nbp.GraphBuilder(f"random_{seed}")
        self.steps = steps
        self.tensors = []
        #: Results that are returned, and that no step reads.
        self.ends = []
        self.feeds = {}
        self.depth = 0
        self.largest = 40_000
        self._weights = {}
        self._arrays = {}

    def choice(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def array(self, *shape, spread=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * spread, np.float32)

    def input(self, name, array):
        self.feeds[name] = array
        return self.b.input(name, array.shape, array.dtype)

    def weight(self, *shape, spread=1.0):
        """Often one that an earlier op already reads."""
        if self.depth:
            return self.b.weight(self.array(*shape, spread=spread))
        if (shape, spread) not in self._weights or self.chance(0.5):
            self._weights[shape, spread] = self.b.weight(self.array(*shape, spread=spread))
        return self._weights[shape, spread]

    def array_of(self, tensor):
        """What the tensor will hold."""

        def computed(value):
            node = value.producer
            if node is None:
                return value.weight.array() if value.weight else self.feeds[value.name]
            if value not in self._arrays:
                results = evaluate(node, [computed(own) for own in node.inputs])
                self._arrays.update(zip(node.outputs, results, strict=True))
            return self._arrays[value]

        return computed(tensor.value)

    def pick(self, fits=lambda tensor: True):
        """Mostly the latest that fits, so that chains form; else any, so that they branch."""
        fitting = [tensor for tensor in self.tensors if fits(tensor)]
        if not fitting:
            return None
        return fitting[-1] if self.chance(0.7) else self.random.choice(fitting)

    def partner(self, x):
        """Another tensor of the same shape, or `x` itself."""
        fitting = [t for t in self.tensors if t.shape == x.shape and t is not x]
        return self.random.choice(fitting or [x])

    def keep(self, tensor):
        """Offer a step's inner value to later steps, and to the outputs."""
        self.tensors.append(tensor)
        return tensor

    def grow(self, count):
        for _ in range(count):
            step = self.random.choice(self.steps)
            x = self.pick(lambda tensor, step=step: len(tensor.shape) in step.ranks)
            made = None if x is None else step(self, x)
            if made is not None and 0 < math.prod(made.shape) <= self.largest:
                self.tensors.append(made)

    @contextmanager
    def region(self):
        outer, self.tensors = self.tensors, list(self.tensors)
        self.depth += 1
        yield
        self.tensors = outer
        self.depth -= 1


def step(*ranks):
    def mark(function):
        function.ranks = ranks or range(1, 6)
        return function

    return mark


@step()
def activation(g, x):
    return g.b.op(g.choice(*ACTIVATIONS), x)


@step()
def arithmetic(g, x):
    c = g.choice(0.5, -1.5, 2.0, 1.0, 0.25)
    return g.choice(
        lambda: x * c,
        lambda: c + x,
        lambda: x / c,
        lambda: c - x,
        lambda: x - 0.0,
        lambda: g.b.scale(x, scale=c, bias=0.3),
        lambda: g.b.clip(x, min=-1.0, max=0.5),
        lambda: g.b.tanh(x) ** g.choice(2.0, 3.0),
        lambda: (g.b.abs(x) + 1) ** g.choice(0.5, -1.0),
        lambda: g.b.assign(x),
        lambda: g.b.where(g.array(*x.shape) > 0, x, g.partner(x)),
        lambda: g.b.sin(x),
    )()


def _combine(g, x, y):
    op = g.choice("add", "add", "add", "subtract", "multiply", "maximum", "minimum", "divide")
    if op == "divide":
        return x / (g.b.abs(y) + 1)
    if op == "multiply" and g.chance(0.8):
        y = g.keep(g.b.sigmoid(y))
    return g.b.op(op, *g.choice((x, y), (y, x)))


@step()
def join(g, x):
    return _combine(g, x, g.partner(x))


@step()
def broadcast(g, x):
    """The smaller operand is computed, so a careless pass could write over it."""
    axes = tuple(axis for axis in range(len(x.shape)) if g.chance(0.5)) or (0,)
    small = g.b.tanh(g.b.op(g.choice("mean", "max"), g.partner(x), axes=axes, keepdim=True))
    if g.chance(0.25):
        small = g.b.expand(small, shape=x.shape)
    return _combine(g, x, small)


@step()
def constant_operand(g, x):
    shape = [dim if g.chance(0.4) else 1 for dim in x.shape][g.choice(0, 0, 1) :]
    weight = g.weight(*shape)
    if g.chance(0.3):
        weight = g.b.tanh(g.b.reshape(weight, shape=tuple(shape)))
    if g.chance(0.1):
        weight = g.b.full(shape=x.shape, value=0.5)
    return _combine(g, x, weight)


@step()
def gate(g, x):
    return x * g.keep(g.b.sigmoid(x))


@step()
def repeat_an_op(g, x):
    op = g.choice(*ACTIVATIONS)
    return g.keep(g.b.op(op, x)) + g.b.op(op, x)


@step()
def reshape(g, x):
    if g.chance(0.3):
        return g.b.reshape(
            x, shape=g.b.shape(g.pick(lambda t: math.prod(t.shape) == math.prod(x.shape)))
        )
    dims = list(x.shape)
    g.random.shuffle(dims)
    merged = [dims[0] * dims[1], *dims[2:]] if len(dims) > 1 else dims
    return g.b.reshape(x, shape=tuple(g.choice(dims, merged, [1, *merged])))


@step(2, 3, 4)
def transpose(g, x):
    perm = list(range(len(x.shape)))
    g.random.shuffle(perm)
    return g.b.transpose(x, perm=tuple(perm))


@step()
def detour(g, x):
    """An activation on a view, read beside the view's base."""
    flat = g.keep(g.b.reshape(x, shape=(-1,)))
    return g.b.reshape(activation(g, flat), shape=x.shape) + g.choice(x, g.partner(x))


@step(2, 3, 4)
def mirror(g, x):
    """Two views of one buffer meet in one op."""
    y = g.b.tanh(x)
    return y + strided(g, y)


@step(1, 2, 3)
def expand(g, x):
    return activation(g, g.b.expand(g.b.tanh(x), shape=(g.choice(2, 3), *x.shape)))


@step()
def cut(g, x):
    axis = g.random.randrange(len(x.shape))
    start = g.random.randrange(x.shape[axis])
    end = g.random.randint(start + 1, x.shape[axis])
    return g.b.slice(x, starts=(start,), ends=(end,), axes=(axis,), steps=(g.choice(1, 1, 2),))


@step()
def split(g, x):
    axis = 1 if len(x.shape) == 4 and g.chance(0.7) else g.random.randrange(len(x.shape))
    if x.shape[axis] < 2:
        return None
    first = g.choice(x.shape[axis] // 2, g.random.randint(1, x.shape[axis] - 1))
    left, right = map(g.keep, g.b.split(x, axis=axis, sections=(first, -1)))
    return g.b.concat(activation(g, right), left, axis=axis) if g.chance(0.5) else right


@step()
def concat(g, x):
    axis = 1 if len(x.shape) == 4 and g.chance(0.8) else g.random.randrange(len(x.shape))

    def rest(tensor):
        return len(tensor.shape), tensor.shape[:axis], tensor.shape[axis + 1 :]

    fitting = [tensor for tensor in g.tensors if rest(tensor) == rest(x)]
    parts = [x, *g.random.choices(fitting, k=g.choice(1, 1, 2))]
    g.random.shuffle(parts)
    return g.b.concat(*parts, axis=axis)


@step()
def softmax(g, x):
    return g.b.softmax(x, axis=g.choice(-1, -1, g.random.randrange(len(x.shape))))


@step()
def reduce(g, x):
    axes = tuple(axis for axis in range(len(x.shape)) if g.chance(0.4)) or (-1,)
    keepdim = g.chance(0.5) or len(axes) == len(x.shape)
    op = g.choice("sum", "mean", "max", "min")
    return g.b.tanh(g.b.op(op, x, axes=axes, keepdim=keepdim))


@step()
def pad(g, x):
    return g.b.pad(x, pads=tuple(g.choice(0, 0, 1, 2) for _ in x.shape * 2), value=g.choice(0, -1))


@step()
def gather(g, x):
    axis = g.random.randrange(len(x.shape))
    indices = g.numbers.integers(-x.shape[axis], x.shape[axis], g.choice(1, 3, 6))
    return g.b.gather(x, indices, axis=axis)


@step()
def other_dtype(g, x):
    """Variables and moves of another width."""
    wide = g.b.cast(x, dtype="float64")
    wide = g.b.concat(g.b.abs(wide), wide, axis=-1)[..., ::2]
    return g.b.cast(wide, dtype="float32")


@step()
def strided(g, x):
    """The same shape, seen backwards along an axis or with one entry of it repeated."""
    axis = g.random.randrange(len(x.shape))
    if g.chance(0.5):
        return g.b.slice(x, starts=(-1,), ends=(-x.shape[axis] - 1,), axes=(axis,), steps=(-1,))
    return g.b.expand(g.b.slice(x, starts=(0,), ends=(1,), axes=(axis,)), shape=x.shape)


def _body(g, x):
    """A region's result of the shape of `x`: sometimes just an outer value or a weight."""
    with g.region():
        if g.chance(0.15):
            return g.choice(g.partner(x), x, g.weight(*x.shape))
        g.tensors.append(activation(g, x))
        g.grow(g.random.randint(0, 4))
        return g.b.tanh(g.pick(lambda tensor: tensor.shape == x.shape)) + g.partner(x)


@step()
def branch(g, x):
    if g.depth > 1:
        return None
    known = g.b.shape(x)[0] > 1
    condition = g.choice(g.flag, g.flag, g.b.logical_not(g.flag), known)
    return g.b.cond(condition, lambda: _body(g, x), lambda: _body(g, x))


@step()
def loop(g, x):
    if g.depth > 1:
        return None
    swap, turns = g.chance(0.3), g.choice(g.turns, g.turns, 0, 2)

    def body(turn, first, second):
        with g.region():
            g.tensors += [first, second]
            made = g.b.tanh(_body(g, first))
        return (turn + 1, second, made) if swap else (turn + 1, made, g.choice(first, second))

    state = np.int64(0), x, g.partner(x)
    _, first, second = g.b.while_loop(lambda turn, *_: turn < turns, body, state)
    g.keep(second)
    return first


POINTWISE = [activation, activation, arithmetic, arithmetic, join, join, join]
POINTWISE += [broadcast, constant_operand, gate, repeat_an_op]
VIEWS = [reshape, transpose, detour, mirror, expand, cut, split, concat, softmax]
VIEWS += [strided, reduce, pad, gather, other_dtype]
CONTROL = [branch, loop]
