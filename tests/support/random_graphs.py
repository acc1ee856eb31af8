"""Random graphs. A family, a seed and a number of steps name one: `random_graph("image", 7, 5)`."""

import numpy as np

from tests.support import exact, exported, growth, indexing, layers, rarer, sweeps, windows
from tests.support.growth import CONTROL, POINTWISE, VIEWS, Growth

_JOINS = [growth.activation, growth.join, growth.join, growth.broadcast, growth.arithmetic]
_JOINS += [growth.split, growth.concat, growth.cut, growth.strided]

FAMILIES = {
    "hazard": [*POINTWISE, *VIEWS, *CONTROL, layers.dense],
    "image": [*layers.IMAGE, *_JOINS],
    "token": [*layers.TOKEN, *_JOINS, growth.softmax],
    "windows": [*windows.STEPS, *_JOINS[:3], growth.concat, growth.cut],
    "rarer": rarer.STEPS,
    "indexing": indexing.STEPS,
    "sweeps": sweeps.STEPS,
    "wide": [*layers.IMAGE, *_JOINS[:5]],
    "exact": exact.STEPS,
    "exported": exported.STEPS,
    "tall": [*layers.IMAGE, *_JOINS[:5]],
    "mixed": [*layers.IMAGE, *layers.TOKEN, layers.to_tokens, *POINTWISE, *VIEWS, *CONTROL],
}
# Some kernels are only chosen for images that are slow to check, so these cases are fewer.
LARGE = "large"
_LARGE_STEPS = [*[layers.wide_block] * 4, layers.squeeze_excite, layers.pyramid, layers.conv]
_LARGE_STEPS += [layers.pool, growth.join, growth.concat, growth.split, growth.strided]


def _input_shape(g, family):
    batch = g.choice(1, 1, 1, 1, 2, 3, 4)
    if family == "hazard":
        return tuple(g.choice(1, 2, 3, 4, 4, 6) for _ in range(g.choice(1, 2, 2, 3, 4)))
    if family == "exact" and g.chance(0.6):
        return g.choice((g.choice(3, 40), 6), (1, 16, 26, 30), (batch, 3, 9, 70), (1, 1, 30, 41))
    if family == "tall":
        return 1, g.choice(3, 8, 16), g.random.randint(90, 260), g.choice(9, 12, 20)
    if family in ("indexing", "sweeps", "exported") and g.chance(0.5):
        return batch, g.choice(5, 33, 70), g.choice(3, 8, 37)
    if family == "token":
        return batch, g.choice(1, 2, 7, 16, 33, 50), g.choice(*layers.WIDTHS[:-1])
    if family == LARGE:
        return (
            g.choice(1, 1, 2),
            g.choice(3, 16),
            g.random.randint(30, 70),
            g.random.randint(30, 70),
        )
    height, width = g.choice(1, 2, 5, 8, 13, 16, 23, 32, 41), g.choice(1, 3, 6, 7, 8, 15, 19)
    if family == "wide":
        height, width = g.choice(1, 4, 5, 8, 12, 17), g.choice(36, 41, 55, 64)
    return batch, g.choice(1, 3, 3, 4, 8, 17), height, width


def random_graph(family, seed, steps):
    """The graph, and inputs for it."""
    g = Growth(seed, _LARGE_STEPS if family == LARGE else FAMILIES[family])
    if family == LARGE:
        g.largest, steps = 700_000, min(steps, 4)
    if family == "tall":
        g.largest, steps = 200_000, min(steps, 6)
    shape = _input_shape(g, family)
    if growth.branch in g.steps:
        g.flag = g.input("flag", np.array(g.chance(0.5)))
        g.turns = g.input("turns", np.array(g.choice(0, 1, 2, 3), np.int64))
    if family == "exact":
        g.keep(g.input("x", exact.edge_values(g, shape)))
    elif family == "token" and g.chance(0.3):
        ids = g.input("ids", g.numbers.integers(11, size=shape[:2]))
        g.keep(g.b.gather(g.weight(11, shape[2]), ids))
    else:
        for name in ("x", "z")[: g.choice(1, 1, 2)]:
            g.keep(g.input(name, g.array(*shape)))
    g.grow(steps)
    if family == "exact":
        exact.steep(g, g.tensors[-1])
    # Ends are mostly returned, so that little is dead; so are a few values that are read later.
    chosen = [t for t in g.tensors[:-1] if g.chance(0.05 if t.value.readers else 0.8)]
    outputs = {
        f"y{index}": tensor for index, tensor in enumerate([g.tensors[-1], *chosen, *g.ends])
    }
    return g.b.build(**outputs), g.feeds
