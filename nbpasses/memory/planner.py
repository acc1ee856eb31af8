"""Make plans: lower the graph, search for loops, build the chosen ones and prove the result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from nbpasses.errors import BudgetError, PlanError
from nbpasses.formats.limits import MAX_TENSOR_BYTES
from nbpasses.ir import Graph, format_shape
from nbpasses.memory.block import Block, Outline
from nbpasses.memory.checker import check_plan
from nbpasses.memory.placement import PACK_OFFSETS
from nbpasses.memory.plan import Plan
from nbpasses.memory.search import Choice
from nbpasses.memory.slicing import SLICE, independence, sliced
from nbpasses.memory.takeover import Takeovers
from nbpasses.units import format_bytes

# With no budget: the smallest arena whose estimated time is within this share of the fastest.
TIME_ALLOWANCE = 0.08
# Estimates are rough, so this many of the smallest choices are built to find the true least.
_SMALLEST = 4
_ESTIMATE_ERROR = 1.02
# Planning keeps a few numbers for each row of each image.
MAX_SIDE = 2**24


@dataclass(eq=False)
class Candidate:
    """A choice for the graph as run on `items` of its batch at a time; None is all of them."""

    block: Block
    choice: Choice
    items: int | None
    #: The best estimate so far.
    arena_bytes: float = 0


@dataclass(frozen=True)
class Lesson:
    """What the search chose at one input shape, without the graph."""

    outline: Outline
    choice: Choice
    items: int | None
    frugal: bool
    abreast: bool


class Planner:
    """The ways to run one graph whose passes have been applied."""

    def __init__(self, graph: Graph, threads: int = 1) -> None:
        self.graph, self.threads = graph, threads
        self._plans: dict[Candidate, Plan] = {}

    def _block(
        self, items: int | None, frugal: bool = False, abreast: bool = False
    ) -> Block | None:
        graph = self.graph if items is None else sliced(self.graph, items)
        packed = bool(self.graph.attrs.get(PACK_OFFSETS))
        return None if graph is None else Block(graph, self.threads, packed, frugal, abreast)

    @cached_property
    def _slice_sizes(self) -> list[int]:
        """Divisors of the batch, each at least twice, then four times, the one before."""
        if not any(node.hints.get(SLICE) for node in self.graph.nodes):
            return []
        batch, sizes = independence(self.graph).items, [1]
        for size in range(2, min(batch // 2, 1024) + 1):
            if batch % size == 0 and size >= sizes[-1] * (2 if size <= 4 else 4):
                sizes.append(size)
        return sizes if batch > 1 else []

    @cached_property
    def _blocks(self) -> list[tuple[Block, int | None]]:
        blocks = [
            (block, items) for items in (*self._slice_sizes, None) if (block := self._block(items))
        ]
        smallest, items = blocks[0]
        if smallest.uses_winograd and (frugal := self._block(items, frugal=True)):
            blocks.append((frugal, items))
        suits = self.threads > 1 and items is not None and smallest.suits_abreast
        if suits and (abreast := self._block(items, abreast=True)):
            blocks.append((abreast, items))
        return blocks

    @cached_property
    def candidates(self) -> list[Candidate]:
        """The frontier as estimated: each is larger and faster than the one before."""
        found: list[Candidate] = []
        # Takeovers can pack badly, which the search does not see. It then tries again with fewer.
        for takeovers in Takeovers:
            frontier = _frontier(
                Candidate(block, choice, items, choice.arena_bytes)
                for block, items in self._blocks
                for choice in block.choices(takeovers)
            )
            found += frontier
            samples = frontier[0], self._usual(frontier)
            error = max(self._plan(own).arena_bytes / max(1, own.arena_bytes) for own in samples)
            if error <= _ESTIMATE_ERROR or takeovers is Takeovers.NONE:
                break
            for own in frontier:
                built = self._plans.get(own)
                own.arena_bytes = built.arena_bytes if built else own.arena_bytes * error
        return _frontier(found)

    def build(self, candidate: Candidate) -> Plan:
        """The plan, not yet checked."""
        return replace(candidate.block.build(candidate.choice), graph=self.graph)

    def _plan(self, candidate: Candidate) -> Plan:
        if candidate not in self._plans:
            self._plans[candidate] = self.build(candidate)
        return self._plans[candidate]

    def plan_at(self, index: int) -> Plan:
        return self._plan(self.candidates[index])

    def _usual(self, frontier: list[Candidate]) -> Candidate:
        """The smallest that costs little time."""
        allowed = frontier[-1].choice.seconds * (1 + TIME_ALLOWANCE)
        best, *others = [own for own in frontier if own.choice.seconds <= allowed][:_SMALLEST]
        for other in others:
            least = self._plan(best).arena_bytes
            if other.arena_bytes < 0.97 * least and self._plan(other).arena_bytes <= least:
                best = other
        return best

    def choose(self, budget: int | None) -> int:
        """The index of the candidate to run."""
        candidates = self.candidates
        if budget is None:
            return candidates.index(self._usual(candidates))
        for index in reversed(range(len(candidates))):
            hopeful = (
                index < _SMALLEST
                or candidates[index] in self._plans
                or candidates[index].arena_bytes <= 1.15 * budget
            )
            if hopeful and self.plan_at(index).arena_bytes <= budget:
                return index
        built = (self._plans[own] for own in candidates if own in self._plans)
        smallest = min(built, key=lambda plan: plan.arena_bytes)
        raise BudgetError(
            f"no plan fits {format_bytes(budget)}: the least that these passes reach is "
            f"{format_bytes(smallest.arena_bytes)} ({smallest.arena_bytes} bytes).\n"
            f"{smallest.explain_peak()!r}",
            smallest.arena_bytes,
        )

    def lesson(self, index: int) -> Lesson:
        chosen = self.candidates[index]
        block = chosen.block
        return Lesson(block.outline(), chosen.choice, chosen.items, block.frugal, block.abreast)

    def like(self, learnt: Lesson) -> Plan | None:
        """A plan with the loops found for other input shapes, if the steps are the same."""
        sizes = self._slice_sizes
        if learnt.items not in sizes and (sizes or learnt.items is not None):
            return None
        block = self._block(learnt.items, learnt.frugal, learnt.abreast)
        if block is None or not block.has_steps_of(learnt.outline):
            return None
        choice = block.adapted(learnt.choice, learnt.outline)
        return self.build(Candidate(block, choice, learnt.items))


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


def make_plan(graph: Graph, budget: int | None = None, threads: int = 1) -> Plan:
    """The checked plan for a graph whose passes have been applied."""
    check_plannable(graph)
    planner = Planner(graph, threads)
    plan = planner.plan_at(planner.choose(budget))
    check_plan(plan)
    return plan
