"""Attention by groups of heads, each of which makes its own queries, keys and values."""

import itertools
from dataclasses import dataclass

from nbpasses.analysis.phases import base_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import emit, is_elementwise, is_view
from nbpasses.passes.tiling.partial_sums import group_recipes, is_projection, sum_groups
from nbpasses.passes.tiling.parts import Part, cut_of, follow, replaces_whole, trace
from nbpasses.passes.tiling.split_projections import separate
from nbpasses.rewrite import Pass, Record, precision_of, register_pass, replace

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
            if node in graph and _sums_over_tokens(node, max(largest // 8, self.least_bytes)):
                self._slice_product(graph, node, record)
            if node.op != "attention" or (projection := _projection_of(node)) is None:
                continue
            size = node.output.nbytes
            if size < self.least_bytes * node.output.dims[0] or 8 * size < largest:
                record.refused(node, "it is too small to set the peak")
                continue
            if _separate_projections(graph, node):
                record.did(node, "its queries, keys and values get a projection each")
            if _has_one_key_head(node):
                record.refused(node, "all heads share their keys, so bands of queries save more")
            elif why := precision_of(graph, record).why_as_written(projection):
                record.refused(node, why)
            elif recipes := group_recipes(graph, projection, range(self.groups, 1, -1)):
                sum_groups(graph, projection, recipes)
                record.did(node, f"runs in {len(recipes)} groups of heads")
            else:
                record.refused(node, "its heads cannot be followed back to columns of weights")

    def _slice_product(self, graph: Graph, node: Node, record: Record) -> None:
        """Values that are also read later are made twice, as they would otherwise wait whole."""
        keys, heads = node.inputs[0], node.output.dims[1]
        count = max(own for own in range(1, max(1, self.groups) + 1) if heads % own == 0)
        cuts = list(itertools.pairwise(range(0, heads + 1, heads // count)))
        recipes = [trace(Part(node.output, 1, *cut)) for cut in cuts]
        if count > 1 and all(recipes) and replaces_whole(graph, trace(Part(keys, 1, 0, 1)), node):
            parts = [follow(graph, recipe, node) for recipe in recipes]
            record.did(node, f"runs in {count} groups of heads")
            replace(graph, node, emit(graph, "concat", parts, {"axis": 1}, before=node).output)


def _sums_over_tokens(node: Node, least_bytes: int) -> bool:
    """Linear attention: a softmax of the keys, and then one small matrix for each head."""
    if node.op != "matmul" or not all(own.is_static and len(own.dims) == 4 for own in node.inputs):
        return False
    keys = node.inputs[0]
    maker = base_of(keys).producer
    is_large = keys.nbytes >= max(least_bytes, 8 * node.output.nbytes)
    return is_large and maker is not None and maker.op == "softmax" and keys.dims[1] > 1


def _has_one_key_head(attention: Node) -> bool:
    (batch, heads, *_), key = attention.output.dims, attention.inputs[1]
    return heads > 1 and base_of(key).size == batch * key.dims[2] * key.dims[3]


def _projection_of(attention: Node) -> Node | None:
    node = attention
    while len(node.output.readers) == 1 and all(v.is_static for v in node.inputs + node.outputs):
        value, node = node.output, next(iter(node.output.readers))
        if is_projection(node):
            return node if node.inputs[0] is value else None
        if not (is_view(node) or is_elementwise(node)):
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
    cuts = filter(None, map(_first_cut, attention.operands[:3]))
    products = dict.fromkeys(base_of(cut).producer for cut in cuts)
    return sum(separate(graph, node) for node in products if node and node in graph) > 0
