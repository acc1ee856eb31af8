"""The graph: before or after the passes, or one pass's change."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nbpasses.errors import InputError
from nbpasses.ir import Graph
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import BOX_LIMIT
from nbpasses.render.drawing.picture import key_attribute, key_from
from nbpasses.rewrite import PassStep
from nbpasses.widgets.chart import Chart
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import Selection, State


@dataclass(frozen=True)
class _Options:
    colour: str = "op"
    query: str = ""
    #: The blocks that the user has opened (True) or closed, which outlive a toggle.
    choices: Mapping[str, bool] = field(default_factory=dict)
    #: What is drawn, its open blocks, and the selected box that they were last opened for.
    chart: Chart | None = None
    opened: frozenset[str] = frozenset()
    revealed: str = ""


class GraphPane(Pane):
    script = "graph"
    options: _Options = _Options()

    def view(self, state: State, options: _Options) -> View:
        subject = _subject(state)
        chart = self.memo(Chart, subject)
        if chart is not options.chart:
            opened = chart.opened_with({} if isinstance(subject, PassStep) else options.choices)
            options = replace(options, chart=chart, opened=opened, revealed="")
        selected, current = chart.key_of(state.selection), state.current_step
        if selected != options.revealed:
            # Opening a block at every step would make the drawing jump, and take time.
            stepping = current is not None and state.selected_step is current
            around = () if stepping else chart.outline.around(selected)
            options = replace(options, opened=options.opened.union(around), revealed=selected)
        if options.colour == "time" and (state.profile is None or state.original):
            options = replace(options, colour="op")
        colour = state.profile if options.colour == "time" and state.profile else options.colour
        art, parts = self.memo(Chart.draw, chart, options.opened, colour)
        hits = self.memo(Chart.search, chart, options.query)
        marked = {
            "selected": selected,
            "running": chart.key_of(Selection.of(current)) if current else "",
            "focus": chart.focus,
        }
        shown: dict[str, Any] = {
            "colour": options.colour,
            "original": state.original,
            "diff": state.shown_pass if isinstance(subject, PassStep) else "",
            "found": f"{hits.index(selected) + 1}/{len(hits)}" if selected in hits else "",
            "blocks": bool(chart.outline.blocks),
        }
        for mark, key in marked.items():
            shown[mark] = key_attribute(chart.visible(key, options.opened))
        return View(options, shown | parts, art)

    @property
    def _chart(self) -> Chart:
        assert self.options.chart
        return self.options.chart

    def on_click(self, key: str) -> None:
        key, options = key_from(key), self.options
        if key in self._chart.outline.blocks:
            self.session.say("Laying out")
            choices = {**options.choices, key: key not in options.opened}
            self.adjust(opened=options.opened ^ {key}, choices=choices)
        else:
            self.session.choose(self._chart.selection_of(key))

    def on_expand(self, everything: bool) -> None:
        outline = self._chart.outline
        self.session.say("Laying out")
        opened = frozenset(outline.opened_for(BOX_LIMIT) if everything else ())
        self.adjust(opened=opened, choices={key: key in opened for key in outline.blocks})

    def on_colour(self, colour: str) -> None:
        if colour == "time":
            self.session.profile()
        self.adjust(colour=colour)

    def on_original(self, original: bool) -> None:
        self.session.show_original(original)

    def on_leave_diff(self) -> None:
        self.session.show_pass("")

    def on_search(self, text: str) -> None:
        """Select the next op whose name, type or results hold the text."""
        chart, state, query = self._chart, self.session.state, text.strip()
        if not query:
            return self.adjust(query="")
        if not (hits := chart.search(query)):
            raise InputError(f"nothing in this drawing matches {query!r}{_elsewhere(state, query)}")
        selected = chart.key_of(state.selection)
        key = hits[(hits.index(selected) + 1) % len(hits) if selected in hits else 0]
        self.session.choose(chart.selection_of(key))
        return self.adjust(query=query, opened=self.options.opened.union(chart.outline.around(key)))

    def facts(self) -> str:
        ops = markup.counted(self._chart.graph.op_counts().total(), "op")
        return f"{ops} in {markup.counted(len(self.state['names']), 'box', 'boxes')}"


def _subject(state: State) -> Graph | PassStep:
    if (step := state.shown_step) and step.changed:
        return step
    return state.outcome.graph if state.original else state.outcome.final_graph


def _elsewhere(state: State, query: str) -> str:
    """The passes may have fused away what is sought, or made it."""
    graphs = {"original": state.outcome.graph, "optimised": state.outcome.final_graph}
    for title, graph in graphs.items():
        if hits := Chart(graph).search(query):
            count = markup.counted(len(hits), "match", "matches")
            return f'. The {title} graph has {count}: choose "{title}" in the menu.'
    return ""
