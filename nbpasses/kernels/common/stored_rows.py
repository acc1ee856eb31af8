"""Read a row of float32, of float16, or of the bytes of `pack_rows`, as vectors of float32."""

from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.emit.access import Lanes, load, load_raw, load_splat
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.halves import from_half
from nbpasses.kernels.emit.values import Int, Vector

_SCALE_BYTES = 4


class Stored(NamedTuple):
    bits: int
    #: The bytes that share a scale, which follows them. Zeros pad them to whole vectors.
    block: int = 0

    def offset(self, position: Int) -> Int:
        if self.block:
            return position + position // self.block * _SCALE_BYTES
        return position * (self.bits // 8)

    def load(self, row: Int, position: Int, lanes: Lanes | None = None) -> Vector:
        """With zeros beyond `lanes`, which are all that is left of the row."""
        if self.bits == 32:
            return load(row, self.offset(position), lanes)
        if self.bits == 16:
            return from_half(load_raw(ir.IntType(16), row, self.offset(position), lanes))
        codes = as_floats(Int(load_raw(ir.IntType(8), row, self.offset(position), None)))
        scale = position // self.block * (self.block + _SCALE_BYTES) + self.block
        return codes * load_splat(row, scale)


FLOATS = Stored(32)
