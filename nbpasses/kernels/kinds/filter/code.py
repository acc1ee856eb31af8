"""Along one axis, each result is the weighted sum or the largest of the inputs that a table lists.

Pools and resizes of any rank and layout are one such step for each axis.
"""

import math
from typing import NamedTuple

from nbpasses.kernels.common.lines import ACCUMULATORS
from nbpasses.kernels.emit.access import Lanes, gather, load, load_int, load_splat, permuted, store
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.functions import maximum
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, integer, vector


class FilterArgs(NamedTuple):
    x: Operand
    y: Operand
    table: Operand
    items: Word
    channels: Word
    taps: Word
    length: Word = 0  # of a line of `x`, for `filter_lanes`
    starts: Word = 0


def _totals(count: int, weighted: int) -> list[Variable[Vector]]:
    return [Variable(vector(-0.0 if weighted else -math.inf)) for _ in range(count)]


def _add(total: Variable[Vector], value: Vector, weight: Vector, weighted: int) -> None:
    total.value = value.fma(weight, total.value) if weighted else maximum(total.value, value)


def filter_pixels(args_address: Int, box_address: Int, weighted: int) -> None:
    """Along an outer axis. For each tap the table has two words: a byte offset and a weight."""
    args, box = read(FilterArgs, args_address), read(Box, box_address)
    size, end = TARGET.vector_bytes, (box.back * TARGET.lanes).at_most(args.channels) * 4
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            starts = [operand.at(box.bases, item, row) for operand in args[:3]]
            for column in loop(box.left, box.right):
                x, y, table = (
                    start + column * operand.column
                    for start, operand in zip(starts, args[:3], strict=True)
                )
                first = box.front * size
                for width in (8, 4, 2, 1):
                    stop = first + (end - first) // (width * size) * (width * size)
                    for offset in loop(first, end if width == 1 else stop, width * size):
                        lanes = Lanes((end - offset) // 4) if width == 1 else None
                        totals = _totals(width, weighted)
                        for entry in loop(table, table + args.taps * 16, 16):
                            source, weight = x + offset + load_int(entry), load_splat(entry, 8)
                            for index, total in enumerate(totals):
                                _add(total, load(source, index * size, lanes), weight, weighted)
                        for index, total in enumerate(totals):
                            store(total.value, y + offset, index * size, lanes)
                    first = stop


def filter_lanes(args_address: Int, box_address: Int, weighted: int, span: int) -> None:
    """Along the innermost axis.

    For each tap of each vector of results, `starts` has a byte offset, and the table has a vector
    of int32 positions from there on and one of weights. They lie within `span` vectors, or anywhere
    if that is 0.
    """
    args, box = read(FilterArgs, args_address), read(Box, box_address)
    size, width = TARGET.vector_bytes, box.right - box.left
    count = (box.bottom - box.top) * width
    present = [Lanes(args.length - index * TARGET.lanes) for index in range(span)]

    def fetched(start: Int, positions: Int) -> Vector:
        if not span:
            return gather(start, positions)
        near = [load(start, index * size, lanes) for index, lanes in enumerate(present)]
        return permuted(near, positions)

    for item in loop(0, args.items):
        # Several lines share each look at the table.
        for first in loop(0, count, ACCUMULATORS):
            places = [(first + line).at_most(count - 1) for line in range(ACCUMULATORS)]
            pixels = [(box.top + place // width, box.left + place % width) for place in places]
            xs, ys = ([operand.at(box.bases, item, *at) for at in pixels] for operand in args[:2])
            for number in loop(box.front, box.back):
                totals = _totals(ACCUMULATORS, weighted)
                for tap in loop(number * args.taps, (number + 1) * args.taps):
                    entry = integer(args.table.offset) + tap * (2 * size)
                    offset, weight = load_int(args.starts, tap * 8), load(entry, size)
                    for total, x in zip(totals, xs, strict=True):
                        _add(total, fetched(x + offset, entry), weight, weighted)
                lanes = Lanes(args.channels - number * TARGET.lanes)
                for total, y in zip(totals, ys, strict=True):
                    store(total.value, y, number * size, lanes)
