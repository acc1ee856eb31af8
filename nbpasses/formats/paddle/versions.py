"""A program's reuse of names, as shared storage and as control dependencies."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view, op_of
from nbpasses.ops.storage import storage_conflicts, unshare

#: In a graph's `attrs`: a tuple of `ControlVar`.
CONTROL_VARS = "control_vars"


class ControlVar(NamedTuple):
    """A variable with no contents: the node `before` must run before the node `after`."""

    name: str
    before: str
    after: str


def restore_variables(graph: Graph, versions: Mapping[str, Sequence[Value]]) -> None:
    """Give each variable's versions in one block one storage, and order their uses."""
    edges: dict[tuple[str, str], None] = {}
    variables = {value: name for name, values in versions.items() for value in values}
    variables |= {value: value.name for value in graph.inputs}
    for block in graph.walk():
        position = {node: index for index, node in enumerate(block.nodes)}
        groups: dict[str, list[Value]] = {}
        for value in block.values:
            if value in variables:
                groups.setdefault(variables[value], []).append(value)
        for group in groups.values():
            for old, new in pairwise(group):
                edges |= _edges(old, new, position)
            _share(group)
        # Paddle's kernels may reallocate what they overwrite; ours may not.
        unshare(block, {conflict.written.storage for conflict in storage_conflicts(block)})
    graph.attrs[CONTROL_VARS] = tuple(
        ControlVar(f"__control_var@{index}", *edge) for index, edge in enumerate(edges)
    )


def _edges(old: Value, new: Value, position: Mapping[Node, int]) -> dict[tuple[str, str], None]:
    writer = new.producer
    if writer is None:
        return {}
    users = [node for node in (old.producer, *old.readers) if node is not None]
    return {(node.name, writer.name): None for node in users if position[node] < position[writer]}


def _share(group: Sequence[Value]) -> None:
    first = group[0]
    for value in group[1:]:
        node = value.producer
        if node is None or first.producer is None or value.dtype != first.dtype:
            continue
        # A view that shares its base's storage would mean that nothing is written.
        if op_of(node) and not (is_view(node) and node.inputs[0].storage == first.storage):
            value.storage = first.storage
