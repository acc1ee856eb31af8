"""What the reference makes of any one value of a graph."""

from collections.abc import Sequence

from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import evaluate_graph

# Checks follow the steps, so the next value is most often an op or two from a recent one.
_KEPT = 16


class Expected:
    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self.graph = graph
        self._inputs = dict(zip(graph.inputs, inputs, strict=True))
        self._recent: dict[Value, Array] = {}

    def of(self, value: Value) -> Array:
        known = self._inputs | self._recent
        if value in known:
            return known[value]
        needed: set[Node] = set()
        pending = [value]
        for each in pending:
            if each not in known and each.producer and each.producer not in needed:
                needed.add(each.producer)
                pending += each.producer.inputs
        nodes = [node for node in self.graph.nodes if node in needed]
        given = [each for each in known if each.producer not in needed]
        part = self.graph.extract(nodes, given, [value])
        (array,) = evaluate_graph(part, [known[each] for each in given])
        self._recent = dict([*self._recent.items(), (value, array)][-_KEPT:])
        return array
