"""Views that copy nothing."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_view
from nbpasses.rewrite import Pass, Record, register_pass
from nbpasses.rewrite.sharing import Variables, share_storage


@register_pass
@dataclass(frozen=True)
class ViewPass(Pass):
    """Give the results of reshapes, transposes, slices and splits the storage of their base."""

    def run(self, graph: Graph, record: Record) -> None:
        def choose(node: Node, value: Value, variables: Variables) -> None:
            if not is_view(node) or value.storage == (base := node.inputs[0]).storage:
                return
            if graph.is_output(value):
                record.refused(node, f"`{value.name}` is an output, which needs its own array")
            elif why := variables.opaque_use(value) or variables.opaque_use(base):
                record.refused(node, why)
            else:
                value.storage = base.storage
                record.did(node, f"`{value.name}` is a view of `{base.name}`")

        if any(map(is_view, graph.nodes)):
            share_storage(graph, record, choose)
