"""All that is known of the selected op or pass; with no selection, why the peak is what it is."""

from markupsafe import Markup

from nbpasses.ir import Node
from nbpasses.memory.poolmap import MapBuffer
from nbpasses.render import markup
from nbpasses.render.graph import graph_tables, node_details, value_summary
from nbpasses.render.markup import code, counted, heading, prose, tag
from nbpasses.render.passes import statistics_table, step_facts
from nbpasses.rewrite import Note
from nbpasses.units import format_bytes
from nbpasses.widgets.panes.pane import Pane

_NOTE_LIMIT = 200


class DetailsPane(Pane):
    script = "details"

    def refresh(self) -> None:
        session = self.session
        if node := session.selected_node:
            title, body = node.label, self._node(node)
        elif session.selected:
            title, body = markup.clip(session.selected, 40), self._port(session.selected)
        elif session.shown_pass:
            title, body = session.shown_pass, self._pass(session.shown_pass)
        elif session.outcome.plan:
            title, body = "What fills the peak", self._peak()
        else:
            title, body = "Contents", graph_tables(session.result.graph)
        closable = bool(session.selected or session.shown_pass)
        self.state = {"title": title, "html": body, "closable": closable}

    def _node(self, node: Node) -> Markup:
        session = self.session
        parts: list[object] = [tag("div", code(node.name), class_="nbp-subject")]
        if session.outcome.plan:
            pool, step = session.plan.map, session.selected_step
            names = {value.name for value in node.outputs}
            for buffer in pool.buffers:
                written = step is not None and buffer.index in pool.steps[step].writes
                if written or (step is None and names.intersection(buffer.values)):
                    parts.append(_placed(buffer))
        parts.append(node_details(node))
        if said := session.result.about(node.name):
            parts.append(heading("What the passes said"))
            parts += [_note(note, code(name)) for name, note in said[:_NOTE_LIMIT]]
        return markup.join(parts)

    def _port(self, name: str) -> Markup:
        graph = self.session.result.graph
        values = {value.name: value for block in graph.walk() for value in block.inputs}
        value = (values | dict(graph.outputs)).get(name)
        return value_summary(value) if value else markup.note("It is not in this graph.")

    def _pass(self, name: str) -> Markup:
        pipeline, step = self.session.pipeline(), self.session.shown_step
        description = tag("div", prose(pipeline.entries[pipeline.index(name)].pass_.description))
        if step is None:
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

    def _peak(self) -> Markup:
        peak = self.session.plan.explain_peak()
        if peak.step is None:
            return markup.note(peak.blocker)
        parts = [tag("div", tag("b", format_bytes(peak.bytes)), " at ", _link(peak.step.name))]
        for buffer, reason in peak.entries[:_NOTE_LIMIT]:
            name = tag("a", code(buffer.name), data_buffer=buffer.index)
            size = tag("span", format_bytes(buffer.size), class_="nbp-size")
            share = tag("div", class_="nbp-share", style=f"width:{buffer.size / peak.bytes:.1%}")
            why = tag("div", prose(reason), class_="nbp-soft")
            parts.append(tag("div", size, name, share, why, class_="nbp-note"))
        parts.insert(1, tag("div", prose(peak.blocker), class_="nbp-callout"))
        return markup.join(parts)

    def on_buffer(self, index: int) -> None:
        self.session.select_buffer(index)

    def on_close(self) -> None:
        self.session.show_pass(self.session.shown_pass if self.session.selected else "")

    def facts(self) -> str:
        return str(self.state["title"])


def _link(name: str) -> Markup | None:
    return tag("a", code(name), data_name=name) if name else None


def _note(note: Note, subject: Markup | None) -> Markup:
    text = tag("div", "" if note.done else "refused: ", prose(note.text), class_="nbp-soft")
    return tag("div", subject, text, class_="nbp-note" if note.done else "nbp-note nbp-refused")


def _placed(buffer: MapBuffer) -> Markup:
    ring = f"A ring of {buffer.rows} of {buffer.full_rows} rows"
    kind = {"ring": ring, "scratch": "Scratch"}.get(buffer.kind, "Whole")
    where = f"{format_bytes(buffer.size)} at address {format_bytes(buffer.offset)}"
    shared = f", shared by {len(buffer.values)} values" if len(buffer.values) > 1 else ""
    steps = f"live for {counted(buffer.last - buffer.first + 1, 'step')}"
    return tag("div", f"{kind}: {where}, {steps}{shared}.", class_="nbp-callout")
