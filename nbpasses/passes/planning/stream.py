"""Streaming: the mark that lets the planner run an op in bands of rows."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.ops import op_of
from nbpasses.ops.carried import EXTEND
from nbpasses.plan.flow import STREAM
from nbpasses.rewrite import NodePass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class StreamPass(NodePass):
    """Run ops band by band, over image rows or tokens, keeping only the rows still needed.

    The planner chooses the loops and their bands. Ops whose names are in `skip` run whole.
    """

    skip: tuple[str, ...] = ()

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        op = op_of(node)
        if node.hints.get(STREAM):
            return
        if node.name in self.skip:
            record.refused(node, "it is in `skip`")
        elif op is None or not (op.reach or op.scans or node.op == EXTEND):
            record.refused(node, f"`{node.op}` does not declare which rows its result needs")
        else:
            node.hints[STREAM] = True
            record.did(node, "may run in bands")
