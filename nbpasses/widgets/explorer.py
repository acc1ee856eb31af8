"""All the panes, on one session."""

from collections.abc import Iterable
from typing import Any

import ipywidgets

from nbpasses.collector import collecting_seldom
from nbpasses.ir import Graph
from nbpasses.memory import Plan
from nbpasses.ops import Shapes
from nbpasses.reference.feeds import Feeds
from nbpasses.render.page import Findings
from nbpasses.rewrite import DfgPassManager, PassLike
from nbpasses.rewrite.interface import Carry
from nbpasses.runtime.model import Model
from nbpasses.widgets.panes.details import DetailsPane
from nbpasses.widgets.panes.graph import GraphPane
from nbpasses.widgets.panes.growth import GrowthPane
from nbpasses.widgets.panes.memory import MemoryPane
from nbpasses.widgets.panes.passes import PassesPane
from nbpasses.widgets.panes.run import RunPane
from nbpasses.widgets.panes.summary import SummaryPane
from nbpasses.widgets.session import Session
from nbpasses.widgets.still import Still


class Explorer(ipywidgets.Box):  # type: ignore[misc]
    """`session` does from Python whatever the panes do, and each pane can be displayed alone."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.summary_pane, self.passes_pane = SummaryPane(session), PassesPane(session)
        self.graph_pane, self.details_pane = GraphPane(session), DetailsPane(session)
        self.memory_pane, self.run_pane = MemoryPane(session), RunPane(session)
        self.growth_pane = GrowthPane(session)
        top = [self.summary_pane, self.passes_pane, self.graph_pane, self.details_pane]
        super().__init__([*top, self.memory_pane, self.run_pane, self.growth_pane])
        self.add_class("nbp-explorer")
        self._still = Still(session, self.model_id, "Explorer")
        self.summary_pane.stills = [*self.summary_pane.stills, self._still.name]

    @property
    def passes(self) -> DfgPassManager:
        """The current pipeline, which `compile` takes as `passes`."""
        return self.session.passes

    @property
    def plan(self) -> Plan:
        return self.session.plan

    @property
    def model(self) -> Model:
        return self.session.model

    def findings(self) -> Findings:
        """What `report` writes."""
        return self.session.findings()

    def close(self) -> None:
        self._still.close()
        for pane in self.children:
            pane.close()
        super().close()

    def _ipython_display_(self) -> None:
        self._still.display()

    def __repr__(self) -> str:
        outcome = self.session.state.outcome
        return outcome.gaps.noted(f"<Explorer {outcome.graph.name}: {outcome.facts}>")


def explore(
    graph: Graph,
    inputs: Feeds | None = None,
    *,
    shapes: Shapes | None = None,
    passes: Iterable[PassLike] | None = None,
    budget: int | str | None = None,
    total_budget: int | str | None = None,
    threads: int | None = None,
    carry: Carry | None = None,
) -> Explorer:
    """Toggle passes, look at the graph and the arena, and run, in one widget.

    `inputs` are what Run feeds the graph, and fix its shapes; without them it feeds seeded noise.
    The other arguments are the first settings, as for `load` and `compile`.
    """
    settings: dict[str, Any] = {"budget": budget, "total_budget": total_budget, "carry": carry}
    with collecting_seldom():
        return Explorer(
            Session(graph, inputs, shapes=shapes, passes=passes, threads=threads, **settings)
        )
