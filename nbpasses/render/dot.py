"""A graph in Graphviz's language, for other tools."""

import graphviz

from nbpasses.ir import Graph
from nbpasses.render.drawing.items import items_of
from nbpasses.render.markup import clip, shape_text


def to_dot(graph: Graph) -> str:
    """Every op, those in regions included, as DOT source."""
    items = items_of(graph)
    numbers = {item.key: str(number) for number, item in enumerate(items)}
    dot = graphviz.Digraph(node_attr={"shape": "box"})
    for item in items:
        lines = [item.node.label] if item.node else []
        lines += [item.name, *(shape_text(value.shape) for value in item.values[:1])]
        # Graphviz reads backslash escapes and HTML entities in a label.
        text = r"\n".join(graphviz.escape(clip(line).replace("&", "&amp;")) for line in lines)
        dot.node(numbers[item.key], graphviz.nohtml(text), style=None if item.node else "rounded")
        for source, style in item.sources.items():
            dot.edge(numbers[source], numbers[item.key], style="dashed" if style else None)
    return str(dot.source)
