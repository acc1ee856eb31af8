"""Winograd's method: the mark that lets the planner trade scratch for fewer products."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.kernels.kinds.winograd import WINOGRAD, unfit
from nbpasses.rewrite import NodePass, Record, precision_of, register_pass


@register_pass
@dataclass(frozen=True)
class WinogradPass(NodePass):
    """Let 3x3 convolutions use Winograd's method: up to 4 times fewer products, for some scratch.

    The planner uses it where the time saved repays the larger weights, and drops it for a budget.
    """

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.op not in ("conv2d", "narrow_conv2d") or node.hints.get(WINOGRAD):
            return
        if why := unfit(node) or precision_of(graph, record).why_as_written(node):
            record.refused(node, why)
        else:
            node.hints[WINOGRAD] = True
            record.did(node, "may use Winograd's method")
