"""Attention by groups of heads, each of which makes its own queries, keys and values."""

from dataclasses import dataclass

from nbpasses.analysis.phases import base_of
from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import typical
from nbpasses.ops import is_elementwise, is_view
from nbpasses.passes.tiling.projections import is_projection, tile_operand, tile_result
from nbpasses.passes.tiling.tiles import Tile, as_tile, equal_tiles
from nbpasses.passes.tiling.transform import trace_tiles
from nbpasses.rewrite import Pass, Record, precision_of, register_pass
from nbpasses.tuning.passes import MAX_HEAD_GROUPS, MAX_TRACED_OPS, MIN_TILED_BYTES, OFF_PEAK_RATIO


@register_pass
@dataclass(frozen=True)
class SliceHeadsPass(Pass):
    """Run attention and its projections for a group of heads at a time, in up to `groups` groups.

    Attention that makes under `least_bytes` for each item of the batch is left whole.
    """

    groups: int = MAX_HEAD_GROUPS
    least_bytes: int = MIN_TILED_BYTES

    def run(self, graph: Graph, record: Record) -> None:
        nodes = graph.nodes
        inner = (v for node in nodes for v in node.outputs if not graph.is_output(v))
        off_peak = max((value.nbytes for value in inner), default=0) / OFF_PEAK_RATIO
        for node in nodes:
            if node in graph and _sums_over_tokens(node, max(off_peak, self.least_bytes)):
                self._slice_product(graph, node, record)
            if node.op != "attention" or (projection := _projection_of(node)) is None:
                continue
            size = node.output.nbytes
            if size < self.least_bytes * typical(node.output.dims[0]) or size < off_peak:
                record.refused(node, "it is too small to set the peak")
                continue
            if _separate_projections(graph, node):
                record.did(node, "its queries, keys and values get a projection each")
            if _has_one_key_head(node):
                record.refused(node, "all heads share their keys, so bands of queries save more")
            elif why := precision_of(graph, record).why_as_written(projection):
                record.refused(node, why)
            elif count := tile_operand(graph, projection, range(self.groups, 1, -1)):
                record.did(node, f"runs in {count} groups of heads")
            else:
                record.refused(node, "its heads cannot be followed back to columns of weights")

    def _slice_product(self, graph: Graph, node: Node, record: Record) -> None:
        """Values that are also read later are made twice, so that they need not stay live."""
        keys, heads = node.inputs[0], node.output.dims[1]
        count = max(count for count in range(1, max(1, self.groups) + 1) if heads % count == 0)
        tiling = trace_tiles(graph, equal_tiles(node.output, 1, count))
        one_head = trace_tiles(graph, [Tile(keys, 1, 0, 1)])
        if count > 1 and tiling and one_head and one_head.only_feeds(node):
            record.did(node, f"runs in {count} groups of heads")
            tiling.join_by_concat()


def _sums_over_tokens(node: Node, least_bytes: float) -> bool:
    """Linear attention: a softmax of the keys, and then one small matrix for each head."""
    if node.op != "matmul" or not all(x.is_static and len(x.dims) == 4 for x in node.inputs):
        return False
    keys = node.inputs[0]
    maker = base_of(keys).producer
    is_large = keys.nbytes >= max(least_bytes, OFF_PEAK_RATIO * node.output.nbytes)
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


def _furthest_slice(value: Value) -> Value | None:
    """The slice furthest back from which the value is made, as through a rotary embedding."""
    found, pending = None, {value: None}
    for _ in range(MAX_TRACED_OPS):
        if not pending:
            break
        value = next(iter(pending))
        del pending[value]
        node = value.producer
        if node and (is_view(node) or is_elementwise(node) or node.op in ("concat", "rotary")):
            found = value if as_tile(value) else found
            # A rotary embedding joins two halves. Anything smaller is one of its tables.
            pending |= dict.fromkeys(
                x for x in node.inputs if 2 * typical(x.size) >= typical(value.size)
            )
    return found


def _separate_projections(graph: Graph, attention: Node) -> bool:
    """Many networks cut queries, keys and values out of one wide product."""
    slices = filter(None, map(_furthest_slice, attention.operands[:3]))
    products = dict.fromkeys(base_of(value).producer for value in slices)
    return sum(tile_result(graph, node) for node in products if node and node in graph) > 0
