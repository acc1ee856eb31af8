"""The forms that one graph can take before the search for loops, each lowered at most once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nbpasses.ir import Graph
from nbpasses.ir.sizes import Mode, size_mode
from nbpasses.memory.packing.placement import PACK_OFFSETS
from nbpasses.memory.rematerialise.tradeoffs import recomputed
from nbpasses.memory.schedule.search import Choice
from nbpasses.memory.schedule.slicing import SLICE, independence, slice_sizes, sliced
from nbpasses.memory.search_space import SearchSpace
from nbpasses.memory.winograd import without_winograd
from nbpasses.plan.plan import Plan


class Approach(NamedTuple):
    """How the graph is changed and lowered before the search."""

    #: The items of the batch that run at a time; None is all of them.
    items: int | None
    #: Take the kernels that need the least scratch, not the fastest.
    frugal: bool = False
    #: Give each thread its own slices of the batch.
    batch_parallel: bool = False
    #: How many long-lived tensors are computed again instead of being kept.
    rematerialised: int = 0
    #: The names of the weights whose convolutions do without Winograd's method.
    direct: frozenset[str] = frozenset()


@dataclass(eq=False)
class Candidate:
    approach: Approach
    choice: Choice
    #: The best estimate so far.
    arena_bytes: float = 0


class Approaches:
    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph, self.threads = graph, threads
        self._graphs: dict[tuple[int, frozenset[str]], Graph] = {(0, frozenset()): graph}
        self._spaces: dict[Approach, SearchSpace | None] = {}
        #: The candidates that have been built.
        self.plans: dict[Candidate, Plan] = {}

    @cached_property
    @size_mode(Mode.GENERAL)
    def slice_sizes(self) -> list[int]:
        if not any(node.hints.get(SLICE) for node in self.graph.nodes):
            return []
        return slice_sizes(independence(self.graph))

    def is_possible(self, approach: Approach) -> bool:
        """A graph cannot be cut into slices of every size."""
        if approach not in self._spaces:
            self._spaces[approach] = self._lower(approach)
        return self._spaces[approach] is not None

    def space(self, approach: Approach) -> SearchSpace:
        space = self._spaces[approach] if self.is_possible(approach) else None
        assert space is not None
        return space

    def _unsliced(self, rematerialised: int, direct: frozenset[str]) -> Graph:
        if (rematerialised, direct) not in self._graphs:
            self._graphs[rematerialised, direct] = (
                without_winograd(self._unsliced(rematerialised, frozenset()), direct)
                if direct
                else recomputed(self.graph, rematerialised)
            )
        return self._graphs[rematerialised, direct]

    @size_mode(Mode.GENERAL)
    def _lower(self, approach: Approach) -> SearchSpace | None:
        items, frugal, batch_parallel, rematerialised, direct = approach
        whole = self._unsliced(rematerialised, direct)
        graph = sliced(whole, items) if items else whole
        packed = bool(self.graph.attrs.get(PACK_OFFSETS))
        return SearchSpace(graph, self.threads, packed, frugal, batch_parallel) if graph else None

    def plan(self, candidate: Candidate) -> Plan:
        """The plan, not yet checked."""
        if candidate not in self.plans:
            approach = candidate.approach
            plan = self.space(approach).build(candidate.choice)
            whole = self._unsliced(approach.rematerialised, approach.direct)
            self.plans[candidate] = replace(plan, graph=whole)
        return self.plans[candidate]
