"""Work out a value that follows from weights alone, but is too large to have been folded."""

from nbpasses.errors import Error
from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import evaluate_graph, op_of
from nbpasses.ops.facts import has_open_sizes
from nbpasses.tuning.passes import MAX_EVALUATED_ELEMENTS, MAX_TRACED_OPS


def computed(graph: Graph, value: Value) -> Array | None:
    """What `value` holds, if it follows from weights alone."""
    nodes: dict[Node, None] = {}
    pending = [(value, False)]
    while pending:
        current, ready = pending.pop()
        node = current.producer
        if not current.is_static or is_open(*current.dims) or current.size > MAX_EVALUATED_ELEMENTS:
            return None
        if current.weight is not None or node in nodes:
            continue
        if node is None or op_of(node) is None or node.regions or has_open_sizes(node):
            return None
        if ready:
            nodes[node] = None
        elif len(nodes) + len(pending) > MAX_TRACED_OPS:
            return None
        else:
            pending += [(current, True), *((given, False) for given in node.inputs)]
    try:
        if value.weight is not None:
            return value.weight.array()
        return evaluate_graph(graph.extract(list(nodes), [], [value]), [])[0]
    except Error:
        return None
