"""A graph as one flat list of things to draw, regions included."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nbpasses.ir import Graph, Node, Value


@dataclass(eq=False)
class Item:
    """An op, or an input or output, which has no node. An op outside regions is keyed by its name.

    `sources` holds the keys of the items that feed it, each with the style of that edge.
    """

    key: str
    name: str
    values: Sequence[Value]
    node: Node | None = None
    scope: tuple[str, ...] = ()
    sources: dict[str, str] = field(default_factory=dict)
    in_region: bool = False


def items_of(graph: Graph) -> list[Item]:
    inputs = [Item(f"input:{value.name}", value.name, [value]) for value in graph.inputs]
    makers = {item.values[0]: item.key for item in inputs}
    items = inputs + _op_items(graph, makers, "", ())
    for name, value in graph.outputs.items():
        items.append(Item(f"output:{name}", name, [value], sources=_edges([value], makers)))
    return items


def _edges(values: Sequence[Value], makers: dict[Value, str]) -> dict[str, str]:
    return {makers[value]: "" for value in values if value in makers}


def _op_items(
    graph: Graph, makers: dict[Value, str], prefix: str, outer: tuple[str, ...]
) -> list[Item]:
    items = []
    for node in graph.nodes:
        scope = (*outer, *filter(None, node.scope.split("/")))
        read = node.inputs[:1] if node.regions else node.inputs
        item = Item(prefix + node.name, node.name, node.outputs, node, scope, _edges(read, makers))
        item.in_region = bool(prefix)
        for index in range(len(node.regions)):
            items += _region_items(item, node, index, makers)
        makers.update(dict.fromkeys(node.outputs, item.key))
        items.append(item)
    return items


def _region_items(owner: Item, node: Node, index: int, makers: dict[Value, str]) -> list[Item]:
    """The region reads straight from outside, and its results meet in the owner's box."""
    region, looping = node.regions[index], node.op == "while"
    role = "body" if looping else ("then", "else")[index] if node.op == "if" else f"region {index}"
    prefix, scope = f"{owner.key}/{role}/", (*owner.scope, f"{node.name}: {role}")
    carried = len(node.outputs) if looping else 0
    items = []
    for position, (inner, outer) in enumerate(zip(region.inputs, node.inputs[1:], strict=False)):
        if position < carried:
            sources = _edges([outer], makers) | {owner.key: "back"}
            key = makers[inner] = f"input:{prefix}{inner.name}"
            items.append(Item(key, inner.name, [inner], None, scope, sources, in_region=True))
        elif outer in makers:
            makers[inner] = makers[outer]
    items += _op_items(region, makers, prefix, scope)
    owner.sources |= _edges(list(region.outputs.values()), makers)
    return items


def overlaid(before: Sequence[Item], after: Sequence[Item]) -> list[Item]:
    """Both graphs as one, in which each edge that only one of them has is marked."""
    old, new = {item.key: item for item in before}, {item.key for item in after}
    gone_before: dict[str, list[Item]] = {}
    waiting: list[Item] = []
    for item in before:
        if item.key in new:
            gone_before[item.key], waiting = waiting, []
        else:
            waiting.append(replace(item, sources=dict.fromkeys(item.sources, "removed")))
    merged = []
    for item in after:
        were = old[item.key].sources if item.key in old else {}
        sources = dict.fromkeys(were, "removed")
        sources |= {key: style if key in were else "added" for key, style in item.sources.items()}
        merged += [*gone_before.get(item.key, ()), replace(item, sources=sources)]
    return merged + waiting
