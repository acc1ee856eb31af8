"""One HTML file that needs nothing else: no script, no font and no network."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from markupsafe import Markup

from nbpasses.analysis.gaps import gaps_of
from nbpasses.analysis.liveness import result_bytes, variable_bytes
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.render import markup
from nbpasses.render.drawing.drawing import BOX_LIMIT, Drawing
from nbpasses.render.drawing.layout import LayoutError
from nbpasses.render.footprint import layers_table, parts_bar
from nbpasses.render.graph import graph_facts, graph_tables, type_text
from nbpasses.render.markup import code, tag
from nbpasses.render.passes import pipeline_text, result_html
from nbpasses.render.plan import (
    allocations_note,
    folded_state,
    fragmentation,
    peak_html,
    steps_table,
)
from nbpasses.render.pool_map import pool_picture
from nbpasses.render.svg import stylesheet, with_legend
from nbpasses.render.worth import Without, worth_table
from nbpasses.rewrite import PassResult
from nbpasses.units import format_bytes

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


class Findings(NamedTuple):
    """`graph` has its shapes but no passes. Where `plan` is None, `obstacle` says why."""

    graph: Graph
    result: PassResult
    plan: Plan | None
    obstacle: str
    budgets: Budgets
    threads: int
    #: For each pass that changed the graph.
    without: Mapping[str, Without]


def page_html(findings: Findings) -> Markup:
    graph, result, plan, *_ = findings
    final, gaps = plan.graph if plan else result.graph, gaps_of(graph)
    excuse = [tag("h2", "Memory"), tag("p", "No plan: ", markup.prose(findings.obstacle))]
    name = markup.clip(graph.name)
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", f"{name}: inference memory"),
        tag("style", Markup(stylesheet() + _STYLE)),
    ]
    overview, whole = Drawing(final), Drawing(final)
    whole.opened = whole.outline.opened_for(BOX_LIMIT)
    overview.colour_by("op" if gaps.is_open else "bytes")
    opened = markup.scrolled(_inline(whole), 800) if whole.opened != overview.opened else None
    body = [
        tag("h1", name),
        markup.note(" · ".join(graph_facts(graph, gaps))),
        markup.cautions(gaps),
        _figures(graph, plan) if plan else None,
        tag("h2", "Settings"),
        settings_table(findings),
        _memory(graph, result, plan) if plan else excuse,
        tag("h2", "Passes"),
        worth_table(plan, result, findings.without) if plan else None,
        result_html(result),
        markup.folded("As code", markup.listing(result.code.splitlines())),
        tag("h2", "Graph after the passes"),
        markup.columns(markup.scrolled(_inline(overview), 900), graph_tables(final)),
        markup.folded("With its blocks open", opened) if opened else None,
    ]
    return Markup("<!doctype html>") + tag("html", tag("head", head), tag("body", body), lang="en")


def _figures(graph: Graph, plan: Plan) -> Markup:
    figures = {
        "footprint": plan.gaps.figure(plan.footprint.total_bytes),
        "arena": plan.gaps.figure(plan.arena_bytes),
        "unshared, before the passes": plan.gaps.figure(result_bytes(graph)),
        "fragmentation": f"{fragmentation(plan):.1%}",
        "ops after the passes": f"{plan.graph.op_counts().total():,}",
    }
    tiles = [tag("div", tag("b", value), name) for name, value in figures.items()]
    return tag("div", tiles, class_="figures")


def _budget_text(nbytes: int | None) -> str:
    return "none" if nbytes is None else f"{format_bytes(nbytes)} ({nbytes:,} bytes)"


def _input_lines(graph: Graph) -> list[Markup]:
    """A decoder has two like inputs for each layer, which get one line."""
    lines = []
    for kind, group in itertools.groupby(graph.inputs, type_text):
        names = [code(value.name) for value in group]
        names = [names[0] + f" and {len(names) - 1:,} more"] if len(names) > 3 else names
        lines += [tag("div", name, " ", kind) for name in names]
    return lines


def settings_table(findings: Findings) -> Markup:
    shapes = _input_lines(findings.graph)
    return markup.properties(
        [
            ("shapes", shapes or "no inputs"),
            ("threads", findings.threads),
            ("budget", _budget_text(findings.budgets.arena)),
            ("total budget", _budget_text(findings.budgets.total)),
            ("passes", markup.prose(pipeline_text([step.pass_ for step in findings.result]))),
        ]
    )


def _memory(graph: Graph, result: PassResult, plan: Plan) -> list[Markup]:
    return [
        tag("h2", "Footprint"),
        parts_bar(plan.footprint),
        layers_table(plan.footprint),
        folded_state(plan, plan.footprint) or Markup(),
        tag("h2", "Arena"),
        tag("div", pool_picture(plan, 1000, 340, tips=True).inline(), class_="map"),
        _way_to_the_arena(graph, result, plan),
        allocations_note(plan),
        peak_html(plan.explain_peak()),
        markup.folded("Steps", markup.scrolled(steps_table(plan, 1000))),
    ]


def _way_to_the_arena(graph: Graph, result: PassResult, plan: Plan) -> Markup:
    stages = {
        "A buffer for each result, before the passes": result_bytes(graph),
        "All variables, after the passes": variable_bytes(result.graph),
        "The most that is live at once, with whole tensors and scratch": plan.whole_bound_bytes,
        "The same, with the plan's bands, slices and recomputation": plan.bound_bytes,
        "The arena, in which each buffer has an address": plan.arena_bytes,
    }
    most = max(1, *stages.values())
    rows = [
        (stage, plan.gaps.figure(nbytes), markup.bar(nbytes / most, 300))
        for stage, nbytes in stages.items()
    ]
    return markup.table(["From the graph to the arena", ">Bytes", ""], rows)


def _inline(drawing: Drawing) -> Markup:
    try:
        return with_legend(*drawing.picture()).inline()
    except LayoutError as error:
        return markup.note("No drawing: ", markup.prose(str(error)))
