"""Make plans: choose the weights' form and a point on the frontier, and prove the result."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from nbpasses.errors import PlanError
from nbpasses.formats.limits import MAX_TENSOR_BYTES
from nbpasses.ir import Graph, format_shape
from nbpasses.ir.sizes import largest
from nbpasses.kernels.lowering.exactness import mark_exact_ops
from nbpasses.memory.approaches import Approach, Approaches, Candidate
from nbpasses.memory.budgets import Budgets
from nbpasses.memory.frontier import ArenaFrontier
from nbpasses.memory.schedule.search import Choice
from nbpasses.memory.search_space import StepSummary
from nbpasses.memory.winograd import WinogradLayer, winograd_layers
from nbpasses.plan.checker import check_plan
from nbpasses.plan.plan import STAGE, Plan
from nbpasses.units import format_bytes

# A resize keeps a few numbers for each row and column of its result.
MAX_SIDE = 2**24


@dataclass(frozen=True)
class Schedule:
    """What the search chose at one input shape, without the graph."""

    summary: StepSummary
    choice: Choice
    approach: Approach


class Planner:
    """The ways to run one graph whose passes have been applied."""

    def __init__(self, graph: Graph, threads: int = 1) -> None:
        self.graph = graph
        mark_exact_ops(graph)
        self.approaches = Approaches(graph, threads)
        self.plan = self.approaches.plan
        self._frontiers: dict[int, ArenaFrontier] = {}

    @cached_property
    def _winograd_layers(self) -> list[WinogradLayer]:
        fast = self.approaches.space(Approach(None))
        if not fast.uses_winograd:
            return []
        return winograd_layers(fast, self.approaches.space(Approach(None, frugal=True)))

    def _frontier(self, dropped: int) -> ArenaFrontier:
        """With this many of the Winograd layers, the worst ones, computed directly."""
        if dropped not in self._frontiers:
            direct = frozenset(layer.weight for layer in self._winograd_layers[:dropped])
            self._frontiers[dropped] = ArenaFrontier(self.approaches, direct)
        return self._frontiers[dropped]

    @property
    def frontier(self) -> ArenaFrontier:
        """With Winograd's method where it repays its weights."""
        return self._frontier(sum(not layer.repays for layer in self._winograd_layers))

    def choose(self, budgets: Budgets) -> Candidate:
        """The fastest that fits; with no budget, the smallest that costs little time."""
        if not budgets:
            return self.frontier.default
        most = len(self._winograd_layers)
        lightest = self.frontier if budgets.total is None else self._frontier(most)
        if budgets.total is None:
            found = [self._fastest(lightest, budgets)]
        elif any(node.op == STAGE for node in self.graph.nodes):
            # What the later stage needs of the total is not known yet, so none is spent on speed.
            fits = budgets.admit(self.plan(lightest.default))
            found = [lightest.default if fits else self._fastest(lightest, budgets)]
        else:
            # The estimate may be too hopeful. Each further try drops half of the layers left.
            kept = most - self._best_to_drop(budgets)
            tries = (self._frontier(most - (kept >> n)) for n in range(kept.bit_length() + 1))
            fitting = filter(None, (self._fastest(frontier, budgets) for frontier in tries))
            found = [next(fitting, None), self._fastest(self.frontier, budgets)]
        if not any(found):
            raise budgets.refusal(list(map(self.plan, self._hopeful(lightest, budgets))))
        return min(filter(None, found), key=lambda candidate: candidate.choice.seconds)

    def _hopeful(self, frontier: ArenaFrontier, budgets: Budgets) -> list[Candidate]:
        return frontier.near(budgets.arena_room(self.plan(frontier.default)))

    def _fastest(self, frontier: ArenaFrontier, budgets: Budgets) -> Candidate | None:
        fastest_first = reversed(self._hopeful(frontier, budgets))
        return next((one for one in fastest_first if budgets.admit(self.plan(one))), None)

    def _best_to_drop(self, budgets: Budgets) -> int:
        """Each layer that is dropped costs time, and leaves room for a larger and faster arena."""
        layers, frontier = self._winograd_layers, self._frontier(0)
        if not layers:
            return 0
        default = self.plan(frontier.default)
        estimates, freed_bytes, lost_seconds = {}, 0, 0.0
        for dropped in range(len(layers) + 1):
            if (room := budgets.arena_room(default, freed_bytes)) > 0:
                fitting = [one for one in frontier.near(room) if one.arena_bytes <= room]
                if fitting:
                    estimates[dropped] = fitting[-1].choice.seconds + lost_seconds
            for layer in layers[dropped : dropped + 1]:
                freed_bytes += layer.added_bytes
                lost_seconds += layer.saved_seconds
        return min(estimates, key=estimates.__getitem__, default=len(layers))

    def schedule(self, chosen: Candidate) -> Schedule:
        summary = self.approaches.space(chosen.approach).summary()
        return Schedule(summary, chosen.choice, chosen.approach)

    def like(self, schedule: Schedule) -> Plan | None:
        """A plan with the loops found for other input shapes, if the steps are the same."""
        approach, sizes = schedule.approach, self.approaches.slice_sizes
        is_offered = approach.items in sizes if sizes else approach.items is None
        if not (is_offered and self.approaches.is_possible(approach)):
            return None
        space = self.approaches.space(approach)
        if not space.has_steps_of(schedule.summary):
            return None
        return self.plan(Candidate(approach, space.adapted(schedule.choice, schedule.summary)))


def check_plannable(graph: Graph) -> None:
    for value in graph.inputs:
        if not value.is_static:
            raise PlanError(
                f"the input `{value.name}` has the open shape {format_shape(value.shape)}, and a "
                "plan needs every dimension: give `shapes` to `load`, `with_shapes` or `plan_for`, "
                "or a limit for each in `up_to`"
            )
    for value in graph.values:
        is_image = value.is_static and len(value.dims) == 4
        if value.nbytes > MAX_TENSOR_BYTES or (is_image and largest(value.dims[2:]) > MAX_SIDE):
            raise PlanError(
                f"`{value.name}` would have shape {format_shape(value.shape)}, past the limits of "
                f"{format_bytes(MAX_TENSOR_BYTES)} for a tensor and {MAX_SIDE:,} for a side"
            )


def make_plan(
    graph: Graph, budget: int | None = None, threads: int = 1, total_budget: int | None = None
) -> Plan:
    """The checked plan for a graph whose passes have been applied."""
    check_plannable(graph)
    planner = Planner(graph, threads)
    plan = planner.plan(planner.choose(Budgets(budget, total_budget)))
    check_plan(plan)
    return plan
