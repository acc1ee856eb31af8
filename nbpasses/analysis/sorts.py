"""Topological sorts that keep the hazards of shared storage."""

import heapq

from nbpasses.analysis.liveness import BORROWED
from nbpasses.errors import GraphError, InputError
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import op_of
from nbpasses.ops.storage import aliases_base

SORTS = ("TS", "TDFS")


def has_effects(node: Node) -> bool:
    """Whether the node is opaque or holds an opaque node, which may do anything."""
    if not node.regions:
        return op_of(node) is None
    inner = (each for region in node.regions for block in region.walk() for each in block.nodes)
    return any(op_of(each) is None for each in (node, *inner))


def predecessors(graph: Graph) -> dict[Node, list[Node]]:
    """For each node, those that must run before it.

    They are the producers of its inputs, the writer and the readers of whatever it overwrites,
    and, for an opaque node, the opaque node before it.
    """
    before: dict[Node, list[Node]] = {}
    touched: dict[str, list[Node]] = {value.storage: [*value.readers] for value in graph.inputs}
    last_opaque: list[Node] = []
    for node in graph.nodes:
        needs = [value.producer for value in node.inputs if value.producer is not None]
        for name in {name for region in node.regions for name in region.attrs.get(BORROWED, ())}:
            needs += touched.get(name, ())
            touched[name] = [node]
        for value in node.outputs:
            needs += _record_write(node, value, touched)
        if has_effects(node):
            needs += last_opaque
            last_opaque = [node]
        before[node] = [other for other in dict.fromkeys(needs) if other is not node]
    return before


def _record_write(node: Node, value: Value, touched: dict[str, list[Node]]) -> list[Node]:
    earlier = [] if aliases_base(node, value) else touched.pop(value.storage, [])
    touched.setdefault(value.storage, []).extend((node, *value.readers))
    return earlier


def sort_nodes(graph: Graph, kind: str = "TS") -> list[Node]:
    """A valid order, for `graph.reorder`.

    "TS" keeps program order where it can. "TDFS" follows each branch as far as it can go.
    """
    if kind not in SORTS:
        raise InputError(f"the sort must be one of {', '.join(SORTS)}, not {kind!r}")
    nodes, before = graph.nodes, predecessors(graph)
    position = {node: index for index, node in enumerate(nodes)}
    waiting = [len(before[node]) for node in nodes]
    successors: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for other in before[node]:
            successors[position[other]].append(index)
    # Depth first is "the most recently readied first".
    ready = [(0, index) for index, count in enumerate(waiting) if not count]
    order: list[Node] = []
    while ready:
        _, index = heapq.heappop(ready)
        order.append(nodes[index])
        for successor in successors[index]:
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, (-len(order) if kind == "TDFS" else 0, successor))
    if len(order) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise GraphError(f"`{graph.name}` has no valid order: `{stuck.name}` waits on a cycle")
    return order
