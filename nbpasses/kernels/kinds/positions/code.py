"""Results as dense [matrix, row, column], each element made from its row and its column."""

from enum import IntEnum, auto
from typing import Any, NamedTuple

from nbpasses.kernels.emit.access import Lanes, counting, load_int, move_bytes
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.elements import Element, as_floats
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F64, Int, Vector, builder, select, spread


class Pattern(IntEnum):
    WHOLE_RANGE = auto()
    #: Its start and step are the bits of float64.
    FLOAT_RANGE = auto()
    #: Keeps the operand where `(column - row) * step <= start`.
    TRIANGLE = auto()
    #: The operand has one index for each row.
    ONE_HOT = auto()


class PositionArgs(NamedTuple):
    x: Operand
    y: Operand
    matrices: Word
    columns: Word
    start: Word = 0
    step: Word = 0


def _as_double(word: Int) -> Vector:
    return Vector(spread(builder().bitcast(word.raw, F64), TARGET.lanes))


def positions(args_address: Int, box_address: Int, pattern: int, *codes: int) -> None:
    """`codes` are those of the `Element`s of the operand and of the result."""
    args, box = read(PositionArgs, args_address), read(Box, box_address)
    source, result = map(Element, codes)

    def elements(x: Int, row: Int, first: Int, lanes: Lanes) -> Any:
        column = counting(TARGET.lanes) + first
        if pattern == Pattern.WHOLE_RANGE:
            return column * args.step + args.start
        if pattern == Pattern.FLOAT_RANGE:
            return as_floats(column, F64) * _as_double(args.step) + _as_double(args.start)
        if pattern == Pattern.TRIANGLE:
            kept = (column - row) * args.step <= args.start
            return select(kept, source.load_exact(x, first * source.size, lanes), 0)
        index = load_int(x, 0, source.size)
        return column.equals(index) | (column - args.columns).equals(index)

    for matrix in loop(0, args.matrices):
        for row in loop(box.top, box.bottom):
            x, y = (operand.at(box.bases, matrix, row) for operand in (args.x, args.y))
            for first in loop(0, args.columns, TARGET.lanes):
                lanes = Lanes(args.columns - first)
                result.store(elements(x, row, first, lanes), y, first, lanes)


class SizesArgs(NamedTuple):
    y: Operand
    words: Word  # their address
    count: Word


def sizes(args_address: Int, box_address: Int) -> None:
    args, box = read(SizesArgs, args_address), read(Box, box_address)
    move_bytes(args.count * 8, args.words, args.y.start(box.bases, 0))
