"""Whether a graph needs denormal numbers, which kernels otherwise flush to zero for speed."""

from collections.abc import Iterator

import numpy as np

from nbpasses.ir import Graph

_LEAST_NORMAL = float(np.finfo(np.float32).tiny)


def needs_denormals(graph: Graph) -> bool:
    """A denormal scalar is there on purpose, as in `log(p + 1e-40)`; one in a weight is not."""
    return any(0 < abs(number) < _LEAST_NORMAL for number in _scalars(graph))


def _scalars(graph: Graph) -> Iterator[float]:
    for block in graph.walk():
        for node in block.nodes:
            for attrs in (node.attrs, *(fused.attrs for fused in node.epilogue)):
                yield from (
                    float(value)
                    for value in attrs.values()
                    if isinstance(value, (float, np.floating))
                )
        for value in block.weights:
            weight = value.weight
            if weight and weight.available and value.size == 1 and value.dtype.kind == "f":
                yield weight.array().item()
