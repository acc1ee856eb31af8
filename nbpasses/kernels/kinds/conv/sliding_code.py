"""Pools, and convolutions whose groups are narrower than a vector, such as depthwise ones."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.strips import Slab, Strips
from nbpasses.kernels.emit.access import Lanes, load, load_splat
from nbpasses.kernels.emit.control import Variable, either, loop
from nbpasses.kernels.emit.elements import FLOAT
from nbpasses.kernels.emit.functions import maximum
from nbpasses.kernels.emit.records import Box, Operand, Slide, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector, integer, select, vector

# `taps` of the variants that take any number: one by one, or a chunk that lie side by side.
ANY, MANY = 0, 99


class Mode(IntEnum):
    WEIGHTED = 0
    MAX = 1
    AVERAGE = 2


NEUTRAL: dict[int, float] = {Mode.WEIGHTED: 0, Mode.MAX: -math.inf, Mode.AVERAGE: 0}


class Form(NamedTuple):
    """With `taps` and `stride` fixed, each input is loaded once for all the pixels that use it."""

    mode: int
    taps: int
    stride: int
    length: int
    tall: int  # The image has one column, and `columns` is the window down it.
    deep: int  # The window slides over items too.
    depth: int  # the input channels of a group,
    filters: int  # and its filters
    given: int  # The weight is made at run time: `given` has it as [tap, channel], with no bias.
    # If a strip is a whole row: the input's columns and the padding before them. Taps that meet
    # padding are then left out of the code.
    width: int = 0
    before: int = 0


class Counts(NamedTuple):
    """The taps that an average divides by, for each position along one axis.

    Each end of the window loses those that lie outside the `size` positions that count. Entry n of
    `halves` is half of the taps, less those among the first n positions of the window's `span`.
    """

    halves: Word = 0
    span: Word = 0
    size: Word = 0
    stride: Word = 0
    before: Word = 0

    def at(self, position: Index) -> Vector:
        early = self.before - integer(position) * self.stride
        first, second = (
            load_splat(self.halves, outside.at_least(0).at_most(self.span) * 4)
            for outside in (early, self.span - self.size - early)
        )
        return first + second


class SlidingArgs(NamedTuple):
    x: Operand
    y: Operand
    layers: Slide
    rows: Slide
    columns: Slide
    epilogue: Epilogue
    items: Word
    channels: Word
    padding: Word  # the address of one vector of what lies outside the image
    weight: Word = 0  # for each vector of channels: biases, then [line of taps, depth, tap]
    row_counts: Counts = Counts()
    column_counts: Counts = Counts()
    given: Operand = Operand()


class Weights(NamedTuple):
    address: Int
    pitch: Index
    lanes: Lanes | None = None

    def after(self, taps: Index) -> "Weights":
        return self._replace(address=self.address + taps * self.pitch)

    def load(self, tap: Index) -> Vector:
        return load(self.address, tap * self.pitch, self.lanes)


class Arithmetic:
    """What the kernel does with its numbers. The one for bytes has the same methods."""

    #: The bytes of one element of the input.
    size = 4
    results = FLOAT

    def __init__(self, mode: int) -> None:
        self.mode = mode

    def load(self, address: Int, lanes: Lanes | None) -> Vector:
        return load(address, 0, lanes)

    def combined(self, total: Vector, value: Vector, factor: Vector) -> Vector:
        return maximum(total, value) if self.mode == Mode.MAX else value.fma(factor, total)

    def start(self, slab: Slab) -> None:
        for cell in slab.cells:
            cell.value = vector(NEUTRAL[self.mode])

    def add_line(self, line: "Line", weights: Weights) -> None:
        _add_line(line, weights)

    def add_bias(self, slab: Slab, bias: Vector) -> None:
        for cell in slab.cells:
            cell.value += bias


def sliding(args_address: Int, box_address: Int, *constants: int) -> None:
    args, box, form = read(SlidingArgs, args_address), read(Box, box_address), Form(*constants)
    slide_windows(args, box, form, Arithmetic(form.mode))


def slide_windows(args: SlidingArgs, box: Box, form: Form, arithmetic: Arithmetic) -> None:
    walk = form.length, bool(form.tall), FLOAT, arithmetic.results
    strips = Strips(box, args.y, args.epilogue, args.channels, *walk)
    columns, weighted = args.columns, form.mode == Mode.WEIGHTED
    line_count = args.rows.taps * (args.layers.taps if form.deep else 1)
    reach = columns.stride * (form.length - 1) + columns.dilation * (columns.taps - 1)
    for item, row in strips.rows(args.items):
        lines = _lines_met(args, box, form, item, row)
        for strip in strips.along_row():
            left = integer(0) if form.width else strip.places[0] * columns.stride - columns.before
            within = (left >= 0) & (left + reach < columns.size)
            slot = args.x.slot(left.at_least(0)) if form.tall else left.at_least(0)
            if form.tall:
                within &= slot + reach < args.x.ring
            for slab in strips.slabs(strip):
                if form.given:
                    start = args.given.start(box.bases, 0) + slab.channel * 4
                    weights = Weights(start, args.channels * 4, slab.lanes)
                else:
                    vectors = line_count * columns.taps * form.depth + 1
                    packed = Weights(args.weight + slab.channel * 4 * vectors, TARGET.vector_bytes)
                    weights = packed.after(1)
                arithmetic.start(slab)
                for inside in either(slab.lanes.full if form.width else within & slab.lanes.full):
                    for number, address in lines():
                        source = Line(args, form, arithmetic, slab, address, left, slot, inside)
                        arithmetic.add_line(
                            source, weights.after(number * columns.taps * form.depth)
                        )
                if weighted and not form.given:
                    arithmetic.add_bias(slab, packed.load(0))
                if form.mode == Mode.AVERAGE:
                    count = args.row_counts.at(0 if form.tall else row)
                    for cell, place in zip(slab.cells, strip.places, strict=True):
                        cell.value /= count * args.column_counts.at(place)


def _taps_inside(slide: Slide, position: Int) -> tuple[Int, Int, Int]:
    """The first tap that falls inside the input, the one after the last, and what tap 0 meets."""
    start = position * slide.stride - slide.before
    first = (start * -1).at_least(0).divided_up(slide.dilation)
    stop = (slide.size - start).at_least(0).divided_up(slide.dilation).at_most(slide.taps)
    return first, stop, start


def _lines_met(
    args: SlidingArgs, box: Box, form: Form, item: Int, row: Int
) -> Callable[[], Iterator[tuple[Int, Int]]]:
    """A loop over the lines of taps that fall inside the image, with the row that each meets."""
    rows, layers, start = args.rows, args.layers, args.x.start(box.bases, 0)
    if form.tall:
        return lambda: iter([(integer(0), start + item * args.x.item)])
    first_tap, stop_tap, top = _taps_inside(rows, row)
    first_line = args.x.slot(top + first_tap * rows.dilation) * args.x.row
    ring_bytes = (args.x.ring * args.x.row).at_least(0)  # Reversed rows never wrap.
    first_layer, stop_layer, front = _taps_inside(layers, item) if form.deep else (0, 1, item)

    def lines() -> Iterator[tuple[Int, Int]]:
        for layer in loop(first_layer, stop_layer) if form.deep else [integer(0)]:
            plane = start + (front + layer * layers.dilation) * args.x.item
            line = Variable(first_line)
            for tap in loop(first_tap, stop_tap):
                yield layer * rows.taps + tap, plane + line.value
                after = line.value + rows.dilation * args.x.row
                line.value = select(after < ring_bytes, after, after - ring_bytes)

    return lines


class Line(NamedTuple):
    """One line of the input. A strip's first window starts at `left`, or at `slot` in the line."""

    args: SlidingArgs
    form: Form
    arithmetic: Arithmetic
    slab: Slab
    address: Int
    left: Int
    slot: Int
    inside: bool

    def vectors(self, first: Index, step: Index, count: int) -> Iterator[Vector]:
        x, form, slab = self.args.x, self.form, self.slab
        stride, lanes = x.row if form.tall else x.column, None if self.inside else slab.lanes
        if form.depth < form.filters:
            filters = (self.args.channels - slab.channel).at_most(TARGET.lanes)
            lanes = Lanes(filters // form.filters * form.depth)
        place = self.left + first
        slot = place + self.slot - self.left.at_least(0) if form.tall else place
        channel = slab.channel // form.filters * form.depth
        address = self.address + channel * self.arithmetic.size + slot * stride
        for _ in range(count):
            if self.inside or form.width:
                yield self.arithmetic.load(address, lanes)
            else:
                real = place.within(self.args.columns.size)
                wrapped = address
                if form.tall:  # Only a pixel that stands in could go round the ring twice.
                    wrapped = select(slot < x.ring, address, address - x.ring * stride)
                    real &= slot < x.ring * 2
                yield self.arithmetic.load(select(real, wrapped, self.args.padding), lanes)
            address, place, slot = address + stride * step, place + step, slot + step


def _add_line(line: Line, weights: Weights) -> None:
    form, taps = line.form, line.args.columns.taps
    for channel in range(form.depth):

        def spread(value: Vector, channel: int = channel) -> Vector:
            """To each filter, this channel of its group."""
            return value.shuffled(lambda lane: lane // form.filters * form.depth + channel)

        channel_weights = weights.after(taps * channel)
        if form.taps not in (ANY, MANY):
            _add_neighbours(line, spread, channel_weights, 0, form.taps)
            continue
        chunk = TARGET.registers // 4
        bulk = taps // chunk * chunk if form.taps == MANY else integer(0)
        for tap in loop(0, bulk, chunk) if form.taps == MANY else ():
            _add_neighbours(line, spread, channel_weights.after(tap), tap, chunk)
        for tap in loop(bulk, taps):
            _add_tap(line, spread, channel_weights, tap)


def _add_neighbours(
    line: Line, spread: Callable[[Vector], Vector], weights: Weights, first: Index, taps: int
) -> None:
    cells, stride, mode = line.slab.cells, line.form.stride, line.form.mode
    factors = [_factor(mode, weights, tap) for tap in range(taps)]
    values = line.vectors(first, 1, line.form.width or stride * (len(cells) - 1) + taps)
    for position, value in enumerate(map(spread, values), line.form.before):
        for index, cell in enumerate(cells):
            if 0 <= (tap := position - index * stride) < taps:
                cell.value = line.arithmetic.combined(cell.value, value, factors[tap])


def _add_tap(line: Line, spread: Callable[[Vector], Vector], weights: Weights, tap: Int) -> None:
    columns, cells, mode = line.args.columns, line.slab.cells, line.form.mode
    values = line.vectors(tap * columns.dilation, columns.stride, len(cells))
    factor = _factor(mode, weights, tap)
    for cell, value in zip(cells, map(spread, values), strict=True):
        cell.value = line.arithmetic.combined(cell.value, value, factor)


def _factor(mode: int, weights: Weights, tap: Index) -> Vector:
    return weights.load(tap) if mode == Mode.WEIGHTED else vector(1)
