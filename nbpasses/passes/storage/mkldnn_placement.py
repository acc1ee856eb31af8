"""Placement: the mark that `mkldnn_inplace_pass` looks for."""

from dataclasses import dataclass

from nbpasses.errors import PassError
from nbpasses.ir import Graph, Node
from nbpasses.ops import OPS
from nbpasses.rewrite import Argument, NodePass, Record, register_pass

USE_MKLDNN = "use_mkldnn"


@register_pass
@dataclass(frozen=True)
class MkldnnPlacementPass(NodePass):
    """Turn on `use_mkldnn`, which lets an op work in place, for `op_types` or for every op."""

    op_types: tuple[str, ...] = ()

    def initialize(self, argument: Argument) -> None:
        if unknown := set(self.op_types) - OPS.keys():
            blocks = argument.graph.walk()
            unknown -= {n.source.type for block in blocks for n in block.nodes if n.source}
        for name in sorted(unknown):
            raise PassError(f"`{self.name}`: `{name}` is not an op, nor a type in the model's file")

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.hints.get(USE_MKLDNN):
            return
        if node.op not in OPS:
            record.refused(node, f"`{node.op}` is an unknown op")
        elif not self.op_types or self._is_chosen(node):
            node.hints[USE_MKLDNN] = True
            record.did(node, "placed")

    def _is_chosen(self, node: Node) -> bool:
        return node.op in self.op_types or bool(node.source and node.source.type in self.op_types)
