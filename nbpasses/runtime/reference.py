"""The plain NumPy reference."""

import numpy as np

from nbpasses.ir import Array, Graph
from nbpasses.ops import evaluate_graph, with_shapes
from nbpasses.runtime.feeds import Feeds, check_runnable, checked_inputs


def interpret(graph: Graph, feeds: Feeds) -> dict[str, Array]:
    """Run each op's NumPy reference in program order. Storage and hints play no part."""
    check_runnable(graph)
    inputs = checked_inputs(graph, feeds)
    if not all(value.is_static for value in graph.inputs):
        # Inference names the op at which these shapes stop fitting.
        shapes = {v.name: array.shape for v, array in zip(graph.inputs, inputs, strict=True)}
        graph = with_shapes(graph, shapes)
    results = evaluate_graph(graph, inputs)
    return {
        name: np.array(result, order="C")
        for name, result in zip(graph.outputs, results, strict=True)
    }
