"""All that is known of the selected op or pass; with no selection, what fills the memory."""

from markupsafe import Markup

from nbpasses.plan.footprint import Footprint
from nbpasses.plan.peak import Peak
from nbpasses.plan.poolmap import MapBuffer, PoolMap
from nbpasses.render import markup
from nbpasses.render.drawing.items import items_of
from nbpasses.render.footprint import parts_bar
from nbpasses.render.graph import graph_tables, node_details, value_summary
from nbpasses.render.markup import code, counted, heading, prose, tag
from nbpasses.render.passes import statistics_table, step_facts
from nbpasses.render.state import state_details
from nbpasses.rewrite import Note
from nbpasses.units import format_bytes
from nbpasses.widgets.outcome import Outcome
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import State

_NOTE_LIMIT = 200


class DetailsPane(Pane):
    script = "details"

    def view(self, state: State, options: None) -> View:
        if state.selection.path:
            title, body = _op(state)
        elif state.selection.port:
            title, body = _port(state)
        elif state.shown_pass:
            title, body = state.shown_pass, _pass(state)
        elif state.outcome.plan:
            title, body = "What fills the memory", self.memo(_memory, state.outcome)
        else:
            title, body = "Contents", graph_tables(state.outcome.result.graph)
        closable = bool(state.selection or state.shown_pass)
        return View(options, {"title": title, "html": body, "closable": closable})

    def on_select(self, name: str) -> None:
        self.session.select(name)

    def on_step(self, index: int) -> None:
        self.session.select_step(index)

    def on_buffer(self, index: int) -> None:
        self.session.select_buffer(index)

    def on_close(self) -> None:
        state = self.session.state
        self.session.show_pass(state.shown_pass if state.selection else "")

    def facts(self) -> str:
        return str(self.state["title"])


def _op(state: State) -> tuple[str, Markup]:
    """A step may have no op, as a copy of a branch's result has not; and a view has no step."""
    node, step, name = state.selected_node, state.selected_step, str(state.selection.path[-1])
    parts: list[object] = [tag("div", code(name), class_="nbp-subject")]
    if plan := state.outcome.plan:
        parts += [_placed(plan.map, plan.map.buffers[index]) for index in state.selected_buffers]
        if held := sum(layer.bytes for layer in plan.footprint.layers if layer.name == name):
            parts.append(
                tag("div", f"Weights, as packed: {format_bytes(held)}.", class_="nbp-callout")
            )
    if node:
        parts.append(node_details(node))
    elif step is None:
        parts.append(markup.note("It is not in this graph."))
    if said := state.outcome.result.about(name):
        parts.append(heading("What the passes said"))
        parts += [_note(note, code(name)) for name, note in said[:_NOTE_LIMIT]]
    chosen = step if state.selection.step is not None else node or step
    return chosen.label if chosen else markup.clip(name, 40), markup.join(parts)


def _port(state: State) -> tuple[str, Markup]:
    for item in (item for graph in state.graphs for item in items_of(graph)):
        if item.key == state.selection.port:
            return markup.clip(item.name, 40), value_summary(item.values[0])
    return "Selection", markup.note("It is not in this graph.")


def _pass(state: State) -> Markup:
    description = tag("div", prose(state.pipeline[state.shown_pass].kind.description))
    if (step := state.shown_step) is None:
        return description + markup.note("It is off.")
    parts: list[object] = [description, markup.note(", ".join(step_facts(step)))]
    parts.append(statistics_table(step.record.statistics))
    for title, notes in (("Refused", step.record.refusals), ("Done", step.record.actions)):
        rows = [_note(note, _link(note.node)) for note in notes[:_NOTE_LIMIT]]
        if len(notes) > _NOTE_LIMIT:
            rows.append(markup.note(f"… and {counted(len(notes) - _NOTE_LIMIT, 'more note')}"))
        if notes:
            summary = tag("summary", tag("b", f"{title} ({len(notes):,})"))
            parts.append(tag("details", summary, rows, open="" if len(notes) <= 12 else None))
    return markup.join(parts)


def _memory(outcome: Outcome) -> Markup:
    plan = outcome.require_plan()
    footprint = plan.footprint
    weights = _weights(footprint) if footprint.layers else None
    state = [heading("The state"), state_details(plan.graph)] if footprint.state_bytes else None
    peak = [heading("The arena's peak"), _peak(outcome.peak)]
    return markup.join([parts_bar(footprint), weights, state, peak])


def _weights(footprint: Footprint) -> Markup:
    rows = [
        _share(layer.bytes, footprint.weights_bytes, _link(layer.name), layer.kernel)
        for layer in footprint.layers[:_NOTE_LIMIT]
    ]
    summary = tag("summary", tag("b", f"Weights, by layer ({len(footprint.layers):,})"))
    return tag("details", summary, rows, style="margin-top:6px")


def _share(nbytes: int, total: int, subject: Markup | None, remark: str) -> Markup:
    row = [tag("span", format_bytes(nbytes), class_="nbp-size")]
    if subject:
        row += [subject, tag("div", class_="nbp-share", style=f"width:{nbytes / (total or 1):.1%}")]
    return tag("div", row, tag("div", prose(remark), class_="nbp-soft"), class_="nbp-note")


def _peak(peak: Peak) -> Markup:
    if peak.step is None:
        return markup.note(peak.blocker)
    step = tag("a", code(peak.step.name), data_step=peak.step.index)
    total = tag("b", peak.gaps.figure(peak.bytes))
    parts = [tag("div", total, " at ", step), tag("div", prose(peak.blocker), class_="nbp-callout")]
    for nbytes, buffer, reason in peak.rows(_NOTE_LIMIT):
        link = tag("a", code(buffer.name), data_buffer=buffer.index) if buffer else None
        parts.append(_share(nbytes, peak.bytes, link, reason))
    return markup.join(parts)


def _link(name: str) -> Markup | None:
    return tag("a", code(name), data_name=name) if name else None


def _note(note: Note, subject: Markup | None) -> Markup:
    text = tag("div", "" if note.done else "refused: ", prose(note.text), class_="nbp-soft")
    return tag("div", subject, text, class_="nbp-note" if note.done else "nbp-note nbp-refused")


def _placed(pool: PoolMap, buffer: MapBuffer) -> Markup:
    ring = f"A ring of {buffer.rows} of {buffer.full_rows} rows"
    tensor = "One slice of the batch" if pool.holds_slice(buffer) else "Whole"
    kind = {"ring": ring, "scratch": "Scratch"}.get(buffer.kind, tensor)
    where = f"{format_bytes(buffer.size)} at address {format_bytes(buffer.offset)}"
    shared = f", shared by {len(buffer.values)} values" if len(buffer.values) > 1 else ""
    steps = f"live for {counted(buffer.last - buffer.first + 1, 'step')}"
    return tag("div", f"{kind}: {where}, {steps}{shared}.", class_="nbp-callout")
