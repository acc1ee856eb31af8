"""Displays of liveness and of the reuse pool."""

import itertools
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from nbpasses.analysis import Liveness
from nbpasses.passes.storage.reuse_pool import Entry, PoolEvent, PoolTrace
from nbpasses.render import markup
from nbpasses.render.markup import Name, code, counted, prose, tag

_NAMES = 6


def _names(names: Iterable[str]) -> Markup:
    ordered = sorted(names)
    shown = [markup.clip(name, 36) for name in ordered[:_NAMES]]
    more = [f"and {len(ordered) - _NAMES} more"] * (len(ordered) > _NAMES)
    return markup.wrapping(code(", ".join(shown + more), 300))


def liveness_html(liveness: Liveness) -> Markup:
    peak, gaps = liveness.peak_bytes, liveness.gaps
    rows = [
        (
            Name(row.node.name),
            row.node.label,
            *map(_names, (row.uses, row.defs, row.live_in, row.live_out)),
            gaps.figure(live),
            "" if gaps.is_open else markup.bar(live / (peak or 1)),
        )
        for row, live in itertools.islice(
            zip(liveness, liveness.live_bytes, strict=True), markup.ROW_LIMIT
        )
    ]
    header = ["Name", "Op", "Uses", "Defines", "Live in", "Live out", ">Live bytes", ""]
    facts = [counted(len(liveness), "op"), liveness.summary]
    table = markup.table(header, rows, total=len(liveness))
    return markup.card(f"Liveness of {liveness.graph.name}", facts, table, gaps=gaps)


def _entries(entries: Sequence[Entry]) -> list[Markup]:
    lines = [markup.wrapping(code(e.name, 36), f" {e.size_text}") for e in entries[:_NAMES]]
    return lines + [markup.note(f"and {len(entries) - _NAMES} more")] * (len(entries) > _NAMES)


def _takings(event: PoolEvent) -> list[Markup]:
    return [
        markup.wrapping(prose(f"`{name}` takes `{e.name}`")) for name, e in event.taken[:_NAMES]
    ]


def trace_html(trace: PoolTrace) -> Markup:
    rows = [
        (
            Name(event.node),
            _takings(event),
            _names(entry.name for entry in event.freed),
            _entries(trace.after(position)),
        )
        for position, event in enumerate(trace.events[: markup.ROW_LIMIT])
    ]
    reused = sum(len(event.taken) for event in trace.events)
    header = ["Op", "From the pool", "Into the pool", "The pool after it, smallest first"]
    facts = [counted(len(trace), "op"), f"{counted(reused, 'variable')} reused"]
    table = markup.table(header, rows, total=len(trace))
    return markup.card("Reuse pool", facts, table, gaps=trace.gaps)


def pool_after(trace: PoolTrace, op: str) -> Markup:
    """The pool at one op."""
    event = next(event for event in trace.events if event.node == op)
    rows = [
        (Name(entry.name, remark="freed here" * (entry in event.freed)), entry.size_text)
        for entry in trace.after(op)
    ]
    title = tag("div", tag("b", "Reuse pool after "), code(op, 36))
    table = markup.table(["", ">"], rows) if rows else markup.note("No variable is dead here.")
    return markup.join([title, _takings(event), table])
