"""Depthwise convolution and pools: a window that slides over each channel apart."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from nbpasses.runtime.kernels.access import load, load_splat
from nbpasses.runtime.kernels.chain import Chain
from nbpasses.runtime.kernels.control import Variable, either, loop
from nbpasses.runtime.kernels.functions import maximum
from nbpasses.runtime.kernels.records import Box, Operand, Slide, Word, read
from nbpasses.runtime.kernels.strips import Slab, Strips
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Index, Int, Vector, select, vector


class Mode(IntEnum):
    WEIGHTED = 0
    MAX = 1
    AVERAGE = 2


NEUTRAL: dict[int, float] = {Mode.WEIGHTED: 0, Mode.MAX: -math.inf, Mode.AVERAGE: 0}


class SlidingArgs(NamedTuple):
    x: Operand
    y: Operand
    rows: Slide
    columns: Slide
    chain: Chain
    items: Word
    channels: Word
    padding: Word  # the address of one vector of what lies outside the image
    weight: Word = 0  # for each vector of channels: biases, then each tap
    row_shares: Word = 0  # an average's factor for each row,
    column_shares: Word = 0  # and for each column


def sliding(
    args_address: Int, box_address: Int, mode: int, taps: int, stride: int, length: int
) -> None:
    """With `taps` and `stride` fixed, each input is loaded once for all the pixels that use it.

    `taps` is 0 for the variant that takes any window.
    """
    args, box = read(SlidingArgs, args_address), read(Box, box_address)
    strips, rows, columns = (
        Strips(box, args.y, args.chain, args.channels, length),
        args.rows,
        args.columns,
    )
    line_bytes = columns.taps * TARGET.vector_bytes
    reach = columns.stride * (length - 1) + columns.dilation * (columns.taps - 1)
    for item, row in strips.rows(args.items):
        lines = _lines_met(args, box, item, row)
        for strip in strips.along_row():
            left = strip.places[0] * columns.stride - columns.before
            for slab in strips.slabs(strip):
                weights = args.weight + slab.channel * 4 * (rows.taps * columns.taps + 1)
                for cell in slab.cells:
                    cell.value = load(weights) if mode == Mode.WEIGHTED else vector(NEUTRAL[mode])
                for inside in either((left >= 0) & (left + reach < columns.size) & slab.lanes.full):
                    for tap_row, address in lines():
                        source = _Line(args, slab, address, left, inside)
                        line_weights = weights + tap_row * line_bytes + TARGET.vector_bytes
                        if taps:
                            _add_fixed_line(source, line_weights, taps, stride)
                        else:
                            _add_any_line(source, line_weights, Mode(mode))
                if mode == Mode.AVERAGE:
                    share = load_splat(args.row_shares, row * 4)
                    for cell, column in zip(slab.cells, strip.places, strict=True):
                        cell.value *= share * load_splat(args.column_shares, column * 4)


def _lines_met(
    args: SlidingArgs, box: Box, item: Int, row: Int
) -> Callable[[], Iterator[tuple[Int, Int]]]:
    """A loop over the rows of taps that fall inside the image, with the row that each meets."""
    rows = args.rows
    top = row * rows.stride - rows.before
    first_tap = (top * -1).at_least(0).divided_up(rows.dilation)
    stop_tap = (rows.size - top).at_least(0).divided_up(rows.dilation).at_most(rows.taps)
    first_line = args.x.at(box.bases, item, top + first_tap * rows.dilation)
    ring_bytes = (args.x.ring * args.x.row).at_least(0)  # Reversed rows never wrap.
    ring_end = args.x.start(box.bases, item) + ring_bytes

    def lines() -> Iterator[tuple[Int, Int]]:
        line = Variable(first_line)
        for tap in loop(first_tap, stop_tap):
            yield tap, line.value
            after = line.value + rows.dilation * args.x.row
            line.value = select(after < ring_end, after, after - ring_bytes)

    return lines


class _Line(NamedTuple):
    """One row of the input, from the column where a strip's first window starts."""

    args: SlidingArgs
    slab: Slab
    address: Int
    left: Int
    inside: bool

    def vectors(self, first: Index, step: Index, count: int) -> Iterator[Vector]:
        stride, column = self.args.x.column, self.left + first
        address = self.address + self.slab.channel * 4 + column * stride
        for _ in range(count):
            if self.inside:
                yield load(address)
            else:
                real = column.within(self.args.columns.size)
                yield load(select(real, address, self.args.padding), 0, self.slab.lanes)
            address, column = address + stride * step, column + step


def _add_fixed_line(line: _Line, weights: Int, taps: int, stride: int) -> None:
    factors = [load(weights, tap * TARGET.vector_bytes) for tap in range(taps)]
    cells = line.slab.cells
    for position, value in enumerate(line.vectors(0, 1, stride * (len(cells) - 1) + taps)):
        for index, cell in enumerate(cells):
            if 0 <= (tap := position - index * stride) < taps:
                cell.value = value.fma(factors[tap], cell.value)


def _add_any_line(line: _Line, weights: Int, mode: Mode) -> None:
    columns, cells = line.args.columns, line.slab.cells
    for tap in loop(0, columns.taps):
        values = line.vectors(tap * columns.dilation, columns.stride, len(cells))
        for cell, value in zip(cells, values, strict=True):
            if mode is Mode.WEIGHTED:
                cell.value = value.fma(load(weights, tap * TARGET.vector_bytes), cell.value)
            else:
                cell.value = maximum(cell.value, value) if mode is Mode.MAX else cell.value + value
