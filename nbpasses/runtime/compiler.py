"""From a graph and its options to a plan for each input shape."""

import operator
import os
from collections.abc import Iterable
from typing import Any

from nbpasses.errors import InputError, PlanError
from nbpasses.ir import Graph, format_shape
from nbpasses.memory import Plan, check_plan
from nbpasses.memory.planner import Candidate, Planner
from nbpasses.ops import Shapes, verify, with_shapes
from nbpasses.rewrite import DfgPassManager, PassLike
from nbpasses.units import parse_bytes

Passes = Iterable[PassLike] | None
MAX_THREADS = 1024
# What the search finds for one input serves those up to this many times smaller, or a bit larger.
_SMALLER, _LARGER = 4, 1.3


def thread_count(threads: Any) -> int:
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return min(MAX_THREADS, len(affinity(0)) if affinity else os.cpu_count() or 1)
    if not hasattr(threads, "__index__") or not 1 <= operator.index(threads) <= MAX_THREADS:
        raise InputError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


class Compiler:
    """Keeps its own copy of the graph. The passes that need no shapes run once."""

    def __init__(
        self, graph: Graph, passes: Passes, budget: int | str | None, threads: int | None
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(
                f"expected a Graph, not a {type(graph).__name__}: make one with `nbp.load` or "
                "`nbp.GraphBuilder`, or take the `.graph` of a pass result"
            )
        self.budget = None if budget is None else parse_bytes(budget)
        self.threads = thread_count(threads)
        self._passes = DfgPassManager(passes).passes
        self._learnt: list[tuple[int, Candidate]] = []
        verify(graph, types=False)
        self.graph = graph.copy()
        self.is_static = all(value.is_static for value in graph.inputs)
        if not self.is_static:
            DfgPassManager([each for each in self._passes if each.before_shapes]).transform(
                self.graph
            )

    def planner(self, shapes: Shapes | None = None) -> Planner:
        graph = with_shapes(self.graph, shapes) if shapes else self.graph.copy()
        for value in graph.inputs:
            if not value.is_static:
                raise PlanError(
                    f"the input `{value.name}` has the open shape {format_shape(value.shape)}, "
                    "and a plan needs every dimension: give `shapes` to `load` or `plan_for`, "
                    "or run once"
                )
        DfgPassManager(self._passes).transform(graph)
        return Planner(graph, self.threads)

    def plan(self, shapes: Shapes | None = None) -> Plan:
        planner = self.planner(shapes)
        size = sum(value.nbytes for value in planner.graph.inputs)
        plan = self._recalled(planner, size)
        if plan is None:
            index = planner.choose(self.budget)
            plan = planner.plan_at(index)
            self._learnt = [*self._learnt[-15:], (size, planner.candidates[index])]
        check_plan(plan)
        return plan

    def _recalled(self, planner: Planner, size: int) -> Plan | None:
        near = [
            entry for entry in self._learnt if entry[0] / _SMALLER <= size <= entry[0] * _LARGER
        ]
        for _, candidate in sorted(near, key=lambda entry: abs(entry[0] - size))[:2]:
            plan = planner.like(candidate)
            if plan is not None and (self.budget is None or plan.arena_bytes <= self.budget):
                return plan
        return None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_learnt": []}
