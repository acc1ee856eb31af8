"""Compute only the rows that are taken: `f(x)[a:b] = f(x[a:b])`, as each op's `reach` proves.

A classifier that reads one token so skips the others in its last layer. Where the slices are joined
again, as when a feature map is rolled, each is made apart, and the whole never exists.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from nbpasses.analysis.spread import is_negligible, is_spread
from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, is_view
from nbpasses.passes.tiling.tiles import Tile, as_tile, operand_tiles
from nbpasses.passes.tiling.transform import trace_tiles
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass
from nbpasses.rewrite.edits import is_dead


@register_pass
@dataclass(frozen=True)
class SliceFirstPass(Pass):
    """Take a slice before an op, not after it, so that the op makes only what is read."""

    def run(self, graph: Graph, record: Record) -> None:
        shared: dict[Tile, Value] = {}
        # Values whose slices reach a concat through views alone.
        rejoined: set[Value] = set()
        # One op at a time, from the last: the slices of its operands then move up in their turn.
        for node in reversed(graph.nodes):
            slices = _slices(graph, node)
            if len(slices) > 1:
                if node.output not in rejoined and not _are_rejoined(slices):
                    continue
                rejoined.update(node.inputs if is_view(node) else ())
            # The longest comes last, just before its reader, so that it can stream into that.
            order = sorted(slices, key=lambda value: value.nbytes)
            if order and (tiling := trace_tiles(graph, [slices[v] for v in order], one_op=True)):
                for producer, tile in tiling.replace_slices(order, node, shared).items():
                    record.did(producer, f"makes only {tile.suffix} of `{tile.value.name}`")


def _slices(graph: Graph, node: Node) -> dict[Value, Tile]:
    """The slices of the node's result, if nothing else needs it; or else the thin ones."""
    if node not in graph or len(node.outputs) != 1 or graph.is_output(node.output):
        return {}
    slices = {}
    for reader in node.output.readers:
        tile = as_tile(reader.output) if reader.op == "slice" else None
        if tile and not opaque_use(reader.output) and not is_dead(graph, reader):
            slices[reader.output] = tile
    if len(slices) == len(node.output.readers):
        return slices
    return {
        value: tile
        for value, tile in slices.items()
        if is_negligible(value, node.output) and _holds_nothing_new(tile)
    }


def _holds_nothing_new(tile: Tile) -> bool:
    """A slice keeps all of its value. Made apart, it keeps the op's operands instead."""
    parts = operand_tiles(tile)
    return parts is not None and all(
        is_negligible(part.value, tile.value)
        or is_spread(part.value)
        or any(op.op == "slice" and as_tile(op.output) == part for op in part.value.readers)
        for part in filter(None, parts)
    )


def _are_rejoined(slices: Mapping[Value, Tile]) -> bool:
    """Whether the slices hold no row twice, and go to one concat along the same, outer axis."""
    readers = {reader for value in slices for reader in value.readers}
    if [reader.op for reader in readers] != ["concat"] or (concat := readers.pop()).dynamic_attrs:
        return False
    shape = next(iter(slices.values())).value.dims
    axis: int = attrs_of(concat)["axis"] % len(shape)
    if axis == len(shape) - 1 or any(tile.axis != axis for tile in slices.values()):
        return False
    return sum(tile.stop - tile.start for tile in slices.values()) <= shape[axis]
