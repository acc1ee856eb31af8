"""Concats that copy nothing."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.kernels.lowering.aliasing import NO_COPY
from nbpasses.rewrite import NodePass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class ConcatInPlacePass(NodePass):
    """Let the parts of a concat be computed straight into their places in its result.

    The planner still copies a part that is overwritten later, or that would have to wait so long
    that the whole result could not be streamed.
    """

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.op != "concat" or node.hints.get(NO_COPY):
            return
        made = [part.name for part in dict.fromkeys(node.operands) if part.producer is not None]
        if made:
            node.hints[NO_COPY] = True
            record.did(node, f"`{'`, `'.join(made)}` may be computed inside `{node.output.name}`")
        else:
            record.refused(node, "its parts are inputs or weights, which stay where they are")
