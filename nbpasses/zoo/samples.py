"""Seeded inputs for any graph."""

import numpy as np

from nbpasses.errors import InputError
from nbpasses.ir import Array, Graph, Value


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
