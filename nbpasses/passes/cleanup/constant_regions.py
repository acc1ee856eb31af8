"""The part of constant folding that deals with `if` and `while`."""

from collections.abc import Sequence

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import infer_shapes, scalar
from nbpasses.rewrite import Record, erase, opaque_use


def inline_constant_condition(
    graph: Graph, node: Node, record: Record, refined: set[Value]
) -> list[Node] | None:
    """Replace an `if` by the branch it takes, and drop a loop that never starts.

    Gives the new nodes, or None if the node stays. Values whose readers changed go in `refined`.
    """
    if node.op not in ("if", "while"):
        return None
    condition, arguments = scalar(node.inputs[0]), node.inputs[1:]
    if condition is None or (condition and node.op == "while"):
        return None
    if why := opaque_use(*node.outputs):
        record.refused(node, why)
        return None
    if node.op == "if":
        nodes, results = _inline(graph, node.regions[0 if condition else 1], node, refined)
        record.did(node, f"replaced by its {'first' if condition else 'second'} branch")
    else:
        nodes, results = [], arguments
        record.did(node, "removed: the loop never starts")
    for old, new in zip(node.outputs, results, strict=False):
        graph.replace_uses(old, new)
        refined.add(new)
    erase(graph, node)
    return nodes


def _inline(
    graph: Graph, region: Graph, node: Node, refined: set[Value]
) -> tuple[list[Node], Sequence[Value]]:
    twins = dict(zip(region.inputs, node.inputs[1:], strict=True))
    for value in region.weights:
        assert value.weight is not None
        twins[value] = graph.add_weight(value.name, value.weight)
    refined.update(twins.values())
    nodes = region.nodes
    for inner in nodes:
        # The node moves out of the region, which is thrown away, and gets the graph's values.
        results = [graph.new_value(v.name, v.dtype, v.shape) for v in inner.outputs]
        for old, new in zip(inner.outputs, results, strict=True):
            twins[old], new.known = new, old.known
        inner.inputs = tuple(twins[value] for value in inner.inputs)
        graph.insert(inner, results, before=node)
    return nodes, [twins[value] for value in region.outputs.values()]


def push_constants_in(graph: Graph, node: Node, record: Record) -> bool:
    """Make constant arguments weights of the regions, where they can be folded and packed."""
    if node.op not in ("if", "while"):
        return False
    carried = len(node.regions[0].outputs) - 1 if node.op == "while" else 0
    condition, *arguments = node.inputs
    constants = {
        index: value.weight
        for index, value in enumerate(arguments)
        if value.weight is not None and index >= carried
    }
    if not constants:
        return False
    for region in node.regions:
        for index, weight in constants.items():
            inner = region.inputs[index]
            region.replace_uses(inner, Value(inner.name, weight.dtype, weight.shape, weight))
        region.inputs = [v for index, v in enumerate(region.inputs) if index not in constants]
        infer_shapes(region)
    kept = [value for index, value in enumerate(arguments) if index not in constants]
    graph.set_inputs(node, [condition, *kept])
    record.did(node, f"{len(constants)} constant arguments are now weights of its regions")
    return True
