"""Layers on narrow weights, as `narrow_pass` writes them.

Each is the plain layer on the numbers that its operands stand for. Where the arithmetic is narrow
too, the first operand is bytes: the rows that `round_rows` made.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbpasses.errors import ShapeError
from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Graph, Node, Shape, Value
from nbpasses.ir.narrow import NarrowWeight, code_bits
from nbpasses.ops.convolution import conv2d
from nbpasses.ops.dims import same, shape_of
from nbpasses.ops.emit import emit
from nbpasses.ops.facts import attrs_of, first_operand_reach
from nbpasses.ops.linalg import matmul
from nbpasses.ops.registry import OPS, Reach, Reaches, register_op

#: Blocks are padded to a multiple of this many numbers, which fills the widest vector.
GRANULE = 16
#: A smaller range could have an infinite inverse.
LEAST_RADIUS = 1e-30
PLAIN_LAYERS = {"narrow_conv2d": "conv2d", "narrow_matmul": "matmul"}
_TRAILER = np.dtype([("scale", "f4"), ("minus_sum", "i4"), ("centre", "f4"), ("spare", "f4")])
_TABLE_TRAILER = np.dtype([("scale", "f4"), ("zero", "f4")])
_ONE = ArrayWeight(np.ones((1, 1), np.float32))


class Blocks(NamedTuple):
    """A row of `depth` numbers as bytes: for each block, its padded codes and then a trailer."""

    depth: int
    length: int
    bits: int
    trailer: int

    @property
    def number(self) -> int:
        return -(-self.depth // self.length)

    @property
    def padded(self) -> int:
        return -(-self.length // GRANULE) * GRANULE

    @property
    def code_bytes(self) -> int:
        return self.padded * self.bits // 8

    @property
    def stride(self) -> int:
        return self.code_bytes + self.trailer

    @property
    def nbytes(self) -> int:
        return self.number * self.stride

    def split(self, rows: Array) -> Array:
        """As [..., block, padded], with zeros for padding."""
        blocks = np.zeros((*rows.shape[:-1], self.number, self.padded), rows.dtype)
        whole = self.depth // self.length
        cut = whole * self.length
        blocks[..., :whole, : self.length] = rows[..., :cut].reshape(
            *rows.shape[:-1], whole, self.length
        )
        blocks[..., whole:, : self.depth - cut] = rows[..., None, cut:]
        return blocks

    def joined(self, blocks: Array) -> Array:
        rows = blocks[..., : self.length].reshape(*blocks.shape[:-2], self.number * self.length)
        return rows[..., : self.depth]

    def written(self, codes: Array, trailers: Array) -> Array:
        parts = codes.view(np.uint8), trailers[..., None].view(np.uint8)[..., : self.trailer]
        return np.concatenate(parts, -1).reshape(*codes.shape[:-2], self.nbytes)

    def read(self, rows: Array) -> tuple[Array, Array]:
        """The bytes of each block's codes, and of its trailer."""
        blocks = rows.reshape(*rows.shape[:-1], self.number, self.stride)
        codes, trailers = map(np.ascontiguousarray, np.split(blocks, [self.code_bytes], -1))
        return codes, trailers


def rounded_blocks(depth: int, arithmetic: str, block: int | None) -> Blocks:
    trailer = _TRAILER.itemsize if arithmetic.startswith("int") else 0
    return Blocks(depth, block or depth, code_bits(arithmetic), trailer)


def table_blocks(width: int, format: str, block: int | None) -> Blocks:
    return Blocks(width, block or width, code_bits(format), _TABLE_TRAILER.itemsize)


def levels_for(arithmetic: str, length: int, largest_step: int) -> int:
    """The largest code for a block of this length, whose products must sum within 32 bits."""
    return int(min(2 ** (code_bits(arithmetic) - 1) - 1, (2**31 - 1) // (largest_step * length)))


def is_centred(arithmetic: str, block: int | None) -> bool:
    """Codes then span a row from its least to its largest. Others are symmetric about zero."""
    return arithmetic == "int8" and block is None


def _from_bfloat16(codes: Array) -> Array:
    return (codes.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _to_bfloat16(x: Array) -> Array:
    bits = x.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(x), 0x7FC0, nearest_even).astype(np.uint16)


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


def _row_reach(node: Node, axis: int) -> Reaches | None:
    along = attrs_of(node).get("axis", -1) % len(node.output.dims)
    return None if axis == along else first_operand_reach(node, Reach(axis))


@register_op(shape=_rounded_shape, dtype=lambda *operands, **attrs: np.uint8, reach=_row_reach)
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
    blocks = layout.split(rows if factors is None else rows * factors)
    trailers = np.zeros(blocks.shape[:-1], _TRAILER)
    if arithmetic == "bfloat16":
        return np.moveaxis(layout.written(_to_bfloat16(blocks), trailers), -1, axis)
    low, high, centred = (
        blocks.min(-1, initial=0),
        blocks.max(-1, initial=0),
        is_centred(arithmetic, block),
    )
    radius = high / 2 - low / 2 if centred else np.maximum(high, -low)
    factor, scale = levels / np.maximum(radius, LEAST_RADIUS), radius / levels + radius * 0
    # A whole number of steps keeps zeros exact. The quarter keeps a tie from passing `levels`.
    middle = np.rint(high * factor + 0.25) - levels if centred else np.zeros_like(high)
    steps = np.rint(blocks * factor[..., None].astype(np.float64) - middle[..., None])
    steps[..., layout.length :] = 0
    trailers["scale"], trailers["centre"] = scale, middle * scale
    trailers["minus_sum"] = -steps.sum(-1)
    return np.moveaxis(layout.written(steps.astype(arithmetic), trailers), -1, axis)


def _unrounded(x: Array, axis: int, depth: int, arithmetic: str, block: int | None) -> Array:
    if arithmetic == "float32":
        return x
    layout = rounded_blocks(depth, arithmetic, block)
    codes, trailers = layout.read(np.moveaxis(x, axis, -1))
    if arithmetic == "bfloat16":
        blocks = _from_bfloat16(codes)
    else:
        numbers = trailers.view(_TRAILER)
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
    reach=_row_reach,
    flops=lambda node: 2 * node.output.size * node.inputs[1].dims[0],
    takes_epilogue=True,
)
def narrow_matmul(
    x: Array, weight: Array, *, arithmetic: str = "float32", block: int | None = None
) -> Array:
    """As `narrow_conv2d`, for `x @ weight`. The weight is [depth, filters]."""
    return matmul(_unrounded(x, -1, len(weight), arithmetic, block), weight)


def unsigned(codes: Array) -> Array:
    """Integer codes counted from the least of their type, but 16-bit codes as their bits."""
    if codes.itemsize == 2:
        return codes.view(np.uint16)
    bits = code_bits(codes.dtype.name)
    counted = codes.view(np.uint8) ^ np.uint8(unsigned_zero(codes.dtype.name))
    counted &= 2**bits - 1
    return np.asarray(counted)


def unsigned_zero(format: str) -> int:
    """What `unsigned` makes of 0."""
    return int(2 ** (code_bits(format) - 1)) if format in ("int8", "int4") else 0


def table_rows(codes: Array, scale: Array, *zero: Array, block: int | None) -> Array:
    """The parts of a narrow matrix as the rows of bytes that `widen_rows` takes."""
    layout = table_blocks(codes.shape[1], codes.dtype.name, block)
    trailers = np.empty((len(codes), layout.number), _TABLE_TRAILER)
    trailers["scale"] = scale
    trailers["zero"] = unsigned(zero[0]) if zero else unsigned_zero(codes.dtype.name)
    blocks = layout.split(unsigned(codes))
    if layout.bits == 4:
        blocks = blocks[..., ::2] | blocks[..., 1::2] << 4
    return layout.written(blocks, trailers)


def _widened_shape(x: Value, *, format: str, width: int, block: int | None) -> Shape:
    *outer, nbytes = shape_of(x, least=1)
    same(nbytes, table_blocks(width, format, block).nbytes, "the bytes of rows")
    return (*outer, width)


@register_op(shape=_widened_shape, dtype=lambda x, **attrs: np.float32, reach=_row_reach)
def widen_rows(x: Array, *, format: str, width: int, block: int | None = None) -> Array:
    """Rows of `width` floats, from rows of bytes that were gathered from a narrow table."""
    layout = table_blocks(width, format, block)
    codes, trailers = layout.read(x)
    if layout.bits == 4:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], layout.padded)
    elif layout.bits == 16:
        codes = codes.view(np.float16) if format == "float16" else _from_bfloat16(codes)
    numbers = trailers.view(_TABLE_TRAILER)
    return layout.joined((codes - numbers["zero"]) * numbers["scale"])


class TableRows(DerivedWeight):
    """A narrow matrix as `table_rows`. `layout` has the attributes of `widen_rows` for it."""

    def __init__(self, table: NarrowWeight) -> None:
        (count, width), block = table.shape, table.block if table.varies_along(1) else None
        self.table = table
        self.layout: dict[str, Any] = {"format": table.format, "width": width, "block": block}
        parts = [part for part in (table.codes, table.scale or _ONE, table.zero) if part]
        shape = count, table_blocks(**self.layout).nbytes
        super().__init__(np.dtype(np.uint8), shape, table_rows, *parts, block=block)


def _plain_rows(graph: Graph, rounding: Node) -> Value:
    x, *factors = rounding.inputs
    for factor in factors:
        inner = len(x.dims) - 1 - attrs_of(rounding)["axis"] % len(x.dims)
        shaped = emit(graph, "reshape", [factor], {"shape": (-1, *[1] * inner)}, before=rounding)
        x = emit(graph, "multiply", [x, shaped.output], before=rounding).output
    return x


def undo(graph: Graph) -> None:
    """Make these ops plain layers again, in place. Their weights still allow the same rounding."""
    for block in graph.walk():
        for node in block.nodes:
            source = node.inputs[0].producer if node.inputs else None
            if node.op in PLAIN_LAYERS:
                node.op = PLAIN_LAYERS[node.op]
                node.attrs.pop("block", None)
                if node.attrs.pop("arithmetic", "float32") == "float32" or source is None:
                    continue
                block.set_inputs(node, [_plain_rows(block, source), *node.inputs[1:]])
            elif node.op == "widen_rows" and source:
                rows, indices = source.inputs
                assert isinstance(rows.weight, TableRows)
                node.op, node.attrs = source.op, dict(source.attrs)
                block.set_inputs(node, [block.add_weight(rows.name, rows.weight.table), indices])
            else:
                continue
            if not source.output.readers:
                block.remove(source)
