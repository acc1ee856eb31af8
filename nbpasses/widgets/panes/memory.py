"""The arena as address against time, beside another plan or the reuse pool."""

from functools import partial
from typing import Any

from markupsafe import Markup

from nbpasses.memory import Plan
from nbpasses.passes.reuse_pool import REUSE_POOL
from nbpasses.render import markup
from nbpasses.render.liveness import pool_after
from nbpasses.render.markup import code, tag
from nbpasses.render.plan import fragmentation, plan_or_obstacle
from nbpasses.render.pool_map import pool_picture, same_scale
from nbpasses.units import format_bytes
from nbpasses.widgets.panes.pane import Pane

_HEIGHT = 250
_LIST_WIDTH = 300


class MemoryPane(Pane):
    """`beside` is "", "live", "pool", "previous", "pinned" or "plain"."""

    script = "memory"

    def start(self) -> None:
        self._width, self._beside = 900, ""
        self._window: tuple[int, int] | None = None
        self._kept: Plan | None = None
        self._plan: Plan | None = None
        self._drawn: object = None

    def refresh(self) -> None:
        plan = self.session.outcome.plan
        if plan is not self._plan:
            self._plan, self._window = plan, None
        if plan is None:
            self.art, self._drawn = "", None
            self.state = {"obstacle": markup.prose(self.session.outcome.obstacle), "beside": ""}
            return
        outcome = self.session.outcome
        if self._beside == "plain" and not (self._kept and self._kept.graph is outcome.graph):
            self.session.say("Planning with no passes")
            self._kept, _ = plan_or_obstacle(outcome.graph, None, outcome.threads)
        other = {"previous": self.session.previous_plan, "pinned": self._kept, "plain": self._kept}
        wanted = (plan, other.get(self._beside), self._width, self._window, self._beside)
        with self.hold_sync():
            if wanted != self._drawn:
                self._drawn = wanted
                self._draw(plan, other.get(self._beside))
            self.state = self._marks(plan) | {
                "facts": self.facts(),
                "beside": self._beside,
                "aside": self._aside(plan),
                "zoomed": self._window is not None,
            }

    def _draw(self, plan: Plan, other: Plan | None) -> None:
        width = self._width // 2 if other else self._width - _LIST_WIDTH * bool(self._beside)
        draw = partial(pool_picture, width=max(320, width), height=_HEIGHT)
        beside = [other] if other else []
        self.art = draw(plan, window=self._window, beside=beside, tips=True).inline()
        self._other = markup.note("Change a pass, a shape or the budget to compare two plans.")
        if other:
            title = {"previous": "Before the last change", "pinned": "Pinned", "plain": "No passes"}
            scale = "" if same_scale([plan, other]) else ", on its own scale"
            self.art = _caption("Now", plan) + self.art
            picture = draw(other, beside=[plan]).inline()
            self._other = _caption(title[self._beside], other, scale) + picture

    def _marks(self, plan: Plan) -> dict[str, Any]:
        session, step = self.session, self.session.selected_step
        if session.buffer is not None:
            written = [session.buffer]
        elif step is not None:
            written = list(plan.map.steps[step].writes)
        else:
            names = {v.name for v in session.selected_node.outputs} if session.selected_node else ()
            written = [b.index for b in plan.map.buffers if any(name in names for name in b.values)]
        read = [] if step is None else list(plan.map.steps[step].reads)
        return {"written": written, "read": read, "step": step, "running": session.current_step}

    def _aside(self, plan: Plan) -> str:
        if self._beside not in ("live", "pool"):
            return self._other if self._beside else ""
        if not plan.map.steps:
            return ""
        chosen = self.session.selected_step
        step = plan.map.steps[plan.map.peak if chosen is None else chosen]
        if self._beside == "pool":
            name = self.session.selected or step.name
            traces = (block.attrs.get(REUSE_POOL) for block in self.session.result.graph.walk())
            for trace in filter(None, traces):
                if any(event.node == name for event in trace.events):
                    return pool_after(trace, name)
            return markup.note(markup.prose(f"`memory_optimize_pass` kept no pool at `{name}`."))
        live = [buffer for buffer in plan.map.buffers if buffer.first <= step.index <= buffer.last]
        live.sort(key=lambda buffer: -buffer.size)
        rows = [
            (tag("a", code(b.name, 20), data_buffer=b.index), b.kind, format_bytes(b.size))
            for b in live[:100]
        ]
        used = plan.map.live[step.index]
        title = tag("div", tag("b", "Live at "), code(step.name, 26))
        gaps = f"{format_bytes(used)} live, {format_bytes(plan.arena_bytes - used)} free"
        return (
            title
            + markup.note(gaps)
            + markup.table(["", "", ">"], rows, total=len(live), limit=100)
        )

    def on_resize(self, width: int) -> None:
        self._width = width
        self.refresh()

    def on_buffer(self, index: int) -> None:
        self.session.select_buffer(index)

    def on_step(self, index: int) -> None:
        if steps := self.session.plan.map.steps:
            self.session.show_pass("")
            self.session.select(steps[min(index, len(steps) - 1)].name)

    def on_zoom(self, start: int = 0, stop: int = 0) -> None:
        self._window = (start, stop) if start < stop else None
        self.refresh()

    def on_beside(self, what: str) -> None:
        self._beside, self._kept = what, self.session.plan if what == "pinned" else None
        self.refresh()

    def facts(self) -> str:
        if (plan := self.session.outcome.plan) is None:
            return "no plan"
        return (
            f"arena {format_bytes(plan.arena_bytes)}, {fragmentation(plan):.1%} fragmentation, "
            f"{markup.counted(len(plan.map.buffers), 'buffer')}"
        )


def _caption(title: str, plan: Plan, remark: str = "") -> Markup:
    facts = f": {format_bytes(plan.arena_bytes)}{remark}"
    return tag("div", tag("b", title), facts, class_="nbp-caption")
