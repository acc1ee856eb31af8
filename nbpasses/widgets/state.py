"""All that the panes show, as one value. A change makes a new one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from nbpasses.debug.profile import Profile
from nbpasses.debug.stepper import Stepper
from nbpasses.ir import Graph, Node
from nbpasses.memory import Plan
from nbpasses.plan.paths import OpPath, ops_by_path
from nbpasses.plan.poolmap import MapStep
from nbpasses.rewrite import PassStep
from nbpasses.widgets.execution import Verdict
from nbpasses.widgets.outcome import Outcome
from nbpasses.widgets.pipeline import Pipeline


@dataclass(frozen=True)
class Selection:
    """An op by its `path`, or an input or output by its key in the drawing; or nothing."""

    path: OpPath = ()
    port: str = ""
    #: Which of the op's steps in the plan's map, and which of its buffers, if one was chosen.
    step: int | None = None
    buffer: int | None = None

    @classmethod
    def of(cls, step: MapStep, buffer: int | None = None) -> Selection:
        return cls(step.path, step=step.index, buffer=buffer)

    def __bool__(self) -> bool:
        return bool(self.path or self.port)


@dataclass(frozen=True, eq=False)
class State:
    pipeline: Pipeline
    outcome: Outcome
    #: Why `outcome` lags behind `pipeline`: a pass that is on was edited, and now fails.
    stale: str = ""
    previous_plan: Plan | None = None
    selection: Selection = Selection()
    #: The name of the pass whose work is shown, or "".
    shown_pass: str = ""
    #: The graph is shown as it was before the passes.
    original: bool = False
    verdict: Verdict | None = None
    stepper: Stepper | None = None
    profile: Profile | None = None

    @property
    def staleness(self) -> str:
        lag = "The figures are those from before a pass was edited. Mend it, or untick it."
        return f"{lag}\n{self.stale}" if self.stale else ""

    @property
    def shown_step(self) -> PassStep | None:
        return self.outcome.steps.get(self.shown_pass)

    @property
    def graphs(self) -> list[Graph]:
        """Where to look for an op: in the graph that is shown, and then in the others."""
        step, outcome = self.shown_step, self.outcome
        shown = [step.after, step.before] if step else [outcome.graph] * self.original
        return [*shown, outcome.final_graph, outcome.graph]

    @cached_property
    def selected_node(self) -> Node | None:
        if not (path := self.selection.path):
            return None
        return next(filter(None, (ops_by_path(graph).get(path) for graph in self.graphs)), None)

    @cached_property
    def selected_step(self) -> MapStep | None:
        plan, selection = self.outcome.plan, self.selection
        if plan is None or not selection.path:
            return None
        pool = plan.map
        return (
            pool.step_of(selection.path) if selection.step is None else pool.steps[selection.step]
        )

    @property
    def selected_buffers(self) -> list[int]:
        """The one that was chosen, or those that hold the results of the step or the op."""
        plan, node = self.outcome.plan, self.selected_node
        if self.selection.buffer is not None:
            return [self.selection.buffer]
        if self.selected_step or not (plan and node):
            return list(self.selected_step.writes) if self.selected_step else []
        names = {value.name for value in node.outputs}
        return [buffer.index for buffer in plan.map.buffers if names.intersection(buffer.values)]

    @property
    def current_step(self) -> MapStep | None:
        """The step of the plan's map that ran last."""
        firing = self.stepper.current if self.stepper else None
        return self.outcome.require_plan().map.steps[firing.step] if firing else None
