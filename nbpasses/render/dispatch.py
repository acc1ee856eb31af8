"""Which function displays which class."""

from collections.abc import Callable
from typing import Any

from nbpasses.ir import Graph, Node
from nbpasses.render import graph, markup

_DISPLAYS: dict[type, Callable[[Any], str]] = {
    Graph: graph.graph_html,
    Node: graph.node_html,
}


def to_html(thing: object) -> str:
    """The display of a public object. It has no script or stylesheet, and its size is bounded."""
    for kind in type(thing).__mro__:
        if kind in _DISPLAYS:
            return str(_DISPLAYS[kind](thing))
    return str(markup.listing(repr(thing).splitlines()))
