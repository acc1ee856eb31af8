"""Displays of pipelines and of what their passes did."""

from collections import Counter
from collections.abc import Sequence

from markupsafe import Markup

from nbpasses.render import markup
from nbpasses.render.drawing.drawing import Drawing
from nbpasses.render.markup import Name, code, counted, prose, tag
from nbpasses.rewrite import DfgPassManager, Note, Pass, PassManager, PassResult, PassStep, Record
from nbpasses.units import format_bytes

_BEFORE_PLANNING = (
    "Bytes are the sum of all variables. The arena needs only those that are live at once, and "
    "the passes that mark ops for streaming, slicing and packing show their gain there."
)


def signed(change: int, written: str) -> str:
    """`written` is the size of the change."""
    return f"{'+' if change > 0 else '−'}{written}" if change else ""


def bytes_change(change: int) -> str:
    return signed(change, format_bytes(abs(change)))


def ops_change(step: PassStep) -> str:
    change = step.ops_after - step.ops_before
    return signed(change, counted(abs(change), "op"))


def step_facts(step: PassStep) -> list[str]:
    change, record = bytes_change(step.bytes_change), step.record
    facts = [
        "" if step.changed else "no change",
        ops_change(step),
        change and f"{change} of variables",
        f"{len(record.actions):,} done" if record.actions else "",
        f"{len(record.refusals):,} refused" if record.refusals else "",
    ]
    return [fact for fact in facts if fact] or ["changed"]


def change_drawing(step: PassStep) -> Drawing:
    return Drawing.of_change(step.before, step.after, step.edited)


def pipeline_text(passes: Sequence[Pass]) -> str:
    """The passes by how they differ from the default ones, or by name if they are few."""
    usual = {each.name: each for each in DfgPassManager()}
    names = [each.name for each in passes]
    if len(names) < len(usual) / 2:
        return ", ".join(f"`{each.name}`{_options(each)}" for each in passes) or "none"
    differences = [f"without `{name}`" for name in usual if name not in names]
    others = (each for each in passes if each != usual.get(each.name))
    differences += [f"with `{each.name}`{_options(each)}" for each in others]
    if [name for name in names if name in usual] != [name for name in usual if name in names]:
        differences.append("in another order")
    return ", ".join(["the default ones", *differences])


def _options(each: Pass) -> str:
    options = ", ".join(f"{key}={value!r}" for key, value in each.options.items())
    return f" (`{options}`)" if options else ""


def manager_html(manager: PassManager) -> Markup:
    rows = [
        (
            code(each.name),
            prose(each.description),
            [tag("div", code(f"{key}={value!r}")) for key, value in each.options.items()],
        )
        for each in manager.passes
    ]
    facts = [counted(len(rows), "pass", "passes")]
    table = markup.table(["Pass", "What it does", "Options"], rows, limit=100)
    return markup.card(type(manager).__name__, facts, table)


def result_html(result: PassResult) -> Markup:
    if not result.steps:
        return markup.card(f"No passes on {result.graph.name}", [])
    first, last = result.steps[0], result.steps[-1]
    facts = [
        f"{first.ops_before:,} → {counted(last.ops_after, 'op')}",
        result.bytes_summary.replace("->", "→"),
    ]
    is_open = result.gaps.is_open
    most = max(first.bytes_before, *(step.bytes_after for step in result), 1)
    rows = [
        (
            _step_name(step),
            ops_change(step),
            bytes_change(step.bytes_change),
            "unknown" if is_open else markup.bar(step.bytes_after / most),
            len(step.record.actions) or "",
            len(step.record.refusals) or "",
        )
        for step in result
        if step.changed or step.record.notes
    ]
    header = ["Pass", ">Ops", ">Bytes", "Bytes left", ">Done", ">Refused"]
    table = markup.table(header, rows, limit=100) if rows else None
    idle = [step.name for step in result if not (step.changed or step.record.notes)]
    reasons = [
        [markup.heading(step.name), notes_table(step.record.refusals, 4)]
        for step in result.steps[:100]
        if step.record.refusals
    ]
    return markup.card(
        f"Passes on {result.graph.name}",
        facts,
        markup.columns(table, statistics_table(result.statistics)),
        None if is_open else markup.note(prose(_BEFORE_PLANNING)),
        _idle_passes(idle) if idle else None,
        markup.folded("Refusals", reasons) if reasons else None,
        gaps=result.gaps,
    )


def _idle_passes(names: Sequence[str]) -> Markup:
    summary = f"{counted(len(names), 'pass', 'passes')} had nothing to do"
    return markup.folded(summary, code(", ".join(names), 2000))


def _step_name(step: PassStep) -> Markup:
    return tag("span", code(step.name), style=None if step.changed else "opacity:0.5")


def statistics_table(statistics: Counter[str]) -> Markup | None:
    rows = [(code(rule), f"{count:,}") for rule, count in statistics.most_common()]
    return markup.table(["Rule", ">Matches"], rows, limit=20) if rows else None


def notes_table(notes: Sequence[Note], limit: int = 12) -> Markup:
    rows = [(Name(note.node), prose(note.text)) for note in notes[:limit]]
    return markup.table(["", ""], rows, total=len(notes), limit=limit)


def record_details(record: Record) -> Markup:
    parts: list[object] = []
    for title, notes in (("Done", record.actions), ("Refused", record.refusals)):
        if notes:
            parts += [markup.heading(f"{title} ({len(notes):,})"), notes_table(notes)]
    return markup.join([*parts, statistics_table(record.statistics)])


def record_html(record: Record) -> Markup:
    facts = [f"{len(record.actions):,} done", f"{len(record.refusals):,} refused"]
    return markup.card(record.name or "Record", facts, record_details(record))


def step_html(step: PassStep) -> Markup:
    drawing = change_drawing(step).figure() if step.changed else None
    notes = tag("div", record_details(step.record), style="max-width:520px")
    description = markup.note(prose(step.pass_.description))
    body = markup.columns(drawing, notes)
    return markup.card(step.name, step_facts(step), description, body, gaps=step.gaps)
