"""The model of live bytes that ordering, fusion and recomputation share.

Streaming shrinks a tensor that is read soon after it is made to a few rows. What remains is the
tensors that are *held*: those that sit whole through a long wait between two of their uses.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from nbpasses.analysis.phases import Phases, base_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view
from nbpasses.ops.carried import EXTEND
from nbpasses.tuning import planner as tuning


def live_bytes(intervals: Iterable[tuple[int, int, int]], length: int) -> list[int]:
    """At each of `length` positions, the sum of the `(first, stop, nbytes)` that cover it."""
    change = [0] * (length + 1)
    for first, stop, nbytes in intervals:
        change[first] += nbytes
        change[stop] -= nbytes
    return list(itertools.accumulate(change[:-1]))


class Wait(NamedTuple):
    """A value lies unused between the ops at two positions."""

    value: Value
    first: int
    stop: int


class Lifetimes:
    """When each value is used, if the ops run in `order`. A view's uses count as its base's."""

    def __init__(
        self, graph: Graph, order: list[Node] | None = None, phases: Phases | None = None
    ) -> None:
        self.graph, self.order = graph, order or graph.nodes
        self.phases = phases or Phases(graph)
        self.position = {node: index for index, node in enumerate(self.order)}
        # Counted now: fusion asks `is_long_wait` after it has begun to rewrite the graph.
        self._phases_ended = self._count_ended_phases()

    def reordered(self, order: list[Node]) -> Lifetimes:
        return Lifetimes(self.graph, order, self.phases)

    @cached_property
    def uses(self) -> dict[Value, list[int]]:
        """For each op's result, the position of that op and then those of its readers."""
        uses: dict[Value, list[int]] = defaultdict(list)
        for index, node in enumerate(self.order):
            for value in () if is_view(node) else node.inputs + node.outputs:
                if (base := base_of(value)).producer:
                    uses[base].append(index)
        return dict(uses)

    @cached_property
    def temporaries(self) -> dict[Value, list[int]]:
        """The `uses` of the values that take room in the arena."""
        return {value: at for value, at in self.uses.items() if not self.graph.is_output(value)}

    @cached_property
    def peak_bytes(self) -> int:
        """The most that is live while any op runs, if nothing is streamed."""
        spans = ((at[0], at[-1] + 1, value.nbytes) for value, at in self.temporaries.items())
        return max(live_bytes(spans, len(self.order)), default=0)

    @property
    def largest_op_bytes(self) -> int:
        """The most that one op reads and writes. No order has a lower peak."""
        uses = self.temporaries.items()
        spans = ((index, index + 1, value.nbytes) for value, at in uses for index in set(at))
        return max(live_bytes(spans, len(self.order)), default=0)

    def _count_ended_phases(self) -> list[int]:
        """For each position, how many ops before it have finished a barrier's operand."""
        operands = itertools.chain.from_iterable(self.phases.barriers.values())
        ends = {base_of(value).producer for value in operands}
        for barriers in self.phases.barriers.values():  # One loop can fill both caches.
            makers = filter(None, (base_of(value).producer for value in barriers))
            caches = sorted((op for op in makers if op.op == EXTEND), key=self.position.__getitem__)
            ends.difference_update(caches[:-1])
        return [0, *itertools.accumulate(node in ends for node in self.order)]

    def is_long_wait(self, first: int, stop: int) -> bool:
        """Whether the ops at two positions cannot be expected to share a loop of bands."""
        ended = self._phases_ended
        return ended[stop] > ended[first] or stop - first > tuning.LONG_WAIT_OPS

    @cached_property
    def long_waits(self) -> list[Wait]:
        return [
            Wait(value, first, stop)
            for value, at in self.temporaries.items()
            for first, stop in itertools.pairwise(at)
            if self.is_long_wait(first, stop)
        ]

    @cached_property
    def held_bytes(self) -> list[int]:
        """After each op, the bytes of the values that are in a long wait."""
        spans = ((first, stop, value.nbytes) for value, first, stop in self.long_waits)
        return live_bytes(spans, len(self.order))

    @property
    def peak_held_bytes(self) -> int:
        return max(self.held_bytes, default=0)
