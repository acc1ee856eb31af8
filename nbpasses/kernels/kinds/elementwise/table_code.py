"""Replace each byte by its entry in a table of 256, which shuffles hold in registers."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir

from nbpasses.kernels.common.runs import RunArgs, each_run
from nbpasses.kernels.emit.access import load_int, move, pointer, store, store_masked
from nbpasses.kernels.emit.control import loop, when
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import I32, Int, builder, intrinsic, select, shuffle

_BYTE = ir.IntType(8)


def _bytes_at(address: Int, offset: Int | int, count: int) -> Any:
    return builder().load(pointer(ir.VectorType(_BYTE, count), address, offset), align=1)


def _less(codes: Int, number: int) -> Int:
    return codes - (number if number < 128 else number - 256)


def _by_halves(table: Int, codes: Int) -> Int:
    """AVX-512 VBMI picks among 128 bytes."""
    a, b, c, d = (_bytes_at(table, start, 64) for start in range(0, 256, 64))
    low, high = (
        Int(intrinsic("x86.avx512.vpermi2var.qi.512", a.type, first, codes.raw, second))
        for first, second in ((a, b), (c, d))
    )
    return select(codes < 0, high, low)


def _by_quarters(table: Int, codes: Int) -> Int:
    """Arm picks among 64 bytes, and gives 0 for a position past them."""

    def picked(start: int) -> Int:
        parts = [_bytes_at(table, start + offset, 16) for offset in range(0, 64, 16)]
        places = _less(codes, start).raw
        return Int(intrinsic("aarch64.neon.tbl4.v16i8", places.type, *parts, places))

    return reduce(Int.__add__, map(picked, range(0, 256, 64)))


def _by_sixteenths(table: Int, codes: Int) -> Int:
    """AVX2 picks among 16 bytes, and gives 0 for a position that has its top bit set."""

    def picked(start: int) -> Int:
        part, kind = _bytes_at(table, start, 16), codes.raw.type
        places = intrinsic("uadd.sat.v32i8", kind, _less(codes, start).raw, codes.like(128 - 16))
        twice = shuffle(part, part, [*range(16)] * 2)
        return Int(intrinsic("x86.avx2.pshuf.b", kind, twice, places))

    return reduce(Int.__add__, map(picked, range(0, 256, 16)))


def _method() -> tuple[Callable[[Int, Int], Int] | None, int]:
    """What looks up a vector, and how many bytes that has."""
    if not TARGET.x86:
        return _by_quarters, 16
    if "+avx512vbmi" in TARGET.features:
        return _by_halves, 64
    return (_by_sixteenths, 32) if "+avx2" in TARGET.features else (None, 1)


def look_up(args_address: Int, box_address: Int) -> None:
    """The epilogue has no ops, and its address is the table's."""
    args, (method, width) = read(RunArgs, args_address), _method()
    table = args.epilogue.address
    for x, y, _, start, stop in each_run(args, read(Box, box_address)):
        if method is not None:
            # A broadcast operand goes byte by byte.
            length = select(args.x.channel.equals(1), (stop - start).at_least(0), 0)
            bulk = start + length // width * width
            for place in loop(start, bulk, width):
                store(method(table, Int(_bytes_at(x, place, width))), y, place)
            if method is _by_halves:
                with when(bulk < start + length):
                    _look_up_part(table, x + bulk, y + bulk, stop - bulk)
                bulk = start + length
            start = bulk
        for place in loop(start, stop):
            code = load_int(x, place * args.x.channel, 1).apply("and_", 255)
            move(1, table + code, y + place)


def _look_up_part(table: Int, source: Int, target: Int, count: Int) -> None:
    kind = ir.VectorType(_BYTE, 64)
    mask = (Int(kind(list(range(64)))) < Int(builder().trunc(count.raw, _BYTE))).raw
    codes = intrinsic("masked.load.v64i8.p0", kind, pointer(kind, source), I32(1), mask, kind(None))
    store_masked(_by_halves(table, Int(codes)), target, 0, mask)
