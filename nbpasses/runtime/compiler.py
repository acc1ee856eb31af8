"""From a graph and its options to a plan for each input shape."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from nbpasses.errors import BudgetError, InputError, UnsupportedError
from nbpasses.forks import forks_deferred
from nbpasses.ir import Array, Graph, Node
from nbpasses.ir.sizes import typical, typical_sizes
from nbpasses.ir.verify import require_graph
from nbpasses.memory import Plan, check_plan
from nbpasses.memory.approaches import Candidate
from nbpasses.memory.budgets import Budgets
from nbpasses.memory.packing.stacking import stacked
from nbpasses.memory.planner import Planner, Schedule, check_plannable
from nbpasses.ops import Shapes, verify, with_shapes
from nbpasses.ops.opening import Opened
from nbpasses.ops.origin import ORIGIN, origin_of
from nbpasses.plan.footprint import Footprint
from nbpasses.reference.feeds import Feeds, as_run, check_runnable, out_of_memory
from nbpasses.rewrite import DfgPassManager, PassLike
from nbpasses.runtime import stages
from nbpasses.runtime.cores import usable_cores
from nbpasses.runtime.size_limits import SizeLimits, UpTo
from nbpasses.tuning.budgets import (
    LOWERINGS_TRIED,
    MOST_LATER_STAGES,
    REUSED_FOR_SIZES,
    SCHEDULES_KEPT,
)
from nbpasses.tuning.runtime import OUTGROWN_ARENA_BYTES

Passes = Iterable[PassLike] | None
MAX_THREADS = 1024
# No open size grows past this without a new plan, so products of three fit in 64 bits.
MOST_GROWN_SIZE = 1 << 19


def thread_count(threads: Any) -> int:
    if threads is None:
        return min(MAX_THREADS, usable_cores())
    if not hasattr(threads, "__index__") or not 1 <= operator.index(threads) <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


class Compiler:
    """Keeps its own copy of the graph. The passes that need no shapes run once."""

    @forks_deferred()
    def __init__(
        self,
        graph: Graph,
        passes: Passes,
        budget: float | str | None,
        threads: int | None,
        later_stages: int = MOST_LATER_STAGES,
        total_budget: float | str | None = None,
        up_to: UpTo | None = None,
    ) -> None:
        require_graph(graph)
        self.budgets = Budgets.parse(budget, total_budget)
        self.threads = thread_count(threads)
        self._passes = DfgPassManager(passes).passes
        #: What earlier searches chose, each with the bytes of its inputs.
        self._schedules: list[tuple[int, Schedule]] = []
        self._later_stages = later_stages
        #: By the names of their nodes, which seldom depend on the inputs' shapes.
        self._rests: dict[tuple[str, ...], stages.Rest] = {}
        #: The arena for each set of input dimensions that no other seen so far covers.
        self._largest: dict[tuple[float, ...], int] = {}
        verify(graph, types=False)
        #: The graph before any pass.
        self.source = graph = as_run(graph, {}).copy()
        origin = origin_of(graph)
        #: Whether the source has defaults or awaits ops; see `for_feeds`.
        self.has_variants = origin is not None and origin.matters_to_runs
        if not self.has_variants:
            graph.attrs.pop(ORIGIN, None)
        self.graph = graph.copy()
        self.graph.attrs.pop(ORIGIN, None)
        self.limits: SizeLimits | None = SizeLimits(graph, up_to) if up_to is not None else None
        self.is_static = all(value.is_static for value in graph.inputs)
        if not all(value.is_static for value in graph.values):
            DfgPassManager([each for each in self._passes if each.before_shapes]).transform(
                self.graph
            )

    def for_feeds(self, feeds: Feeds) -> Compiler:
        """This compiler, unless defaults are fed or awaited ops have been registered."""
        if (graph := as_run(self.source, feeds)) is self.source:
            return self
        arena, total = self.budgets.arena, self.budgets.total
        up_to = self.limits.given if self.limits else None
        return Compiler(graph, self._passes, arena, self.threads, self._later_stages, total, up_to)

    def limits_of(self, ranks: Sequence[int], count: int) -> list[int | None]:
        """For each of a run's `count` dimensions, its limit if it is open and has one."""
        return self.limits.of_open_dims(ranks) if self.limits else [None] * count

    def planner(self, shapes: Shapes | None = None) -> Planner:
        graph = with_shapes(self.graph, shapes) if shapes else self.graph.copy()
        if self.limits and all(value.is_static for value in graph.inputs):
            self.limits.check(tuple(value.dims for value in graph.inputs))
        return self._planner(graph)

    def _planner(self, graph: Graph) -> Planner:
        check_plannable(graph)
        waiting = stages.waiting_nodes(graph) if self._later_stages else []
        if waiting and (rest := self._rest(graph, waiting)):
            stages.replace_by_stage(graph, waiting, rest)
        DfgPassManager(self._passes).transform(graph)
        return Planner(graph, self.threads)

    def _rest(self, graph: Graph, nodes: Sequence[Node]) -> stages.Rest | None:
        key = tuple(node.name for node in nodes)
        if key not in self._rests:
            inputs, outputs = stages.ends_of(graph, nodes)
            if not outputs or not _is_runnable(graph):  # Whole, it shows all that it lacks.
                return None
            later = copy.copy(self)  # The same options, and nothing that was learnt.
            later.graph, later.is_static = graph.extract(nodes, inputs, outputs), False
            later._later_stages, later.limits = self._later_stages - 1, None
            self._rests[key] = stages.Rest(later, stages.shaping_inputs(later.graph))
        return self._rests[key]

    @property
    def ceiling(self) -> int:
        """The budget, or else the arena of the largest inputs, which smaller ones keep within."""
        return min(self.budgets.arguments.values(), default=max(self._largest.values(), default=0))

    @forks_deferred()
    def plan(self, shapes: Shapes | None = None) -> Plan:
        return self._plan(self.planner(shapes), self.budgets)

    @forks_deferred()
    def open_plan(self, opened: Opened, earlier: Sequence[Footprint] = ()) -> Plan:
        """One plan for all the sizes at which the guards of its trace hold."""
        planner = self._planner(opened.graph)
        budgets = replace(self.budgets, earlier=tuple(earlier))
        with typical_sizes():
            packed = planner.plan(planner.choose(budgets))
            arena = packed.arena_bytes
            room = min(budgets.arena_room(packed), arena + max(arena, OUTGROWN_ARENA_BYTES))
        plan = replace(stacked(packed), trace=opened.trace)
        opened.trace.require(int(room) - plan.arena_bytes)
        for dim in opened.dims:  # The outputs count towards a total; and no product overflows.
            opened.trace.require(max(typical(dim), MOST_GROWN_SIZE * (not budgets.total)) - dim)
        check_plan(plan)
        return plan

    @forks_deferred()
    def plan_stage(
        self,
        inputs: Sequence[Array],
        constants: dict[int, Array],
        earlier: Sequence[Footprint] = (),
    ) -> Plan:
        """The plan of a later stage for what has arrived, beside the `earlier` stages."""
        planner = self._planner(stages.specialised(self.graph, inputs, constants))
        sizes = [size for array in constants.values() for size in array.flat]
        return self._plan(planner, replace(self.budgets, earlier=tuple(earlier)), sizes)

    def _plan(self, planner: Planner, budgets: Budgets, other_sizes: Sequence[float] = ()) -> Plan:
        try:
            return self._search(planner, budgets, other_sizes)
        except MemoryError as error:
            raise out_of_memory(planner.graph, error) from None

    def _search(self, planner: Planner, budgets: Budgets, other_sizes: Sequence[float]) -> Plan:
        size = sum(value.nbytes for value in planner.graph.inputs)
        dims = (*(dim for value in planner.graph.inputs for dim in value.dims), *other_sizes)
        is_covered = any(_covers(seen, dims) for seen in self._largest)
        limits = budgets or Budgets(self.ceiling if is_covered else None)
        plan = self._reused(planner, size, limits) if limits else None
        if plan is None:
            chosen = planner.choose(budgets)
            if not limits.admit(planner.plan(chosen)):
                chosen = _nearest_fit(planner, self.ceiling)
            plan = planner.plan(chosen)
            self._schedules = [*self._schedules, (size, planner.schedule(chosen))][-SCHEDULES_KEPT:]
        check_plan(plan)
        if not limits or plan.arena_bytes > self.ceiling:
            others = {
                seen: arena for seen, arena in self._largest.items() if not _covers(dims, seen)
            }
            self._largest = others | {dims: plan.arena_bytes}
        return plan

    def _reused(self, planner: Planner, size: int, limits: Budgets) -> Plan | None:
        """A plan from the schedule of an input of about this size, which saves the search."""
        low, high = REUSED_FOR_SIZES
        near = [entry for entry in self._schedules if entry[0] * low <= size <= entry[0] * high]
        for _, schedule in sorted(near, key=lambda entry: abs(entry[0] - size))[:LOWERINGS_TRIED]:
            plan = planner.like(schedule)
            if plan is not None and limits.admit(plan):
                return plan
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_schedules": [], "_largest": {}, "_rests": {}}


def _is_runnable(graph: Graph) -> bool:
    try:
        check_runnable(graph)
    except UnsupportedError:
        return False
    return True


def _covers(large: tuple[float, ...], small: tuple[float, ...]) -> bool:
    return len(large) == len(small) and all(map(operator.ge, large, small))


def _nearest_fit(planner: Planner, nbytes: int) -> Candidate:
    try:
        return planner.choose(Budgets(nbytes))
    except BudgetError as error:
        return planner.choose(Budgets(error.least_bytes))
