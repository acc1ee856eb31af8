"""The graph: before or after the passes, or one pass's change."""

from nbpasses.errors import InputError
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import BOX_LIMIT, Drawing
from nbpasses.render.drawing.items import Item
from nbpasses.render.drawing.layout import LayoutError
from nbpasses.render.drawing.picture import key_attribute, key_from
from nbpasses.render.graph import graph_tables
from nbpasses.render.passes import change_drawing
from nbpasses.render.svg import legend
from nbpasses.render.timing import seconds_by_op
from nbpasses.widgets.panes.pane import Pane


class GraphPane(Pane):
    script = "graph"

    def start(self) -> None:
        self._colour, self._found = "op", ""
        self._subject: object = None
        self._drawn: object = None
        self._revealed = self._legend = ""
        #: The blocks that the user has opened (True) or closed, which outlive a toggle.
        self._choices: dict[str, bool] = {}

    def refresh(self) -> None:
        session, step = self.session, self.session.shown_step
        step = step if step and step.changed else None
        graph = session.outcome.graph if session.original else session.outcome.final_graph
        if (step or graph) is not self._subject:
            self._subject, self._revealed = step or graph, ""
            self.drawing = change_drawing(step) if step else Drawing(graph)
            if step is None:
                closed = {key for key, opened in self._choices.items() if not opened}
                self.drawing.opened = (self.drawing.opened | self._choices.keys()) - closed
        selected = self._key_of(session.selected)
        if selected != self._revealed:
            self._revealed = selected
            # Opening a block at every step would make the drawing jump, and take time.
            if session.current_step is None or session.selected_step != session.current_step:
                self.drawing.reveal(selected)
        profile = session.execution.profile if session.execution else None
        if self._colour == "time" and profile is None:
            self._colour = "op"
        wanted = (self.drawing, frozenset(self.drawing.opened), self._colour)
        with self.hold_sync():
            if wanted != self._drawn:
                self._drawn = wanted
                if step is None:
                    times = seconds_by_op(profile) if profile else {}
                    self.drawing.colour_by(times if self._colour == "time" else self._colour)
                self._draw()
            self._publish(step.name if step else "", selected)

    def _draw(self) -> None:
        self._names = {
            key_attribute(box.key): [markup.clip(item.name) for item in box.items]
            for box in self.drawing.scene().boxes
            if box.items
        }
        try:
            picture, meanings = self.drawing.picture()
            self.art, self._legend = picture.inline(), legend(meanings, 1000).inline()
        except LayoutError as error:
            excuse = markup.note("No drawing: ", markup.prose(str(error)))
            self.art, self._legend = excuse + graph_tables(self.drawing.graph), ""

    def _publish(self, diff: str, selected: str) -> None:
        step = self.session.current_step
        running = self._key_of(self.session.plan.map.steps[step].name) if step is not None else ""
        self.state = {
            "colour": self._colour,
            "original": self.session.original,
            "diff": diff,
            "legend": self._legend,
            "names": self._names,
            "found": self._found,
            "blocks": bool(self.drawing.outline.blocks),
            "selected": key_attribute(self.drawing.visible(selected)),
            "running": key_attribute(self.drawing.visible(running)),
            "focus": key_attribute(self.drawing.visible(self.drawing.focus)),
        }

    def _key_of(self, name: str) -> str:
        items = self.drawing.outline.items
        if not name or name in items:
            return name
        return next((key for key, item in items.items() if item.name == name), "")

    def on_click(self, key: str) -> None:
        key, outline = key_from(key), self.drawing.outline
        if key in outline.blocks:
            self.drawing.opened ^= {key}
            self._choices[key] = key in self.drawing.opened
            self.session.say("Laying out")
            self.refresh()
        else:
            self.session.select(outline.items[key].name)

    def on_expand(self, everything: bool) -> None:
        outline = self.drawing.outline
        self.session.say("Laying out")
        self.drawing.opened = outline.opened_for(BOX_LIMIT) if everything else set()
        self._choices = {key: key in self.drawing.opened for key in outline.blocks}
        self.refresh()

    def on_colour(self, colour: str) -> None:
        if colour == "time":
            self.session.prepared().profiled(self.session.say)
            self.session.original = False
        self._colour = colour
        self.session.notify()

    def on_original(self, original: bool) -> None:
        self.session.original = original
        self.session.notify()

    def on_leave_diff(self) -> None:
        self.session.show_pass("")

    def on_search(self, text: str) -> None:
        """Select the next op whose name, type or results hold the text."""
        wanted, self._found = text.strip().lower(), ""
        if not wanted:
            self.refresh()
            return
        items = [item for item in self.drawing.outline.items.values() if wanted in _words(item)]
        exact = [i for i in items if wanted in (i.name.lower(), i.node and i.node.op.lower())]
        hits = list(dict.fromkeys(item.name for item in exact + items))
        if not hits:
            raise InputError(f"no op, type or value in this drawing matches {text!r}")
        index = (hits.index(self.session.selected) + 1) if self.session.selected in hits else 0
        self._found = f"{index % len(hits) + 1}/{len(hits)}"
        self.drawing.reveal(self._key_of(hits[index % len(hits)]))
        self.session.select(hits[index % len(hits)])

    def facts(self) -> str:
        ops = markup.counted(self.drawing.graph.op_counts().total(), "op")
        return f"{ops} in {markup.counted(len(self.drawing.scene().boxes), 'box', 'boxes')}"


def _words(item: Item) -> str:
    words = [item.name, *(value.name for value in item.values)]
    if node := item.node:
        words += [node.label, node.scope, node.source.type if node.source else ""]
    return "\n".join(words).lower()
