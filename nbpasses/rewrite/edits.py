"""The edits that most rewrites end with."""

from collections.abc import Iterable

from nbpasses.analysis.sorts import has_effects
from nbpasses.errors import ShapeError
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import op_of
from nbpasses.ops.verifier import compatible


def is_dead(graph: Graph, node: Node) -> bool:
    for value in node.outputs:
        if value.producer is node and (value.readers or graph.is_output(value)):
            return False
    return not has_effects(node)


def remove_unused(graph: Graph, values: Iterable[Value]) -> None:
    """Remove the producers of `values` that nothing needs, then theirs, and so on."""
    pending = list(values)
    while pending:
        node = pending.pop().producer
        if node is not None and node in graph and is_dead(graph, node):
            pending += node.inputs
            graph.remove(node)


def erase(graph: Graph, node: Node) -> None:
    """Remove a node, and whatever only it needed."""
    inputs = node.inputs
    graph.remove(node)
    remove_unused(graph, inputs)


def take_over(graph: Graph, heir: Node, node: Node) -> None:
    """`heir`, which comes before every reader, makes the result of `node`, which is erased.

    The result keeps its name, so a name means the same numbers before and after a pass.
    """
    result = node.output
    heir.outputs, result.producer = (result,), heir
    erase(graph, node)


def replace(graph: Graph, node: Node, value: Value) -> None:
    """Erase a node with one result, whose readers get `value`: an old one, or one just emitted."""
    heir, old = value.producer, node.output
    if old.dtype != value.dtype or not compatible(old.shape, value.shape):
        raise ShapeError(f"{value!r} cannot replace {old!r}, the result of `{node.name}`")
    if heir and len(heir.outputs) == 1 and not value.readers and not graph.is_output(value):
        take_over(graph, heir, node)
    else:
        graph.replace_uses(node.output, value)
        erase(graph, node)


def other_use(graph: Graph, value: Value, *readers: Node) -> str | None:
    """Why `value` cannot vanish along with `readers`, or None if only they need it."""
    if graph.is_output(value):
        return f"`{value.name}` is an output of the graph"
    for reader in value.readers:
        if reader not in readers:
            return f"`{value.name}` is also read by `{reader.name}`"
    return None


def opaque_use(*values: Value) -> str | None:
    """Why the values must stay as they are, or None if no opaque node reads them."""
    for value in values:
        for reader in value.readers:
            if op_of(reader) is None:
                return f"`{value.name}` is read by the unknown op `{reader.name}`"
    return None
