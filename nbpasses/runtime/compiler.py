"""From a graph and its options to a plan for each input shape."""

import math
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nbpasses.errors import BudgetError, InputError
from nbpasses.ir import Graph
from nbpasses.memory import Plan, check_plan
from nbpasses.memory.planner import Lesson, Planner, check_plannable
from nbpasses.ops import Shapes, verify, with_shapes
from nbpasses.rewrite import DfgPassManager, PassLike
from nbpasses.units import parse_bytes

Passes = Iterable[PassLike] | None
MAX_THREADS = 1024
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
# What the search finds for one input serves those up to this many times smaller, or a bit larger.
_SMALLER, _LARGER = 4, 1.3


def _usable_cores() -> int:
    """A container sees all of its host's cores, but may be given the time of only a few."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # No such file, or a quota of "max".
        return cores
    return min(cores, math.ceil(quota / period))


def thread_count(threads: Any) -> int:
    if threads is None:
        return min(MAX_THREADS, _usable_cores())
    if not hasattr(threads, "__index__") or not 1 <= operator.index(threads) <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


class Compiler:
    """Keeps its own copy of the graph. The passes that need no shapes run once."""

    def __init__(
        self, graph: Graph, passes: Passes, budget: float | str | None, threads: int | None
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(
                f"expected a Graph, not a {type(graph).__name__}: make one with `nbp.load` or "
                "`nbp.GraphBuilder`, or take the `.graph` of a pass result"
            )
        self.budget = None if budget is None else parse_bytes(budget)
        self.threads = thread_count(threads)
        self._passes = DfgPassManager(passes).passes
        self._learnt: list[tuple[int, Lesson]] = []
        #: The arena for each set of input dimensions that no other seen so far covers.
        self._largest: dict[tuple[int, ...], int] = {}
        verify(graph, types=False)
        self.graph = graph.copy()
        self.is_static = all(value.is_static for value in graph.inputs)
        if not self.is_static:
            DfgPassManager([each for each in self._passes if each.before_shapes]).transform(
                self.graph
            )

    def planner(self, shapes: Shapes | None = None) -> Planner:
        graph = with_shapes(self.graph, shapes) if shapes else self.graph.copy()
        check_plannable(graph)
        DfgPassManager(self._passes).transform(graph)
        return Planner(graph, self.threads)

    @property
    def ceiling(self) -> int:
        """The budget, or else the arena of the largest inputs, which smaller ones keep within."""
        return max(self._largest.values(), default=0) if self.budget is None else self.budget

    def plan(self, shapes: Shapes | None = None) -> Plan:
        planner = self.planner(shapes)
        size = sum(value.nbytes for value in planner.graph.inputs)
        dims = tuple(dim for value in planner.graph.inputs for dim in value.dims)
        limited = self.budget is not None or any(_covers(own, dims) for own in self._largest)
        plan = self._recalled(planner, size) if limited else None
        if plan is None:
            index = planner.choose(self.budget)
            if limited and planner.plan_at(index).arena_bytes > self.ceiling:
                index = _nearest_fit(planner, self.ceiling)
            plan = planner.plan_at(index)
            self._learnt = [*self._learnt[-15:], (size, planner.lesson(index))]
        check_plan(plan)
        if not limited or plan.arena_bytes > self.ceiling:
            others = {own: arena for own, arena in self._largest.items() if not _covers(dims, own)}
            self._largest = others | {dims: plan.arena_bytes}
        return plan

    def _recalled(self, planner: Planner, size: int) -> Plan | None:
        near = [
            entry for entry in self._learnt if entry[0] / _SMALLER <= size <= entry[0] * _LARGER
        ]
        for _, lesson in sorted(near, key=lambda entry: abs(entry[0] - size))[:2]:
            plan = planner.like(lesson)
            if plan is not None and plan.arena_bytes <= self.ceiling:
                return plan
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learnt": [], "_largest": {}}


def _covers(large: tuple[int, ...], small: tuple[int, ...]) -> bool:
    return len(large) == len(small) and all(map(operator.ge, large, small))


def _nearest_fit(planner: Planner, nbytes: int) -> int:
    try:
        return planner.choose(nbytes)
    except BudgetError as error:
        return planner.choose(error.least_bytes)
