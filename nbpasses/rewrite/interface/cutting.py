"""Keep the part of a graph that comes before some of its ops."""

from nbpasses.errors import InputError
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import op_of


def cut_before(graph: Graph, *names: str) -> Graph:
    """A copy without the ops of these names, and without all that follows from them.

    It keeps the outputs that it can still make. The values that the rest would have read become
    outputs too, under their own names.
    """
    if unknown := set(names) - {node.name for node in graph.nodes}:
        raise InputError(f"`{graph.name}` has no op named `{min(unknown)}`")
    kept: list[Node] = []
    fed, lost = set(graph.inputs), set[Value]()
    handed: dict[str, Value] = {}
    for node in graph.nodes:
        if node.name in names or not lost.isdisjoint(node.inputs):
            lost.update(node.outputs)
            handed |= {v.name: v for v in node.inputs if v in fed and v.producer is not None}
        else:
            kept.append(node)
            if not fed.isdisjoint(node.inputs) or op_of(node) is None:
                fed.update(node.outputs)
    outputs = {name: value for name, value in graph.outputs.items() if value not in lost}
    outputs |= {name: value for name, value in handed.items() if value not in outputs.values()}
    if not outputs:
        raise InputError(f"`{graph.name}` computes nothing before `{'`, `'.join(names)}`")
    return graph._rebuild(kept, graph.inputs, outputs, {})
