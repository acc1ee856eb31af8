"""Op order: the same ops can need very different memory."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from nbpasses.analysis.gaps import gaps_of
from nbpasses.analysis.live_bytes import Lifetimes, live_bytes
from nbpasses.analysis.phases import reduces_rows
from nbpasses.analysis.spread import is_spread
from nbpasses.ir import Graph, Node
from nbpasses.passes.schedule.phase_order import (
    Dependencies,
    by_phases,
    freed_early,
    scales_first,
    total_bytes,
)
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.tuning import planner as tuning
from nbpasses.tuning.budgets import LEAST_SAVING


@register_pass
@dataclass(frozen=True)
class ReorderPass(Pass):
    """Order ops for a low peak: widen as late as possible, and narrow as soon as possible."""

    def run(self, graph: Graph, record: Record) -> None:
        old, dependencies = Lifetimes(graph), Dependencies(graph)
        new = freed_early(_with_lowest_peak(old, dependencies), dependencies)
        if new.peak_held_bytes:
            phased = freed_early(by_phases(old, dependencies), dependencies)
            if _must_hold(phased) < (1 - LEAST_SAVING) * _must_hold(new):
                new = phased
        new = scales_first(new, dependencies)
        figure = gaps_of(graph).figure
        if new.order == old.order:
            peak = figure(old.peak_bytes)
            record.refused(None, f"no order was found that beats the peak ({peak})")
            return
        graph.reorder(new.order)
        changes = {
            "the peak of whole tensors": (old.peak_bytes, new.peak_bytes),
            "the most that is held for a later phase": (old.peak_held_bytes, new.peak_held_bytes),
        }
        texts = [
            f"{what} goes from {figure(before)} to {figure(after)}"
            for what, (before, after) in changes.items()
            if figure(before) != figure(after)
        ]
        record.did(None, "; ".join(texts) or "ops widen later or narrow sooner, off the peak")


def _must_hold(lifetimes: Lifetimes) -> int:
    """The most bytes held, but for masks and the like, which will be made again where needed."""
    waits = (wait for wait in lifetimes.long_waits if not is_spread(wait.value))
    spans = ((first, stop, value.nbytes) for value, first, stop in waits)
    return max(live_bytes(spans, len(lifetimes.order)), default=0)


def _with_lowest_peak(given: Lifetimes, dependencies: Dependencies) -> Lifetimes:
    best = given.reordered(_just_in_time(given.order, dependencies))
    if best.peak_bytes > given.peak_bytes:
        best = given
    target = (1 - tuning.LEAST_PEAK_GAIN) * best.peak_bytes
    if len(given.order) <= tuning.MOST_SEARCHED_ITEMS and given.largest_op_bytes < target:
        searched = given.reordered(_search(given, dependencies))
        if searched.peak_bytes < target:
            return searched
    return best


def _made(node: Node) -> int:
    return total_bytes(node.outputs)


def _read(node: Node) -> int:
    return total_bytes(value for value in set(node.inputs) if value.producer is not None)


def _narrows(node: Node) -> bool:
    """Among many readers of one value, running early would only pile their results up."""
    siblings = max((len(value.readers) - 1 for value in node.inputs if value.producer), default=0)
    return tuning.NARROWING_FACTOR * _made(node) * max(1, siblings) <= _read(node)


def _just_in_time(nodes: list[Node], dependencies: Dependencies) -> list[Node]:
    """Program order, but an op that widens waits for its first reader, and one that narrows a
    tensor runs as soon as that exists.
    """
    before, after = dependencies.before, dependencies.after
    eager = set(filter(_narrows, nodes))
    pools = filter(reduces_rows, nodes)
    eager |= {node for pool in pools for node in after[pool] if _made(node) <= _read(node)}
    roots = (node for node in nodes if not after[node] or _made(node) <= _read(node))
    # Small results first: they are the cheapest to hold.
    return dependencies.on_demand(roots, lambda node: sorted(before[node], key=_made)[::-1], eager)


class _State(NamedTuple):
    peak: int
    live: int
    done: int  # a bit for each node
    ready: tuple[Node, ...]
    last: Node | None
    previous: "_State | None"


def _search(lifetimes: Lifetimes, dependencies: Dependencies) -> list[Node]:
    """A beam search over the sets of ops that have run, for the lowest `peak_bytes`."""
    nodes, after = lifetimes.order, dependencies.after
    bit = {node: 1 << index for index, node in enumerate(nodes)}
    needs = {node: sum(bit[earlier] for earlier in dependencies.before[node]) for node in nodes}
    made = dict.fromkeys(nodes, 0)
    # For each op, the size of each value that it uses, with the set of all that value's users.
    used: dict[Node, list[tuple[int, int]]] = defaultdict(list)
    for value, at in lifetimes.temporaries.items():
        made[nodes[at[0]]] += value.nbytes
        users = sum(1 << index for index in set(at))
        for index in set(at):
            used[nodes[index]].append((value.nbytes, users))
    beam = [_State(0, 0, 0, tuple(node for node in nodes if not needs[node]), None, None)]
    for _ in nodes:
        states: dict[int, _State] = {}
        for state in beam:
            for node in state.ready[: tuning.BEAM_WIDTH]:
                done, full = state.done | bit[node], state.live + made[node]
                peak = max(state.peak, full)
                if done in states and states[done].peak <= peak:
                    continue
                freed = sum(size for size, users in used[node] if users & done == users)
                ready = [later for later in after[node] if needs[later] & done == needs[later]]
                ready += [other for other in state.ready if other is not node]
                states[done] = _State(peak, full - freed, done, tuple(ready), node, state)
        beam = sorted(states.values(), key=lambda state: state[:2])[: tuning.BEAM_WIDTH]
    order, final = [], beam[0]
    while final.previous is not None and final.last is not None:
        order.append(final.last)
        final = final.previous
    return order[::-1]
