"""The arena as address against time, beside another plan or the reuse pool."""

from dataclasses import dataclass, replace
from functools import partial

from markupsafe import Markup

from nbpasses.errors import InputError
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.memory.budgets import Budgets
from nbpasses.passes.storage.reuse_pool import REUSE_POOL
from nbpasses.plan.paths import OpPath, ops_by_path
from nbpasses.plan.poolmap import MapStep
from nbpasses.render import markup
from nbpasses.render.liveness import pool_after
from nbpasses.render.markup import code, tag
from nbpasses.render.plan import fragmentation, plan_or_obstacle
from nbpasses.render.pool_map import pool_picture, same_scale
from nbpasses.units import format_bytes
from nbpasses.widgets.panes.pane import Pane, View
from nbpasses.widgets.state import State

_HEIGHT = 250
_LIST_WIDTH = 300
_LIST_LIMIT = 100
_PLANS = {"previous": "Before the last change", "pinned": "Pinned", "plain": "No passes"}
Window = tuple[int, int]


@dataclass(frozen=True)
class _Options:
    width: int = 900
    #: "", "live", "pool", or one of `_PLANS`.
    beside: str = ""
    pinned: Plan | None = None
    #: A range of steps, and the plan that it was chosen on.
    window: Window | None = None
    zoomed: Plan | None = None


class MemoryPane(Pane):
    script = "memory"
    options: _Options = _Options()

    def view(self, state: State, options: _Options) -> View:
        plan, beside = state.outcome.plan, options.beside
        if plan is not options.zoomed:
            options = replace(options, window=None, zoomed=None)
        if plan is None:
            return View(options, {"obstacle": markup.prose(state.outcome.obstacle), "beside": ""})
        other = self._other(state, options)
        art, aside = self.memo(_draw, plan, other, beside, options.width, options.window)
        step, current = state.selected_step, state.current_step
        if beside in ("live", "pool") and plan.map.steps:
            at = step or plan.map.steps[plan.map.peak]
            path = state.selection.path or at.path
            aside = _live(plan, at) if beside == "live" else _pool(state.outcome.result.graph, path)
        shown = {
            "written": state.selected_buffers,
            "read": list(step.reads) if step else [],
            "step": step.index if step else None,
            "running": current.index if current else None,
            "facts": _facts(plan),
            "chosen": _chosen(plan, state),
            "beside": beside,
            "aside": aside,
            "zoomed": options.window is not None,
        }
        return View(options, shown, art)

    def _other(self, state: State, options: _Options) -> Plan | None:
        if options.beside == "plain":
            return self.memo(self._plain, state.outcome.graph, state.outcome.threads)
        return {"previous": state.previous_plan, "pinned": options.pinned}.get(options.beside)

    def _plain(self, graph: Graph, threads: int) -> Plan | None:
        self.session.say("Planning with no passes")
        return plan_or_obstacle(graph, Budgets(), threads)[0]

    def on_resize(self, width: int) -> None:
        self.adjust(width=width)

    def on_buffer(self, index: int) -> None:
        self.session.select_buffer(index)

    def on_step(self, index: int) -> None:
        self.session.select_step(index)

    def on_zoom(self, start: int = 0, stop: int = 0) -> None:
        plan = self.session.state.outcome.require_plan()
        stop = min(stop, len(plan.map.steps))
        self.adjust(window=(start, stop) if 0 <= start < stop else None, zoomed=plan)

    def on_beside(self, what: str) -> None:
        if what not in ("", "live", "pool", *_PLANS):
            raise InputError(f"the map has no view {what!r}")
        if what == "pinned" and self.options.pinned is None:
            self.on_pin()
        self.adjust(beside=what)

    def on_pin(self) -> None:
        self.adjust(beside="pinned", pinned=self.session.state.outcome.require_plan())

    def facts(self) -> str:
        return str(self.state.get("facts", "no plan"))


def _facts(plan: Plan) -> str:
    return (
        f"arena {plan.gaps.figure(plan.arena_bytes)}, {fragmentation(plan):.1%} fragmentation, "
        f"{markup.counted(len(plan.map.buffers), 'buffer')}"
    )


def _chosen(plan: Plan, state: State) -> str:
    """The details may be off the screen, so the map says what was clicked."""
    if (step := state.selected_step) is None:
        return ""
    written = sum(plan.map.buffers[index].size for index in state.selected_buffers)
    writes = f" writes in {format_bytes(written)}" * bool(written)
    live = plan.gaps.figure(plan.map.live[step.index])
    return f"{markup.clip(step.name, 30)} ({step.label}){writes}; {live} live"


def _draw(
    plan: Plan, other: Plan | None, beside: str, width: int, window: Window | None
) -> tuple[Markup, Markup]:
    """The map, and what stands beside it when that is a plan."""
    width = width // 2 if other else width - _LIST_WIDTH * bool(beside)
    draw = partial(pool_picture, width=max(320, width), height=_HEIGHT)
    if other is None:
        hint = markup.note("Change a pass, a shape or the budget to compare two plans.")
        return draw(plan, window=window, tips=True).inline(), hint if beside in _PLANS else Markup()
    scale = "" if same_scale([plan, other]) else ", on its own scale"
    ours = draw(plan, window=window, beside=[other], tips=True)
    theirs = draw(other, window=window and _same_ops(plan, window, other), beside=[plan])
    return (
        _caption("Now", plan) + ours.inline(),
        _caption(_PLANS[beside], other, scale) + theirs.inline(),
    )


def _same_ops(plan: Plan, window: Window, other: Plan) -> Window | None:
    """The steps of another plan that span the ops in a window of this one."""
    paths = {step.path for step in plan.map.steps[slice(*window)]}
    found = [step.index for step in other.map.steps if step.path in paths]
    return (found[0], found[-1] + 1) if found else None


def _caption(title: str, plan: Plan, remark: str = "") -> Markup:
    facts = f": {plan.gaps.figure(plan.arena_bytes)}{remark}"
    return tag("div", tag("b", title), facts, class_="nbp-caption")


def _live(plan: Plan, step: MapStep) -> Markup:
    live = [buffer for buffer in plan.map.buffers if buffer.first <= step.index <= buffer.last]
    live.sort(key=lambda buffer: -buffer.size)
    used = plan.map.live[step.index]
    rows: list[tuple[object, str, int]] = [
        (tag("a", code(b.name, 20), data_buffer=b.index), b.kind, b.size)
        for b in live[:_LIST_LIMIT]
    ]
    if rest := live[_LIST_LIMIT:]:
        rows.append((f"{len(rest):,} smaller", "", sum(buffer.size for buffer in rest)))
    if overlap := sum(buffer.size for buffer in live) - used:
        rows.append(("overlap", "", -overlap))
    cells = [(name, kind, format_bytes(nbytes)) for name, kind, nbytes in rows]
    title = tag("div", tag("b", "Live at "), code(step.name, 26))
    room = f"{plan.gaps.figure(used)} live, {format_bytes(plan.arena_bytes - used)} free"
    return title + markup.note(room) + markup.table(["", "", ">"], cells, limit=len(cells))


def _pool(graph: Graph, path: OpPath) -> Markup:
    """Each region has a pool of its own."""
    name, owner = str(path[-1]), ops_by_path(graph).get(path[:-2])
    trace = (owner.regions[int(path[-2])] if owner else graph).attrs.get(REUSE_POOL)
    if trace and any(event.node == name for event in trace.events):
        return pool_after(trace, name)
    return markup.note(markup.prose(f"`memory_optimize_pass` kept no pool at `{name}`."))
