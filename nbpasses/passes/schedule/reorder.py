"""Op order: the same ops can need very different memory."""

from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.analysis import predecessors
from nbpasses.analysis.gaps import gaps_of
from nbpasses.analysis.phases import reduces_rows
from nbpasses.ir import Graph, Node, Value
from nbpasses.passes.schedule.phase_order import Waiting, on_demand
from nbpasses.rewrite import Pass, Record, register_pass

_BEAM = 6
# The search is for graphs up to this size, and tries this many of the ready ops at each point.
_SEARCHED_OPS, _SEARCHED_BRANCHES = 1000, 8


@register_pass
@dataclass(frozen=True)
class ReorderPass(Pass):
    """Order ops for a low peak: widen as late as possible, and narrow as soon as possible."""

    def run(self, graph: Graph, record: Record) -> None:
        nodes, before = graph.nodes, predecessors(graph)
        after: dict[Node, list[Node]] = {node: [] for node in nodes}
        for node in nodes:
            for earlier in before[node]:
                after[earlier].append(node)
        order = _just_in_time(nodes, before, after)
        old_peak, peak = _peak(graph, nodes), _peak(graph, order)
        if peak > old_peak:
            order, peak = nodes, old_peak
        floor = max((_made(node) + _read(node) for node in nodes), default=0)
        if len(nodes) <= _SEARCHED_OPS and floor < 0.9 * peak:
            searched = _search(graph, before, after)
            # Streaming needs chains kept together, as the first order does: ask for a real gain.
            if (lower := _peak(graph, searched)) < 0.9 * peak:
                order, peak = searched, lower
        waiting = Waiting(graph, before, after)
        order = _with_least_waiting(waiting, order)
        figure = gaps_of(graph).figure
        if order == nodes:
            record.refused(None, f"no order was found that beats the peak ({figure(peak)})")
            return
        graph.reorder(order)
        changes = {
            "the peak of whole tensors": (old_peak, _peak(graph, order)),
            "the most that waits for a later phase": tuple(map(waiting.most_bytes, (nodes, order))),
        }
        texts = [
            f"{what} goes from {figure(old)} to {figure(new)}"
            for what, (old, new) in changes.items()
            if figure(old) != figure(new)
        ]
        record.did(None, "; ".join(texts) or "ops widen later or narrow sooner, off the peak")


def _with_least_waiting(waiting: Waiting, order: list[Node]) -> list[Node]:
    order = waiting.freed_early(order)
    if most := waiting.most_bytes(order):
        swept = waiting.freed_early(waiting.by_phases())
        if waiting.most_bytes(swept) < 0.97 * most:
            return swept
    return order


def _made(node: Node) -> int:
    return sum(value.nbytes for value in node.outputs)


def _read(node: Node) -> int:
    return sum(value.nbytes for value in set(node.inputs) if value.producer is not None)


def _narrows(node: Node) -> bool:
    """Among many readers of one value, running early would only pile their results up."""
    siblings = max((len(value.readers) - 1 for value in node.inputs if value.producer), default=0)
    return 2 * _made(node) * max(1, siblings) <= _read(node)


def _peak(graph: Graph, order: list[Node]) -> int:
    last = {value: node for node in order for value in (*node.outputs, *node.inputs)}
    live = peak = 0
    for node in order:
        live += sum(value.nbytes for value in node.outputs if not graph.is_output(value))
        peak = max(peak, live)
        for value in {*node.inputs, *node.outputs}:
            if last[value] is node and value.producer is not None and not graph.is_output(value):
                live -= value.nbytes
    return peak


def _just_in_time(
    nodes: list[Node], before: dict[Node, list[Node]], after: dict[Node, list[Node]]
) -> list[Node]:
    """Program order, but an op that widens waits for its first reader, and one that narrows a
    large tensor runs as soon as that exists.
    """
    large = max(map(_made, nodes), default=0) / 64
    narrows = {node for node in nodes if _read(node) >= large and _narrows(node)}
    pools = filter(reduces_rows, nodes)
    narrows |= {own for pool in pools for own in after[pool] if _made(own) <= _read(own)}
    roots = (node for node in nodes if not after[node] or _made(node) <= _read(node))
    # Small results first: they are the cheapest to hold.
    return on_demand(
        roots, before, after, lambda node: sorted(before[node], key=_made)[::-1], narrows
    )


class _State(NamedTuple):
    peak: int
    live: int
    done: int  # a bit for each node
    ready: tuple[Node, ...]
    last: Node | None
    previous: "_State | None"


def _search(
    graph: Graph, before: dict[Node, list[Node]], after: dict[Node, list[Node]]
) -> list[Node]:
    """A beam search over the sets of ops that have run."""
    nodes = graph.nodes
    bit = {node: 1 << index for index, node in enumerate(nodes)}
    needs = {node: sum(bit[earlier] for earlier in before[node]) for node in nodes}
    kept = [value for node in nodes for value in node.outputs if not graph.is_output(value)]
    uses: dict[Value, tuple[int, int]] = {
        value: (value.nbytes, sum(bit[reader] for reader in value.readers)) for value in kept
    }
    touched = {n: [uses[v] for v in {*n.inputs, *n.outputs} if v in uses] for n in nodes}
    made = {node: sum(uses[value][0] for value in node.outputs if value in uses) for node in nodes}
    beam = [_State(0, 0, 0, tuple(node for node in nodes if not needs[node]), None, None)]
    for _ in nodes:
        states: dict[int, _State] = {}
        for state in beam:
            for node in state.ready[:_SEARCHED_BRANCHES]:
                done, full = state.done | bit[node], state.live + made[node]
                peak = max(state.peak, full)
                if done in states and states[done].peak <= peak:
                    continue
                freed = sum(size for size, readers in touched[node] if readers & done == readers)
                ready = [later for later in after[node] if needs[later] & done == needs[later]]
                ready += [other for other in state.ready if other is not node]
                states[done] = _State(peak, full - freed, done, tuple(ready), node, state)
        beam = sorted(states.values(), key=lambda state: state[:2])[:_BEAM]
    order, final = [], beam[0]
    while final.previous is not None and final.last is not None:
        order.append(final.last)
        final = final.previous
    return order[::-1]
