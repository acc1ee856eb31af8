"""A product that is only cut into columns, as a product for each: `(x @ W)[a:b] = x @ W[a:b]`.

Networks fuse projections for speed. But one part is often needed whole while another waits for a
later phase, and the fused result holds both.
"""

from dataclasses import dataclass

from nbpasses.analysis.phases import Phases, views_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view
from nbpasses.passes.tiling.partial_sums import is_projection
from nbpasses.passes.tiling.parts import cut_of, follow, replaces_whole, trace
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused


@register_pass
@dataclass(frozen=True)
class SplitProjectionsPass(Pass):
    """Give each part of a wide product its own, if the parts are needed in different phases."""

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        largest = max((value.nbytes for node in nodes for value in node.outputs), default=0)
        fused = [own for own in nodes if is_projection(own) and 2 * own.output.nbytes >= largest]
        if not (fused := [node for node in fused if len(_cuts(node.output)) > 1]):
            return
        phases = Phases(graph)
        numbers = phases.numbers()
        cuts = {node: _cuts(node.output) for node in fused}
        needs = {node: {_first_need(own, phases, numbers) for own in cuts[node]} for node in fused}
        for node in fused:
            if len(needs[node]) == 1:
                record.refused(node, "its parts are needed together")
            elif separate(graph, node):
                record.did(node, "each of its parts gets a product of its own")
            else:
                record.refused(node, "it is not only cut into columns")


def _cuts(value: Value) -> list[Value]:
    """The first slices that are taken of the value, through any other views."""
    cuts, pending = list[Value](), [value]
    for own in pending:
        for result in (view for node in own.readers if is_view(node) for view in node.outputs):
            (cuts if cut_of(result) else pending).append(result)
    return cuts


def _first_need(value: Value, phases: Phases, numbers: dict[Node, int]) -> tuple[int, bool]:
    """The phase, and whether it is needed whole. Attention is left to `slice_heads_pass`."""
    reads = [(own, node) for own in views_of(value) for node in own.readers if not is_view(node)]
    whole = any(node.op != "attention" and own in phases.barriers[node] for own, node in reads)
    return min((numbers[node] for _, node in reads), default=0), whole


def separate(graph: Graph, node: Node) -> bool:
    """Make each slice of the node's result apart, if that does no work twice."""
    cuts = {
        cut: (cut.producer, trace(part))
        for cut in _cuts(node.output)
        if cut.producer and (part := cut_of(cut))
    }
    cutters = [cutter for cutter, _ in cuts.values()]
    if len(cuts) < 2 or sum(cut.size for cut in cuts) > node.output.size:
        return False
    if not all(replaces_whole(graph, recipe, *cutters) for _, recipe in cuts.values()):
        return False
    for cut, (cutter, recipe) in cuts.items():
        if cut.readers or graph.is_output(cut):
            graph.replace_uses(cut, follow(graph, recipe, cutter))
    remove_unused(graph, cuts)
    return True
