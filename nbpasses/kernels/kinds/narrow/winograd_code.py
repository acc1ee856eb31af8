"""Winograd's method on narrow weights, which stay as they are packed.

For each block of patches, a part of a panel is widened and transformed into the scratch: one row of
points for a few channels. So the numbers are those of float32 weights, and none is kept.
"""

from collections.abc import Sequence
from functools import reduce

from nbpasses.kernels.common.product import Prefetcher
from nbpasses.kernels.emit.access import load, store
from nbpasses.kernels.emit.control import cases, loop, stack
from nbpasses.kernels.emit.records import Box, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector
from nbpasses.kernels.kinds.narrow.code import Codes, NarrowArgs
from nbpasses.kernels.kinds.narrow.form import HEADER_ROWS, Form
from nbpasses.kernels.kinds.winograd.code import Patches, WinogradArgs, weight_transform
from nbpasses.ops.blocks import GRANULE
from nbpasses.tuning.kernels import WINOGRAD_WIDENED_CHANNELS


def narrow_winograd(
    args_address: Int, box_address: Int, size: int, vectors: int, *form: int
) -> None:
    args, box = read(WinogradArgs, args_address), read(Box, box_address)
    narrow = read(NarrowArgs, args_address + 8 * word_count(WinogradArgs))
    _NarrowPatches(args, box, size, Codes(narrow, Form(*form), vectors)).run()


def _mixed(factors: Sequence[float], taps: Sequence[Vector]) -> Vector:
    """The middle tap comes last, so that the points at plus and minus share the rest."""
    (factor, first), *others = ((factors[i], taps[i]) for i in (0, 2, 1) if factors[i])
    return reduce(lambda total, term: term[1].fma(term[0], total), others, first * factor)


class _NarrowPatches(Patches):
    def __init__(self, args: WinogradArgs, box: Box, size: int, codes: Codes) -> None:
        super().__init__(args, box, size, codes.vectors)
        self.codes, self.panel_bytes = codes, codes.narrow.panel_bytes
        self.widened = self.products + args.block * (self.points * self.row_bytes)
        self.matrix_bytes = args.depth.at_most(WINOGRAD_WIDENED_CHANNELS) * self.row_bytes
        self.tap_bytes = args.depth.divided_up(codes.narrow.length) * codes.narrow.segment_bytes

    def multiply(self, count: Int, panel: Int) -> None:
        depth, most = self.args.depth, TARGET.tile_rows[self.vectors]
        # The next panel has one row of codes for each tap, where this one has one for each point.
        tiles = count.divided_up(most) * (self.points // 9) + 1
        ahead = Prefetcher(panel + self.panel_bytes, self.codes.row_bytes, tiles)
        for first in loop(0, depth, WINOGRAD_WIDENED_CHANNELS):
            stop = (first + WINOGRAD_WIDENED_CHANNELS).at_most(depth)
            for row in loop(0, self.side):
                for known in cases(row, range(self.side)):
                    self._transform(panel, known, first, stop)
                for column in loop(0, self.side):
                    point, matrix = (
                        row * self.side + column,
                        self.widened + column * self.matrix_bytes,
                    )
                    self.multiply_point(count, point, matrix, first, stop, ahead)

    def _segment(self, panel: Int, channel: Int) -> tuple[Int, Int]:
        """For the first tap: the segment that has the channel, and the offset of its codes."""
        narrow = self.codes.narrow
        segment = (
            panel + HEADER_ROWS * self.row_bytes + channel // narrow.length * narrow.segment_bytes
        )
        return segment, channel % narrow.length * self.codes.row_bytes + self.codes.codes_at

    def _weights(self, segment: Int, offset: Int, tap: Index) -> list[Vector]:
        """A vector for each of the panel's, but for the header's scales."""
        return self.codes.widened(segment + self.tap_bytes * tap, offset)

    def _transform(self, panel: Int, row: int, first: Int, stop: Int) -> None:
        matrix = weight_transform(self.size).tolist()
        offsets = range(0, self.row_bytes, TARGET.vector_bytes)
        scales = [load(panel, self.row_bytes + offset) for offset in offsets]
        for start in loop(first, stop, GRANULE):  # No block of scales ends inside these.
            segment, codes = self._segment(panel, start)
            for step in loop(0, (stop - start).at_most(GRANULE)):
                place = codes + step * self.codes.row_bytes
                target = self.widened + (start + step - first) * self.row_bytes
                weights = zip(
                    *(self._weights(segment, place, tap) for tap in range(9)), strict=True
                )
                for taps, scale, offset in zip(weights, scales, offsets, strict=True):
                    line = [_mixed(matrix[row], taps[tap::3]) * scale for tap in range(3)]
                    for column, factors in enumerate(matrix):
                        store(_mixed(factors, line), target + self.matrix_bytes * column, offset)

    def taps(self, panel: Int, offset: Int, channel: Int) -> list[Vector]:
        place, rows = self._segment(panel, channel), stack(9 * self.row_bytes)
        for tap in loop(0, 9):
            for vector, weights in enumerate(self._weights(*place, tap)):
                store(weights, rows + tap * self.row_bytes, vector * TARGET.vector_bytes)
        scale = load(panel + offset, self.row_bytes)
        return [load(rows + offset, tap * self.row_bytes) * scale for tap in range(9)]
