"""One HTML file that needs nothing else: no script, no font and no network."""

from collections.abc import Iterable
from pathlib import Path

from markupsafe import Markup

from nbpasses.errors import InputError
from nbpasses.formats.files import PathLike, blaming
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import BOX_LIMIT, Drawing
from nbpasses.render.drawing.layout import LayoutError
from nbpasses.render.graph import graph_facts, graph_tables
from nbpasses.render.markup import tag
from nbpasses.render.passes import result_html
from nbpasses.render.plan import fragmentation, peak_html, plan_notes, plan_or_obstacle, steps_table
from nbpasses.render.pool_map import pool_picture
from nbpasses.render.svg import stylesheet, with_legend
from nbpasses.rewrite import DfgPassManager, PassLike, PassResult
from nbpasses.runtime.compiler import thread_count
from nbpasses.units import format_bytes, parse_bytes

_STYLE = """
:root { color-scheme: light dark; background: light-dark(#fafbfc, #181b20); }
body { max-width: 1000px; margin: 32px auto; padding: 0 16px; font: 14px system-ui, sans-serif; }
h1 { margin: 0; font-size: 24px; overflow-wrap: anywhere; }
h2 { margin: 32px 0 10px; padding: 4px 0; border-bottom: 1px solid #8892a055; font-size: 17px; }
.figures { display: flex; flex-wrap: wrap; gap: 12px; margin-top: 18px; }
.figures > div { flex: 1 1 150px; padding: 10px 14px; border-radius: 8px; background: #8892a01f; }
.figures b { display: block; font-size: 21px; }
.map svg { width: 100%; height: auto; }
.buffer:hover :is(rect, polygon) { stroke: var(--ink); stroke-width: 1.5; }
details { margin-top: 6px; }
"""


def report(
    graph: Graph,
    path: PathLike,
    *,
    passes: Iterable[PassLike] | None = None,
    budget: int | str | None = None,
    threads: int | None = None,
) -> Path:
    """Write the graph, the passes' work and the plan to an HTML file. Nothing is run.

    The file holds names, shapes and attributes, but no weights. Gives its path.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report's file must end in .html, which {target} does not")
    limit, threads = None if budget is None else parse_bytes(budget), thread_count(threads)
    result = DfgPassManager(passes).run(graph)
    plan, obstacle = plan_or_obstacle(result.graph, limit, threads)
    excuse = [tag("h2", "Memory"), tag("p", "No plan: ", markup.prose(obstacle))]
    memory = _memory(plan, result) if plan else excuse
    with blaming(target, "write"):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(
            _page(graph, result, plan.graph if plan else result.graph, memory), encoding="utf-8"
        )
    return target


def _page(graph: Graph, result: PassResult, final: Graph, memory: list[Markup]) -> Markup:
    name = markup.clip(graph.name)
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", f"{name}: inference memory"),
        tag("style", Markup(stylesheet() + _STYLE)),
    ]
    overview, whole = Drawing(final), Drawing(final)
    whole.opened = whole.outline.opened_for(BOX_LIMIT)
    overview.colour_by("bytes")
    opened = markup.scrolled(_inline(whole), 800) if whole.opened != overview.opened else None
    body = [
        tag("h1", name),
        markup.note(" · ".join(graph_facts(graph))),
        memory,
        tag("h2", "Passes"),
        result_html(result),
        markup.folded("As code", markup.listing(result.code.splitlines())),
        tag("h2", "Graph after the passes"),
        markup.columns(markup.scrolled(_inline(overview), 900), graph_tables(final)),
        markup.folded("With its blocks open", opened) if opened else None,
    ]
    return Markup("<!doctype html>") + tag("html", tag("head", head), tag("body", body), lang="en")


def _memory(plan: Plan, result: PassResult) -> list[Markup]:
    figures = {"arena": format_bytes(plan.arena_bytes)}
    if result.steps:
        figures["unshared, before the passes"] = format_bytes(result[0].bytes_before)
    figures["fragmentation"] = f"{fragmentation(plan):.1%}"
    figures["ops after the passes"] = f"{plan.graph.op_counts().total():,}"
    tiles = [tag("div", tag("b", value), name) for name, value in figures.items()]
    return [
        tag("div", tiles, class_="figures"),
        tag("h2", "Memory"),
        tag("div", pool_picture(plan, 1000, 340, tips=True).inline(), class_="map"),
        plan_notes(plan),
        peak_html(plan.explain_peak()),
        markup.folded("Steps", markup.scrolled(steps_table(plan, 1000))),
    ]


def _inline(drawing: Drawing) -> Markup:
    try:
        return with_legend(*drawing.picture()).inline()
    except LayoutError as error:
        return markup.note("No drawing: ", markup.prose(str(error)))
