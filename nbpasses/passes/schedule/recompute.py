"""Recomputation that is sure to pay. The planner weighs more of it against streaming."""

import itertools
from dataclasses import dataclass

from nbpasses.analysis.spread import largest_unspread
from nbpasses.ir import Graph
from nbpasses.memory.rematerialise.candidates import HeldPeak
from nbpasses.memory.rematerialise.tradeoffs import (
    RECOMPUTED_WORK,
    Tradeoff,
    rematerialise,
    tradeoffs,
)
from nbpasses.ops.storage import storage_conflicts, unshare
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.tuning import planner as tuning


@register_pass
@dataclass(frozen=True)
class RecomputePass(Pass):
    """Compute a cheap, wide tensor twice, from a narrow one, in place of keeping it.

    `extra_work` is the most work that it may add, as a share of the graph's. The bytes that
    are held must fall by a quarter; where they fall by half, it may add half as much again.
    """

    extra_work: float = tuning.DEFAULT_EXTRA_WORK

    def run(self, graph: Graph, record: Record) -> None:
        largest = largest_unspread(value for node in graph.nodes for value in node.outputs)
        enough = largest * tuning.STREAMED_SHARE
        found = tradeoffs(
            graph, (1 + tuning.LARGE_SAVING) * self.extra_work, enough, with_twins=True
        )
        chosen = max(found, key=lambda tradeoff: self._saving(tradeoff, found[0].held_bytes))
        rounds = itertools.islice(rematerialise(graph, with_twins=True), chosen.rematerialised)
        for applied in (each for together, _ in rounds for each in together):
            value, reader = applied.value, applied.reruns[0].readers[0]
            when = "again" if value.producer and value.producer in graph else "later"
            record.did(value.producer, f"`{value.name}` is made {when}, for `{reader.name}`")
        # A repeated op reads its operands later, when they may have been written over in place.
        unshare(graph, {conflict.lost.storage for conflict in storage_conflicts(graph)})
        peak = HeldPeak(graph)
        for value in (held for held in peak.values if held.nbytes >= enough):
            if any(peak.rematerialisations(value)):
                why = f"making `{value.name}` again would add too much work for what it saves"
            else:
                why = f"`{value.name}` cannot be made again from anything smaller"
            record.refused(value.producer, why)
        if RECOMPUTED_WORK not in graph.attrs and peak.best_rematerialisation():
            graph.attrs[RECOMPUTED_WORK] = chosen.work
            record.did(None, "the planner may make other tensors again")

    def _saving(self, tradeoff: Tradeoff, held_bytes: int) -> float:
        """The share of the held bytes that it saves, or 0 if that is too little for its work."""
        saved = 1 - tradeoff.held_bytes / max(1, held_bytes)
        is_cheap = tradeoff.work <= self.extra_work
        return (
            saved if saved >= (tuning.LEAST_SURE_SAVING if is_cheap else tuning.LARGE_SAVING) else 0
        )
