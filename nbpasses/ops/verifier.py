"""The verifier: structure, types and storage."""

from nbpasses.errors import GraphError, ShapeError
from nbpasses.ir import Graph, Node, Shape, format_shape
from nbpasses.ir.verify import verify_structure
from nbpasses.ops.inference import result_types
from nbpasses.ops.registry import op_of
from nbpasses.ops.storage import storage_conflicts


def verify(graph: Graph, *, types: bool = True) -> None:
    """Raise a GraphError that names the first fault in the graph or its regions."""
    for block in graph.walk():
        verify_structure(block)
        if types:
            for node in block.nodes:
                verify_types(node)
        for conflict in storage_conflicts(block):
            raise GraphError(str(conflict))


def verify_types(node: Node) -> None:
    op = op_of(node)
    if op is None:
        return
    inferred = result_types(node, op, len(node.outputs))
    for value, (dtype, shape) in zip(node.outputs, inferred, strict=True):
        if dtype != value.dtype or not compatible(shape, value.shape):
            raise ShapeError(
                f"`{node.name}` makes {dtype}{format_shape(shape)}, but its result `{value.name}` "
                f"is declared {value.dtype}{format_shape(value.shape)}"
            )


def compatible(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None or first == second:
        return True
    return len(first) == len(second) and all(
        a == b or isinstance(a, str) or isinstance(b, str)
        for a, b in zip(first, second, strict=True)
    )
