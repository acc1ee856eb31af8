"""Keep a narrow tensor, and make the wide one again when it is next needed.

A squeeze-excite block is the usual case: `y = wide(x) * gate(pool(wide(x)))`. The first phase only
pools, the second multiplies, and `wide(x)` is never whole.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.analysis.phases import base_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.memory.rematerialise.candidates import HeldPeak, Rematerialisation, work_of
from nbpasses.memory.rematerialise.ranges import range_by_rows
from nbpasses.ops.storage import aliases_base
from nbpasses.rewrite import Record, remove_unused
from nbpasses.rewrite.sharing import share_storage
from nbpasses.tuning import planner as tuning
from nbpasses.tuning.budgets import LEAST_SAVING

# The graph attribute that lets the planner do more of it: the share of work that has been added.
RECOMPUTED_WORK = "recomputed_work"


class Tradeoff(NamedTuple):
    """The most bytes held after so many rounds of rematerialising, and their share of the work."""

    rematerialised: int
    held_bytes: int
    work: float


def rematerialise(
    graph: Graph, with_twins: bool = False
) -> Iterator[tuple[list[Rematerialisation], int]]:
    """Apply them to the graph in rounds, yielding each with the most bytes held after it.

    A round has one, or one for each of any number of identical blocks. That is for large savings:
    the pass takes those, and the planner weighs small ones one by one.
    """
    peak = HeldPeak(graph)
    while chosen := list(itertools.islice(peak.best_of_each_twin(), None if with_twins else 1)):
        for each in chosen:
            for rerun in each.reruns:
                _repeat(graph, each.value, *rerun)
        for each in chosen:
            range_by_rows(graph, each.value)
        peak = HeldPeak(graph)
        yield chosen, peak.nbytes


def tradeoffs(
    graph: Graph, most_work: float = math.inf, enough_bytes: float = 0, with_twins: bool = False
) -> list[Tradeoff]:
    """The first recomputes nothing. Each other holds less than the one before, for more work."""
    peak = HeldPeak(graph)
    found = [Tradeoff(0, peak.nbytes, 0)]
    if peak.nbytes <= enough_bytes or not peak.best_rematerialisation():
        return found
    total, work, last_gain = 1 + sum(map(work_of, graph.nodes)), 0, 0
    for count, (applied, held) in enumerate(rematerialise(graph.copy(), with_twins), 1):
        work += sum(each.work for each in applied)
        if applied[0].saved_bytes >= tuning.LARGE_SAVING * held:
            last_gain = count  # One block's peak has fallen, though others are as high.
        last_try = max(last_gain, found[-1].rematerialised) + tuning.REMATERIALISATION_PATIENCE
        if work > most_work * total or count > min(tuning.MOST_REMATERIALISATIONS, last_try):
            break
        if held < (1 - LEAST_SAVING) * found[-1].held_bytes:
            found.append(Tradeoff(count, held, work / total))
        if held <= enough_bytes:
            break
    return found


def recomputed(graph: Graph, count: int) -> Graph:
    twin = graph.copy()
    for _ in itertools.islice(rematerialise(twin), count):
        pass
    share_storage(twin, Record())
    return twin


def _repeat(graph: Graph, value: Value, readers: list[Node], producers: list[Node]) -> None:
    twins: dict[Value, Value] = {}
    copies = [_insert_twin(graph, node, twins, readers[0]) for node in producers]
    for reader in readers:
        graph.set_inputs(reader, [twins[x] if base_of(x) is value else x for x in reader.inputs])
    # Results that were computed in place over the old value now overwrite the new one.
    old_storage, new_storage = value.storage, twins[value].storage
    followers = list(readers) if new_storage != old_storage else []
    for follower in followers:
        for result in follower.outputs:
            if result.storage == old_storage:
                result.storage = new_storage
                followers += result.readers
    remove_unused(graph, twins)
    for node, twin in zip(producers, copies, strict=True):
        if node not in graph:  # Nothing read it earlier, so it has only moved.
            twin.name = node.name
            for old in node.outputs:
                twins[old].name = old.name


def _insert_twin(graph: Graph, node: Node, twins: dict[Value, Value], before: Node) -> Node:
    twin = Node(
        node.op,
        f"{node.name}.again",
        [twins.get(value, value) for value in node.inputs],
        node.attrs,
        dynamic_attrs=node.dynamic_attrs,
        epilogue=node.epilogue,
        scope=before.scope,
        source=node.source,
    )
    twin.hints.update(node.hints)
    for old in node.outputs:
        new = twins[old] = graph.new_value(f"{old.name}.again", old.dtype, old.shape)
        for given, now in zip(node.inputs, twin.inputs, strict=True):
            if given.storage == old.storage and (given in twins or aliases_base(node, old)):
                new.storage = now.storage
    return graph.insert(twin, [twins[old] for old in node.outputs], before)
