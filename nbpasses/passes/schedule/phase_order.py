"""Orders that leave little live across barriers.

The peak of whole tensors does not show this, since it lies at a wide tensor that will be streamed.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

from nbpasses.analysis import predecessors
from nbpasses.analysis.live_bytes import Lifetimes
from nbpasses.analysis.phases import reduces_rows
from nbpasses.analysis.spread import largest_unspread
from nbpasses.ir import Graph, Node, Value
from nbpasses.tuning import planner as tuning


class Dependencies:
    """For each op, those that must run `before` it and `after` it."""

    def __init__(self, graph: Graph) -> None:
        self.before = predecessors(graph)
        self.after: dict[Node, list[Node]] = {node: [] for node in self.before}
        for node, needed in self.before.items():
            for earlier in needed:
                self.after[earlier].append(node)

    def on_demand(
        self,
        roots: Iterable[Node],
        last_to_first: Callable[[Node], list[Node]],
        eager: Container[Node],
    ) -> list[Node]:
        """Each root, after the ops that it needs, which `last_to_first` ranks.

        An `eager` op runs as soon as it can, pools first.
        """
        done: dict[Node, None] = {}
        missing = {node: len(earlier) for node, earlier in self.before.items()}
        pending = list(roots)[::-1]
        while pending:
            if (node := pending[-1]) in done:
                pending.pop()
            elif missing[node]:
                pending += last_to_first(node)
            else:
                done[pending.pop()] = None
                for later in self.after[node]:
                    missing[later] -= 1
                ready = (op for op in self.after[node] if not missing[op] and op in eager)
                pending += sorted(ready, key=lambda later: not reduces_rows(later))[::-1]
        return list(done)


def by_phases(lifetimes: Lifetimes, dependencies: Dependencies) -> Lifetimes:
    """Each op runs just before its first reader, but a pool follows its input at once.

    The operands that take most phases come first, so that the others are not held meanwhile.
    """
    phases, position = lifetimes.phases, lifetimes.position
    numbers = phases.numbers()
    largest = largest_unspread(lifetimes.temporaries)

    def last_to_first(node: Node) -> list[Node]:
        whole = {value.producer for value in phases.barriers[node]}
        if node.op == "attention" and node.inputs[0].nbytes < tuning.LEAST_BANDED_QUERIES * largest:
            whole.add(node.inputs[0].producer)
        return sorted(
            dependencies.before[node],
            key=lambda op: (numbers[op] + (op in whole), op in whole, -position[op]),
        )

    ends = (node for node in lifetimes.order if not dependencies.after[node])
    pools = set(filter(reduces_rows, lifetimes.order))
    return lifetimes.reordered(dependencies.on_demand(ends, last_to_first, pools))


def freed_early(lifetimes: Lifetimes, dependencies: Dependencies) -> Lifetimes:
    """An op that frees more than it makes moves up, if that spares its operands a long wait."""
    order, position, uses = lifetimes.order, dict(lifetimes.position), lifetimes.temporaries
    last_read_by: dict[Node, list[Value]] = defaultdict(list)
    for value, at in uses.items():
        if order[at[-1]] is not value.producer:
            last_read_by[order[at[-1]]].append(value)
    for node in order:
        if total_bytes(freed := last_read_by[node]) <= total_bytes(node.outputs):
            continue
        others = (order[at] for value in freed for at in uses[value] if order[at] is not node)
        earliest = max(position[op] for op in (*dependencies.before[node], *others))
        if lifetimes.is_long_wait(earliest, position[node]):
            position[node] = earliest  # The sort is stable, and keeps it after that op.
    return lifetimes.reordered(sorted(order, key=position.__getitem__))


def scales_first(lifetimes: Lifetimes, dependencies: Dependencies) -> Lifetimes:
    """Arithmetic on a scale that was just found runs at once. Later, it would end a loop."""
    position = dict(lifetimes.position)
    small = {node for node in lifetimes.order if node.op == "choose_quantization"}
    for node in lifetimes.order if small else ():
        before = dependencies.before[node]
        reads_input = any(not (value.producer or value.weight) for value in node.inputs)
        if before and small.issuperset(before) and not reads_input:
            small.add(node)
            position[node] = max(position[op] for op in before)
    return lifetimes.reordered(sorted(lifetimes.order, key=position.__getitem__))


def total_bytes(values: Iterable[Value]) -> int:
    return sum(value.nbytes for value in values)
