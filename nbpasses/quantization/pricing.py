"""A layer's time in each format, from the planner's cost model, so that it is the same anywhere."""

from collections.abc import Hashable

from nbpasses.ir import Graph
from nbpasses.ops import emit
from nbpasses.quantization.layers import Layer, Narrowed, layers_of, with_narrow_layers
from nbpasses.runtime.compiler import Compiler


class Prices:
    """Each is that of a graph with the one layer. Like layers are planned once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, float] = {}

    def change(self, layer: Layer, shape: tuple[int, ...], narrowed: Narrowed) -> float:
        """In seconds, for an input of this shape."""
        return self._seconds(layer, shape, narrowed) - self._seconds(layer, shape, None)

    def _seconds(self, layer: Layer, shape: tuple[int, ...], narrowed: Narrowed | None) -> float:
        node = layer.node
        form = narrowed.format if narrowed else getattr(layer.weight, "arithmetic", None)
        key = node.op, tuple(node.attrs.items()), shape, layer.weight.shape, form
        if key not in self._known:
            graph = _alone(layer, shape)
            if narrowed:
                graph = with_narrow_layers(graph, {layers_of(graph)[0]: narrowed})
            self._known[key] = Compiler(graph, None, None, 1).plan().seconds
        return self._known[key]


def _alone(layer: Layer, shape: tuple[int, ...]) -> Graph:
    graph = Graph()
    operands = [graph.add_input("x", layer.source.dtype, shape)]
    operands.insert(layer.operand, graph.add_weight("weight", layer.weight))
    graph.set_output("y", emit(graph, layer.node.op, operands, layer.node.attrs).output)
    return graph
