"""The graph: an ordered list of nodes in which each edit takes constant time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nbpasses.display import Displayed, with_gaps
from nbpasses.errors import GraphError
from nbpasses.ir import text
from nbpasses.ir.node import Node, Value
from nbpasses.ir.types import Shape, format_shape
from nbpasses.ir.weights import ArrayWeight, Weight
from nbpasses.units import format_bytes


class Graph(Displayed):
    """Nodes in program order. Node names are unique, as are value names; `copy` keeps both.

    `attrs` holds what a pass leaves for later passes. Copies share its entries: replace an entry,
    do not change it.
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: list[Value] = []
        self.attrs: dict[str, Any] = {}
        self._outputs: dict[str, Value] = {}
        self._output_names: dict[Value, list[str]] = {}
        # A ring through None, which stands before the first node and after the last.
        self._next: dict[Node | None, Node | None] = {None: None}
        self._previous: dict[Node | None, Node | None] = {None: None}
        self._unsettled: dict[Node, dict[Value, Value]] = {}
        self._value_names = Names()
        self._node_names = Names()

    @property
    def nodes(self) -> list[Node]:
        """A snapshot: the graph may be edited while it is walked."""
        nodes, following = [], self._next
        node = following[None]
        while node is not None:
            nodes.append(node)
            node = following[node]
        return nodes

    @property
    def outputs(self) -> Mapping[str, Value]:
        return MappingProxyType(self._outputs)

    @property
    def weights(self) -> list[Value]:
        """The weights that this graph's own nodes and outputs use."""
        used = [value for node in self.nodes for value in node.inputs]
        used += self._outputs.values()
        return [value for value in dict.fromkeys(used) if value.weight is not None]

    @property
    def values(self) -> list[Value]:
        """The inputs, then each node's results."""
        return self.inputs + [value for node in self.nodes for value in node.outputs]

    def walk(self) -> Iterator[Graph]:
        """This graph and every region nested in it, outermost first."""
        pending = [self]
        for graph in pending:
            yield graph
            pending.extend(region for node in graph.nodes for region in node.regions)

    def op_counts(self) -> Counter[str]:
        return Counter(node.op for graph in self.walk() for node in graph.nodes)

    def is_output(self, value: Value) -> bool:
        return value in self._output_names

    def after(self, node: Node) -> Node | None:
        return self._next[node]

    @property
    def last(self) -> Node | None:
        return self._previous[None]

    def since(self, node: Node | None) -> list[Node]:
        """The nodes after `node`; after None, all of them."""
        nodes = []
        while (node := self._next[node]) is not None:
            nodes.append(node)
        return nodes

    def __len__(self) -> int:
        return len(self._next) - 1

    def __bool__(self) -> bool:
        return True

    def __contains__(self, node: Node) -> bool:
        return node in self._next

    def new_value(self, name: str, dtype: DTypeLike, shape: Shape | None) -> Value:
        """A value named `name`, with a suffix if that name is taken."""
        return Value(self._value_names.claim(name), np.dtype(dtype), shape)

    def rename(self, value: Value, name: str) -> None:
        """Give a value that shares no storage another name, with a suffix if that is taken."""
        value.name = value.storage = self._value_names.claim(name)

    def reserve(self, name: str) -> None:
        """Keep later values from taking a name that a variable has."""
        self._value_names.claim(name)

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape | None) -> Value:
        self.inputs.append(self.new_value(name, dtype, shape))
        return self.inputs[-1]

    def add_weight(self, name: str, weight: Weight | ArrayLike) -> Value:
        """An array is copied, so that later changes to it do not reach the graph."""
        if not isinstance(weight, Weight):
            weight = ArrayWeight(np.array(weight))
        return Value(self._value_names.claim(name), weight.dtype, weight.shape, weight)

    def set_output(self, name: str, value: Value) -> None:
        if (old := self._outputs.get(name)) is not None:
            self._output_names[old].remove(name)
            if not self._output_names[old]:
                del self._output_names[old]
        self._outputs[name] = value
        self._output_names.setdefault(value, []).append(name)

    def clear_outputs(self) -> None:
        self._outputs, self._output_names = {}, {}

    def insert(self, node: Node, outputs: Iterable[Value], before: Node | None = None) -> Node:
        """Make `node` the producer of `outputs`, and put it at the end or before another node."""
        node.name = self._node_names.claim(node.name)
        node.outputs = tuple(outputs)
        for value in node.outputs:
            value.producer = node
        for value in node.inputs:
            value.readers[node] = None
        self._link(node, before)
        return node

    def remove(self, node: Node) -> None:
        for value in node.outputs:
            if value.producer is node and (value.readers or self.is_output(value)):
                user = f"`{next(iter(value.readers)).name}`" if value.readers else "the caller"
                raise GraphError(f"cannot remove `{node.name}`: {user} still reads `{value.name}`")
        self.set_inputs(node, ())
        self._unlink(node)

    def move(self, node: Node, before: Node | None) -> None:
        if before is not node:
            self._unlink(node)
            self._link(node, before)

    def reorder(self, nodes: Sequence[Node]) -> None:
        if len(nodes) != len(self) or set(nodes) != set(self.nodes):
            raise GraphError("a new order must hold each node of the graph once")
        for node in nodes:
            self.move(node, None)

    def set_inputs(self, node: Node, inputs: Iterable[Value]) -> None:
        old, node.inputs = node.inputs, tuple(inputs)
        for value in old:
            value.readers.pop(node, None)
        for value in node.inputs:
            value.readers[node] = None

    def replace_uses(self, old: Value, new: Value, *, lazily: bool = False) -> None:
        """Every node and graph output that reads `old` reads `new`. Outputs keep their names.

        `lazily` is for a pass that calls `settle` on each node as it reaches it: a reader's
        `inputs` are then rewritten once, not once for each of them.
        """
        for node in list(old.readers):
            if node is new.producer:
                continue
            if lazily:
                new.readers[node] = old.readers.pop(node)
                self._unsettled.setdefault(node, {})[old] = new
            else:
                self.settle(node)
                self.set_inputs(node, [new if value is old else value for value in node.inputs])
        for name in list(self._output_names.get(old, ())):
            self.set_output(name, new)

    def settle(self, node: Node) -> None:
        """Bring the node's inputs up to date after `replace_uses(lazily=True)`."""
        if heirs := self._unsettled.pop(node, None):
            node.inputs = tuple(heirs.get(value, value) for value in node.inputs)

    def _link(self, node: Node, before: Node | None) -> None:
        previous = self._previous[before]
        self._next[previous] = self._previous[before] = node
        self._previous[node], self._next[node] = previous, before

    def _unlink(self, node: Node) -> None:
        previous, following = self._previous.pop(node), self._next.pop(node)
        self._next[previous], self._previous[following] = following, previous

    def copy(self) -> Graph:
        """New nodes and values; shared weights."""
        return self._rebuild(self.nodes, self.inputs, self._outputs, self.attrs)

    def exchange(self, other: Graph) -> None:
        """Swap all contents with another graph, so that whatever holds this one sees those."""
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__

    def extract(
        self, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> Graph:
        """A copy of `nodes` as a graph of its own."""
        graph = self._rebuild(nodes, inputs, {value.name: value for value in outputs}, self.attrs)
        for value in graph.inputs:
            value.weight = None
        return graph

    def _rebuild(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Value],
        outputs: Mapping[str, Value],
        attrs: Mapping[str, Any],
    ) -> Graph:
        graph, twins = Graph(self.name), _Twins()
        graph.attrs = dict(attrs)
        graph.inputs = [twins[value] for value in inputs]
        for node in nodes:
            twin = Node(
                node.op,
                node.name,
                [twins[value] for value in node.inputs],
                node.attrs,
                dynamic_attrs=node.dynamic_attrs,
                epilogue=node.epilogue,
                regions=[region.copy() for region in node.regions],
                scope=node.scope,
                source=node.source,
            )
            twin.hints.update(node.hints)
            graph.insert(twin, [twins[value] for value in node.outputs])
        for name, value in outputs.items():
            graph.set_output(name, twins[value])
        graph._value_names, graph._node_names = self._value_names.copy(), self._node_names.copy()
        return graph

    def __reduce__(self) -> tuple[Callable[..., Graph], tuple[Any, ...]]:
        # Pickle would recurse along the links between nodes and values, so they go as indices.
        values = self.values + self.weights
        index = {value: position for position, value in enumerate(values)}
        value_rows = [(v.name, v.dtype, v.shape, v.weight, v.storage, v.known) for v in values]
        node_rows = [
            (
                {slot: getattr(node, slot) for slot in _PLAIN_NODE_SLOTS},
                [index[value] for value in node.inputs],
                [index[value] for value in node.outputs],
            )
            for node in self.nodes
        ]
        outputs = {name: index[value] for name, value in self._outputs.items()}
        return _unpickle, (self.name, self.attrs, len(self.inputs), value_rows, node_rows, outputs)

    def __str__(self) -> str:
        return "\n".join(text.graph_lines(self))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.name}{format_shape(value.shape)}" for value in self.inputs)
        outputs = ", ".join(f"{name}{format_shape(v.shape)}" for name, v in self._outputs.items())
        weights = sum(value.nbytes for graph in self.walk() for value in graph.weights)
        contents = f"{self.op_counts().total()} ops, {format_bytes(weights)} of weights"
        return with_gaps(f"<Graph {self.name}: {inputs} -> {outputs}; {contents}>", self)


_PLAIN_NODE_SLOTS = [slot for slot in Node.__slots__ if slot not in ("inputs", "outputs")]


def _unpickle(
    name: str,
    attrs: dict[str, Any],
    input_count: int,
    value_rows: list[Any],
    node_rows: list[Any],
    outputs: dict[str, int],
) -> Graph:
    graph, values = Graph(name), []
    for value_name, dtype, shape, weight, storage, known in value_rows:
        value = graph.new_value(value_name, dtype, shape)
        value.weight, value.storage, value.known = weight, storage, known
        values.append(value)
    graph.attrs, graph.inputs = attrs, values[:input_count]
    for slots, inputs, results in node_rows:
        node = Node(slots["op"], slots["name"], [values[index] for index in inputs])
        for slot, content in slots.items():
            setattr(node, slot, content)
        graph.insert(node, [values[index] for index in results])
    for output_name, index in outputs.items():
        graph.set_output(output_name, values[index])
    return graph


class _Twins(dict[Value, Value]):
    def __missing__(self, value: Value) -> Value:
        twin = self[value] = Value(value.name, value.dtype, value.shape, value.weight)
        twin.storage, twin.known = value.storage, value.known
        return twin


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last_suffix:
            self._last_suffix[wanted] += 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._last_suffix[name] = 0
        return name

    def copy(self) -> Names:
        names = Names()
        names._last_suffix = self._last_suffix.copy()
        return names
