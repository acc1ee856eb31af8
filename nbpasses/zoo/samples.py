"""Likely shapes and seeded inputs for any graph."""

import contextlib
import itertools

import numpy as np

from nbpasses.errors import InputError, ShapeError
from nbpasses.ir import UNKNOWN, Array, Graph, Shape, Value
from nbpasses.ops import infer_shapes
from nbpasses.ops.dimensions import Dimensions

# The sides that image models are commonly made for, the commonest first.
_SIDES = (224, 256, 384, 512, 640, 128, 112, 96, 64, 48, 32, 28)


def example_shape(shape: Shape | None, side: int = _SIDES[0], channels: int = 3) -> tuple[int, ...]:
    """A likely size for each open dimension: one item, of an image or of 128 tokens at most."""
    shape = (UNKNOWN,) * 4 if shape is None else shape
    usual = (1, *[min(side, 128)] * len(shape))
    if len(shape) == 4:
        usual = (1, side, side, channels) if shape[3] in (1, 3) else (1, channels, side, side)
    return tuple(dim if isinstance(dim, int) else usual[axis] for axis, dim in enumerate(shape))


def decoding_sizes(graph: Graph) -> dict[str, int]:
    """By label, for one new token after 128; empty unless the graph has a cache."""
    dimensions = Dimensions(graph)
    if not dimensions.caches or any("[" in label for label in dimensions.labels):
        return {}
    shapes = [(value, dimensions.shapes.get(value.name, ())) for value in graph.inputs]
    batches = {shape[0] for _, shape in shapes if shape}.difference(dimensions.caches)
    long = {dim for value, shape in shapes if value.dtype.kind == "f" for dim in shape} - batches
    return {
        label: dimensions.sizes.get(label, 128 if label in long else 1)
        for label in dimensions.labels
    }


def example_shapes(
    graph: Graph, side: int = _SIDES[0], channels: int = 3
) -> dict[str, tuple[int, ...] | int]:
    """`shapes` for every open input, untried: by the dimensions' names, where inputs share them."""
    inputs = [value for value in graph.inputs if not value.is_static]
    if inputs and (decoding := decoding_sizes(graph)):
        return {**decoding}
    sizes: dict[str, tuple[int, ...] | int] = {}
    for value in inputs:
        shape = value.shape or (UNKNOWN,)
        pairs = zip(shape, example_shape(shape, side, channels), strict=True)
        sizes = {dim: size for dim, size in pairs if isinstance(dim, str)} | sizes
    if UNKNOWN not in sizes and len(inputs) > 1 and len(sizes) <= len(inputs):
        return sizes
    return {value.name: example_shape(value.shape, side, channels) for value in inputs}


def sample_shapes(graph: Graph) -> dict[str, tuple[int, ...] | int]:
    """`shapes` that settle the open dimensions with common sizes; empty if there are none.

    They are the first that the graph takes, from 1x3x224x224 on; or those, if it takes none.
    """
    if decoding_sizes(graph):
        return example_shapes(graph)
    trial = graph.copy()
    for channels, side in itertools.product((3, 1), _SIDES):
        for value, declared in zip(trial.inputs, graph.inputs, strict=True):
            value.shape = example_shape(declared.shape, side, channels)
        with contextlib.suppress(ShapeError):
            infer_shapes(trial)
            return example_shapes(graph, side, channels)
    return example_shapes(graph)


def sample_inputs(graph: Graph, seed: int = 0) -> dict[str, Array]:
    """Floats are standard normal, indices into a table are within it, and other inputs are ones."""
    random = np.random.default_rng(seed)
    arrays: dict[str, Array] = {}
    for value in graph.inputs:
        if not value.is_static:
            raise InputError(f"the input `{value!r}` has open dimensions: give its shape first")
        if value.dtype.kind == "f":
            array = random.standard_normal(value.dims, np.float32)
            arrays[value.name] = np.asarray(array, value.dtype)
        elif rows := _table_rows(value):
            arrays[value.name] = random.integers(rows, size=value.dims).astype(value.dtype)
        else:
            arrays[value.name] = np.ones(value.dims, value.dtype)
    return arrays


def _table_rows(indices: Value) -> int:
    rows = [
        node.inputs[0].dims[node.attrs.get("axis", 0)]
        for node in indices.readers
        if node.op == "gather" and node.inputs[1] is indices and node.inputs[0].is_static
    ]
    return int(min(rows, default=0))
