"""Totals along lines of integers."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from nbpasses.ir import DType
from nbpasses.kernels.emit.access import load_int, store
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.values import Emitted, Int, builder, integer, select
from nbpasses.kernels.kinds.totals import TOTALS
from nbpasses.ops.reduction import extremes
from nbpasses.plan.steps import CONVERTIBLE


class TotalsArgs(NamedTuple):
    x: Operand  # Rows are lines, and channels their elements.
    y: Operand
    length: Word
    exclusive: Word
    last: Word  # Of equal elements, a search takes the last.


def _load(address: Int, dtype: DType) -> Int:
    number = load_int(address, 0, dtype.itemsize)
    if dtype.kind == "i":
        return number
    number = number.apply("and_", 256**dtype.itemsize - 1)
    return number.at_most(1) if dtype.kind == "b" else number


def _store(number: Int, address: Int, dtype: DType) -> None:
    number = number.at_most(1) if dtype.kind == "b" else number
    store(Emitted(builder().trunc(number.raw, ir.IntType(8 * dtype.itemsize))), address)


def totals(args_address: Int, box_address: Int, number: int, code: int) -> None:
    args, box = read(TotalsArgs, args_address), read(Box, box_address)
    op, dtype = TOTALS[number], np.dtype(CONVERTIBLE[code])
    lowest, highest = map(int, extremes(dtype))
    combine, neutral = {
        "sum": (Int.__add__, 0),
        "prod": (Int.__mul__, 1),
        "max": (Int.at_least, lowest),
        "min": (Int.at_most, highest),
    }[op.removeprefix("cum").removeprefix("arg")]
    for line in loop(box.top, box.bottom):
        x, y = args.x.at(box.bases, 0, line), args.y.at(box.bases, 0, line)
        total, place = Variable(integer(neutral)), Variable(integer(0))
        for index in loop(0, args.length):
            before, element = total.value, _load(x + index * args.x.channel, dtype)
            total.value = after = combine(before, element)
            if op.startswith("cum"):
                _store(select(args.exclusive > 0, before, after), y + index * args.y.channel, dtype)
            elif op.startswith("arg"):
                wins = ~after.equals(before) | (element.equals(before) & (args.last > 0))
                place.value = select(wins, index, place.value)
        if op.startswith("arg"):
            store(place.value, y)
        elif not op.startswith("cum"):
            _store(total.value, y, dtype)
