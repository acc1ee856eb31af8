"""Decide, in program order, whether a result may take a variable.

The verifier checks the outcome by rules written apart from these.
"""

import math
from collections.abc import Callable

from nbpasses.analysis.liveness import BORROWED
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import op_of, overwritable
from nbpasses.ops.storage import aliases_base
from nbpasses.rewrite.record import Record


class Variables:
    """What each variable holds as the nodes are walked."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes
        self._position = {node: index for index, node in enumerate(self._nodes)}
        self._death: dict[Value, float] = {
            value: index
            for index, node in enumerate(self._nodes)
            for value in node.inputs + node.outputs
        }
        self._death |= dict.fromkeys(graph.outputs.values(), math.inf)
        external = graph.inputs + [value for value in self._death if value.producer is None]
        self._death |= dict.fromkeys(external, math.inf)
        # Of the values in a variable, the one that is needed longest.
        self._held = {value.storage: value for value in external}
        # Views that skip or repeat elements of their variable.
        self._partial: set[Value] = set()
        opaque = [node for node in self._nodes if op_of(node) is None]
        self._opaque = {value: node for node in opaque for value in node.inputs + node.outputs}

    def opaque_use(self, value: Value) -> str | None:
        """An unknown op may keep, alias or change its operands and results."""
        node = self._opaque.get(value)
        return f"`{value.name}` belongs to the unknown op `{node.name}`" if node else None

    def obstacle(self, node: Node, storage: str) -> str | None:
        """Why `node` cannot write to `storage`, or None if it can."""
        held, now = self._held.get(storage), self._position[node]
        if held is None or self._death[held] < now:
            return None
        return self._still_needed(held, now) or self._in_use(node, held)

    def _still_needed(self, held: Value, now: int) -> str | None:
        death = self._death[held]
        if death == now:
            return None
        if death < math.inf:
            return f"`{held.name}` is read later by `{self._nodes[int(death)].name}`"
        if held.producer is not None:
            return f"`{held.name}` is an output of the graph"
        return f"`{held.name}` is {'a weight' if held.weight else 'an input of the graph'}"

    def _in_use(self, node: Node, held: Value) -> str | None:
        if held not in overwritable(node):
            return f"`{node.name}` cannot write over `{held.name}`"
        return self._other_view(node, held) or self._partial_view(held)

    def _other_view(self, node: Node, held: Value) -> str | None:
        for value in node.inputs:
            if value.storage == held.storage and value is not held:
                return f"`{held.name}` and `{value.name}` are two views of one variable"
        return None

    def _partial_view(self, held: Value) -> str | None:
        if held in self._partial:
            return f"`{held.name}` is a view that skips or repeats elements"
        return None

    def write(self, node: Node, value: Value) -> None:
        if aliases_base(node, value):
            base, op = node.inputs[0], op_of(node)
            same_size = value.is_static and base.is_static and value.size == base.size
            if base in self._partial or not (same_size or (op and op.reshapes)):
                self._partial.add(value)
            if self._death[self._held[value.storage]] >= self._death[value]:
                return
        self._held[value.storage] = value


Choice = Callable[[Node, Value, Variables], None]


def share_storage(graph: Graph, record: Record, choose: Choice | None = None) -> None:
    """Let `choose` set each result's storage, and end earlier sharing that is no longer safe.

    A result that shared an operand's variable follows that operand if it moves to another.
    """
    variables = Variables(graph)
    moved: dict[Value, str] = {}
    taken = {value.storage for value in graph.values}
    for node in graph.nodes:
        for region in node.regions:
            _return_loans(node, region, variables)
        for value in node.outputs:
            old = value.storage
            if moved:
                value.storage = next((v.storage for v in node.inputs if moved.get(v) == old), old)
            if not aliases_base(node, value) and (why := variables.obstacle(node, value.storage)):
                value.storage = _unused_name(graph, value) if value.name in taken else value.name
                record.did(node, f"`{value.name}` no longer shares `{old}`: {why}")
            if choose is not None:
                choose(node, value, variables)
            if value.storage != old:
                moved[value] = old
            variables.write(node, value)


def _unused_name(graph: Graph, value: Value) -> str:
    return graph.new_value(value.name, value.dtype, value.shape).name


def _return_loans(node: Node, region: Graph, variables: Variables) -> None:
    """A region may keep a variable of the enclosing graph only while it is dead there."""
    borrowed = region.attrs.get(BORROWED, frozenset())
    needed = {name for name in borrowed if variables.obstacle(node, name)}
    needed |= borrowed & {value.storage for value in node.outputs}
    if needed:
        region.attrs[BORROWED] = borrowed - needed
        for name in sorted(needed):
            _rename(region, name)


def _rename(region: Graph, name: str) -> None:
    """Give a borrowed variable a local name, here and where it was lent on."""
    versions = [value for value in region.values if value.storage == name]
    if versions:
        local = _unused_name(region, versions[0])
        for value in versions:
            value.storage = local
    for inner in (inner for node in region.nodes for inner in node.regions):
        if name in inner.attrs.get(BORROWED, ()):
            inner.attrs[BORROWED] = inner.attrs[BORROWED] - {name}
            _rename(inner, name)
