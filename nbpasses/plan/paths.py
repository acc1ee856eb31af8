"""An op's identity across the versions of a graph. A name is not one: regions may reuse it."""

from nbpasses.ir import Graph, Node

#: The name of each op around it, each with the number of the region, and then its own name.
OpPath = tuple[str | int, ...]


def ops_by_path(graph: Graph, around: OpPath = ()) -> dict[OpPath, Node]:
    found: dict[OpPath, Node] = {}
    for node in graph.nodes:
        found[(*around, node.name)] = node
        for number, region in enumerate(node.regions):
            found |= ops_by_path(region, (*around, node.name, number))
    return found


def path_text(path: OpPath) -> str:
    return "/".join(map(str, path))
