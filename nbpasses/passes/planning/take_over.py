"""The mark that lets a loop of bands write its result over its input."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.memory.schedule.takeover import TAKE_OVER
from nbpasses.ops import op_of
from nbpasses.rewrite import NodePass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class TakeOverPass(NodePass):
    """Let a loop of bands write its result over the rows of its input that it has used up.

    It has an effect together with `stream_pass` and `offset_packing_pass`.
    """

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        op = op_of(node)
        if op is not None and op.reach is not None and not node.hints.get(TAKE_OVER):
            node.hints[TAKE_OVER] = True
            record.did(node, "may be written over rows that have been used up")
