"""Functions that need float64 on the way to a float32 result."""

import math

from llvmlite import ir

from nbpasses.kernels.emit.access import any_lane
from nbpasses.kernels.emit.control import Variable, when
from nbpasses.kernels.emit.functions import polynomial
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F32, I32, I64, Int, Vector, builder, select, vector_of

# Adding this rounds to a whole number, and leaves that in the low bits.
_ROUNDER = 1.5 * 2**52
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD
_LARGEST_ANGLE = 1e7


def _wide(x: Vector) -> Vector:
    return Vector(builder().fpext(x.raw, vector_of(ir.DoubleType())))


def _narrow(x: Vector) -> Vector:
    return Vector(builder().fptrunc(x.raw, vector_of(F32)))


def _bits(x: Vector) -> Int:
    return Int(builder().bitcast(x.raw, vector_of(I64)))


def _from_bits(bits: Int) -> Vector:
    return Vector(builder().bitcast(bits.raw, vector_of(ir.DoubleType())))


def _wave(x: Vector, name: str, phase: float) -> Vector:
    """`sin(x + phase * pi)`. Huge angles are left to the C library."""
    wide = _wide(x)
    shifted = wide.fma(1 / math.pi, phase) + _ROUNDER
    rest = (shifted - _ROUNDER - phase).fma(-math.pi, wide)
    odd = _bits(shifted) * (1 << 63)  # Each half turn flips the sign.
    rest = _narrow(_from_bits(_bits(rest) + odd))
    series = [(-1) ** (power // 2) / math.factorial(power) for power in range(11, 0, -2)]
    result = Variable(rest * polynomial(rest * rest, series))
    with when(any_lane(abs(x) > _LARGEST_ANGLE)):
        result.value = x.call(name)
    return result.value


def sin(x: Vector) -> Vector:
    return _wave(x, "sin", 0.0)


def cos(x: Vector) -> Vector:
    return _wave(x, "cos", 0.5)


def fmod(x: Vector, y: Vector) -> Vector:
    """Exact in float64 while the quotient is small. The others are left to the C library."""
    quotient = (_wide(x) / _wide(y)).call("trunc")
    result = Variable(_narrow(_wide(x) - quotient * _wide(y)))
    with when(any_lane(~((abs(quotient) < 2**28) & (abs(y) < math.inf)))):
        result.value = Vector(builder().frem(x.raw, y.raw))
    return result.value


def remainder(x: Vector, y: Vector) -> Vector:
    """With the sign of `y`."""
    rest = fmod(x, y)
    return select(((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0)), rest + y, rest)


def _log2(x: Vector) -> Vector:
    """From `x = m * 2^n`, with m between 0.7 and 1.4."""
    bits = _bits(x)
    n = Int(builder().ashr((bits - _BITS_OF_ROOT_HALF).raw, bits.like(52)))
    m = _from_bits(bits - n * (1 << 52))
    s = (m - 1) / (m + 1)
    whole = builder().sitofp(
        builder().trunc(n.raw, ir.VectorType(I32, TARGET.lanes)), vector_of(ir.DoubleType())
    )
    series = [2 / power / math.log(2) for power in range(11, 0, -2)]
    return s.fma(polynomial(s * s, series), Vector(whole))


def _exp2(x: Vector) -> Vector:
    x = x.at_least(-200).at_most(200)
    shifted = x + _ROUNDER
    series = [math.log(2) ** power / math.factorial(power) for power in range(8, -1, -1)]
    rest = polynomial(x - (shifted - _ROUNDER), series)
    return _from_bits(_bits(rest) + _bits(shifted) * (1 << 52))


def power(x: Vector, y: Vector) -> Vector:
    """A whole result, such as 10^2, is exact. What is not finite is left to the C library."""
    size = abs(x)
    logarithm = select(size > 0, _log2(_wide(size)), -1e300)
    magnitude = _narrow(_exp2(logarithm * _wide(y)))
    whole, even = y.call("floor").equals(y), (y * 0.5).call("floor").equals(y * 0.5)
    signed = select(whole & ~even, magnitude.call("copysign", x), magnitude)
    result = Variable(select(whole | ~(x < 0), signed, math.nan))
    with when(any_lane(~(size + abs(y) < math.inf))):
        result.value = x.call("pow", y)
    return result.value
