"""Convolution and matrix product, with no im2col buffer.

For a block of pixels, a table on the stack holds the address that each tap reads, or that of a row
of zeros. A tile is then any few pixels of the block by a panel of filters, so padding, strides,
rings and narrow images all take the same path.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from nbpasses.ir.sizes import typical
from nbpasses.kernels.common.epilogue import (
    Epilogue,
    EpilogueOpArgs,
    Tile,
    apply_epilogue,
    cells,
    new_tile,
)
from nbpasses.kernels.common.product import Prefetcher, even_tiles, multiply_into
from nbpasses.kernels.emit.access import (
    Lanes,
    any_lane,
    counting,
    load,
    load_int,
    load_pair,
    load_splat,
    store,
)
from nbpasses.kernels.emit.control import Variable, cases, either, loop, repeat, stack, when
from nbpasses.kernels.emit.elements import FLOAT
from nbpasses.kernels.emit.functions import across_lanes, pair_sums
from nbpasses.kernels.emit.records import Box, Operand, Slide, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Index, Int, Vector, integer, select, vector
from nbpasses.tuning.kernels import BLOCK_BYTES, BLOCK_PIXELS, FEW_PARTS

TABLE_WORDS = 4096
# Addresses are written this many at a time, so each line of the table has that much slack.
BURST = 8
DOT, PAIRED, WIDENED = 0, -1, -2


class ConvArgs(NamedTuple):
    """Channels of the box count panels. A packed panel is a row of biases, then one row for each
    tap and input channel. An unpacked `weight` has its rows `column` bytes apart.
    """

    x: Operand
    y: Operand
    weight: Operand
    rows: Slide
    columns: Slide
    epilogue: Epilogue
    items: Word
    depth: Word  # the input channels of one group
    filters: Word  # of one group
    first_filter: Word  # in its group, of this call's first panel
    panels: Word  # of one group, in this call
    block: Word  # the most pixels in the table
    zeros: Word
    layers: Slide = Slide()  # A window over the items, for a volume.


def block_pixels(taps: int, epilogue: Epilogue, pixel_bytes: int, vectors: int) -> int:
    """The most pixels to list at a time: whole tiles, that fit in the table and in the cache."""
    room = TABLE_WORDS // (taps + 1 + epilogue.length) - BURST
    (least, most), height = BLOCK_PIXELS, TARGET.tile_rows[vectors]
    return (
        int(min(room, max(least, min(most, BLOCK_BYTES // typical(pixel_bytes)))))
        // height
        * height
    )


def conv(args_address: Int, box_address: Int, vectors: int, packed: int) -> None:
    """`vectors` is the width of a tile, or `DOT`, `PAIRED` or `WIDENED`."""
    args, box = read(ConvArgs, args_address), read(Box, box_address)
    kind = {DOT: Dot, PAIRED: Paired, WIDENED: Widened}.get(vectors, Conv)
    kernel = kind(args, box, max(1, vectors), bool(packed))
    if packed:
        kernel.run(integer(0), args.items, box.top, box.bottom, args.weight.start(box.bases, 0))
        return
    together = select(args.weight.row.equals(0), box.bottom - box.top, 1)
    for item in loop(0, args.items):
        for top in loop(box.top, box.bottom, together):
            kernel.run(item, integer(1), top, top + together, args.weight.at(box.bases, item, top))


class _Pixel(NamedTuple):
    item: Int
    row: Int
    column: Int


def _met(slide: Slide, position: Int, tap: Int) -> Int:
    met: Int = position * slide.stride - slide.before + tap * slide.dilation
    return met


class Conv:
    #: The bytes of the input that one row of the weight multiplies, and what loads them.
    unit, splat = 4, staticmethod(load_splat)
    stored = FLOAT

    def __init__(self, args: ConvArgs, box: Box, vectors: int, packed: bool) -> None:
        self.args, self.box, self.vectors, self.packed = args, box, vectors, packed
        self.height = TARGET.tile_rows[vectors]
        self.taps = args.layers.taps * args.rows.taps * args.columns.taps
        self.table, self.pitch = stack(8 * TABLE_WORDS), (args.block + BURST) * 8
        # After a line for each tap come one for the result and one for each op of the epilogue.
        self.results = self.table + self.taps * self.pitch

    def run(self, first_item: Int, items: Int, top: Int, bottom: Int, weight: Int) -> None:
        box = self.box
        total = items * (bottom - top) * (box.right - box.left)
        block = total.divided_up(total.divided_up(self.args.block))
        block = block.divided_up(self.height) * self.height
        item, row, column = Variable(first_item), Variable(top), Variable(box.left)
        width = box.right - box.left
        # Runs along the rows of a narrow box would be short, so its pixels are listed downwards.
        goes_down = (width <= FEW_PARTS) & (bottom - top >= width)
        for done in loop(0, total, block):
            count, filled = (total - done).at_most(block), Variable(integer(0))
            with repeat(lambda: filled.value < count):  # noqa: B023
                for tall in either(goes_down):
                    axes = (row, top, bottom), (column, box.left, box.right)
                    (along, start, stop), (across, first, last) = axes[:: 1 if tall else -1]
                    run = (stop - along.value).at_most(count - filled.value)
                    pixel = _Pixel(item.value, row.value, column.value)
                    self._list_addresses(pixel, tall, run, filled.value * 8)
                    along.value += run
                    filled.value += run
                    with when(along.value.equals(stop)):
                        along.value, across.value = start, across.value + 1
                    with when(across.value.equals(last)):
                        across.value, item.value = first, item.value + 1
            for panel in loop(box.front, box.back):
                self._run_panel(panel, count, weight)

    def _list_addresses(self, pixel: _Pixel, tall: bool, run: Int, entry: Int) -> None:
        """For `run` pixels along a row or, if `tall`, down a column."""
        args, line = self.args, Variable(self.table + entry)
        slides = (args.layers, args.rows, args.columns)
        along, across = slides[1:] if tall else slides[:0:-1]
        for tap_layer in loop(0, args.layers.taps):
            item = _met(args.layers, pixel.item, tap_layer)
            for tap_row in loop(0, args.rows.taps):
                row = _met(args.rows, pixel.row, tap_row)
                start = args.x.at(self.box.bases, item, row.at_least(0))
                for tap_column in loop(0, args.columns.taps):
                    column = _met(args.columns, pixel.column, tap_column)
                    first, other = (row, column) if tall else (column, row)
                    real = item.within(args.layers.size) & other.within(across.size)
                    size = select(real, along.size, 0)
                    for done in loop(0, run, BURST):
                        steps = (counting(BURST) * along.stride) + done * along.stride
                        if tall:
                            met = _Pixel(item, first + done * along.stride, column)
                            addresses = self._down(args.x, met, along.stride)
                        else:
                            offset = (first + done * along.stride) * args.x.column
                            addresses = counting(BURST) * (along.stride * args.x.column) + (
                                start + offset
                            )
                        inside = (steps + first).within(size)
                        store(select(inside, addresses, args.zeros), line.value, done * 8)
                    line.value += self.pitch

        def list_pixels(operand: Operand, target: Int) -> None:
            start = operand.at(self.box.bases, *pixel)
            for done in loop(0, run, BURST):
                if tall:
                    addresses = self._down(operand, pixel._replace(row=pixel.row + done), 1)
                else:
                    addresses = counting(BURST) * operand.column + (start + done * operand.column)
                store(addresses, target, done * 8)

        list_pixels(args.y, line.value)
        for index, epilogue_op in args.epilogue.epilogue_ops():
            with when(epilogue_op.has_operand > 0):
                list_pixels(epilogue_op.operand, line.value + (index + 1) * self.pitch)

    def _down(self, operand: Operand, pixel: _Pixel, stride: Index) -> Int:
        """The addresses of a burst of rows. Those of one band go round a ring at most once."""
        real = pixel.row.at_least(0)
        first = operand.slot(real) + (pixel.row - real) * operand.row_step
        slots = counting(BURST) * (operand.row_step * stride) + first
        start = operand.start(self.box.bases, pixel.item) + pixel.column * operand.column
        wrapped: Int = select(slots < operand.ring, slots, slots - operand.ring)
        return wrapped * integer(operand.row) + integer(start)

    def _run_panel(self, panel: Int, count: Int, weight: Int) -> None:
        args, width = self.args, self.vectors * TARGET.lanes
        group = panel // args.panels
        first_filter = args.first_filter + (panel - group * args.panels) * width
        channel, left = group * args.filters + first_filter, args.filters - first_filter
        lanes = Lanes(left - (width - TARGET.lanes))
        panel_bytes = (self.taps * args.depth + 1) * (4 * width)
        start = weight + (panel * panel_bytes if self.packed else channel * 4)
        ahead = Prefetcher(start + panel_bytes, 4 * width, count.divided_up(self.height))
        for first, height in even_tiles(count, self.height):
            tile = new_tile(self.height, self.vectors)
            for rows in cases(height, range(1, self.height + 1)):
                self._accumulate(tile[:rows], first * 8, start, group, lanes, ahead)
            if self.packed:
                self._add_biases(tile, start)
            self._finish(tile, first * 8, height, channel, left, lanes)

    def _add_biases(self, tile: Tile, panel: Int) -> None:
        """Last, as a sum that started from a small bias would round it away."""
        for _, column, cell in cells(tile):
            cell.value += load(panel, column * TARGET.vector_bytes)

    def _accumulate(
        self,
        tile: Tile,
        entry: Int,
        panel: Int,
        group: Int,
        lanes: Lanes,
        ahead: Prefetcher,
        fma: Callable[[Vector, Vector, Vector], Vector] = Vector.fma,
    ) -> None:
        args, row_bytes = self.args, self.vectors * TARGET.vector_bytes
        weight = Variable(panel + row_bytes if self.packed else panel)
        offsets = (group * args.depth * self.unit, (group + 1) * args.depth * self.unit, self.unit)
        for line in loop(self.table + entry, self.results, self.pitch):
            rows = [load_int(line, 8 * row) for row in range(len(tile))]
            if not self.packed:
                channels = (group * args.depth, (group + 1) * args.depth, 1)
                stride = args.weight.column
                multiply_into(tile, rows, channels, weight, stride, lanes, spacing=args.x.channel)
                continue
            # Dilated taps often meet only padding. The result is the same without them.
            padding = Variable(rows[0].equals(args.zeros))
            with when(padding.value):
                padding.value = reduce(Flag.__and__, (row.equals(args.zeros) for row in rows))
            for skipped in either(padding.value):
                if skipped:
                    weight.value += args.depth * row_bytes
                else:
                    multiply_into(
                        tile, rows, offsets, weight, row_bytes, None, ahead, 1, self.splat, fma
                    )

    def _finish(
        self, tile: Tile, entry: Int, height: Int, channel: Int, left: Int, lanes: Lanes
    ) -> None:
        """Rows past `height` stand for the last real one, which is stored after them."""

        def listed(line: Index, row: Index) -> Int:
            return load_int(self.results + entry + self.pitch * line, (height - 1).at_most(row) * 8)

        def locate(index: Int, epilogue_op: EpilogueOpArgs, row: Index) -> Int:
            return listed(index + 1, row)

        apply_epilogue(self.args.epilogue, tile, locate, channel, left)
        for row in reversed(range(len(tile))):
            target = listed(0, row) + channel * self.stored.size
            self.stored.store_run([cell.value for cell in tile[row]], target, lanes)


class Paired(Conv):
    """Few filters would leave half of the lanes empty, so each takes two channels at a time.

    The weight is packed, and `depth` counts pairs.
    """

    unit, splat = 8, staticmethod(load_pair)

    def _add_biases(self, tile: Tile, panel: Int) -> None:
        for (cell,) in tile:
            cell.value = pair_sums(cell.value, cell.value)
        super()._add_biases(tile, panel)


class Widened(Conv):
    """Several pixels count as one, and a weight of -0.0 marks a tap outside a pixel's window.

    Zero times an infinity or a NaN is NaN, so a tile with a NaN is made again without those taps.
    """

    def _accumulate(
        self,
        tile: Tile,
        entry: Int,
        panel: Int,
        group: Int,
        lanes: Lanes,
        ahead: Prefetcher,
        fma: Callable[[Vector, Vector, Vector], Vector] = Vector.fma,
    ) -> None:
        def inside_only(x: Vector, weight: Vector, total: Vector) -> Vector:
            return select(weight.is_negative_zero(), total, fma(x, weight, total))

        super()._accumulate(tile, entry, panel, group, lanes, ahead, fma)
        total = reduce(Vector.__add__, (cell.value for (cell,) in tile))
        with when(any_lane(total.is_nan()), likely=False):
            for (cell,) in tile:
                cell.value = vector(0)
            super()._accumulate(tile, entry, panel, group, lanes, ahead, inside_only)


class Dot(Conv):
    """One filter would use one lane, so the input's channels go in the lanes.

    The weight is contiguous. If it is packed, one vector of the bias comes first.
    """

    def _run_panel(self, panel: Int, count: Int, weight: Int) -> None:
        depth, one = self.args.depth, integer(1)
        bulk = depth // TARGET.lanes * TARGET.lanes
        for first in loop(0, count, self.height):
            tile, height = new_tile(self.height), (count - first).at_most(self.height)
            factors = Variable(weight + TARGET.vector_bytes if self.packed else weight)
            for line in loop(self.table + first * 8, self.results, self.pitch):
                rows = [load_int(line, (height - 1).at_most(row) * 8) for row in range(len(tile))]
                for start, stop, lanes in ((0, bulk, None), (bulk, depth, Lanes(depth - bulk))):
                    for channel in loop(start, stop, TARGET.lanes):
                        factor = load(factors.value, channel * 4, lanes)
                        for (cell,), row in zip(tile, rows, strict=True):
                            cell.value = load(row, channel * 4, lanes).fma(factor, cell.value)
                factors.value += depth * 4
            for (cell,) in tile:
                total = across_lanes(cell.value, Vector.__add__)
                cell.value = total + load(weight) if self.packed else total
            self._finish(tile, first * 8, height, integer(0), one, Lanes(one))
