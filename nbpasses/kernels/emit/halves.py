"""Between float32 lanes and the bits of float16, rounding to the nearest even as NumPy does.

Without an instruction for it, LLVM would call a library that is not linked, so the bits are
then worked out here. No step makes a float32 denormal, which the kernels treat as zero.
"""

from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F32, I32, Int, Vector, builder, select, vector_of

_SIGN, _INFINITY, _NAN, _LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400
_DROPPED = 1 << 13  # float32 has 13 more bits of fraction,
_REBIAS = 112 << 23  # and its exponents count from 127, not 15.
_BITS_OF_ONE_HALF = 0x3F000000


def _bits(number: Vector) -> Int:
    return Int(builder().bitcast(number.raw, vector_of(I32)))


def from_half(raw: Any) -> Vector:
    emit = builder()
    if TARGET.converts_halves:
        return Vector(emit.fpext(emit.bitcast(raw, vector_of(ir.HalfType())), vector_of(F32)))
    bits = Int(emit.zext(raw, vector_of(I32)))
    size = bits % _SIGN
    normal = size * _DROPPED + _REBIAS
    small = _bits(Vector(emit.sitofp(size.raw, vector_of(F32))) * 2.0**-24)
    wide = select(size < _LEAST_NORMAL, small, select(size < _INFINITY, normal, normal + _REBIAS))
    return Vector(emit.bitcast((wide + (bits - size) * (1 << 16)).raw, vector_of(F32)))


def to_half(number: Vector) -> Any:
    emit = builder()
    if TARGET.converts_halves:
        return emit.bitcast(
            emit.fptrunc(number.raw, vector_of(ir.HalfType())), vector_of(ir.IntType(16))
        )
    size = abs(number)
    bits = _bits(size)
    normal = (bits - _REBIAS + (_DROPPED // 2 - 1) + bits // _DROPPED % 2) // _DROPPED
    small = _bits(size + 0.5) - _BITS_OF_ONE_HALF  # The last bit of 0.5 is worth 2^-24.
    half = select(size < 2.0**-14, small, normal.at_most(_INFINITY))
    half = select(number.equals(number), half, _NAN)
    return emit.trunc((half + (_bits(number) - bits) // (1 << 16)).raw, vector_of(ir.IntType(16)))
