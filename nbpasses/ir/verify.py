"""The structural rules of SSA form. `ops.verify` adds those that depend on what each op does."""

from nbpasses.errors import GraphError, InputError
from nbpasses.ir.graph import Graph
from nbpasses.ir.node import Value


def require_graph(given: object) -> None:
    if not isinstance(given, Graph):
        hint = "give its `.graph`" if hasattr(given, "graph") else "make one with `nbp.load`"
        raise InputError(f"expected a Graph, not a {type(given).__name__}: {hint}")


def verify_structure(graph: Graph) -> None:
    """Check one graph, without its regions."""
    defined: dict[str, Value] = {}

    def define(value: Value, where: str) -> None:
        if value.name in defined:
            raise GraphError(f"{where} defines `{value.name}` a second time")
        defined[value.name] = value

    def check_read(value: Value, reader: str) -> None:
        if defined.get(value.name) is value:
            return
        if value.weight is not None and value.producer is None:
            define(value, reader)
            return
        if value.producer is not None and value.producer in graph:
            raise GraphError(
                f"{reader} reads `{value.name}` before `{value.producer.name}` has made it"
            )
        raise GraphError(f"{reader} reads `{value.name}`, which nothing in this graph makes")

    for value in graph.inputs:
        define(value, "the list of inputs")
    for node in graph.nodes:
        for value in node.inputs:
            if defined.get(value.name) is not value:
                check_read(value, f"`{node.name}`")
            if node not in value.readers:
                raise GraphError(
                    f"`{node.name}` was given `{value.name}` by hand: use `graph.set_inputs`"
                )
        for value in node.outputs:
            if value.producer is not node:
                raise GraphError(f"`{node.name}` lists `{value.name}` but is not its producer")
            define(value, f"`{node.name}`")
    for name, value in graph.outputs.items():
        check_read(value, f"the output `{name}`")
