"""The search space of one graph or region: its steps, the ways to run them, and their plans."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np

from nbpasses.ir import Graph
from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.lowering import lower
from nbpasses.memory.packing.placement import place
from nbpasses.memory.schedule.bands import LoopChoice, build_loop
from nbpasses.memory.schedule.pricing import Prices, least_band
from nbpasses.memory.schedule.search import Choice, search
from nbpasses.memory.schedule.takeover import Takeovers
from nbpasses.ops.batch import repeats
from nbpasses.ops.control import FOR_EACH
from nbpasses.plan.cost import PYTHON_CALL, SHARED_STEP
from nbpasses.plan.flow import Flow
from nbpasses.plan.loops import Ring
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import IN_PYTHON, Kernel, Step
from nbpasses.plan.tensors import Buffer
from nbpasses.tuning import planner as tuning
from nbpasses.tuning.runtime import ROOM_TO_GROW


class StepSummary(NamedTuple):
    """Enough about a search space's steps to adapt a choice to other input shapes."""

    names: tuple[str, ...]
    row_sizes: list[float]
    seconds: float
    children: dict[int, list[StepSummary]]


class SearchSpace:
    """`batch_parallel` gives each thread whole slices of the batch, not a part of each step."""

    def __init__(
        self, graph: Graph, threads: int, packed: bool, frugal: bool, batch_parallel: bool = False
    ) -> None:
        self.lowered, self.packed = lower(graph, threads, frugal), packed
        self.frugal, self.batch_parallel = frugal, batch_parallel
        self.flow = Flow(self.lowered.steps)
        self.children = {
            index: self._regions_of(step)
            for index, step in enumerate(self.flow.steps)
            if step.kernel is Kernel.REGIONS
        }

    def _regions_of(self, step: Step) -> list[SearchSpace]:
        threads = self.lowered.threads
        if self.batch_parallel and step.node.op == FOR_EACH and len(step.node.regions) == 1:
            alone = SearchSpace(step.node.regions[0], 1, self.packed, self.frugal)
            if not any(inner.kernel in IN_PYTHON for inner in alone.flow.steps):
                step.workers = min(threads, typical(step.node.attrs["slices"]))
                return [alone]
        return [
            SearchSpace(region, threads, self.packed, self.frugal) for region in step.node.regions
        ]

    @property
    def suits_batch_parallel(self) -> bool:
        """Whether its slices' steps are short, and each thread can afford to read all weights."""
        bodies = [child.prices for children in self.children.values() for child in children]
        part = sum(body.seconds.sum() for body in bodies) / self.lowered.threads
        is_short = part < tuning.SHORT_STEP_SECONDS * sum(len(body.seconds) for body in bodies)
        return (
            bool(is_short)
            and sum(sum(body.weights) for body in bodies) <= tuning.SHARED_CACHE_BYTES
        )

    @property
    def uses_winograd(self) -> bool:
        nested = any(child.uses_winograd for spaces in self.children.values() for child in spaces)
        return nested or any(step.kernel is Kernel.WINOGRAD for step in self.flow.steps)

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.flow, self.lowered.threads, self.packed)

    @cached_property
    def whole_bound(self) -> int:
        live = self.prices.live.copy()
        for index, children in self.children.items():
            live[index] += _in_all(
                self.flow.steps[index], [child.whole_bound for child in children]
            )
        return int(live.max(initial=0))

    def choices(self, takeovers: Takeovers) -> list[Choice]:
        inner = {index: list(self._inner(index, takeovers)) for index in self.children}
        return search(self.prices, inner, takeovers)

    def _inner(
        self, index: int, takeovers: Takeovers
    ) -> Iterator[tuple[Choice, tuple[Choice, ...]]]:
        """For each size of a step's nested arena, the fastest choice for each of its regions."""
        frontiers = [child.choices(takeovers) for child in self.children[index]]
        least = max(frontier[0].arena_bytes for frontier in frontiers)
        step = self.flow.steps[index]
        share, fixed = _repetition(step, self.children[index][0].prices, self.lowered.threads)
        for size in sorted({max(least, c.arena_bytes) for frontier in frontiers for c in frontier}):
            picks = tuple(
                [c for c in frontier if c.arena_bytes <= size][-1] for frontier in frontiers
            )
            seconds = fixed + share * _in_all(step, [pick.seconds for pick in picks])
            yield Choice(size * step.workers, seconds), picks

    def build(self, choice: Choice) -> Plan:
        steps, loops = self.flow.steps, []
        rings: dict[Buffer, Ring] = {}
        for chosen in choice.loops:
            loop, loop_rings = build_loop(self.flow, chosen)
            loops.append(loop)
            rings |= loop_rings
        nested = {
            steps[index]: list(map(SearchSpace.build, children, choice.nested[index]))
            for index, children in self.children.items()
        }
        sizes = {
            step.scratch: step.workers * max(plan.arena_bytes for plan in plans)
            for step, plans in nested.items()
            if step.scratch
        }
        lowered = self.lowered
        return Plan(
            lowered.graph,
            steps,
            loops,
            place(self.flow, loops, rings, sizes, self.packed),
            nested,
            lowered.inputs,
            lowered.outputs,
            {value.name: tensor for value, tensor in lowered.tensors.items()},
            lowered.threads,
            choice.seconds,
            self.whole_bound,
        )

    def summary(self) -> StepSummary:
        steps = self.flow.steps
        return StepSummary(
            tuple(step.node.name for step in steps),
            [step.output.size / max(1, step.rows) if step.outputs else 0 for step in steps],
            float(self.prices.seconds.sum()),
            {
                index: [child.summary() for child in spaces]
                for index, spaces in self.children.items()
            },
        )

    def has_steps_of(self, other: StepSummary) -> bool:
        """If so, a choice made for the other is a fair guess for this one."""
        if other.names != tuple(step.node.name for step in self.flow.steps):
            return False
        return self.children.keys() == other.children.keys() and all(
            all(map(SearchSpace.has_steps_of, spaces, cycle(other.children[index])))
            for index, spaces in self.children.items()
        )

    def adapted(self, choice: Choice, earlier: StepSummary) -> Choice:
        """A choice made at other input shapes, with each band kept at about its old bytes."""
        loops = []
        for loop in choice.loops:
            passages = self.flow.passages[loop.first : loop.last + 1]
            if all(p.streams and p.barrier < loop.first for p in passages):
                last = self.flow.steps[loop.last]
                narrower = earlier.row_sizes[loop.last] / (last.output.size / last.rows)
                band = loop.band * max(1, math.floor(narrower))
                band = max(band, least_band(last.rows))
                loops.append(LoopChoice(loop.first, loop.last, min(band, last.rows)))
        nested = {
            # If only this shape leaves a remainder of the batch, it reuses a full slice's choice.
            index: tuple(
                map(
                    SearchSpace.adapted,
                    spaces,
                    cycle(choice.nested[index]),
                    cycle(earlier.children[index]),
                )
            )
            for index, spaces in self.children.items()
        }
        scale = self.prices.seconds.sum() / max(earlier.seconds, 1e-12)
        return Choice(0, choice.seconds * float(scale), tuple(loops), nested)


def _in_all(step: Step, amounts: Sequence[float]) -> float:
    """From an amount for each region: that of all slices, or of the costliest branch."""
    if step.node.op != FOR_EACH:
        return max(amounts)
    return sum(
        count * each for count, each in zip(repeats(**step.node.attrs), amounts, strict=True)
    )


def _repetition(step: Step, body: Prices, threads: int) -> tuple[float, float]:
    """The step's time, as a multiple of all its regions' and some seconds more."""
    slices = step.node.attrs.get("slices", 1)
    if step.workers == 1:
        # Items of an open length are mostly shorter than typical, and then wait for the weights.
        # An elastic slice, whose size is open, takes more of them then.
        is_rigid = step.node.op == FOR_EACH and not is_open(step.node.attrs["sizes"][0])
        has_open_items = is_rigid and any(is_open(*t.shape[1:]) for t in step.inputs)
        waits = ROOM_TO_GROW * body.weights_wait * (slices - 1) if has_open_items else 0
        return 1, PYTHON_CALL * slices / 2 + waits
    # Each round of slices occupies every thread, even one with no slice left to run.
    rounds, work = math.ceil(slices / step.workers), float(body.seconds.sum())
    lost = float(np.minimum(body.seconds, SHARED_STEP).sum())
    share = rounds * threads / slices * work / max(work + lost, 1e-12)
    return share, PYTHON_CALL * slices * threads / 2
