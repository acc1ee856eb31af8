"""Snapshots that compare equal exactly when nothing in a graph has changed."""

from typing import Any

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import op_of


class _Same:
    """Compares by identity, whatever the object's own `==` does."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held

    def __hash__(self) -> int:
        return id(self.held)


def _frozen(entry: Any) -> Any:
    if isinstance(entry, str | int | float | frozenset | None):
        return entry
    if isinstance(entry, tuple | list):
        return tuple(map(_frozen, entry))
    if isinstance(entry, dict):
        return tuple((key, _frozen(held)) for key, held in entry.items())
    if isinstance(entry, np.ndarray | np.generic):
        return entry.shape, entry.tobytes()
    return _Same(entry)


def _value_print(value: Value) -> tuple[Any, ...]:
    return value.name, value.dtype, value.shape, value.weight


def computation_print(node: Node) -> tuple[Any, ...]:
    """What decides the node's numbers, less its regions."""
    return (
        node.op,
        op_of(node),
        _frozen(node.attrs),
        node.dynamic_attrs,
        [(step.op, _frozen(dict(step.attrs)), step.binary, step.swapped) for step in node.epilogue],
        [_value_print(value) for value in node.inputs + node.outputs],
    )


def node_print(node: Node) -> tuple[Any, ...]:
    storage = [value.storage for value in node.outputs]
    return node.name, node.scope, computation_print(node), storage, _frozen(node.hints)


def graph_print(graph: Graph) -> list[Any]:
    return [
        (
            block.name,
            {key: _Same(entry) for key, entry in block.attrs.items()},
            [(_value_print(value), value.storage) for value in block.inputs],
            [(name, _value_print(value)) for name, value in block.outputs.items()],
            [node_print(node) for node in block.nodes],
        )
        for block in graph.walk()
    ]
