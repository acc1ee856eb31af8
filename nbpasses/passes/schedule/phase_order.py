"""Orders that leave little waiting between phases.

The peak of whole tensors hides this, since it lies at a wide tensor that will be streamed. What is
left then is what waits.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping

from nbpasses.analysis.phases import Phases, base_of, reduces_rows
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view

Links = Mapping[Node, list[Node]]
_LONG_WAIT = 16  # ops


def on_demand(
    roots: Iterable[Node],
    before: Links,
    after: Links,
    last_to_first: Callable[[Node], list[Node]],
    eager: Container[Node],
) -> list[Node]:
    """Each root, after the ops that it needs. An `eager` op runs as soon as it can, pools first."""
    done: dict[Node, None] = {}
    missing = {node: len(earlier) for node, earlier in before.items()}
    pending = list(roots)[::-1]
    while pending:
        if (node := pending[-1]) in done:
            pending.pop()
        elif missing[node]:
            pending += last_to_first(node)
        else:
            done[pending.pop()] = None
            for later in after[node]:
                missing[later] -= 1
            ready = (later for later in after[node] if not missing[later] and later in eager)
            pending += sorted(ready, key=lambda later: not reduces_rows(later))[::-1]
    return list(done)


class Waiting:
    """Makes and rates orders of one graph. A view counts as a use of its base."""

    def __init__(self, graph: Graph, before: Links, after: Links) -> None:
        self._nodes, self._before, self._after = graph.nodes, before, after
        self._phases = Phases(graph)
        #: For each value in the arena: its producer, and then its readers.
        self._users: dict[Value, list[Node]] = defaultdict(list)
        for node in self._nodes:
            for value in dict.fromkeys(map(base_of, node.inputs + node.outputs)):
                if value.producer and not graph.is_output(value):
                    self._users[value].append(node)

    def by_phases(self) -> list[Node]:
        """Each op waits for its first reader, but a pool follows its input at once.

        The operands that take most phases come first, so that the others do not wait for them.
        """
        nodes, numbers = self._nodes, self._phases.numbers()
        place = {node: index for index, node in enumerate(nodes)}
        largest = max((value.nbytes for value in self._users), default=0)

        def last_to_first(node: Node) -> list[Node]:
            whole = {value.producer for value in self._phases.barriers[node]}
            # Bands of queries read their weights again, which only large ones repay.
            if node.op == "attention" and 4 * node.inputs[0].nbytes < largest:
                whole.add(node.inputs[0].producer)
            return sorted(
                self._before[node],
                key=lambda own: (numbers[own] + (own in whole), own in whole, -place[own]),
            )

        ends = (node for node in nodes if not self._after[node])
        pools = set(filter(reduces_rows, nodes))
        return on_demand(ends, self._before, self._after, last_to_first, pools)

    def freed_early(self, order: list[Node]) -> list[Node]:
        """An op that a larger tensor would wait for follows that tensor's other readers."""
        place, ended = {node: index for index, node in enumerate(order)}, self._phases.ended(order)
        frees: dict[Node, list[Value]] = defaultdict(list)
        for value, users in self._users.items():
            frees[max(users, key=place.__getitem__)].append(value)
        for node in order:
            freed = [value for value in frees[node] if value.producer is not node]
            if is_view(node) or _bytes(freed) <= _bytes(node.outputs):
                continue
            others = (own for value in freed for own in self._users[value] if own is not node)
            early = max(map(place.__getitem__, (*self._before[node], *others)))
            if place[node] - early > _LONG_WAIT or ended[place[node]] > ended[early + 1]:
                place[node] = early  # The sort is stable, and keeps it after that op.
        return sorted(order, key=place.__getitem__)

    def most_bytes(self, order: list[Node]) -> int:
        """The most that is live where a phase ends, if it ends at the best place."""
        place, change = {node: index for index, node in enumerate(order)}, [0] * len(order)
        for value, users in self._users.items():
            change[place[users[0]]] += value.nbytes
            change[max(map(place.__getitem__, users))] -= value.nbytes
        live, most = list(itertools.accumulate(change)), 0
        for node, whole in self._phases.barriers.items():
            if makers := [own for value in whole if (own := base_of(value).producer)]:
                most = max(most, min(live[max(map(place.__getitem__, makers)) : place[node]]))
        return most


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)
