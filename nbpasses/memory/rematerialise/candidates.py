"""The tensors that are held at the peak, and the ways to compute each again instead."""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.analysis.live_bytes import Lifetimes
from nbpasses.analysis.phases import base_of, views_of
from nbpasses.analysis.spread import is_spread
from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import typical
from nbpasses.ops import flops, is_elementwise, is_view, op_of
from nbpasses.rewrite import opaque_use
from nbpasses.tuning import planner as tuning


class Rerun(NamedTuple):
    """`readers` get a value, or its views, from new copies of the `producers`."""

    readers: list[Node]
    producers: list[Node]


class Rematerialisation(NamedTuple):
    value: Value
    reruns: list[Rerun]
    saved_bytes: int
    work: int

    @property
    def nodes(self) -> set[Node]:
        return {node for rerun in self.reruns for node in (*rerun.readers, *rerun.producers)}


class HeldPeak:
    """The place where most bytes are held: `nbytes` in all, by `values`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._lifetimes = lifetimes = Lifetimes(graph)
        self.nbytes = lifetimes.peak_held_bytes
        self._at = lifetimes.held_bytes.index(self.nbytes) if self.nbytes else 0

    @property
    def values(self) -> list[Value]:
        waits = self._lifetimes.long_waits
        return [wait.value for wait in waits if wait.first <= self._at < wait.stop]

    def best_of_each_twin(self) -> Iterator[Rematerialisation]:
        """The best here, and at each later place that holds just as much, as identical blocks do.

        The peak falls only once all of those have. No two of the results share an op.
        """
        if (last := self.best_rematerialisation()) is None:
            return
        yield last
        taken, twin = last.nodes, copy.copy(self)
        uses, held = self._lifetimes.uses, self._lifetimes.held_bytes
        for twin._at in range(self._at + 1, len(held)):
            is_new = held[twin._at - 1] != held[twin._at] == self.nbytes
            if not is_new or twin._at < uses[last.value][-1]:
                continue
            if (way := twin.best_rematerialisation()) and taken.isdisjoint(way.nodes):
                yield (last := way)
                taken |= way.nodes

    def best_rematerialisation(self) -> Rematerialisation | None:
        """What frees most bytes here, for its work."""
        ways = (way for value in self.values for way in self.rematerialisations(value))
        return max(ways, key=lambda way: way.saved_bytes / (1 + way.work), default=None)

    def rematerialisations(self, value: Value) -> Iterator[Rematerialisation]:
        """Ever longer chains: each also recomputes the largest tensor that the last would hold."""
        least, uses = max(1, tuning.NEGLIGIBLE_SHARE * self.nbytes), self._lifetimes.uses
        if value.nbytes < least or not (readers := self._later_readers(value)):
            return
        recomputed, held = set[Value](), [value]
        while held and len(recomputed) < tuning.MOST_RECOMPUTED_OPS:
            largest = max(held, key=lambda source: (source.nbytes, uses[source][0]))
            if not _can_repeat(largest.producer):
                return
            recomputed.add(largest)
            producers = self._producers(readers, value, recomputed)
            operands = dict.fromkeys(base_of(x) for node in producers for x in node.inputs)
            sources = [x for x in operands if x.producer and x not in recomputed]
            held = [source for source in sources if uses[source][-1] <= self._at]
            if any(source.nbytes >= least and is_spread(source) for source in held):
                continue  # A longer chain frees that mask too, for next to no work.
            if (saved := value.nbytes - sum(source.nbytes for source in held)) >= least:
                # A value with small sources, such as a mask that layers share, is recomputed in
                # each phase that reads it, so that it is never held again.
                kept = sum(source.nbytes for source in sources)
                is_cheap = tuning.NARROWING_FACTOR * kept <= value.nbytes
                groups = self._split_at_long_waits(readers) if is_cheap else [readers]
                reruns = [Rerun(ops, self._producers(ops, value, recomputed)) for ops in groups]
                work = len(reruns) * sum(map(work_of, producers))
                yield Rematerialisation(value, reruns, saved, work)

    def _producers(self, readers: list[Node], value: Value, recomputed: set[Value]) -> list[Node]:
        """The ops, views included, that lead from the sources to what `readers` take of `value`."""
        found: set[Node] = set()
        pending = [x for reader in readers for x in reader.inputs if base_of(x) is value]
        for operand in pending:
            if (node := operand.producer) and node not in found and base_of(operand) in recomputed:
                found.add(node)
                pending += node.inputs
        return sorted(found, key=self._lifetimes.position.__getitem__)

    def _split_at_long_waits(self, readers: list[Node]) -> list[list[Node]]:
        groups, position = [readers[:1]], self._lifetimes.position
        for last, reader in itertools.pairwise(readers):
            if self._lifetimes.is_long_wait(position[last], position[reader]):
                groups.append([])
            groups[-1].append(reader)
        return groups

    def _later_readers(self, value: Value) -> list[Node]:
        """Those after the peak; none if they could not take a recomputed value in bands."""
        lifetimes, views = self._lifetimes, set(views_of(value))
        if opaque_use(*views) or any(map(self._graph.is_output, views)):
            return []
        positions = dict.fromkeys(lifetimes.uses[value])
        later = [lifetimes.order[at] for at in positions if at > self._at]
        is_query = later[0].op == "attention" and later[0].inputs[0] in views
        if is_query and value.nbytes < tuning.LEAST_BANDED_QUERIES * self.nbytes:
            return []
        return later if views.isdisjoint(lifetimes.phases.barriers[later[0]]) else []


def work_of(node: Node) -> int:
    """Operations, with an allowance for storing a result that cannot be fused away."""
    stored = 0 if is_elementwise(node) or is_view(node) else sum(x.size for x in node.outputs)
    return flops(node) + tuning.FLOPS_PER_STORED_ELEMENT * typical(stored)


def _can_repeat(node: Node | None) -> bool:
    if node is None or (op := op_of(node)) is None or op.reach is None:
        return False
    return len(node.outputs) == 1 and all(value.is_static for value in node.inputs)
