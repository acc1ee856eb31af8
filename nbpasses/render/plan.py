"""Displays of plans and their peaks."""

from collections.abc import Sequence

from markupsafe import Markup

from nbpasses.analysis.gaps import Gaps
from nbpasses.errors import BudgetError, Error, InputError
from nbpasses.ir import Graph
from nbpasses.memory import Plan, make_plan
from nbpasses.memory.budgets import Budgets
from nbpasses.plan.footprint import Footprint
from nbpasses.plan.peak import Peak
from nbpasses.render import markup
from nbpasses.render.footprint import folded_layers, parts_bar
from nbpasses.render.markup import Name, counted, prose, tag
from nbpasses.render.pool_map import pool_picture, same_scale
from nbpasses.render.state import state_details
from nbpasses.runtime.model import Model
from nbpasses.units import format_bytes
from nbpasses.zoo.samples import example_shape

_FRONTIER = "`nbp.frontier` shows whether a slower plan needs less."


def plan_or_obstacle(graph: Graph, budgets: Budgets, threads: int) -> tuple[Plan | None, str]:
    """A graph with no plan can still be shown, with the reason. A budget that fails is raised."""
    for value in graph.inputs:
        if not value.is_static:
            example = "x".join(map(str, example_shape(value.shape)))
            return None, f"`{value!r}` has open dimensions: give its shape, such as `{example}`."
    try:
        return make_plan(graph, budgets.arena, threads, budgets.total), ""
    except BudgetError:
        raise
    except Error as error:
        return None, str(error)


def fragmentation(plan: Plan) -> float:
    """The share of the arena that is idle even at the peak."""
    return 1 - plan.bound_bytes / plan.arena_bytes if plan.arena_bytes else 0


def plan_facts(plan: Plan, footprint: Footprint) -> list[object]:
    """A model's `footprint` may hold more than its plan's."""
    return [
        tag("b", f"footprint {footprint.gaps.figure(footprint.total_bytes)}"),
        tag("b", f"arena {plan.gaps.figure(plan.arena_bytes)}"),
        f"{fragmentation(plan):.1%} fragmentation",
        counted(len(plan.map.steps), "step"),
        counted(len(plan.map.buffers), "buffer"),
    ]


def plan_html(plan: Plan) -> Markup:
    return plan_card("Plan", plan, plan.footprint)


def plan_card(title: str, plan: Plan, footprint: Footprint, *more_facts: str) -> Markup:
    return markup.card(
        f"{title} {plan.graph.name}",
        [*plan_facts(plan, footprint), *more_facts],
        plan_body(plan, footprint, plan.explain_peak()),
        markup.folded("Steps", steps_table(plan)),
        gaps=plan.gaps,
    )


def plan_body(plan: Plan, footprint: Footprint, peak: Peak) -> list[Markup | None]:
    return [
        parts_bar(footprint),
        tag("div", pool_picture(plan).image(), style="margin:6px 0"),
        _plan_notes(plan),
        folded_layers(footprint),
        folded_state(plan, footprint),
        markup.folded(f"The arena's peak: {plan.gaps.figure(peak.bytes)}", peak_details(peak)),
    ]


def folded_state(plan: Plan, footprint: Footprint) -> Markup | None:
    summary = f"The state: {footprint.gaps.figure(plan.footprint.state_bytes)}"
    return markup.folded(summary, state_details(plan.graph)) if footprint.state_bytes else None


def _plan_notes(plan: Plan) -> Markup:
    unshared, whole = map(plan.gaps.figure, (plan.unshared_bytes, plan.whole_bound_bytes))
    return markup.note(
        f"Its ops' results add up to {unshared}; scratch, copies and padding come on top. "
        f"With nothing streamed or sliced, {whole} of all that would be live at once."
    ) + allocations_note(plan)


def allocations_note(plan: Plan) -> Markup:
    outside = [step.name for step in plan.map.steps if step.allocates]
    names = ", ".join(f"`{name}`" for name in outside[:5]) + ", …" * (len(outside) > 5)
    text = f"Allocating outside the arena: {counted(len(outside), 'step')} ({names})."
    return markup.note(prose(text)) if outside else Markup()


def steps_table(plan: Plan, limit: int = markup.ROW_LIMIT) -> Markup:
    pool = plan.map
    rows = [
        (
            step.index,
            Name(step.name, 44),
            step.label + ", in place" * step.in_place + ", allocates" * step.allocates,
            step.kernel,
            format_bytes(pool.live[step.index]),
        )
        for step in pool.steps[:limit]
    ]
    header = [">Step", "Name", "Op", "Kernel", ">Live"]
    return markup.table(header, rows, total=len(pool.steps), limit=limit)


def peak_details(peak: Peak) -> Markup:
    if not peak.entries:
        return tag("div", prose(peak.blocker))
    rows = [
        (
            Name(buffer.name, 44) if buffer else "",
            format_bytes(nbytes),
            markup.bar(nbytes / (peak.entries[0][0].size or 1), 50) if buffer else "",
            tag("div", prose(reason), style="max-width:40em"),
        )
        for nbytes, buffer, reason in peak.rows(12)
    ]
    rows.append((tag("b", "Total"), tag("b", format_bytes(peak.bytes)), "", Markup()))
    table = markup.table(["Buffer", ">Bytes", "", "Why it is live"], rows)
    return table + tag("div", prose(f"{peak.blocker} {_FRONTIER}"))


def peak_html(peak: Peak) -> Markup:
    where = prose(f"at `{peak.step.name}` ({peak.step.label})") if peak.step else None
    facts = [peak.gaps.figure(peak.bytes), where]
    return markup.card("Peak", facts, peak_details(peak), gaps=peak.gaps)


class SideBySide:
    """Plans side by side, each with its title."""

    def __init__(self, titles: Sequence[str], plans: Sequence[Plan]) -> None:
        self.titles, self.plans = titles, plans

    def _repr_html_(self) -> str:
        cards = [
            markup.card(
                title,
                plan_facts(plan, plan.footprint)[:2],
                tag("div", pool_picture(plan, 420, 280, beside=self.plans).image()),
            )
            for title, plan in zip(self.titles, self.plans, strict=True)
        ]
        scales = "" if same_scale(self.plans) else markup.note("Each has its own scale.")
        notes = dict.fromkeys(note for plan in self.plans for note in plan.gaps.notes)
        return str(
            markup.framed(markup.cautions(Gaps(tuple(notes))), markup.columns(*cards), scales)
        )

    def __repr__(self) -> str:
        pairs = zip(self.titles, self.plans, strict=True)
        return "\n".join(f"{title}: {plan!r}" for title, plan in pairs)


def side_by_side(
    plan: Plan | Model, /, *others: Plan | Model, titles: Sequence[str] = ()
) -> SideBySide:
    """Plans, or models' plans, on one address axis if their sizes are near enough."""
    plans = [each.plan if isinstance(each, Model) else each for each in (plan, *others)]
    for each in plans:
        if not isinstance(each, Plan):
            raise InputError(
                f"`side_by_side` takes plans or models, one to an argument, not a "
                f"{type(each).__name__}: give what `nbp.compile` returns, or `explorer.plan`"
            )
    if isinstance(titles, str) or len(titles) > len(plans):
        raise InputError(f"`titles` must be a list of {len(plans)} at most, not {titles!r}")
    unnamed = (f"Plan {number + 1}" for number in range(len(titles), len(plans)))
    return SideBySide([*map(str, titles), *unnamed], plans)
