"""The plain NumPy reference."""

import numpy as np

from nbpasses.ir import Array, Graph
from nbpasses.ops import evaluate_graph, with_shapes
from nbpasses.reference.feeds import Feeds, as_run, check_runnable, checked_inputs, out_of_memory


def interpret(graph: Graph, feeds: Feeds) -> dict[str, Array]:
    """Run each op's NumPy reference in program order. Storage and hints play no part."""
    graph = as_run(graph, feeds)
    check_runnable(graph)
    inputs = checked_inputs(graph, feeds)
    if not all(value.is_static for value in graph.inputs):
        # Inference names the op at which these shapes stop fitting.
        shapes = {v.name: array.shape for v, array in zip(graph.inputs, inputs, strict=True)}
        graph = with_shapes(graph, shapes)
    try:
        results = [np.array(result, order="C") for result in evaluate_graph(graph, inputs)]
    except MemoryError as error:
        raise out_of_memory(graph, error) from None
    return dict(zip(graph.outputs, results, strict=True))
