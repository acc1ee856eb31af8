"""Dead-code removal."""

from dataclasses import dataclass

from nbpasses.analysis.sorts import has_effects
from nbpasses.ir import Graph
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.rewrite.edits import is_dead


@register_pass
@dataclass(frozen=True)
class DeadCodePass(Pass):
    """Remove the ops on which no output depends."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        for node in reversed(graph.nodes):
            if is_dead(graph, node):
                graph.remove(node)
                record.did(node, "removed: nothing reads its results")
            elif has_effects(node) and not any(
                value.readers or graph.is_output(value) for value in node.outputs
            ):
                record.refused(
                    node, "nothing reads its results, but an unknown op may have effects"
                )
