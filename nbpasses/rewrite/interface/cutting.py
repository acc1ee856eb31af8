"""Keep the part of a graph that comes before some of its ops."""

from nbpasses.errors import InputError
from nbpasses.ir import Graph, Node, Value
from nbpasses.rewrite.edits import remove_unused


def cut_before(graph: Graph, *names: str) -> Graph:
    """A copy without the ops of these names, and without all that follows from them.

    It keeps the outputs that it can still make. The values that the rest would have read become
    outputs too, under their own names.
    """
    if unknown := set(names) - {node.name for node in graph.nodes}:
        raise InputError(f"`{graph.name}` has no op named `{min(unknown)}`")
    graph, cut = graph.copy(), list[Node]()
    fed, lost = set(graph.inputs), set[Value]()
    handed: dict[str, Value] = {}
    for node in graph.nodes:
        if node.name in names or not lost.isdisjoint(node.inputs):
            cut.append(node)
            lost.update(node.outputs)
            handed |= {v.name: v for v in node.inputs if v in fed and v.producer is not None}
        elif not fed.isdisjoint(node.inputs):
            fed.update(node.outputs)
    outputs = {name: value for name, value in graph.outputs.items() if value not in lost}
    outputs |= {name: value for name, value in handed.items() if value not in outputs.values()}
    if not outputs:
        raise InputError(f"`{graph.name}` computes nothing before `{'`, `'.join(names)}`")
    graph.clear_outputs()
    for name, value in outputs.items():
        graph.set_output(name, value)
    operands = [value for node in cut for value in node.inputs if value not in lost]
    for node in reversed(cut):
        graph.remove(node)
    remove_unused(graph, operands)
    return graph
