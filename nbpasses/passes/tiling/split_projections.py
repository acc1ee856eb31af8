"""A product that is only cut into columns, as a product for each: `(x @ W)[a:b] = x @ W[a:b]`.

Networks fuse projections for speed. But one part is often needed whole while another is read only
in a later phase, and the fused result keeps both live.
"""

from dataclasses import dataclass

from nbpasses.analysis.phases import Phases, views_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view
from nbpasses.passes.tiling.projections import first_slices, is_projection, tile_result
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.tuning.planner import NARROWING_FACTOR


@register_pass
@dataclass(frozen=True)
class SplitProjectionsPass(Pass):
    """Give each part of a wide product its own, if the parts are needed in different phases."""

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        largest = max((value.nbytes for node in nodes for value in node.outputs), default=0)
        # A much smaller product does not set the peak.
        least = largest / NARROWING_FACTOR
        large = (node for node in nodes if is_projection(node) and node.output.nbytes >= least)
        fused = {node: slices for node in large if len(slices := first_slices(node.output)) > 1}
        if not fused:
            return
        phases = Phases(graph)
        numbers = phases.numbers()
        needs = {node: {_first_need(v, phases, numbers) for v in fused[node]} for node in fused}
        for node in fused:
            if len(needs[node]) == 1:
                record.refused(node, "its parts are needed together")
            elif tile_result(graph, node):
                record.did(node, "each of its parts gets a product of its own")
            else:
                record.refused(node, "it is not only cut into columns")


def _first_need(value: Value, phases: Phases, numbers: dict[Node, int]) -> tuple[int, bool]:
    """The phase, and whether it is needed whole. Attention is left to `slice_heads_pass`."""
    reads = [(view, node) for view in views_of(value) for node in view.readers if not is_view(node)]
    whole = any(node.op != "attention" and view in phases.barriers[node] for view, node in reads)
    return min((numbers[node] for _, node in reads), default=0), whole
