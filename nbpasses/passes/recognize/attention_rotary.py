"""Rotary position embedding, as exporters write it.

x * cos + concat(-x[..., half:], x[..., :half]) * sin  =  rotary(x, cos, sin)

A table whose halves are the same, such as `cos(concat(angles, angles))`, is made just once.
"""

import numpy as np

from nbpasses.ir import Value
from nbpasses.ops import is_elementwise, op_of
from nbpasses.passes.recognize.polynomials import linear_step
from nbpasses.passes.tiling.tiles import as_tile, equal_tiles
from nbpasses.rewrite import GraphPatternDetector, Match
from nbpasses.tuning.kernels import FEW_LANES
from nbpasses.tuning.passes import MAX_CHAIN_OPS

ROTARY = GraphPatternDetector(
    """
    swapped = concat(negated, first)
    y = add(multiply(x, cos), multiply(swapped, sin))
    """,
    name="rotary",
    where={"y": lambda y: y.is_static and y.dtype == np.float32},
)


def as_rotary(match: Match, halved: dict[Value, Value | None]) -> Value | str:
    first, negated, shape = as_tile(match.first), linear_step(match.negated), match.y.dims
    # The product with the cosines matches either way round.
    x, cos = (match.cos, match.x) if first and first.value is match.cos else (match.x, match.cos)
    if negated is None or negated[1:] != (-1, 0) or x.shape != shape or shape[-1] % 2:
        return f"`{match.swapped.name}` does not start with a negated half"
    halves = equal_tiles(x, len(shape) - 1, 2)
    if [first, as_tile(negated[0])] != halves or match.swapped.shape != shape:
        return f"`{match.swapped.name}` is not the halves of `{x.name}`, swapped"
    if any(table.dims[-1:] != shape[-1:] for table in (cos, match.sin)):
        return "its tables do not have an entry for each feature"
    if shape[-1] < FEW_LANES:
        return "its halves are too short to fill a vector"
    tables = (_half_of(match, table, halved) or table for table in (cos, match.sin))
    return match.emit("rotary", x, *tables)


def _half_of(
    match: Match, table: Value, halved: dict[Value, Value | None], steps: int = MAX_CHAIN_OPS
) -> Value | None:
    """Either half, if they are the same. `halved` keeps it for the other layers."""
    node = table.producer
    if table in halved or node is None or node.epilogue or node.dynamic_attrs or not steps:
        return halved.get(table)
    source, *others = node.inputs or [table]
    shape, found = (*table.dims[:-1], table.dims[-1] // 2), None
    if node.op == "concat":
        found = source if others == [source] and source.shape == shape else None
    elif source.is_static and source.dims[-1:] == table.dims[-1:]:
        op = op_of(node)
        is_the_same_for_each = is_elementwise(node) and all(other.size == 1 for other in others)
        is_plain = op is not None and not op.random and (op.reshapes or is_the_same_for_each)
        if is_plain and (half := _half_of(match, source, halved, steps - 1)):
            name, attrs = (
                (node.op, node.attrs) if is_the_same_for_each else ("reshape", {"shape": shape})
            )
            found = match.emit(name, half, *others, **attrs)
    halved[table] = found
    return found
