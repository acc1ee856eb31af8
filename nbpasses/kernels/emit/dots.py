"""Dot products of the narrow numbers that share each 32-bit lane, for any processor."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.access import pointer
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    F32,
    I32,
    Index,
    Int,
    Vector,
    builder,
    intrinsic,
    select,
    shuffle,
    spread,
    vector_of,
)


class _Bfloat(ir.Type):  # type: ignore[misc]
    """LLVM has the type, but llvmlite has no class for it."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _Bfloat()
#: A float of about this size has no fraction, and its last bits are those of an integer.
WHOLE = 1.5 * 2**23


def words(number: int) -> Int:
    """In every lane."""
    return Int(vector_of(I32)([number] * TARGET.lanes))


def load_words(address: Int, offset: Index = 0) -> Int:
    return Int(builder().load(pointer(vector_of(I32), address, offset), align=1))


def load_word(address: Int, offset: Index = 0) -> Int:
    """In every lane."""
    return Int(spread(builder().load(pointer(I32, address, offset), align=1), TARGET.lanes))


def bits_as_floats(bits: Int) -> Vector:
    return Vector(builder().bitcast(bits.raw, vector_of(F32)))


def bits_of(numbers: Vector) -> Int:
    return Int(builder().bitcast(numbers.raw, vector_of(I32)))


def _split(lanes: Int, element: Any, count: int) -> Any:
    return builder().bitcast(lanes.raw, ir.VectorType(element, count * TARGET.lanes))


def _has_vnni() -> bool:
    return ("+avx512vnni" if TARGET.lanes == 16 else "+avxvnni") in TARGET.features


def byte_bias() -> int:
    """What `dot_bytes` takes from each unsigned byte: Arm's instructions need both signed."""
    return 0 if TARGET.x86 else 128


def dot_bytes(total: Int, unsigned: Int, signed: Int) -> Int:
    """Add, in each lane, the four products `(unsigned - byte_bias()) * signed`."""
    emit, kind = builder(), vector_of(I32)
    if _has_vnni():
        name = f"x86.avx512.vpdpbusd.{32 * TARGET.lanes}"
        return Int(intrinsic(name, kind, total.raw, unsigned.raw, signed.raw))
    if byte_bias():
        lowered = unsigned.apply("xor", 0x80808080 - 2**32)
        factors = (_split(each, ir.IntType(8), 4) for each in (lowered, signed))
        if "+dotprod" in TARGET.features:
            return Int(intrinsic("aarch64.neon.sdot.v4i32.v16i8", kind, total.raw, *factors))
        return _dot_by_halves(total, *factors)
    # As even and odd bytes in 16 bits. The instruction that pairs bytes directly would saturate.
    x, w = (Int(_split(each, ir.IntType(16), 2)) for each in (unsigned, signed))
    even = x.apply("and_", 255), w.apply("shl", 8).apply("ashr", 8)
    odd = x.apply("lshr", 8), w.apply("ashr", 8)
    for pair in (even, odd):
        total = dot_shorts(total, *(Int(emit.bitcast(each.raw, kind)) for each in pair))
    return total


def four_to_a_lane(vectors: Sequence[Int]) -> Int:
    """Each has a byte for each lane. With fewer than four, a lane's last bytes are any."""
    emit, lanes = builder(), TARGET.lanes
    pairs = [vectors[start : start + 2] for start in range(0, len(vectors), 2)]
    if len(vectors) == 1 or "+avx512vbmi" not in TARGET.features:
        wide = ([Int(emit.zext(each.raw, vector_of(I32))) for each in pair] for pair in pairs)
        return _joined([_joined(pair, 8) for pair in wide], 16)
    sides = [shuffle(pair[0].raw, pair[-1].raw, range(lanes * len(pair))) for pair in pairs]
    low, high = (_padded(side, 4 * lanes) for side in (sides[0], sides[-1]))
    starts = 0, lanes, 4 * lanes, 5 * lanes
    order = low.type([start + lane for lane in range(lanes) for start in starts])
    woven = intrinsic("x86.avx512.vpermi2var.qi.512", low.type, low, order, high)
    return Int(emit.bitcast(woven, vector_of(I32)))


def _joined(parts: Sequence[Int], bits: int) -> Int:
    return parts[0].apply("or_", parts[1].apply("shl", bits)) if parts[1:] else parts[0]


def _padded(raw: Any, count: int) -> Any:
    return shuffle(raw, raw.type(None), [min(index, raw.type.count) for index in range(count)])


def _dot_by_halves(total: Int, first: Any, second: Any) -> Int:
    """For the first two bytes of each lane, and then the last two: `smull` and `sadalp`."""
    emit, shorts = builder(), ir.VectorType(ir.IntType(16), 8)
    for start in (0, 2):
        order = [4 * lane + start + byte for lane in range(4) for byte in (0, 1)]
        products = emit.mul(*(emit.sext(shuffle(x, x, order), shorts) for x in (first, second)))
        total += Int(intrinsic("aarch64.neon.saddlp.v4i32.v8i16", total.raw.type, products))
    return total


def dot_shorts(total: Int, first: Int, second: Int) -> Int:
    """Add, in each lane, the two products of signed 16-bit integers."""
    emit, lanes, kind = builder(), TARGET.lanes, vector_of(I32)
    if _has_vnni():
        name = f"x86.avx512.vpdpwssd.{32 * lanes}"
        return Int(intrinsic(name, kind, total.raw, first.raw, second.raw))
    left, right = (_split(each, ir.IntType(16), 2) for each in (first, second))
    if TARGET.x86 and (lanes == 4 or "+avx2" in TARGET.features):
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        if lanes < 16 or "+avx512bw" in TARGET.features:
            return total + Int(intrinsic(f"x86.{name}", kind, left, right))
    wide = ir.VectorType(I32, 2 * lanes)
    products = emit.mul(emit.sext(left, wide), emit.sext(right, wide))
    even, odd = (Int(shuffle(products, products, range(side, 2 * lanes, 2))) for side in (0, 1))
    return total + (even + odd)


def multiply_shorts(total: Int, first: Int, second: Int) -> Int:
    """Add, in each lane, the product of two integers that fit in 16 bits."""
    if TARGET.x86:  # Its product of whole lanes is slow.
        return dot_shorts(total, first, second.apply("and_", 0xFFFF))
    return total + first * second


def to_bfloats(x: Vector) -> Int:
    """The bits of the nearest bfloat16 numbers; a tie goes to the even one."""
    shorts = vector_of(ir.IntType(16))
    if "+avx512bf16" in TARGET.features:
        rounded = intrinsic("x86.avx512bf16.cvtneps2bf16.512", vector_of(_BFLOAT), x.raw)
        return Int(builder().bitcast(rounded, shorts))
    bits = bits_of(x)
    nearest = (bits + 0x7FFF + bits // 2**16 % 2) // 2**16
    return Int(builder().trunc(select(x.equals(x), nearest, 0x7FC0).raw, shorts))


def dot_bfloats(total: Vector, first: Int, second: Int) -> Vector:
    """Add, in each lane, the two products of bfloat16 numbers."""
    if "+avx512bf16" in TARGET.features:
        factors = (_split(each, _BFLOAT, 2) for each in (first, second))
        return Vector(intrinsic("x86.avx512bf16.dpbf16ps.512", total.raw.type, total.raw, *factors))
    for instruction, operand in (("and_", -(2**16)), ("shl", 16)):
        left, right = (bits_as_floats(each.apply(instruction, operand)) for each in (first, second))
        total = left.fma(right, total)
    return total
