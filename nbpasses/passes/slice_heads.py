"""Attention by groups of heads, each of which makes its own queries, keys and values."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import is_elementwise, is_view
from nbpasses.passes.partial_sums import group_recipes, is_projection, sum_groups
from nbpasses.passes.parts import cut_of, follow, replaces_whole, trace
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused

_FURTHEST = 40


@register_pass
@dataclass(frozen=True)
class SliceHeadsPass(Pass):
    """Run attention and its projections for a group of heads at a time, in up to `groups` groups.

    Attention that makes under `least_bytes` for each item of the batch is left whole.
    """

    groups: int = 4
    least_bytes: int = 64 * 1024

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        inner = (v for node in nodes for v in node.outputs if not graph.is_output(v))
        largest = max((value.nbytes for value in inner), default=0)
        for node in nodes:
            if node.op != "attention" or (projection := _projection_of(node)) is None:
                continue
            size = node.output.nbytes
            if size < self.least_bytes * node.output.dims[0] or 8 * size < largest:
                record.refused(node, "it is too small to set the peak")
                continue
            if _separate_projections(graph, node):
                record.did(node, "its queries, keys and values get a projection each")
            if recipes := group_recipes(graph, projection, range(self.groups, 1, -1)):
                sum_groups(graph, projection, recipes)
                record.did(node, f"runs in {len(recipes)} groups of heads")
            else:
                record.refused(node, "its heads cannot be followed back to columns of weights")


def _projection_of(attention: Node) -> Node | None:
    node = attention
    while len(node.output.readers) == 1 and all(v.is_static for v in node.inputs + node.outputs):
        value, node = node.output, next(iter(node.output.readers))
        if is_projection(node):
            return node if node.inputs[0] is value else None
        if not is_view(node):
            break
    return None


def _first_cut(value: Value) -> Value | None:
    """The slice furthest back from which the value is made, as through a rotary embedding."""
    found, pending = None, {value: None}
    for _ in range(_FURTHEST):
        if not pending:
            break
        value = next(iter(pending))
        del pending[value]
        node = value.producer
        if node and (is_view(node) or is_elementwise(node) or node.op == "concat"):
            found = value if cut_of(value) else found
            pending |= dict.fromkeys(own for own in node.inputs if own.size >= value.size / 2)
    return found


def _separate_projections(graph: Graph, attention: Node) -> bool:
    """Many networks cut queries, keys and values out of one wide product."""
    cuts = {}
    for operand in attention.operands[:3]:
        value = _first_cut(operand)
        if value is None or value.producer is None or (part := cut_of(value)) is None:
            return False
        cuts[value] = value.producer, trace(part)
    cutters = [node for node, _ in cuts.values()]
    if not all(replaces_whole(graph, recipe, *cutters) for _, recipe in cuts.values()):
        return False
    for value, (node, recipe) in cuts.items():
        graph.replace_uses(value, follow(graph, recipe, node))
    remove_unused(graph, cuts)
    return True
