"""Ops that no reader knows."""

from nbpasses.ir import Node


def add_opaque(graph, *names, op="paddle.send", before=None):
    """An opaque node that reads the values of these names, with a result that nothing reads."""
    values = {value.name: value for value in graph.values}
    inputs = [values[name] for name in names]
    result = graph.new_value("sent", inputs[0].dtype, inputs[0].shape)
    return graph.insert(Node(op, "send", inputs), [result], before)
