"""Tiles of a value, and how one op makes a tile from tiles of its operands."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nbpasses.ir import Fused, Graph, Node, Value
from nbpasses.ir.narrow import sliced
from nbpasses.ir.sizes import is_open
from nbpasses.ops import OPS, attrs_of, emit, reach
from nbpasses.ops.dims import slice_bounds, taken_by
from nbpasses.ops.views import slice_index

# Ops whose attributes do not depend on the length of an axis that they can be tiled along.
_SAME_ATTRS = (
    *("attention", "matmul", "conv2d", "layer_norm", "rms_norm", "softmax", "max", "mean", "sum"),
    *("transpose", "concat", "slice", "split", "gather", "take_along_axis", "rotary"),
    "integer_matmul",
)
Epilogue = list[tuple[Fused, Value | None]]


class Tile(NamedTuple):
    """The range from `start` to `stop` of a value, along one axis."""

    value: Value
    axis: int
    start: int
    stop: int

    @property
    def shape(self) -> tuple[int, ...]:
        dims = self.value.dims
        return (*dims[: self.axis], self.stop - self.start, *dims[self.axis + 1 :])

    @property
    def suffix(self) -> str:
        return f"[{self.start}:{self.stop}]"


def tiles_of_lengths(value: Value, axis: int, lengths: Iterable[int]) -> list[Tile]:
    edges = itertools.accumulate(lengths, initial=0)
    return [Tile(value, axis, *ends) for ends in itertools.pairwise(edges)]


def equal_tiles(value: Value, axis: int, count: int) -> list[Tile]:
    """`count` must divide the axis."""
    return tiles_of_lengths(value, axis, [value.dims[axis] // count] * count)


def as_tile(value: Value) -> Tile | None:
    """The tile that the value is, if a split or a slice takes it along one axis."""
    node = value.producer
    if (
        node is None
        or node.op not in ("split", "slice")
        or node.dynamic_attrs
        or not value.is_static
    ):
        return None
    if not (whole := node.inputs[0]).is_static:
        return None
    if node.op == "split":
        axis = attrs_of(node)["axis"] % len(value.dims)
        start = sum(other.dims[axis] for other in node.outputs[: node.outputs.index(value)])
        return Tile(whole, axis, start, start + value.dims[axis])
    index = enumerate(slice_index(len(whole.dims), **attrs_of(node)))
    cuts = [(axis, taken_by(cut, whole.dims[axis])) for axis, cut in index if cut != slice(None)]
    if len(cuts) != 1 or not cuts[0][1].count:
        return None
    axis, (start, step, count) = cuts[0]
    return Tile(whole, axis, start, start + count) if 1 in (step, count) else None


def slice_attrs(value: Value, axis: int, cut: slice) -> dict[str, tuple[int]]:
    """The attributes of the `slice` op that takes `cut` along one axis."""
    start, end, step = slice_bounds(cut, value.dims[axis])
    end = end if end >= 0 else -value.dims[axis] - 1
    return {"starts": (start,), "ends": (end,), "axes": (axis,), "steps": (step,)}


def _concat_operand(tile: Tile) -> Value | None:
    """The operand of a concat that is exactly this tile of its result."""
    node, start = tile.value.producer, 0
    if node is None or node.op != "concat" or node.dynamic_attrs or node.epilogue:
        return None
    known = all(operand.is_static for operand in node.inputs)
    if known and attrs_of(node)["axis"] % len(tile.value.dims) == tile.axis:
        for operand in node.inputs:
            if (start, start := start + operand.dims[tile.axis]) == (tile.start, tile.stop):
                return operand
    return None


def operand_tiles(tile: Tile) -> list[Tile | None] | None:
    """The tile of each input that this tile is made from, or None for an input that is read whole.

    The result is None if the op cannot be tiled there.
    """
    value, axis, start, stop = tile
    node = value.producer
    if node is None or node.op not in OPS or node.dynamic_attrs:
        return None
    if _concat_operand(tile) is not None:
        return [None] * len(node.inputs)
    op, reaches = OPS[node.op], reach(node, axis)
    same_attrs = op.elementwise or node.op in _SAME_ATTRS
    # Tiles of the channels would change `groups`, and the batch is left to `slice_batch_pass`.
    if node.op == "conv2d" and axis < 2:
        return None
    if reaches is None or not (same_attrs or op.reshapes or node.op == "expand") or not value.size:
        return None
    tiles: list[Tile | None] = []
    for operand, read in zip(node.inputs, reaches, strict=True):
        if read is None:
            tiles.append(None)
            continue
        # Only these change the number of rows, and they keep the proportion.
        is_shared_head = node.op == "attention" and axis == read.axis == 1
        if read.first is not None and not (op.reshapes or is_shared_head):
            return None
        rows = operand.dims[read.axis]
        low, high = (divmod(at * rows, value.dims[axis]) for at in (start, stop))
        if low[1] or high[1]:
            return None
        tiles.append(Tile(operand, read.axis, low[0], high[0]))
    return tiles


def slice_tile(graph: Graph, tile: Tile, before: Node) -> Value:
    """Take the tile from the whole value. A tile of a weight is a weight."""
    value, axis, start, stop = tile
    if value.weight is None or is_open(start, stop):
        attrs = slice_attrs(value, axis, slice(start, stop))
        return emit(graph, "slice", [value], attrs, before=before).output
    weight = sliced(value.weight, axis, start, stop)
    return graph.add_weight(value.name + tile.suffix, weight)


def compute_tile(graph: Graph, tile: Tile, inputs: list[Value], before: Node) -> Value:
    """Run the value's op on `inputs`, which hold its `operand_tiles`."""
    node = tile.value.producer
    assert node is not None
    if (operand := _concat_operand(tile)) is not None:
        return operand
    extra = iter(inputs[len(node.operands) :])
    epilogue = [(step, next(extra) if step.binary else None) for step in node.epilogue]
    instead: tuple[str, Mapping[str, Any]]
    if OPS[node.op].reshapes or node.op == "expand":
        instead = "expand" if node.op == "expand" else "reshape", {"shape": tile.shape}
        return emit_like(graph, node, tile, inputs, epilogue, before, instead)
    if node.op == "split" and (cut := as_tile(tile.value)):
        instead = "slice", slice_attrs(cut.value, cut.axis, slice(cut.start, cut.stop))
        return emit_like(graph, node, tile, inputs, epilogue, before, instead)
    return emit_like(graph, node, tile, inputs[: len(node.operands)], epilogue, before)


def emit_like(
    graph: Graph,
    node: Node,
    tile: Tile,
    operands: Sequence[Value],
    epilogue: Epilogue,
    before: Node,
    instead: tuple[str, Mapping[str, Any]] | None = None,
) -> Value:
    """A copy of `node` that is named for the tile. `instead` gives it another op and attributes."""
    op, attrs = instead or (node.op, node.attrs)
    copy = emit(
        graph,
        op,
        operands,
        attrs,
        name=node.name + tile.suffix,
        epilogue=epilogue,
        before=before,
        scope=node.scope,
        source=node.source,
    )
    copy.hints.update(node.hints)
    return copy.output
