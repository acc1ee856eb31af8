"""The graph or region being written, and how it comes to read values from outside."""

from __future__ import annotations

from nbpasses.errors import GraphError
from nbpasses.ir import Graph, Value


class OpenGraph:
    def __init__(self, name: str, parent: OpenGraph | None = None) -> None:
        self.graph = Graph(name)
        self.parent = parent
        #: The parent's values that this region reads, each with the input that stands for it.
        self.captured: dict[Value, Value] = {}
        self._weights: dict[Value, Value] = {}

    def reach(self, value: Value, home: OpenGraph) -> Value:
        """`value`, which was made in `home`, as this block names it."""
        if home is self:
            return value
        if value.weight is not None:
            if value not in self._weights:
                self._weights[value] = self.graph.add_weight(value.name, value.weight)
            return self._weights[value]
        between: list[OpenGraph] = []
        block = self
        while block is not home:
            if block.parent is None:
                raise GraphError(
                    f"`{value.name}` was made inside `{home.graph.name}` and is used outside it: "
                    "return it from that function"
                )
            between.append(block)
            block = block.parent
        for block in reversed(between):
            value = block.capture(value)
        return value

    def capture(self, outer: Value) -> Value:
        if outer not in self.captured:
            self.captured[outer] = self.graph.add_input(outer.name, outer.dtype, outer.shape)
        return self.captured[outer]
