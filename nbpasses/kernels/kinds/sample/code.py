"""Bilinear samples at places that are only known when the kernel runs."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nbpasses.kernels.emit.access import Lanes, load, load_int, load_spaced, load_splat, store
from nbpasses.kernels.emit.control import loop, stack
from nbpasses.kernels.emit.elements import as_integers
from nbpasses.kernels.emit.records import Box, Operand, Word, read, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, select, vector

# A byte offset, and its weight in every lane.
_Tap = tuple[Int, Vector]


class Padding(IntEnum):
    ZEROS = 0
    BORDER = 1


class Mode(IntEnum):
    LINEAR = 0
    NEAREST_EVEN = 1
    NEAREST_AWAY = 2


_LLVM_ROUNDINGS = {Mode.LINEAR: "floor", Mode.NEAREST_EVEN: "rint", Mode.NEAREST_AWAY: "round"}


class SampleArgs(NamedTuple):
    x: Operand
    y: Operand
    places: Operand  # the grid, or the boxes
    height: Word
    width: Word
    channels: Word
    items: Word
    aligned: Word
    images: Operand = Operand()  # The rest are for boxes.
    bins: Word = 0  # along the height
    samples: Word = 0
    scale: Word = 0


def _neighbours(
    position: Vector, size: Int, mode: Mode = Mode.LINEAR
) -> list[tuple[Vector, Vector]]:
    """The index and weight of each. What lies outside is at index 0, and weighs nothing."""
    low, nearest = position.call(_LLVM_ROUNDINGS[mode]), mode != Mode.LINEAR
    share = position - low
    taps = []
    for index, weight in [(low, vector(1))] if nearest else [(low, 1 - share), (low + 1, share)]:
        inside = (index >= 0) & (index < size.to_vector())
        taps.append((select(inside, index, 0), weight * select(inside, vector(1), 0)))
    return taps


def _corners(rows: list[_Tap], columns: list[_Tap]) -> list[_Tap]:
    return [(row + column, down * across) for row, down in rows for column, across in columns]


def _blend(x: Int, y: Int, corners: list[_Tap], channels: Int, adds: bool) -> None:
    for channel in loop(0, channels, TARGET.lanes):
        lanes = Lanes(channels - channel)
        total = load(y, channel * 4, lanes) if adds else vector(0)
        for offset, weight in corners:
            total = load(x + offset, channel * 4, lanes).fma(weight, total)
        store(total, y, channel * 4, lanes)


def grid_sample(args_address: Int, box_address: Int, mode: int, padding: int) -> None:
    """The corners are worked out for a vector of pixels at a time, and wait on the stack."""
    args, box = read(SampleArgs, args_address), read(Box, box_address)

    def taps(unit: Vector, size: Int, stride: Int) -> list[_Tap]:
        count = size.to_vector()
        ends = (unit + 1) * 0.5 * (count - 1), ((unit + 1) * count - 1) * 0.5
        position = select(args.aligned > 0, *ends)
        if padding == Padding.BORDER:
            position = position.at_least(0).at_most(count - 1)
        return [
            (Int(as_integers(index, np.dtype(np.int64))) * stride, weight)
            for index, weight in _neighbours(position, size, Mode(mode))
        ]

    corner_count = 4 if mode == Mode.LINEAR else 1
    slots = [(stack(8 * TARGET.lanes), stack(4 * TARGET.lanes)) for _ in range(corner_count)]
    for item in loop(0, args.items):
        x = args.x.start(box.bases, item)
        for row in loop(box.top, box.bottom):
            y, grid = args.y.at(box.bases, item, row), args.places.at(box.bases, item, row)
            for first in loop(box.left, box.right, TARGET.lanes):
                count = (box.right - first).at_most(TARGET.lanes)
                pair, step = grid + first * args.places.column, args.places.column
                columns = taps(load_spaced(pair, step, count), args.width, args.x.column)
                below = load_spaced(pair + args.places.channel, step, count)
                corners = _corners(taps(below, args.height, args.x.row), columns)
                for (offset, weight), (offsets, weights) in zip(corners, slots, strict=True):
                    store(offset, offsets)
                    store(weight, weights)
                for lane in loop(0, count):
                    sources = [
                        (load_int(at, lane * 8), load_splat(by, lane * 4)) for at, by in slots
                    ]
                    _blend(x, y + (first + lane) * args.y.column, sources, args.channels, False)


class _Side(NamedTuple):
    """One axis of a box: its bins' `length`, and the `samples` in each."""

    start: Vector
    length: Vector
    samples: Vector
    size: Int
    stride: Int

    def sample_range(self, number: Int, adaptive: Word) -> tuple[Int, Int]:
        """Samples that adapt to a huge box are at least half a pixel apart, and few are inside."""
        before = (
            -1 - self.start - self.length * number.to_vector()
        ) / self.length * self.samples - 2
        first = select(before > 0, before.at_most(self.samples), 0).to_integer()
        first = select(adaptive, first, 0)
        stop = self.samples.to_integer()
        return first, select(adaptive, stop.at_most(first + self.size * 2 + 8), stop)

    def taps(self, number: Int, sample: Int) -> list[_Tap]:
        place = number.to_vector() + (sample.to_vector() + 0.5) / self.samples
        position, size = place.fma(self.length, self.start), self.size.to_vector()
        share = select((position >= -1) & (position <= size), 1 / self.samples, 0)
        taps = _neighbours(position.at_least(0).at_most(size - 1), self.size)
        return [(index.to_integer() * self.stride, weight * share) for index, weight in taps]


def _side(args: SampleArgs, corner: Int, bins: Int, size: Int, stride: Int) -> _Side:
    shift, scale = args.aligned.to_vector() * 0.5, word_vector(args.scale)
    start, end = (load_splat(corner, args.places.column * at) * scale - shift for at in (0, 2))
    length = select(args.aligned > 0, end - start, (end - start).at_least(1)) / bins.to_vector()
    count = select(length > 0, length.call("ceil").at_most(2**30), 0)
    return _Side(
        start, length, select(args.samples > 0, args.samples.to_vector(), count), size, stride
    )


def roi_align(args_address: Int, box_address: Int) -> None:
    """The rows are the boxes, and `y`'s items are the rows of bins. `items` is their length."""
    args, box = read(SampleArgs, args_address), read(Box, box_address)
    adaptive = args.samples.equals(0)
    for number in loop(box.top, box.bottom):
        x = args.x.start(box.bases, load_int(args.images.at(box.bases, 0, number)))
        corner = args.places.at(box.bases, 0, number)
        across = _side(args, corner, args.items, args.width, args.x.column)
        down = _side(args, corner + args.places.column, args.bins, args.height, args.x.row)
        for row in loop(0, args.bins):
            for column in loop(0, args.items):
                y = args.y.at(box.bases, row, number, column)
                _blend(x, y, [], args.channels, False)
                for row_sample in loop(*down.sample_range(row, adaptive)):
                    rows = down.taps(row, row_sample)
                    for sample in loop(*across.sample_range(column, adaptive)):
                        corners = _corners(rows, across.taps(column, sample))
                        _blend(x, y, corners, args.channels, True)
