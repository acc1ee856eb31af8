"""Recomputation that is sure to pay. The planner weighs more of it against streaming."""

import itertools
from dataclasses import dataclass

from nbpasses.ir import Graph
from nbpasses.memory.rematerialise.candidates import Waits
from nbpasses.memory.rematerialise.tradeoffs import (
    RECOMPUTED_WORK,
    Tradeoff,
    rematerialise,
    tradeoffs,
)
from nbpasses.rewrite import Pass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class RecomputePass(Pass):
    """Compute a cheap, wide tensor twice, from a narrow one, in place of keeping it.

    `extra_work` is the most work that it may add, as a share of the graph's. The bytes that
    wait must fall by a quarter; where they fall by half, it may add half as much again.
    """

    extra_work: float = 0.07

    def run(self, graph: Graph, record: Record) -> None:
        largest = max((value.nbytes for node in graph.nodes for value in node.outputs), default=0)
        # Streaming itself seldom needs less than this.
        enough = largest / 3
        found = tradeoffs(graph, 1.5 * self.extra_work, enough)
        chosen = max(found, key=lambda tradeoff: self._gain(tradeoff, found[0].held_bytes))
        for remake, _ in itertools.islice(rematerialise(graph), chosen.rematerialised):
            value, reader = remake.value, remake.runs[0].readers[0]
            when = "again" if value.producer and value.producer in graph else "later"
            record.did(value.producer, f"`{value.name}` is made {when}, for `{reader.name}`")
        waits = Waits(graph)
        for value in (own for own in waits.at_peak if own.nbytes >= enough):
            if any(waits.remakes_of(value)):
                why = f"making `{value.name}` again would add too much work for what it saves"
            else:
                why = f"`{value.name}` cannot be made again from anything smaller"
            record.refused(value.producer, why)
        if RECOMPUTED_WORK not in graph.attrs and waits.best_remake():
            graph.attrs[RECOMPUTED_WORK] = chosen.work
            record.did(None, "the planner may make other tensors again")

    def _gain(self, tradeoff: Tradeoff, held_bytes: int) -> float:
        saved = 1 - tradeoff.held_bytes / max(1, held_bytes)
        is_allowed = saved >= 0.5 or (saved >= 0.24 and tradeoff.work <= self.extra_work)
        # Among those allowed, a share of the work is worth three times that share of the bytes.
        return max(saved - 3 * tradeoff.work, saved / 100) if is_allowed else 0
