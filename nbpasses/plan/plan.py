"""The plan is data: a Program is built from it, the checker proves it and displays draw it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from nbpasses.analysis.gaps import Gaps, gaps_of
from nbpasses.analysis.liveness import result_bytes
from nbpasses.display import Displayed
from nbpasses.ir import Graph
from nbpasses.ir.sizes import SizeTrace, largest
from nbpasses.plan.footprint import Footprint, footprint_of
from nbpasses.plan.loops import Loop
from nbpasses.plan.peak import Peak, explain_peak
from nbpasses.plan.placement import Placement
from nbpasses.plan.poolmap import PoolMap, flatten
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, Tensor

STAGE = "stage"  # the op that stands for the part of a graph that is planned at run time


@dataclass(eq=False, repr=False)
class Plan(Displayed):
    """Steps in order, the loops of bands over them, and the place of each buffer.

    A step with regions (a branch, a loop or a run over slices of the batch) has `nested` plans,
    whose arena is that step's scratch.
    """

    graph: Graph
    steps: Sequence[Step]
    loops: Sequence[Loop]
    placements: Mapping[Buffer, Placement]
    nested: Mapping[Step, Sequence[Plan]]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    #: Where each value lies, by name.
    tensors: Mapping[str, Tensor]
    threads: int
    #: The cost model's estimate for one thread.
    seconds: float
    #: The largest sum of live buffers if nothing were streamed or sliced.
    whole_bound_bytes: int
    #: If its sizes are open, their guards. Displays take the plan at one size: see `plan_at`.
    trace: SizeTrace | None = None

    @cached_property
    def arena_bytes(self) -> int:
        return largest(place.offset + place.size for place in self.placements.values())

    @cached_property
    def footprint(self) -> Footprint:
        """All that a model holds to run this plan."""
        return footprint_of(self)

    @property
    def bound_bytes(self) -> int:
        """The largest sum of live buffers: what a perfect packing would need."""
        return max(self.map.live, default=0)

    @cached_property
    def unshared_bytes(self) -> int:
        """The sum of all intermediate values."""
        return result_bytes(self.graph)

    @cached_property
    def gaps(self) -> Gaps:
        return gaps_of(self.graph)

    @cached_property
    def map(self) -> PoolMap:
        """One flat timeline, with the nested plans laid into it."""
        return flatten(self)

    @property
    def has_later_stage(self) -> bool:
        """If so, the figures leave out the layers that wait for a shape that depends on data."""
        return any(step.node.op == STAGE for step in self.steps)

    @property
    def later_graph(self) -> Graph | None:
        """The layers that the later stage has yet to plan."""
        stages = (step.node for step in self.steps if step.node.op == STAGE)
        return next((node.attrs["rest"].compiler.graph for node in stages), None)

    def explain_peak(self) -> Peak:
        return explain_peak(self)

    def __repr__(self) -> str:
        counts: dict[str, Sequence[object]] = {"step": self.map.steps, "buffer": self.map.buffers}
        counts |= {"loop": self.map.loops} if self.map.loops else {}
        facts = [f"{len(own)} {noun}{'s' * (len(own) != 1)}" for noun, own in counts.items()]
        if allocating := sum(step.allocates for step in self.map.steps):
            facts.append(f"{allocating} allocating outside the arena")
        facts += ["then a stage that is planned at run time"] * self.has_later_stage
        total, arena = map(self.gaps.figure, (self.footprint.total_bytes, self.arena_bytes))
        return self.gaps.noted(f"<Plan: footprint {total}, arena {arena}; {', '.join(facts)}>")
