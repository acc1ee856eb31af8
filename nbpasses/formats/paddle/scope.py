"""Which value each variable holds, while a block is being read."""

from __future__ import annotations

from collections.abc import Collection

from nbpasses.ir import UNKNOWN, Graph, Value, Weight


class Scope:
    """A region takes what it reads from outside as inputs, in `captured`.

    `changing` names the variables that the region, a loop's body, writes for its next round.
    """

    def __init__(
        self, graph: Graph, parent: Scope | None = None, changing: Collection[str] = ()
    ) -> None:
        self.graph, self.parent, self.changing = graph, parent, changing
        self.values: dict[str, Value] = {}
        self.captured: dict[str, Value] = {}
        self.unread_weights: dict[str, Weight] = {}

    def find(self, name: str) -> Value | None:
        if name in self.values:
            return self.values[name]
        if name in self.unread_weights:
            value = self.graph.add_weight(name, self.unread_weights.pop(name))
        elif self.parent is None or (outer := self.parent.find(name)) is None:
            return None
        elif outer.weight is not None and name not in self.changing:
            value = self.graph.add_weight(outer.name, outer.weight)
        else:
            value = self.capture(name, outer)
        self.values[name] = value
        return value

    def capture(self, name: str, outer: Value) -> Value:
        """The region's input for what the variable holds on entry."""
        if name not in self.captured:
            shape = outer.shape
            if name in self.changing and shape is not None:
                shape = (UNKNOWN,) * len(shape)  # Translations must not rely on the first round's.
            self.captured[name] = self.graph.new_value(outer.name, outer.dtype, shape)
        return self.captured[name]
