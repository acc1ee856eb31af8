"""The tensors that wait, whole, for a later phase, and the ways to make each again instead."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.analysis.phases import Phases, base_of, views_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import flops, is_elementwise, is_view, op_of
from nbpasses.rewrite import opaque_use

_LONGEST_RECIPE = 12  # ops that are not views
# Readers this many ops apart are not going to share a loop of bands.
_FAR = 24
# Writing an element and reading it again takes about as long as this many operations.
_TRAFFIC = 20
_LEAST_SAVING = 1 / 16  # of the peak


class Run(NamedTuple):
    """`readers` get a value, or its views, from a new run of the `recipe`."""

    readers: list[Node]
    recipe: list[Node]


class Remake(NamedTuple):
    value: Value
    runs: list[Run]
    saved_bytes: int
    work: int


class Waits:
    """`at_peak` has the tensors that wait where most bytes do."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._phases, nodes = graph, Phases(graph), graph.nodes
        self._position = {node: index for index, node in enumerate(nodes)}
        self._uses: dict[Value, list[int]] = defaultdict(list)
        for index, node in enumerate(nodes):
            for value in () if is_view(node) else node.inputs + node.outputs:
                self._uses[base_of(value)].append(index)
        self._ended = self._phases.ended(nodes)
        gaps = [
            (value, last, now)
            for value, uses in self._uses.items()
            if value.producer and not graph.is_output(value)
            for last, now in itertools.pairwise(uses)
            if self._is_wait(last, now)
        ]
        change = [0] * (len(nodes) + 1)
        for value, last, now in gaps:
            change[last] += value.nbytes
            change[now] -= value.nbytes
        waiting = list(itertools.accumulate(change))
        self.peak_bytes = max(waiting)
        self._peak = waiting.index(self.peak_bytes)
        self.at_peak = [value for value, last, now in gaps if last <= self._peak < now]

    def _is_wait(self, last: int, now: int) -> bool:
        return self._ended[now] > self._ended[last] or now - last > _FAR

    def best_remake(self) -> Remake | None:
        """What frees most bytes at the peak, for its work."""
        ways = (way for value in self.at_peak for way in self.remakes_of(value))
        return max(ways, key=lambda way: way.saved_bytes / (1 + way.work), default=None)

    def remakes_of(self, value: Value) -> Iterator[Remake]:
        """Ever longer recipes: each also makes the largest tensor that the last kept waiting."""
        least = max(1, _LEAST_SAVING * self.peak_bytes)
        if value.nbytes < least or not (readers := self._later_readers(value)):
            return
        remade, held = set[Value](), [value]
        while held and len(remade) < _LONGEST_RECIPE:
            largest = max(held, key=lambda own: (own.nbytes, self._uses[own][0]))
            if not _can_repeat(largest.producer):
                return
            remade.add(largest)
            recipe = self._recipe(readers, value, remade)
            sources = dict.fromkeys(base_of(own) for node in recipe for own in node.inputs)
            made = [own for own in sources if own.producer and own not in remade]
            held = [own for own in made if self._uses[own][-1] <= self._peak]
            if (saved := value.nbytes - sum(own.nbytes for own in held)) >= least:
                # What comes from little, such as a mask that layers share, never waits again.
                kept = sum(own.nbytes for own in made)
                groups = self._by_phase(readers) if 3 * kept <= value.nbytes else [readers]
                runs = [Run(own, self._recipe(own, value, remade)) for own in groups]
                yield Remake(value, runs, saved, len(runs) * sum(map(work_of, recipe)))

    def _recipe(self, readers: list[Node], value: Value, remade: set[Value]) -> list[Node]:
        makers: set[Node] = set()
        pending = [own for reader in readers for own in reader.inputs if base_of(own) is value]
        for own in pending:
            if (node := own.producer) and node not in makers and base_of(own) in remade:
                makers.add(node)
                pending += node.inputs
        return sorted(makers, key=self._position.__getitem__)

    def _by_phase(self, readers: list[Node]) -> list[list[Node]]:
        groups = [readers[:1]]
        for last, reader in itertools.pairwise(readers):
            if self._is_wait(self._position[last], self._position[reader]):
                groups.append([])
            groups[-1].append(reader)
        return groups

    def _later_readers(self, value: Value) -> list[Node]:
        """Those after the peak; none if they could not take the value in bands from a twin."""
        position, views = self._position, set(views_of(value))
        if opaque_use(*views) or any(map(self._graph.is_output, views)):
            return []
        readers = {own for view in views for own in view.readers if not is_view(own)}
        later = [own for own in readers if position[own] > self._peak]
        later.sort(key=position.__getitem__)
        # Queries made in bands read their weights again, which only large ones repay.
        is_query = later[0].op == "attention" and later[0].inputs[0] in views
        if is_query and 5 * value.nbytes < self.peak_bytes:
            return []
        return later if views.isdisjoint(self._phases.barriers[later[0]]) else []


def work_of(node: Node) -> int:
    is_free = is_elementwise(node) or is_view(node)
    return flops(node) + (0 if is_free else _TRAFFIC * sum(value.size for value in node.outputs))


def _can_repeat(node: Node | None) -> bool:
    if node is None or (op := op_of(node)) is None or op.reach is None:
        return False
    return len(node.outputs) == 1 and all(value.is_static for value in node.inputs)
