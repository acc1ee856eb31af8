"""The two ways to tile a product by a constant matrix: by its columns, and by its rows."""

import itertools
from collections.abc import Sequence

from nbpasses.ir import Graph, Node, Value
from nbpasses.kernels.common.packing import WIDEST_PANEL
from nbpasses.ops import attrs_of, is_view
from nbpasses.ops.linalg import is_constant_matrix
from nbpasses.passes.tiling.tiles import Tile, as_tile, equal_tiles
from nbpasses.passes.tiling.transform import trace_tiles
from nbpasses.tuning.kernels import MANY_LANES


def is_projection(node: Node) -> bool:
    """A plain product by a constant matrix."""
    if node.op != "matmul" or any(attrs_of(node).values()):
        return False
    x, weight = node.operands
    return is_constant_matrix(weight) and x.is_static and node.inputs.count(x) == 1


def first_slices(value: Value) -> dict[Value, Tile]:
    """The first slices that are taken of the value, through any other views."""
    slices, pending = dict[Value, Tile](), [value]
    for viewed in pending:
        for view in (view for node in viewed.readers if is_view(node) for view in node.outputs):
            if tile := as_tile(view):
                slices[view] = tile
            else:
                pending.append(view)
    return slices


def tile_result(graph: Graph, node: Node) -> bool:
    """Make each slice of the node's result on its own, if that does no work twice."""
    slices = first_slices(node.output)
    if len(slices) < 2 or sum(value.size for value in slices) > node.output.size:
        return False
    tiling = trace_tiles(graph, list(slices.values()))
    if not tiling or not tiling.only_feeds(*(value.producer for value in slices if value.producer)):
        return False
    tiling.replace_slices(list(slices))
    return True


def tile_operand(graph: Graph, projection: Node, counts: Sequence[int]) -> int | None:
    """Sum the projection over groups of its operand's columns, each made on its own.

    Gives the number of groups: the first of `counts` with which no work is done twice, if any.
    """
    x = projection.inputs[0]
    # A group fills whole panels of the product's kernel if it can, and else at least its vectors.
    for multiple, count in itertools.product((WIDEST_PANEL, MANY_LANES), counts):
        if x.dims[-1] % (count * multiple) == 0:
            tiling = trace_tiles(graph, equal_tiles(x, len(x.dims) - 1, count))
            if tiling and tiling.can_join_by_sum(projection):
                tiling.join_by_sum(projection)
                return count
    return None
