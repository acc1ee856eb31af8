"""Attention by groups of heads: `concat(a, b) @ W = a @ W[:k] + b @ W[k:]`.

The cut is made in the output projection, and followed back until it ends in weights. Each group
then makes its own queries, keys and values, and adds its share to the sum.
"""

import itertools
from dataclasses import dataclass

from nbpasses.ir import Fused, Graph, Node
from nbpasses.ops import attrs_of, is_elementwise, is_view
from nbpasses.passes.parts import Part, Recipe, cut_of, emit_like, follow, replaces_whole, trace
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused, replace

# A group's matrices keep a multiple of this many columns, which fills the kernels' tiles.
_COLUMNS = 64, 32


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
            if recipes := self._recipes(graph, projection):
                _sum_groups(graph, projection, recipes)
                record.did(node, f"runs in {len(recipes)} groups of heads")
            else:
                record.refused(node, "its heads cannot be followed back to columns of weights")

    def _recipes(self, graph: Graph, projection: Node) -> list[Recipe]:
        x = projection.inputs[0]
        width, axis = x.dims[-1], len(x.dims) - 1
        for columns, count in itertools.product(_COLUMNS, range(self.groups, 1, -1)):
            if width % (count * columns) == 0:
                size = width // count
                recipes = [trace(Part(x, axis, i * size, (i + 1) * size)) for i in range(count)]
                if all(replaces_whole(graph, recipe, projection) for recipe in recipes):
                    return recipes
        return []


def _projection_of(attention: Node) -> Node | None:
    node = attention
    while len(node.output.readers) == 1 and all(v.is_static for v in node.inputs + node.outputs):
        value, node = node.output, next(iter(node.output.readers))
        if node.op == "matmul" and not any(attrs_of(node).values()):
            weight = node.inputs[1]
            plain = node.inputs.count(value) == 1 and weight.weight and len(weight.dims) == 2
            return node if plain and node.inputs[0] is value else None
        if not is_view(node):
            break
    return None


def _passes_on(node: Node) -> bool:
    return is_view(node) or (is_elementwise(node) and len(node.inputs) == 1)


def _separate_projections(graph: Graph, attention: Node) -> bool:
    """Many networks cut queries, keys and values out of one wide product."""
    cuts = {}
    for value in attention.operands[:3]:
        while (part := cut_of(value)) is None and value.producer and _passes_on(value.producer):
            value = value.producer.inputs[0]
        if part is None or value.producer is None:
            return False
        cuts[value] = value.producer, trace(part)
    cutters = [node for node, _ in cuts.values()]
    if not all(replaces_whole(graph, recipe, *cutters) for _, recipe in cuts.values()):
        return False
    for value, (node, recipe) in cuts.items():
        graph.replace_uses(value, follow(graph, recipe, node))
    remove_unused(graph, cuts)
    return True


def _sum_groups(graph: Graph, projection: Node, recipes: list[Recipe]) -> None:
    # The bias and the residual start the sum, so that it can grow in the residual's place.
    steps = list(projection.fused_steps())
    leading = next((i for i, (step, _) in enumerate(steps) if step.op != "add"), len(steps))
    post = steps[:leading]
    for recipe in recipes:
        part = next(reversed(recipe))
        rows = trace(Part(projection.inputs[1], 0, part.start, part.stop))
        operands = [follow(graph, own, projection) for own in (recipe, rows)]
        post += steps[leading:] if recipe is recipes[-1] else []
        total = emit_like(graph, projection, part, operands, post, projection)
        post = [(Fused("add", binary=True), total)]
    replace(graph, projection, total)
