"""Convolution and matrix product of bytes, summed exactly in 32 bits.

A lane takes four channels at a time: unsigned bytes of `x` by signed ones of the weight `w`. With
zero points a and b, `sum((x - a)(w - b)) = sum(x w) - a sum(w - b) - b sum(x)`. Padding reads a.
Where the channels are no multiple of four, the bytes after a pixel are read too, and weigh 0.
"""

from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.common.epilogue import Epilogue, Tile, cells, new_tile
from nbpasses.kernels.common.product import Prefetcher, even_tiles
from nbpasses.kernels.emit.access import Lanes, load, load_int, load_splat, store
from nbpasses.kernels.emit.control import Variable, cases, either, loop, stack, when
from nbpasses.kernels.emit.dots import (
    bits_as_floats,
    byte_bias,
    dot_bytes,
    load_word,
    load_words,
    words,
)
from nbpasses.kernels.emit.elements import FLOAT, Element, as_floats
from nbpasses.kernels.emit.records import Box, Operand, Word, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    I32,
    Int,
    Vector,
    builder,
    integer,
    intrinsic,
    vector,
    vector_of,
)
from nbpasses.kernels.kinds.conv.code import Conv, ConvArgs
from nbpasses.kernels.kinds.integer import HEADER_ROWS, MAX_CHANNELS
from nbpasses.kernels.kinds.quantize.code import UINT8
from nbpasses.plan.steps import CONVERTIBLE
from nbpasses.tuning.kernels import BLOCK_PIXELS

BYTE = ir.IntType(8)
_INT32 = CONVERTIBLE.index("int32")
_Sums = list[list[Variable[Int]]]


class IntegerArgs(NamedTuple):
    """These follow the float32 kernel's. As floats, sums are times `factor` and plus `shift`."""

    zero: Operand
    factor: Operand
    shift: Operand
    padding: Word  # the bytes of a pixel, if any is padding
    lopsided: Word  # whether some b is not 0


def zero_and_padding(args: IntegerArgs, box: Box, room: int) -> tuple[Int, Int]:
    """The input's zero point in every lane, and the address of a pixel of up to `room` of them."""
    zero = Int(builder().fptosi(UINT8.splat(args.zero.start(box.bases, 0)).raw, vector_of(I32)))
    padding = stack(room + TARGET.vector_bytes)
    for offset in loop(0, args.padding.at_most(room), TARGET.vector_bytes):
        store(zero * 0x01010101, padding, offset)
    return zero, padding


def for_filters(operand: Operand, box: Box, channel: Int, lanes: Lanes) -> Vector:
    """A vector of factors or shifts, of which there is one in all or one for each filter."""
    source, numbers = operand.start(box.bases, 0), Variable(vector(0))
    for same in either(operand.channel.equals(0)):
        numbers.value = load_splat(source) if same else load(source, channel * 4, lanes)
    return numbers.value


def as_result(total: Int, factor: Vector, shift: Vector, results: int) -> Vector:
    """An int32 result has no epilogue, so its bits can pass as floats."""
    return bits_as_floats(total) if results == _INT32 else as_floats(total).fma(factor, shift)


def stored_as(epilogue: Epilogue, results: int) -> Element:
    return FLOAT if results == _INT32 else epilogue.results(results)


def integer_conv(args_address: Int, box_address: Int, vectors: int, results: int) -> None:
    args, box = read(ConvArgs, args_address), read(Box, box_address)
    integer_args = read(IntegerArgs, args_address + 8 * word_count(ConvArgs))
    zero, padding = zero_and_padding(integer_args, box, MAX_CHANNELS)
    kernel = _IntegerConv(
        args._replace(zeros=padding), box, vectors, results, integer_args, zero - byte_bias()
    )
    kernel.run(integer(0), args.items, box.top, box.bottom, args.weight.start(box.bases, 0))


class _IntegerConv(Conv):
    def __init__(
        self,
        args: ConvArgs,
        box: Box,
        vectors: int,
        results: int,
        integer_args: IntegerArgs,
        zero: Int,
    ) -> None:
        super().__init__(args, box, vectors, True)
        self.integer_args, self.zero = integer_args, zero
        self.result_code, self.stored = results, stored_as(args.epilogue, results)
        self.row_bytes = vectors * TARGET.vector_bytes
        self.pixel_sums = stack(4 * (max(BLOCK_PIXELS) + self.height))

    def _run_panel(self, panel: Int, count: Int, weight: Int) -> None:
        args, integer_args, width = self.args, self.integer_args, self.vectors * TARGET.lanes
        group, number = panel // args.panels, panel % args.panels
        first_filter = args.first_filter + number * width
        channel, left = group * args.filters + first_filter, args.filters - first_filter
        lanes = Lanes(left - (width - TARGET.lanes))
        panel_bytes = (self.taps * args.depth.divided_up(4) + HEADER_ROWS) * self.row_bytes
        start = weight + panel * panel_bytes
        with when((integer_args.lopsided > 0) & (panel.equals(self.box.front) | number.equals(0))):
            self._sum_pixels(count, group)
        # What every tile starts and ends with waits on the stack, to leave the registers free.
        bases, factors, shifts = (stack(self.row_bytes) for _ in range(3))
        for offset in range(0, self.row_bytes, TARGET.vector_bytes):
            base = (
                load_words(start, offset) + load_words(start, self.row_bytes + offset) * self.zero
            )
            store(base, bases, offset)
            for operand, target in ((integer_args.factor, factors), (integer_args.shift, shifts)):
                first, present = channel + offset // 4, Lanes(left - offset // 4)
                store(for_filters(operand, self.box, first, present), target, offset)
        ahead = Prefetcher(start + panel_bytes, self.row_bytes, count.divided_up(self.height))
        for first, height in even_tiles(count, self.height):
            sums = self._begin(bases, start + 2 * self.row_bytes, first)
            for rows in cases(height, range(1, self.height + 1)):
                self._multiply(sums[:rows], first * 8, start, group, ahead)
            tile = self._as_tile(sums, factors, shifts)
            self._finish(tile, first * 8, height, channel, left, lanes)

    def _sum_pixels(self, count: Int, group: Int) -> None:
        size, depth, emit = TARGET.vector_bytes, self.args.depth, builder()
        whole = (depth - 1) // size * size
        places = Int(ir.VectorType(BYTE, size)(list(range(size))))
        present = places < Int(emit.trunc((depth - whole).raw, BYTE))
        last_ones = Int(emit.bitcast(emit.zext(present.raw, places.raw.type), vector_of(I32)))
        ones = words(0x01010101)
        for pixel in loop(0, count):
            total = Variable(words(0))
            for line in loop(self.table + pixel * 8, self.results, self.pitch):
                source, tap = load_int(line) + group * depth, Variable(words(0))
                for offset in loop(0, whole, size):
                    tap.value = dot_bytes(tap.value, load_words(source, offset), ones)
                total.value += dot_bytes(tap.value, load_words(source, whole), last_ones)
            summed = intrinsic(f"vector.reduce.add.v{TARGET.lanes}i32", I32, total.value.raw)
            store(Int(summed), self.pixel_sums, pixel * 4)

    def _begin(self, bases: Int, zeros: Int, first: Int) -> _Sums:
        offsets = range(0, self.row_bytes, TARGET.vector_bytes)
        sums = [[Variable(load_words(bases, at)) for at in offsets] for _ in range(self.height)]
        with when(self.integer_args.lopsided > 0):
            for row, line in enumerate(sums):
                pixel = load_word(self.pixel_sums, (first + row) * 4)
                for cell, offset in zip(line, offsets, strict=True):
                    cell.value += load_words(zeros, offset) * pixel
        return sums

    def _multiply(self, sums: _Sums, entry: Int, panel: Int, group: Int, ahead: Prefetcher) -> None:
        depth, weight = self.args.depth, Variable(panel + HEADER_ROWS * self.row_bytes)
        for taps in loop(self.table + entry, self.results, self.pitch):
            pixels = [load_int(taps, 8 * row) for row in range(len(sums))]
            for offset in loop(group * depth, (group + 1) * depth, 4):
                offsets = range(0, self.row_bytes, TARGET.vector_bytes)
                filters = [load_words(weight.value, at) for at in offsets]
                if self.vectors > 1:
                    ahead.advance()
                for pixel, line in zip(pixels, sums, strict=True):
                    four = load_word(pixel, offset)
                    for cell, other in zip(line, filters, strict=True):
                        cell.value = dot_bytes(cell.value, four, other)
                weight.value += self.row_bytes

    def _as_tile(self, sums: _Sums, factors: Int, shifts: Int) -> Tile:
        tile = new_tile(self.height, self.vectors)
        for row, column, cell in cells(tile):
            factor, shift = (load(each, column * TARGET.vector_bytes) for each in (factors, shifts))
            cell.value = as_result(sums[row][column].value, factor, shift, self.result_code)
        return tile
