"""Attention on narrow keys and values, or in integers, against the plain op in float64."""

import random

import numpy as np

import nbpasses as nbp
from nbpasses.ops.caches import pack_rows, unpack_rows
from nbpasses.ops.linalg import attention
from tests.support.checks import random_array

# How keys and values are stored, the arithmetic, the queries, and the widths of keys and of values.
CASES = {
    "float16, a token": ("float16", "float32", 1, 24, 70),
    "float16, a prompt": ("float16", "float32", 45, 33, 20),
    "int8, a few tokens": ("int8", "float32", 3, 128, 21),
    "int8, a prompt": ("int8", "float32", 45, 21, 128),
    "int8 in int16": ("int8", "int16", 45, 64, 64),
    "float32 in int16": ("float32", "int16", 45, 33, 19),
}
KEYS = 151


def feeds_of(name):
    *_, queries, depth, width = CASES[name]
    shapes = {"q": (2, 4, queries, depth), "k": (2, 2, KEYS, depth), "v": (2, 2, KEYS, width)}
    feeds = {name: random_array(*shape) for name, shape in shapes.items()}
    feeds["v"] = feeds["v"] * np.exp(random_array(width)) + 3
    feeds["q"][0, 0] = feeds["k"][1, 1] = feeds["v"][0, 1, :80] = 0
    feeds["mask"] = np.triu(np.full((queries, KEYS), -np.inf, np.float32), KEYS - queries + 1)
    # Keys start at an odd place, and for a block of queries the first ones get no share.
    feeds["mask"][:, :3], feeds["mask"][:32, 3:72] = -np.inf, -200
    return feeds


def graph_of(name):
    storage, arithmetic, _, depth, width = CASES[name]
    b = nbp.GraphBuilder()
    query, *shared, mask = (b.input(key, array.shape) for key, array in feeds_of(name).items())
    shared = [b.op("pack_rows", x) if storage == "int8" else b.cast(x, storage) for x in shared]
    attrs = {"arithmetic": arithmetic, "packed_width": width if storage == "int8" else None}
    return b.build(y=b.op("attention", query, *shared, mask, scale=depth**-0.5, **attrs))


def kept(array, storage):
    if storage == "int8":
        return unpack_rows(pack_rows(array), width=array.shape[-1])
    return array.astype(storage)


def expected_of(name, feeds):
    storage, _, _, depth, _ = CASES[name]
    with np.errstate(invalid="ignore"):
        key, value = (kept(feeds[each], storage).astype(float) for each in "kv")
        return attention(feeds["q"], key, value, feeds["mask"], scale=depth**-0.5)


def assert_right(name, result, expected):
    tolerance = 2e-3 if CASES[name][1] == "int16" else 2e-5
    np.testing.assert_allclose(result, expected, atol=tolerance * np.nanmax(np.abs(expected)))


def check_attention(name, threads=1):
    feeds, model = feeds_of(name), nbp.compile(graph_of(name), [], threads=threads)
    assert not any(step.kind.in_python for step in model.plan.steps)
    assert_right(name, model.run(feeds, poison=True)["y"], expected_of(name, feeds))
    return model


def check_random_attention(seed, storages=("float32", "int8"), arithmetics=("int16",)):
    """The defaults keep to few kernels, as compiling them takes the time."""
    pick = random.Random(seed).choice
    storage, arithmetic = pick(storages), pick(arithmetics)
    batch, shared, group = pick([1, 2]), pick([1, 2, 3]), pick([1, 1, 3])
    queries, keys = pick([1, 1, 5, 9, 33, 40, 64, 100]), pick([1, 63, 64, 65, 200])
    depth, width = pick([1, 16, 33, 64]), pick([1, 20, 128])
    query = random_array(batch, shared * group, queries, depth, seed=seed)
    key, value = (
        random_array(batch, shared, keys, size, seed=seed + size) for size in (depth, width)
    )
    places, ends = np.arange(keys), np.linspace(0, keys - 1, queries, dtype=int)[:, None]
    sees = pick([places >= 0, places >= keys // 3, places <= ends, abs(places - ends) < 20])
    mask = np.where(np.atleast_2d(sees), 0, -np.inf).astype(np.float32)
    stored = (pack_rows(x) if storage == "int8" else x.astype(storage) for x in (key, value))
    feeds, b = dict(zip("qkvm", (query, *stored, mask), strict=True)), nbp.GraphBuilder()
    order = pick([(0, 1, 2, 3), (0, 2, 1, 3)])  # A cache has each token's heads side by side.
    feeds |= {name: feeds[name].transpose(order).copy() for name in "kv"}
    operands = [b.input(name, x.shape, x.dtype.name) for name, x in feeds.items()]
    operands[1:3] = (b.transpose(x, order) for x in operands[1:3])
    attrs = {"arithmetic": arithmetic, "packed_width": width if storage == "int8" else None}
    graph = b.build(y=b.op("attention", *operands, scale=depth**-0.5, **attrs))
    expected = attention(query, kept(key, storage), kept(value, storage), mask, scale=depth**-0.5)
    result = nbp.compile(graph, threads=pick([1, 2])).run(feeds, poison=True)["y"]
    np.testing.assert_allclose(result, expected, atol=5e-3 if arithmetic == "int16" else 1e-4)
