"""Rows of narrow numbers as bytes: how rounded activations and narrow tables lie in memory."""

from typing import Any, NamedTuple

import numpy as np

from nbpasses.ir import Array, ArrayWeight, DerivedWeight
from nbpasses.ir.narrow import NarrowWeight, code_bits
from nbpasses.tuning.runtime import LARGE_WEIGHTS_BYTES

#: Blocks are padded to a multiple of this many numbers, which fills the widest vector.
GRANULE = 16
TRAILER = np.dtype([("scale", "f4"), ("minus_sum", "i4"), ("centre", "f4"), ("spare", "f4")])
TABLE_TRAILER = np.dtype([("scale", "f4"), ("zero", "f4")])
#: A smaller range could have an infinite inverse.
LEAST_RADIUS = 1e-30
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
    trailer = TRAILER.itemsize if arithmetic.startswith("int") else 0
    return Blocks(depth, block or depth, code_bits(arithmetic), trailer)


def table_blocks(width: int, format: str, block: int | None) -> Blocks:
    return Blocks(width, block or width, code_bits(format), TABLE_TRAILER.itemsize)


def levels_for(arithmetic: str, length: int, largest_step: int) -> int:
    """The largest code for a block of this length, whose products must sum within 32 bits."""
    return int(min(2 ** (code_bits(arithmetic) - 1) - 1, (2**31 - 1) // (largest_step * length)))


def is_centred(arithmetic: str, block: int | None) -> bool:
    """Codes then span a row from its least to its largest. Others are symmetric about zero."""
    return arithmetic == "int8" and block is None


def rounded_rows(rows: Array, layout: Blocks, levels: int, centred: bool) -> Array:
    """As bytes: integers up to `levels`, and as much of each block's `TRAILER` as fits."""
    blocks = layout.split(rows)
    low, high = blocks.min(-1, initial=0), blocks.max(-1, initial=0)
    radius = high / 2 - low / 2 if centred else np.maximum(high, -low)
    factor, scale = levels / np.maximum(radius, LEAST_RADIUS), radius / levels + radius * 0
    # A whole number of steps keeps zeros exact. The quarter keeps a tie from passing `levels`.
    middle = np.rint(high * factor + 0.25) - levels if centred else np.zeros_like(high)
    steps = np.rint(blocks * factor[..., None].astype(np.float64) - middle[..., None])
    steps[..., layout.length :] = 0
    trailers = np.zeros(blocks.shape[:-1], TRAILER)
    trailers["scale"], trailers["centre"] = scale, middle * scale
    trailers["minus_sum"] = -steps.sum(-1)
    return layout.written(steps.astype(f"int{layout.bits}"), trailers)


def from_bfloat16(codes: Array) -> Array:
    return (codes.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def to_bfloat16(x: Array) -> Array:
    bits = x.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(x), 0x7FC0, nearest_even).astype(np.uint16)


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
    return int(2 ** (code_bits(format) - 1)) if format in ("int8", "int6", "int4") else 0


def table_rows(codes: Array, scale: Array, *zero: Array, block: int | None) -> Array:
    """The parts of a narrow matrix as the rows of bytes that `widen_rows` takes."""
    layout = table_blocks(codes.shape[1], codes.dtype.name, block)
    trailers = np.empty((len(codes), layout.number), TABLE_TRAILER)
    trailers["scale"] = scale
    trailers["zero"] = unsigned(zero[0]) if zero else unsigned_zero(codes.dtype.name)
    rows = np.empty((len(codes), layout.nbytes), np.uint8)
    count = -(-LARGE_WEIGHTS_BYTES // codes[0].nbytes)  # The copies on the way stay small.
    for part in (slice(start, start + count) for start in range(0, len(codes), count)):
        blocks = layout.split(unsigned(codes[part]))
        if layout.bits == 4:
            blocks = blocks[..., ::2] | blocks[..., 1::2] << 4
        rows[part] = layout.written(blocks, trailers[part])
    return rows


class TableRows(DerivedWeight):
    """A narrow matrix as `table_rows`. `layout` has the attributes of `widen_rows` for it."""

    def __init__(self, table: NarrowWeight) -> None:
        (count, width), block = table.shape, table.block if table.varies_along(1) else None
        self.table = table
        self.layout: dict[str, Any] = {"format": table.format, "width": width, "block": block}
        parts = [part for part in (table.codes, table.scale or _ONE, table.zero) if part]
        shape = count, table_blocks(**self.layout).nbytes
        super().__init__(np.dtype(np.uint8), shape, table_rows, *parts, block=block)
