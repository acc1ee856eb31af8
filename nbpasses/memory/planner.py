"""Make plans: lower the graph, search for loops, build the chosen ones and prove the result."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nbpasses.collector import collector_paused
from nbpasses.errors import BudgetError, PlanError
from nbpasses.formats.limits import MAX_TENSOR_BYTES
from nbpasses.ir import Graph, format_shape
from nbpasses.kernels.lowering.exactness import mark_exact_ops
from nbpasses.memory.packing.placement import PACK_OFFSETS
from nbpasses.memory.rematerialise.tradeoffs import RECOMPUTED_WORK, Tradeoff, recomputed, tradeoffs
from nbpasses.memory.schedule.search import Choice
from nbpasses.memory.schedule.slicing import SLICE, independence, slice_sizes, sliced
from nbpasses.memory.schedule.takeover import Takeovers
from nbpasses.memory.search_space import SearchSpace, StepSummary
from nbpasses.plan.checker import check_plan
from nbpasses.plan.plan import Plan
from nbpasses.units import format_bytes, format_bytes_up

# With no budget: the smallest arena whose estimated time is within this share of the fastest.
TIME_ALLOWANCE = 0.08
# Recomputation that repays may take this much. Its estimates run a few points high.
_RECOMPUTING_ALLOWANCE = 0.135
# Estimates are rough, so this many of the smallest choices are built to find the true least.
_SMALLEST = 4
_ESTIMATE_ERROR, _OVERESTIMATE = 1.02, 1.4
# By default, recomputation adds at most this share of work.
_CHEAP_WORK = 0.17
# It must save this share of the unstreamed peak, and more if its time would be noticed.
_LEAST_SAVING, _NOTICED_TIME, _LEAST_PAID_SAVING = 0.03, 0.015, 0.07
_COSTLY_LEVELS = 4
# A resize keeps a few numbers for each row and column of its result.
MAX_SIDE = 2**24


class Approach(NamedTuple):
    """How the graph is changed and lowered before the search."""

    #: The items of the batch that run at a time; None is all of them.
    items: int | None
    frugal: bool = False
    abreast: bool = False
    #: How many tensors that would wait are made again.
    rematerialised: int = 0


@dataclass(eq=False)
class Candidate:
    approach: Approach
    choice: Choice
    #: The best estimate so far.
    arena_bytes: float = 0

    @property
    def allowance(self) -> float:
        return _RECOMPUTING_ALLOWANCE if self.approach.rematerialised else TIME_ALLOWANCE


@dataclass(frozen=True)
class Schedule:
    """What the search chose at one input shape, without the graph."""

    summary: StepSummary
    choice: Choice
    approach: Approach


class Planner:
    """The ways to run one graph whose passes have been applied."""

    def __init__(self, graph: Graph, threads: int = 1) -> None:
        self.graph, self.threads = graph, threads
        mark_exact_ops(graph)
        self._graphs: dict[int, Graph] = {0: graph}
        self._blocks: dict[Approach, SearchSpace | None] = {}
        self._plans: dict[Candidate, Plan] = {}

    def _lowered(self, approach: Approach) -> SearchSpace | None:
        items, frugal, abreast, rematerialised = approach
        if approach not in self._blocks:
            if rematerialised not in self._graphs:
                self._graphs[rematerialised] = recomputed(self.graph, rematerialised)
            graph: Graph | None = self._graphs[rematerialised]
            graph = sliced(graph, items) if graph and items else graph
            packed = bool(self.graph.attrs.get(PACK_OFFSETS))
            block = SearchSpace(graph, self.threads, packed, frugal, abreast) if graph else None
            self._blocks[approach] = block
        return self._blocks[approach]

    def _block(self, approach: Approach) -> SearchSpace:
        block = self._lowered(approach)
        assert block is not None
        return block

    @cached_property
    def _slice_sizes(self) -> list[int]:
        if not any(node.hints.get(SLICE) for node in self.graph.nodes):
            return []
        return slice_sizes(independence(self.graph).items)

    @cached_property
    def _cheap_approaches(self) -> list[Approach]:
        """The first takes the fewest items."""
        found = list(filter(self._lowered, map(Approach, (*self._slice_sizes, None))))
        items, smallest = found[0].items, self._block(found[0])
        if smallest.uses_winograd:
            found.append(Approach(items, frugal=True))
        if self.threads > 1 and items is not None and smallest.suits_abreast:
            found.append(Approach(items, abreast=True))
        return found

    def _tradeoffs(self, most_work: float = math.inf) -> list[Tradeoff]:
        spent = self.graph.attrs.get(RECOMPUTED_WORK)
        return [] if spent is None else tradeoffs(self.graph, most_work - spent)[1:]

    @cached_property
    def _cheap_candidates(self) -> list[Candidate]:
        found, items = self._search(self._cheap_approaches), self._cheap_approaches[0].items
        plain = self.plan(self._usual(found))
        share = items / independence(self.graph).items if items else 1
        approaches = [
            Approach(items, rematerialised=tradeoff.rematerialised)
            for tradeoff in self._tradeoffs(_CHEAP_WORK)
            if _repays(plain, share * tradeoff.held_bytes, plain.seconds * (1 + tradeoff.work / 2))
        ]
        if not approaches:
            return found
        others = self._search(approaches[-2:])
        both = _frontier(
            found + [own for own in others if _repays(plain, own.arena_bytes, own.choice.seconds)]
        )
        built = self.plan(self._usual(both))  # It may pack worse than was estimated.
        return both if _repays(plain, built.arena_bytes, built.seconds) else found

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The frontier as estimated, smallest first.

        Below the default it has plans that recompute more, which only a budget takes.
        """
        cheap, items = self._cheap_candidates, self._cheap_approaches[0].items
        if not (costly := self._tradeoffs()):
            return cheap
        spaced = [*costly[:-1][: _COSTLY_LEVELS - 1], costly[-1]]
        approaches = [
            Approach(items, rematerialised=tradeoff.rematerialised) for tradeoff in spaced
        ]
        if self._block(approaches[-1]).uses_winograd:
            approaches.append(approaches[-1]._replace(frugal=True))
        smaller = self.plan(self._default).arena_bytes
        found = [own for own in self._search(approaches) if own.arena_bytes < smaller]
        at = cheap.index(self._default)
        return _frontier(cheap[:at] + found) + cheap[at:]

    def _search(self, approaches: list[Approach]) -> list[Candidate]:
        found: list[Candidate] = []
        # Takeovers can pack badly, which the search does not see. It then tries again with fewer.
        for takeovers in Takeovers:
            frontier = _frontier(
                Candidate(approach, choice, choice.arena_bytes)
                for approach in approaches
                for choice in self._block(approach).choices(takeovers)
            )
            found += frontier
            samples = frontier[0], self._usual(frontier)
            error = max(self.plan(own).arena_bytes / max(1, own.arena_bytes) for own in samples)
            if error <= _ESTIMATE_ERROR or takeovers is Takeovers.NONE:
                break
            for own in frontier:
                built = self._plans.get(own)
                own.arena_bytes = built.arena_bytes if built else own.arena_bytes * error
        return _frontier(found)

    def plan(self, candidate: Candidate) -> Plan:
        """The plan, not yet checked."""
        if candidate not in self._plans:
            plan = self._block(candidate.approach).build(candidate.choice)
            self._plans[candidate] = replace(
                plan, graph=self._graphs[candidate.approach.rematerialised]
            )
        return self._plans[candidate]

    def _usual(self, frontier: list[Candidate]) -> Candidate:
        """The smallest that costs little time."""
        fastest = frontier[-1].choice.seconds
        allowed = [own for own in frontier if own.choice.seconds <= fastest * (1 + own.allowance)]
        best, *others = allowed[:_SMALLEST]
        for other in others:
            least = self.plan(best).arena_bytes
            if other.arena_bytes < 0.97 * least and self.plan(other).arena_bytes <= least:
                best = other
        return best

    @cached_property
    def _default(self) -> Candidate:
        return self._usual(self._cheap_candidates)

    def choose(self, budget: int | None) -> Candidate:
        if budget is None:
            return self._default
        is_tight = budget < self.plan(self._default).arena_bytes
        candidates = self.candidates if is_tight else self._cheap_candidates
        least = min(self.plan(own).arena_bytes for own in candidates[:_SMALLEST])
        reach = _OVERESTIMATE * max(budget, least)
        hopeful = [own for own in candidates if own in self._plans or own.arena_bytes <= reach]
        for own in reversed(hopeful):
            if self.plan(own).arena_bytes <= budget:
                return own
        smallest = min(map(self.plan, hopeful), key=lambda plan: plan.arena_bytes)
        least = smallest.arena_bytes
        raise BudgetError(
            f"no plan fits {format_bytes(budget)}: the least that these passes reach is "
            f"{format_bytes(least - budget)} more. Give a budget of {format_bytes_up(least)} "
            f"({least} bytes) or above.\n{smallest.explain_peak()!r}",
            least,
        )

    def schedule(self, chosen: Candidate) -> Schedule:
        return Schedule(self._block(chosen.approach).summary(), chosen.choice, chosen.approach)

    def like(self, learnt: Schedule) -> Plan | None:
        """A plan with the loops found for other input shapes, if the steps are the same."""
        sizes, items = self._slice_sizes, learnt.approach.items
        if items not in sizes and (sizes or items is not None):
            return None
        block = self._lowered(learnt.approach)
        if block is None or not block.has_steps_of(learnt.summary):
            return None
        return self.plan(Candidate(learnt.approach, block.adapted(learnt.choice, learnt.summary)))


def _repays(plain: Plan, arena_bytes: float, seconds: float) -> bool:
    """Whether it saves a larger share of the unstreamed peak than it adds of the time."""
    saved = (plain.arena_bytes - arena_bytes) / max(1, plain.whole_bound_bytes)
    added = seconds / max(plain.seconds, 1e-12) - 1
    return saved > (max(_LEAST_PAID_SAVING, added) if added > _NOTICED_TIME else _LEAST_SAVING)


def _frontier(candidates: Iterable[Candidate]) -> list[Candidate]:
    frontier: list[Candidate] = []
    for own in sorted(candidates, key=lambda own: (own.arena_bytes, own.choice.seconds)):
        if not frontier or own.choice.seconds < frontier[-1].choice.seconds:
            frontier.append(own)
    return frontier


def check_plannable(graph: Graph) -> None:
    for value in graph.inputs:
        if not value.is_static:
            raise PlanError(
                f"the input `{value.name}` has the open shape {format_shape(value.shape)}, and a "
                "plan needs every dimension: give `shapes` to `load`, `with_shapes` or `plan_for`"
            )
    for value in graph.values:
        is_image = value.is_static and len(value.dims) == 4
        if value.nbytes > MAX_TENSOR_BYTES or (is_image and max(value.dims[2:]) > MAX_SIDE):
            raise PlanError(
                f"`{value.name}` would have shape {format_shape(value.shape)}, past the limits of "
                f"{format_bytes(MAX_TENSOR_BYTES)} for a tensor and {MAX_SIDE:,} for a side"
            )


@collector_paused()
def make_plan(graph: Graph, budget: int | None = None, threads: int = 1) -> Plan:
    """The checked plan for a graph whose passes have been applied."""
    check_plannable(graph)
    planner = Planner(graph, threads)
    plan = planner.plan(planner.choose(budget))
    check_plan(plan)
    return plan
