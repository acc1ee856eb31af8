"""The convolution's kernel, on narrow weights that are widened in registers.

Integer codes are stored unsigned, and the rows that they multiply are signed. With a row's scale s,
centre c and codes q, and a weight's scale t, zero point z and codes w, a segment adds

    t s (sum(q w) - z sum(q))  +  c t sum(w - z)

where the row's trailer holds s, -sum(q) and c. Padding reads a pixel of zero bytes, which adds 0.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from llvmlite import ir

from nbpasses.kernels.common.epilogue import Tile, cells, new_tile
from nbpasses.kernels.common.product import Prefetcher, even_tiles
from nbpasses.kernels.emit.access import (
    Lanes,
    load,
    load_int,
    load_raw,
    load_splat,
    pointer,
    prefetch,
)
from nbpasses.kernels.emit.control import Variable, cases, loop
from nbpasses.kernels.emit.dots import (
    bits_as_floats,
    byte_bias,
    dot_bfloats,
    dot_bytes,
    dot_shorts,
    load_word,
    load_words,
    words,
)
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.halves import from_half
from nbpasses.kernels.emit.records import Box, Word, read, word_count
from nbpasses.kernels.emit.target import CACHE_LINE, TARGET
from nbpasses.kernels.emit.values import (
    I32,
    Index,
    Int,
    Vector,
    builder,
    integer,
    shuffle,
    vector_of,
)
from nbpasses.kernels.kinds.conv.code import Conv, ConvArgs
from nbpasses.kernels.kinds.narrow.form import ARITHMETICS, HEADER_ROWS, STORAGES, Form
from nbpasses.tuning.kernels import PREFETCH_BYTES

_SCALE, _MINUS_SUM, _CENTRE = 0, 4, 8  # in a trailer
_Sums = Sequence[Sequence[Variable[Any]]]


class NarrowArgs(NamedTuple):
    """These follow a `ConvArgs`."""

    length: Word  # the channels of a block
    block_bytes: Word  # from one block of a pixel to the next
    trailer: Word  # its place in a block
    segment_bytes: Word
    panel_bytes: Word
    zero: Word  # that of all codes, if segments have none


def narrow_conv(args_address: Int, box_address: Int, vectors: int, *form: int) -> None:
    args, box = read(ConvArgs, args_address), read(Box, box_address)
    narrow = read(NarrowArgs, args_address + 8 * word_count(ConvArgs))
    kernel = _NarrowConv(args, box, vectors, narrow, Form(*form))
    kernel.run(integer(0), args.items, box.top, box.bottom, args.weight.start(box.bases, 0))


def load_halves(storage: str, address: Int, offset: Index) -> Vector:
    return widened_halves(storage, load_raw(ir.IntType(16), address, offset, None))


def widened_halves(storage: str, raw: Any) -> Vector:
    if storage == "float16":
        return from_half(raw)
    if storage == "int16":
        return as_floats(Int(raw))
    return bits_as_floats(Int(builder().zext(raw, vector_of(I32))).apply("shl", 16))


def load_bytes(address: Int, offset: Index, count: int = 1, repeats: int = 1) -> Int:
    """`count` unsigned bytes for each lane, widened to fill it; or fewer, several times over."""
    emit, total = builder(), count * TARGET.lanes
    kind = ir.VectorType(ir.IntType(8), total // repeats)
    raw = emit.load(pointer(kind, address, offset), align=1)
    raw = shuffle(raw, raw, [*range(kind.count)] * repeats) if repeats > 1 else raw
    wide = emit.zext(raw, ir.VectorType(ir.IntType(32 // count), total))
    return Int(emit.bitcast(wide, vector_of(I32)))


def _load_pair(address: Int, offset: int, form: Form) -> list[Int]:
    """Two vectors of codes of under a byte."""
    together = form.channels_in_lane
    ones = sum(1 << shift for shift in range(0, 32, 32 // together))
    low = load_bytes(address, offset, together)
    pair = [low.apply("lshr", shift).apply("and_", 15 * ones) for shift in (0, 4)]
    if form.bits == 4:
        return pair
    high = load_bytes(address, offset + together * TARGET.lanes, together, repeats=2)
    halves = vector_of(I32)([4 * (2 * lane // TARGET.lanes) for lane in range(TARGET.lanes)])
    high = high.apply("lshr", Int(halves))
    tops = (high.apply("shl", shift).apply("and_", 48 * ones) for shift in (4, 2))
    return [code.apply("or_", top) for code, top in zip(pair, tops, strict=True)]


def _prefetch_beyond(address: Int, nbytes: int) -> None:
    for offset in range(0, nbytes, CACHE_LINE):
        prefetch(address + (PREFETCH_BYTES + offset))


class Codes:
    """Reads the segments of a panel that is `vectors` wide."""

    def __init__(self, narrow: NarrowArgs, form: Form, vectors: int) -> None:
        self.narrow, self.form, self.vectors = narrow, form, vectors
        self.storage, self.arithmetic = STORAGES[form.storage], ARITHMETICS[form.arithmetic]
        self.sums_integers = self.arithmetic.startswith("int")
        self.row_bytes = form.code_bytes(vectors) * TARGET.lanes
        self.zeros_at, self.sums_at, self.codes_at = form.segment_starts(vectors * TARGET.lanes)

    def zeros(self, segment: Int) -> list[Int]:
        if self.form.has_zeros:
            places = range(self.zeros_at, self.sums_at, TARGET.lanes)
            zeros = [load_bytes(segment, place) for place in places]
        else:
            zeros = [words(0) + Int(builder().trunc(self.narrow.zero.raw, I32))] * self.vectors
        return [zero - byte_bias() for zero in zeros] if self.arithmetic == "int8" else zeros

    def filters(self, address: Int, zeros: list[Int]) -> Sequence[Int | Vector]:
        """One row of codes, as the arithmetic takes them."""
        columns, together = range(self.vectors), self.form.channels_in_lane
        if self.arithmetic == self.storage:
            return [load_words(address, column * TARGET.vector_bytes) for column in columns]
        size = together * TARGET.lanes
        if self.form.bits == 16:
            return [load_halves(self.storage, address, 2 * column * size) for column in columns]
        if self.form.bits == 8:
            codes = [load_bytes(address, column * size, together) for column in columns]
        else:
            offsets = range(0, self.row_bytes, self.form.code_bytes(2) * TARGET.lanes)
            pairs = [_load_pair(address, offset, self.form) for offset in offsets]
            codes = [pairs[column // 2][column % 2] for column in columns]
        if self.sums_integers:
            return codes
        return [as_floats(code - zero) for code, zero in zip(codes, zeros, strict=True)]

    def scales(self, segment: Int, column: int) -> Vector:
        """For a form whose segments have them."""
        at = segment, column * self.form.scale_bytes * TARGET.lanes
        return load_halves("float16", *at) if self.form.scale_bytes == 2 else load(*at)

    def widened(self, segment: Int, offset: Int) -> list[Vector]:
        """For float32 arithmetic: one row of codes, times the segment's scales."""
        row = cast("list[Vector]", self.filters(segment + offset, self.zeros(segment)))
        if not self.form.scale_bytes:
            return row
        return [numbers * self.scales(segment, column) for column, numbers in enumerate(row)]


class _Segment(NamedTuple):
    #: The address of this block of each pixel of the tile.
    pixels: list[Int]
    weights: Int
    channels: Int


class _NarrowConv(Conv, Codes):
    def __init__(
        self, args: ConvArgs, box: Box, vectors: int, narrow: NarrowArgs, form: Form
    ) -> None:
        Conv.__init__(self, args, box, vectors, True)
        Codes.__init__(self, narrow, form, vectors)

    def _run_panel(self, panel: Int, count: Int, weight: Int) -> None:
        args, width = self.args, self.vectors * TARGET.lanes
        channel = args.first_filter + panel * width
        left = args.filters - channel
        lanes, start = (
            Lanes(left - (width - TARGET.lanes)),
            weight + panel * self.narrow.panel_bytes,
        )
        tiles = count.divided_up(self.height)
        ahead = Prefetcher(start + self.narrow.panel_bytes, self.row_bytes, tiles)
        for first, height in even_tiles(count, self.height):
            tile = new_tile(self.height, self.vectors)
            for rows in cases(height, range(1, self.height + 1)):
                for segment in self._segments(first * 8, rows, start + HEADER_ROWS * 4 * width):
                    self._add_segment(tile[:rows], segment, ahead)
            for _, column, cell in cells(tile):
                offset = column * TARGET.vector_bytes
                cell.value = cell.value.fma(load(start, 4 * width + offset), load(start, offset))
            self._finish(tile, first * 8, height, channel, left, lanes)

    def _segments(self, entry: Int, rows: int, start: Int) -> Iterator[_Segment]:
        def pixels(line: Int, offset: Index = 0) -> list[Int]:
            return [load_int(line, 8 * row) + offset for row in range(rows)]

        depth, narrow = self.args.depth, self.narrow
        if not self.form.is_segmented:
            yield _Segment(pixels(self.table + entry), start, depth)
            return
        weights = Variable(start)
        for line in loop(self.table + entry, self.results, self.pitch):
            offset = Variable(integer(0))
            for done in loop(0, depth, narrow.length):
                channels = (depth - done).at_most(narrow.length)
                yield _Segment(pixels(line, offset.value), weights.value, channels)
                offset.value += narrow.block_bytes
                weights.value += narrow.segment_bytes

    def _add_segment(self, tile: Tile, segment: _Segment, ahead: Prefetcher) -> None:
        zeros = self.zeros(segment.weights)
        sums: _Sums = tile
        if self.sums_integers:
            ends = [pixel + self.narrow.trailer for pixel in segment.pixels]
            sums = [[Variable(load_word(end, _MINUS_SUM) * z) for z in zeros] for end in ends]
        elif self.form.scale_bytes:
            sums = new_tile(len(tile), self.vectors)
        # So few rows leave the loop waiting for memory, and its own stream is prefetched.
        if is_lone := len(tile) <= self.height // 3:
            _prefetch_beyond(segment.weights, self.codes_at)
        codes, together = Variable(segment.weights + self.codes_at), self.form.channels_in_lane
        for offset in loop(0, segment.channels * (4 // together), 4):
            filters = self.filters(codes.value, zeros)
            if is_lone:
                _prefetch_beyond(codes.value, self.row_bytes)
            else:
                ahead.advance()
            for pixel, line in zip(segment.pixels, sums, strict=True):
                for cell, other in zip(line, filters, strict=True):
                    cell.value = self._multiply(cell.value, other, pixel, offset)
            codes.value += self.row_bytes
        if sums is not tile:
            self._add_scaled(tile, sums, segment)

    def _multiply(self, total: Any, filters: Any, pixel: Int, offset: Int) -> Int | Vector:
        if self.arithmetic == "float32":
            return load_splat(pixel, offset).fma(filters, total)
        dots: dict[str, Any] = {"bfloat16": dot_bfloats, "int16": dot_shorts, "int8": dot_bytes}
        result: Int | Vector = dots[self.arithmetic](total, filters, load_word(pixel, offset))
        return result

    def _add_scaled(self, tile: Tile, sums: _Sums, segment: _Segment) -> None:
        form, weights = self.form, segment.weights
        for row, column, cell in cells(tile):
            total, factors = sums[row][column].value, []
            trailer = segment.pixels[row] + self.narrow.trailer
            if self.sums_integers:
                total, factors = as_floats(total), [load_splat(trailer, _SCALE)]
            if form.scale_bytes:
                factors.append(self.scales(weights, column))
            if len(factors) > 1:
                total *= factors.pop()
            cell.value = (
                total.fma(factors[0], cell.value) if form.is_segmented else total * factors[0]
            )
            if form.has_sums:
                filter_sums = load(weights, self.sums_at + column * TARGET.vector_bytes)
                cell.value = filter_sums.fma(load_splat(trailer, _CENTRE), cell.value)
