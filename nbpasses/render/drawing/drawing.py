"""A graph's drawing, with its open blocks and its colours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.errors import InputError
from nbpasses.formats.files import PathLike, blaming, user_path
from nbpasses.ir import Graph
from nbpasses.ir.verify import require_graph
from nbpasses.render import markup
from nbpasses.render.drawing import paint
from nbpasses.render.drawing.items import Item, items_of, overlaid
from nbpasses.render.drawing.layout import LayoutError
from nbpasses.render.drawing.outline import Outline
from nbpasses.render.drawing.picture import picture_of
from nbpasses.render.drawing.scene import Scene, scene_of
from nbpasses.render.svg import Picture, with_legend

#: A large graph starts with no more boxes than this.
FIRST_BOXES = 20
#: No drawing has more boxes than this.
BOX_LIMIT = 1500


class Drawing:
    """`opened` holds the keys of the open blocks, and `painter` colours the boxes."""

    def __init__(self, graph: Graph, items: Sequence[Item] | None = None) -> None:
        self.graph = graph
        self.outline = Outline(items or items_of(graph))
        self.opened = self.outline.opened_for(FIRST_BOXES)
        self.painter: paint.Painter = paint.by_op
        #: The key of the item to look at first.
        self.focus = ""

    @classmethod
    def of_change(cls, before: Graph, after: Graph, changed: Iterable[str]) -> Drawing:
        """Both graphs overlaid, open at the first change. `changed` names ops that are in both."""
        old, new = items_of(before), items_of(after)
        old_keys, new_keys, names = {i.key for i in old}, {i.key for i in new}, set(changed)
        changes = {item.key: "changed" for item in new if item.node and item.name in names}
        changes |= dict.fromkeys(old_keys - new_keys, "removed")
        changes |= dict.fromkeys(new_keys - old_keys, "added")
        drawing = cls(after, overlaid(old, new))
        drawing.painter = paint.by_change(changes)
        drawing.focus = next((key for key in drawing.outline.items if key in changes), "")
        drawing.reveal(drawing.focus)
        return drawing

    def colour_by(self, colour: str | Mapping[str, float]) -> None:
        painters = {
            "op": paint.by_op,
            "storage": paint.by_storage(self.outline.items.values()),
            "bytes": paint.by_bytes,
        }
        if isinstance(colour, Mapping):
            self.painter = paint.by_time(colour)
        elif colour in painters:
            self.painter = painters[colour]
        else:
            raise InputError(f"colour must be one of {list(painters)}, not {colour!r}")

    def reveal(self, key: str) -> None:
        self.opened.update(self.outline.around(key))

    def visible(self, key: str) -> str:
        """The key of the box that stands for an item: its own, or a closed block's."""
        return next((block for block in self.outline.around(key) if block not in self.opened), key)

    def scene(self) -> Scene:
        return scene_of(self.outline, self.opened)

    def picture(self) -> tuple[Picture, Sequence[tuple[str, str]]]:
        """The picture and its legend. Raises LayoutError."""
        scene = self.scene()
        if len(scene.boxes) > BOX_LIMIT:
            raise LayoutError(f"over {BOX_LIMIT:,} boxes would be drawn: open fewer blocks")
        colours = self.painter(scene.boxes)
        return picture_of(
            scene, colours, f"The graph {markup.clip(self.graph.name)}"
        ), colours.legend

    def figure(self) -> Markup:
        try:
            return markup.scrolled(with_legend(*self.picture()).image(), 720)
        except LayoutError as error:
            return markup.note("No drawing: ", markup.prose(str(error)))

    def save(self, path: PathLike) -> Path:
        """Write an SVG file, and give its path."""
        target = user_path(path)
        if target.suffix.lower() != ".svg":
            raise InputError(f"a drawing is saved as SVG: name the file {target.stem}.svg")
        svg = with_legend(*self.picture()).standalone()
        with blaming(target, "write"):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(svg, encoding="utf-8")
        return target

    @property
    def gaps(self) -> Gaps:
        """Only sizes are figures that can be lacking."""
        return gaps_of(self.graph) if self.painter is paint.by_bytes else Gaps()

    def _repr_html_(self) -> str:
        return str(markup.framed(markup.cautions(self.gaps), self.figure()))

    def __repr__(self) -> str:
        return self.gaps.noted(f"<Drawing of {self.graph.name}: {len(self.scene().boxes)} boxes>")


def draw(graph: Graph, colour: str = "op", *, expand: bool | str = False) -> Drawing:
    """A drawing coloured by "op", "storage" or "bytes".

    `expand` opens every block, or those around the op or block with that name.
    """
    require_graph(graph)
    drawing = Drawing(graph)
    drawing.colour_by(colour)
    outline = drawing.outline
    if expand is True:
        drawing.opened = set(outline.blocks)
    elif expand:
        block = outline.blocks.get(f"block:/{expand}")
        keys = [item.key for item in (block.items if block else outline.items.values())]
        keys = keys if block else [key for key in keys if outline.items[key].name == expand]
        if not keys:
            raise InputError(f"`{graph.name}` has no op or block named {expand!r}")
        for key in keys:
            drawing.reveal(key)
    return drawing
