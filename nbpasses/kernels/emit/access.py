"""Loads and stores of the emitted code. Addresses and offsets count bytes."""

from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir

from nbpasses.kernels.emit.control import Variable, either
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    F32,
    F64,
    I32,
    I64,
    Emitted,
    Flag,
    Index,
    Int,
    Vector,
    builder,
    integer,
    intrinsic,
    select,
    spread,
    type_name,
    vector_of,
)

_BYTE = ir.IntType(8)


def of_size(itemsize: int) -> Any:
    """The LLVM type in which elements are moved."""
    return F32 if itemsize == 4 else ir.IntType(8 * itemsize)


def pointer(kind: Any, address: Int, offset: Index = 0) -> Any:
    start = builder().inttoptr(address.raw, _BYTE.as_pointer())
    return builder().bitcast(builder().gep(start, [integer(offset).raw]), kind.as_pointer())


def load_int(address: Int, offset: Index = 0, nbytes: int = 8) -> Int:
    number = builder().load(pointer(ir.IntType(8 * nbytes), address, offset))
    return Int(builder().sext(number, I64))


def repeated(element: Any, address: Int, offset: Index = 0) -> Any:
    """One element of any LLVM type, in every lane."""
    return spread(builder().load(pointer(element, address, offset)), TARGET.lanes)


def load_splat(address: Int, offset: Index = 0) -> Vector:
    """One float in every lane."""
    return Vector(repeated(F32, address, offset))


def load_pair(address: Int, offset: Index = 0) -> Vector:
    """Two floats, by turns in every lane."""
    pair = builder().load(pointer(F64, address, offset), align=4)
    return Vector(builder().bitcast(spread(pair, TARGET.lanes // 2), vector_of(F32)))


def counting(count: int) -> Int:
    """The vector 0, 1, 2 and so on."""
    return Int(ir.Constant(ir.VectorType(I64, count), list(range(count))))


def lane_numbers() -> Vector:
    return Vector(ir.Constant(vector_of(F32), [float(lane) for lane in range(TARGET.lanes)]))


class Lanes:
    """The first `count` lanes of a vector: all of them, but at the end of a row."""

    def __init__(self, count: Int) -> None:
        count = count.at_most(TARGET.lanes)
        self.full = count.equals(TARGET.lanes)
        numbers = ir.Constant(ir.VectorType(I32, TARGET.lanes), list(range(TARGET.lanes)))
        self.mask: Flag = Int(numbers) < Int(builder().trunc(count.raw, I32))


def lane_bits(flags: Flag) -> Int:
    return Int(builder().zext(builder().bitcast(flags.raw, ir.IntType(TARGET.lanes)), I64))


def any_lane(flags: Flag) -> Flag:
    return lane_bits(flags) > 0


def _assembled(lanes: Iterable[Any]) -> Vector:
    result = ir.Constant(vector_of(F32), ir.Undefined)
    for lane, number in enumerate(lanes):
        result = builder().insert_element(result, number, I32(lane))
    return Vector(result)


def load_spaced(address: Int, stride: Int, count: Int) -> Vector:
    """Floats that lie `stride` bytes apart. Lanes past `count` repeat the last."""
    offsets = ((count - 1).at_most(lane) * stride for lane in range(TARGET.lanes))
    return _assembled(builder().load(pointer(F32, address, offset)) for offset in offsets)


def gather(address: Int, positions: Int) -> Vector:
    """The floats at the int32 positions that lie at `positions`."""
    emit = builder()
    listed = (emit.load(pointer(I32, positions, 4 * lane)) for lane in range(TARGET.lanes))
    offsets = (Int(emit.zext(position, I64)) * 4 for position in listed)
    return _assembled(emit.load(pointer(F32, address, offset)) for offset in offsets)


def permuted(vectors: Sequence[Vector], positions: Int) -> Vector:
    """`gather`, from one or two vectors. LLVM makes one instruction of each vector's lanes."""
    emit, listed = builder(), Int(load_raw(I32, positions, 0, None))
    if len(vectors) == 2 and TARGET.lanes == 16:
        first, second = (operand.raw for operand in vectors)
        return Vector(
            intrinsic("x86.avx512.vpermi2var.ps.512", vector_of(F32), first, listed.raw, second)
        )
    within = (listed % TARGET.lanes).raw
    places = [emit.extract_element(within, I32(lane)) for lane in range(TARGET.lanes)]
    picks = [_assembled(emit.extract_element(each.raw, at) for at in places) for each in vectors]
    return select(listed < TARGET.lanes, picks[0], picks[1]) if picks[1:] else picks[0]


def load(address: Int, offset: Index = 0, lanes: Lanes | None = None) -> Vector:
    return Vector(load_raw(F32, address, offset, lanes))


def load_raw(element: Any, address: Int, offset: Index, lanes: Lanes | None) -> Any:
    """A vector of any LLVM type, with zeros beyond `lanes`."""
    kind = ir.VectorType(element, TARGET.lanes)
    source, zeros = pointer(kind, address, offset), ir.Constant(kind, None)
    if lanes is None:
        return builder().load(source, align=1)
    masked = (f"masked.load.{type_name(kind)}.p0", kind, source, I32(1), lanes.mask.raw, zeros)
    if TARGET.cheap_masks or (TARGET.lanes > 4 and element == F32):
        return intrinsic(*masked)
    result = Variable(Emitted(zeros))
    for full in either(lanes.full):
        raw = builder().load(source, align=1) if full else intrinsic(*masked)
        result.value = Emitted(raw)
    return result.value.raw


def store(value: Emitted, address: Int, offset: Index = 0, lanes: Lanes | None = None) -> None:
    if lanes is None:
        builder().store(value.raw, pointer(value.raw.type, address, offset), align=1)
        return
    for full in (False,) if TARGET.cheap_masks else either(lanes.full):
        if full:
            store(value, address, offset)
        else:
            store_masked(value, address, offset, lanes.mask.raw)


def store_masked(value: Emitted, address: Int, offset: Index, mask: Any) -> None:
    kind = value.raw.type
    name, target = f"masked.store.{type_name(kind)}.p0", pointer(kind, address, offset)
    intrinsic(name, ir.VoidType(), value.raw, target, I32(1), mask)


def move(nbytes: int, source: Int, target: Int) -> None:
    """Copy one element."""
    kind = ir.IntType(8 * nbytes)
    builder().store(builder().load(pointer(kind, source), align=1), pointer(kind, target), align=1)


def move_bytes(nbytes: Int, source: Int, target: Int) -> None:
    ends = pointer(_BYTE, target), pointer(_BYTE, source)
    intrinsic("memmove.p0.p0.i64", ir.VoidType(), *ends, nbytes.raw, ir.IntType(1)(0))


def prefetch(address: Int, soon: bool = False) -> None:
    """Fetch a line into the second-level cache, or `soon` the first. Any address is allowed."""
    intrinsic("prefetch.p0", ir.VoidType(), pointer(_BYTE, address), I32(0), I32(2 + soon), I32(1))
