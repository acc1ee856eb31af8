"""Slicing: the mark that lets the planner run ops on a few items of the batch at a time."""

from dataclasses import dataclass

from nbpasses.ir import Graph
from nbpasses.memory.schedule.slicing import SLICE, independence
from nbpasses.rewrite import Pass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class SliceBatchPass(Pass):
    """Run the ops that treat each item of a batch apart on a few items at a time."""

    runs_in_regions = False

    def run(self, graph: Graph, record: Record) -> None:
        found = independence(graph)
        if found.items < 2:
            record.refused(None, "the inputs have no batch of known size above 1")
        for node in graph.nodes:
            if node in found.refusals:
                record.refused(node, found.refusals[node])
            elif node in found.cuts and not node.hints.get(SLICE):
                node.hints[SLICE] = True
                record.did(
                    node,
                    f"its {found.items} items, on axis {found.axes[node.output]}, are independent",
                )
