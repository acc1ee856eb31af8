"""The rules for sharing storage, derived from program order.

Values with one `storage` name are versions of one variable. A view that shares its base's storage
writes nothing; any other result replaces all that the variable held.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops.facts import is_view, overwritable

#: In a region's `attrs`: the names of its variables that are dead ones of the enclosing graph.
BORROWED = "borrowed_variables"


@dataclass(frozen=True)
class Conflict:
    """`writer` destroys `lost` by writing `written`; `reader` (None: the caller) needs it."""

    writer: Node
    written: Value
    lost: Value
    reader: Node | None

    def __str__(self) -> str:
        start = f"`{self.writer.name}` writes `{self.written.name}` over `{self.lost.name}`"
        if self.reader is None:
            return f"{start}, which is an input, a weight or an output of the graph"
        if self.reader is self.writer:
            return f"{start}, which `{self.writer.name}` itself reads and cannot overwrite"
        return f"{start}, which `{self.reader.name}` reads later"


def aliases_base(node: Node, value: Value) -> bool:
    """Whether `value`, a result of `node`, is a view that copies nothing."""
    return is_view(node) and value.storage == node.inputs[0].storage


def storage_conflicts(graph: Graph) -> Iterator[Conflict]:
    """Every unsafe write in one graph, without its regions."""
    nodes = graph.nodes
    if all(value.storage == value.name for node in nodes for value in node.outputs):
        return
    position = {node: index for index, node in enumerate(nodes)}
    held: dict[str, list[Value]] = {v.storage: [v] for v in graph.inputs + graph.weights}
    for node in nodes:
        for value in node.outputs:
            if aliases_base(node, value):
                held.setdefault(value.storage, []).append(value)
                continue
            for lost in held.get(value.storage, ()):
                later = [reader for reader in lost.readers if position[reader] > position[node]]
                if lost.producer is None or graph.is_output(lost):
                    yield Conflict(node, value, lost, None)
                elif later:
                    yield Conflict(node, value, lost, later[0])
                elif lost.producer is node or not _may_overwrite(node, lost):
                    yield Conflict(node, value, lost, node)
            held[value.storage] = [value]


def unshare(graph: Graph, variables: set[str]) -> None:
    """Give each value that is stored in one of these variables a variable of its own."""
    for value in graph.values:
        if value.storage in variables:
            value.storage = value.name


def _may_overwrite(node: Node, lost: Value) -> bool:
    if node not in lost.readers:
        return True
    # Two views of one buffer may index it differently, so only one of them may be read.
    sharing = {value for value in node.inputs if value.storage == lost.storage}
    return len(sharing) == 1 and lost in overwritable(node) and not _repeats_elements(lost)


def _repeats_elements(value: Value) -> bool:
    """Whether the value is a view that has been broadcast on its way from the variable."""
    while value.producer is not None and aliases_base(value.producer, value):
        base = value.producer.inputs[0]
        if value.is_static and base.is_static and value.size > base.size:
            return True
        value = base
    return False
