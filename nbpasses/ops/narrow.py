"""Layers on narrow weights, as `narrow_pass` writes them.

Each is the plain layer on the numbers that its operands stand for. Where the arithmetic is narrow
too, the first operand is bytes: the rows that `round_rows` made.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, Graph, Node, Shape, Value, Weight
from nbpasses.ir.narrow import transposed
from nbpasses.ops.blocks import (
    TABLE_TRAILER,
    TRAILER,
    TableRows,
    from_bfloat16,
    is_centred,
    levels_for,
    rounded_blocks,
    rounded_rows,
    table_blocks,
    to_bfloat16,
)
from nbpasses.ops.convolution import conv2d
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.emit import emit
from nbpasses.ops.facts import attrs_of, row_reach
from nbpasses.ops.linalg import matmul
from nbpasses.ops.registry import OPS, register_op
from nbpasses.ops.storage import storage_conflicts, unshare

PLAIN_LAYERS = {"narrow_conv2d": "conv2d", "narrow_matmul": "matmul"}


def _rounded_shape(
    x: Value, *factors: Value, axis: int, arithmetic: str, block: int | None, levels: int
) -> Shape:
    shape = list(shape_of(x, least=1))
    if x.dtype != np.float32 or not isinstance(depth := shape[axis], int) or not depth:
        raise ShapeError("it takes rows of float32 whose length is known")
    for factor in factors:
        same(shape_of(factor, 1)[0], depth, "the lengths of the rows and of their factors")
    shape[axis] = rounded_blocks(depth, arithmetic, block).nbytes
    return tuple(shape)


@register_op(shape=_rounded_shape, dtype=lambda *operands, **attrs: np.uint8, reach=row_reach)
def round_rows(
    x: Array,
    factors: Array | None = None,
    *,
    axis: int = -1,
    arithmetic: str,
    block: int | None = None,
    levels: int = 127,
) -> Array:
    """Each row along `axis` as bytes: in bfloat16, or as integers with a scale for each `block`.

    A row is first multiplied by any `factors`. The integers go up to `levels`, and a block of
    them that had a NaN or an infinity stands for NaNs.
    """
    layout = rounded_blocks(x.shape[axis], arithmetic, block)
    rows = np.moveaxis(x, axis, -1)
    rows = rows if factors is None else rows * factors
    if arithmetic == "bfloat16":
        blocks = layout.split(rows)
        rows = layout.written(to_bfloat16(blocks), np.zeros(blocks.shape[:-1], TRAILER))
    else:
        rows = rounded_rows(rows, layout, levels, is_centred(arithmetic, block))
    return np.moveaxis(rows, -1, axis)


def _unrounded(x: Array, axis: int, depth: int, arithmetic: str, block: int | None) -> Array:
    if arithmetic == "float32":
        return x
    layout = rounded_blocks(depth, arithmetic, block)
    codes, trailers = layout.read(np.moveaxis(x, axis, -1))
    if arithmetic == "bfloat16":
        blocks = from_bfloat16(codes)
    else:
        numbers = trailers.view(TRAILER)
        blocks = codes.view(arithmetic) * numbers["scale"] + numbers["centre"]
    return np.moveaxis(layout.joined(blocks), -1, axis)


def rounded(
    x: Array, axis: int, arithmetic: str, block: int | None = None, largest_step: int = 255
) -> Array:
    """The float32 numbers that a layer multiplies, in this arithmetic, in place of `x`."""
    if arithmetic == "float32":
        return x
    levels = levels_for(arithmetic, block or x.shape[axis], largest_step)
    with np.errstate(all="ignore"):
        rows = round_rows(x, axis=axis, arithmetic=arithmetic, block=block, levels=levels)
        return _unrounded(rows, axis, x.shape[axis], arithmetic, block)


def _layer_shape(plain: str, axis: int, depth_axis: int) -> Callable[..., Shape]:
    def shape(
        x: Value, weight: Value, *bias: Value, arithmetic: str, block: int | None, **attrs: Any
    ) -> Shape:
        if arithmetic != "float32":
            sizes, depth = list(shape_of(x, least=2)), weight.dims[depth_axis]
            same(sizes[axis], rounded_blocks(depth, arithmetic, block).nbytes, "the bytes of rows")
            sizes[axis] = depth
            x = Value(x.name, weight.dtype, tuple(sizes))
        result: Shape = OPS[plain].shape(x, weight, *bias, **{**OPS[plain].defaults, **attrs})
        return result

    return shape


def _weight_dtype(x: Value, weight: Value, *bias: Value, **attrs: Any) -> Any:
    return weight.dtype


@register_op(
    shape=_layer_shape("conv2d", 1, 1),
    dtype=_weight_dtype,
    reach=OPS["conv2d"].reach,
    flops=OPS["conv2d"].flops,
    takes_epilogue=True,
)
def narrow_conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (0, 0, 0, 0),
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
    auto_pad: str | None = None,
    arithmetic: str = "float32",
    block: int | None = None,
) -> Array:
    """`conv2d` by a narrow weight, of floats or of the pixels that `round_rows` made."""
    x = _unrounded(x, 1, weight.shape[1], arithmetic, block)
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "auto_pad": auto_pad}
    return conv2d(x, weight, bias, groups=groups, **geometry)  # type: ignore[arg-type]


@register_op(
    shape=_layer_shape("matmul", -1, 0),
    dtype=_weight_dtype,
    reach=row_reach,
    flops=lambda node: 2 * node.output.size * node.inputs[1].dims[0],
    takes_epilogue=True,
)
def narrow_matmul(
    x: Array, weight: Array, *, arithmetic: str = "float32", block: int | None = None
) -> Array:
    """As `narrow_conv2d`, for `x @ weight`. The weight is [depth, filters]."""
    return matmul(_unrounded(x, -1, len(weight), arithmetic, block), weight)


def _widened_shape(x: Value, *, format: str, width: int, block: int | None) -> Shape:
    *outer, nbytes = shape_of(x, least=1)
    same(nbytes, table_blocks(width, format, block).nbytes, "the bytes of rows")
    return (*outer, width)


@register_op(shape=_widened_shape, dtype=lambda x, **attrs: np.float32, reach=row_reach)
def widen_rows(x: Array, *, format: str, width: int, block: int | None = None) -> Array:
    """Rows of `width` floats, from rows of bytes that were gathered from a narrow table."""
    layout = table_blocks(width, format, block)
    codes, trailers = layout.read(x)
    if layout.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], layout.padded)
    elif layout.bits == 16:
        codes = codes.view(np.float16) if format == "float16" else from_bfloat16(codes)
    numbers = trailers.view(TABLE_TRAILER)
    return layout.joined((codes - numbers["zero"]) * numbers["scale"])


def _filters_shape(numbers: Value, weight: Value, **attrs: Any) -> Shape:
    *outer, one = shape_of(numbers, least=1)
    same(one, 1, "the numbers of each row")
    return (*outer, shape_of(weight, 2)[0])


@register_op(shape=_filters_shape, dtype=_weight_dtype, reach=row_reach)
def take_filters(numbers: Array, weight: Array, *, arithmetic: str, block: int | None) -> Array:
    """Columns of the weight of a `narrow_matmul` with these attributes. The `numbers` are valid."""
    return np.asarray(weight.T[numbers[..., 0]])


def _plain_rows(graph: Graph, rounding: Node) -> Value:
    x, *factors = rounding.inputs
    for factor in factors:
        inner = len(x.dims) - 1 - attrs_of(rounding)["axis"] % len(x.dims)
        shaped = emit(graph, "reshape", [factor], {"shape": (-1, *[1] * inner)}, before=rounding)
        x = emit(graph, "multiply", [x, shaped.output], before=rounding).output
    return x


def _table_of(node: Node, gather: Node) -> Weight:
    if node.op == "take_filters":
        assert node.inputs[1].weight is not None
        return transposed(node.inputs[1].weight, (1, 0))
    rows = gather.inputs[0].weight
    assert isinstance(rows, TableRows)
    return rows.table


def _widen_keys(graph: Graph, attention: Node) -> None:
    query, *shared = attention.inputs[:3]
    widths = query.shape[-1] if query.shape else None, attention.attrs.pop("packed_width", None)
    attention.attrs.pop("arithmetic", None)
    for index, (x, width) in enumerate(zip(shared, widths, strict=True)):
        if x.dtype == np.uint8:
            shared[index] = emit(
                graph, "unpack_rows", [x], {"width": width}, before=attention
            ).output
        elif x.dtype != query.dtype:
            shared[index] = emit(graph, "cast", [x], {"dtype": "float32"}, before=attention).output
    graph.set_inputs(attention, [query, *shared, *attention.inputs[3:]])


def undo(graph: Graph) -> None:
    """Make these ops plain layers again, in place. Their weights still allow the same rounding."""
    for block in graph.walk():
        read_later = False
        for node in block.nodes:
            source = node.inputs[0].producer if node.inputs else None
            if node.op == "attention":
                _widen_keys(block, node)
            if node.op in PLAIN_LAYERS:
                node.op = PLAIN_LAYERS[node.op]
                node.attrs.pop("block", None)
                if node.attrs.pop("arithmetic", "float32") == "float32" or source is None:
                    continue
                block.set_inputs(node, [_plain_rows(block, source), *node.inputs[1:]])
            elif node.op in ("widen_rows", "take_filters") and source:
                table, (rows, indices) = _table_of(node, source), source.inputs
                node.op, node.attrs = source.op, dict(source.attrs)
                block.set_inputs(node, [block.add_weight(rows.name, table), indices])
            else:
                continue
            if not source.output.readers:
                block.remove(source)
            read_later = True
        if read_later:  # What was rounded may have been written over since.
            unshare(block, {conflict.lost.storage for conflict in storage_conflicts(block)})
