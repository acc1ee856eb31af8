"""A drawing whose boxes are tied to the identities of ops."""

from collections.abc import Mapping
from typing import Any

from nbpasses.debug.profile import Profile
from nbpasses.ir import Graph
from nbpasses.plan.paths import ops_by_path, path_text
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import Drawing
from nbpasses.render.drawing.items import Item
from nbpasses.render.drawing.layout import LayoutError
from nbpasses.render.drawing.picture import key_attribute
from nbpasses.render.graph import graph_tables
from nbpasses.render.passes import change_drawing
from nbpasses.render.svg import legend
from nbpasses.render.timing import seconds_by_op
from nbpasses.rewrite import PassStep
from nbpasses.widgets.state import Selection


class Chart:
    """Of a graph, or of one pass's change. Which blocks are open is the caller's to keep."""

    def __init__(self, subject: Graph | PassStep) -> None:
        if isinstance(subject, PassStep):
            drawing, graphs = change_drawing(subject), [subject.before, subject.after]
        else:
            drawing, graphs = Drawing(subject), [subject]
        self._drawing, self._is_diff = drawing, isinstance(subject, PassStep)
        self._first_opened = frozenset(drawing.opened)
        self.graph, self.outline, self.focus = drawing.graph, drawing.outline, drawing.focus
        paths = {node: path for graph in graphs for path, node in ops_by_path(graph).items()}
        self._paths = {
            key: paths[item.node] for key, item in self.outline.items.items() if item.node
        }
        self._keys = {path: key for key, path in self._paths.items()}

    def opened_with(self, choices: Mapping[str, bool]) -> frozenset[str]:
        first = self._first_opened
        return frozenset(key for key in self.outline.blocks if choices.get(key, key in first))

    def selection_of(self, key: str) -> Selection:
        return Selection(self._paths[key]) if key in self._paths else Selection(port=key)

    def key_of(self, selection: Selection) -> str:
        """A step with no op of its own, inside a loop or a branch, goes with that."""
        path = selection.path
        return self._keys.get(path) or self._keys.get(path[:-2]) or selection.port

    def visible(self, key: str, opened: frozenset[str]) -> str:
        self._drawing.opened = set(opened)
        return self._drawing.visible(key)

    def draw(self, opened: frozenset[str], colour: str | Profile) -> tuple[str, dict[str, Any]]:
        """The SVG; and its legend, and the ops in each box."""
        drawing = self._drawing
        drawing.opened = set(opened)
        if not self._is_diff:
            drawing.colour_by(colour if isinstance(colour, str) else seconds_by_op(colour))
        names = {
            key_attribute(box.key): [
                markup.clip(path_text(self._paths[item.key])) for item in box.items if item.node
            ]
            for box in drawing.scene().boxes
            if box.items
        }
        try:
            picture, meanings = drawing.picture()
        except LayoutError as error:
            excuse = markup.note("No drawing: ", markup.prose(str(error)))
            return excuse + graph_tables(self.graph), {"legend": "", "names": names}
        return picture.inline(), {"legend": legend(meanings, 1000).inline(), "names": names}

    def search(self, query: str) -> list[str]:
        """The keys of the items that match, with exact names and types first."""
        if not (wanted := query.lower()):
            return []
        items = [item for item in self.outline.items.values() if wanted in _words(item)]
        exact = [i for i in items if wanted in (i.name.lower(), i.node and i.node.op.lower())]
        return list(dict.fromkeys(item.key for item in exact + items))


def _words(item: Item) -> str:
    words = [item.name, *(value.name for value in item.values)]
    if node := item.node:
        words += [node.label, node.scope, node.source.type if node.source else ""]
    return "\n".join(words).lower()
