"""3x3 convolution by Winograd's minimal filtering.

A patch of m by m results takes (m + 2)^2 products for each pair of channels, in place of 9 m^2.
Patches start at the top of the window, wherever that is, so bands need no alignment.

The products mix all of a patch's pixels, so each result carries the rounding of the largest.
A patch where that could show, as beside a hole of zeros, a no-data value or a NaN, is made again by
plain sums.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.common.epilogue import (
    MAX_EPILOGUE_OPS,
    Epilogue,
    EpilogueOpArgs,
    Tile,
    apply_epilogue,
    cells,
    new_tile,
)
from nbpasses.kernels.common.product import Prefetcher, even_tiles, multiply_into
from nbpasses.kernels.emit.access import Lanes, any_lane, load, load_int, load_splat, store
from nbpasses.kernels.emit.control import Variable, cases, loop, stack, when
from nbpasses.kernels.emit.functions import across_lanes
from nbpasses.kernels.emit.records import Box, Operand, Slide, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Index, Int, Vector, select, vector
from nbpasses.tuning.numbers import WINOGRAD_LEAST_SHARE

# Polynomials are evaluated at 0, at plus and minus each of these, and at infinity. Points close to
# 1 in ratio lose fewer digits than the customary 1 and 2.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}


def weight_transform(size: int) -> Array:
    """The matrix G, for `G @ kernel @ G.T`."""
    points = [0.0, *(sign * point for point in POINTS[size] for sign in (1, -1))]
    rows = [
        np.array([1, point, point**2])
        / np.prod([point - other for other in points if other != point])
        for point in points
    ]
    return np.array([*rows, [0, 0, 1]])


def _with_roots(values: Sequence[Vector], points: Sequence[float]) -> Vector:
    """The dot product with the coefficients of the polynomial in x^2 whose roots are the points."""
    coefficients = np.atleast_1d(np.poly(np.square(points)))[::-1]
    total = values[len(points)]
    for value, coefficient in zip(values, coefficients[:-1], strict=False):
        total = value.fma(float(coefficient), total)
    return total


def _spread(inputs: Sequence[Vector]) -> list[Vector]:
    points = POINTS[len(inputs) - 2]
    spread = [_with_roots(inputs[::2], points)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = _with_roots(inputs[2::2], others), _with_roots(inputs[1::2], others)
        spread += [odd.fma(point, even), odd.fma(-point, even)]
    return [*spread, _with_roots(inputs[1::2], points)]


def _gather(products: Sequence[Vector]) -> list[Vector]:
    size = len(products) - 2
    pairs = [
        (plus + minus, plus - minus)
        for plus, minus in zip(products[1:-1:2], products[2::2], strict=True)
    ]
    results = []
    for power in range(size):
        total = products[0] if power == 0 else products[-1] if power == size - 1 else None
        for point, pair in zip(POINTS[size], pairs, strict=True):
            term, factor = pair[power % 2], point**power
            total = term * factor if total is None else term.fma(factor, total)
        assert total is not None
        results.append(total)
    return results


def _taps(transformed: Sequence[Vector], size: int) -> list[Vector]:
    """Undo `weight_transform`, from its rows for 0, the first pair of points, and infinity."""
    zero, plus, minus, infinity = transformed
    matrix = weight_transform(size)
    return [zero * float(1 / matrix[0, 0]), (plus - minus) * float(0.5 / matrix[1, 1]), infinity]


def _both_ways(
    transform: Callable[[Sequence[Vector]], list[Vector]],
    source: Callable[[int], Vector],
    side: int,
) -> Iterator[Vector]:
    """Transform the columns of a square, then its rows. Both are in row-major order."""
    columns = [
        transform([source(row * side + column) for row in range(side)]) for column in range(side)
    ]
    for row in zip(*columns, strict=True):
        yield from transform(row)


class WinogradArgs(NamedTuple):
    """Channels of the box count panels. A panel is a row of biases, then a matrix a point."""

    x: Operand
    y: Operand
    scratch: Operand  # an item for each thread; `channel` is the bytes of a row of input channels
    rows: Slide
    columns: Slide
    epilogue: Epilogue
    weight: Word
    items: Word
    depth: Word
    filters: Word
    first_filter: Word
    block: Word  # the most patches in the scratch
    zeros: Word


def winograd(args_address: Int, box_address: Int, size: int, vectors: int) -> None:
    Patches(read(WinogradArgs, args_address), read(Box, box_address), size, vectors).run()


class Patches:
    def __init__(self, args: WinogradArgs, box: Box, size: int, vectors: int) -> None:
        self.args, self.box, self.size, self.vectors = args, box, size, vectors
        self.side, self.points = size + 2, (size + 2) ** 2
        self.row_bytes = vectors * TARGET.vector_bytes
        self.panel_bytes = (args.depth * self.points + 1) * self.row_bytes
        self.spread = args.scratch.start(box.bases, box.thread)
        self.products = self.spread + args.block * self.points * args.scratch.channel
        self.down = (box.bottom - box.top).divided_up(size)
        self.across = (box.right - box.left).divided_up(size)

    def run(self) -> None:
        args, box = self.args, self.box
        total = args.items * self.down * self.across
        block = total.divided_up(total.divided_up(args.block))
        for first in loop(0, total, block):
            count = (total - first).at_most(block)
            for patch in loop(0, count):
                self._read_patch(
                    first + patch, self.spread + patch * self.points * args.scratch.channel
                )
            for panel in loop(box.front, box.back):
                weight = args.weight + panel * self.panel_bytes
                self.multiply(count, weight)
                channel = args.first_filter + panel * (self.vectors * TARGET.lanes)
                for patch in loop(0, count):
                    products = self.products + patch * (self.points * self.row_bytes)
                    self._write_patch(first + patch, products, weight, channel)

    def _corner(self, patch: Int) -> tuple[Int, Int, Int]:
        line = patch // self.across
        top, left = line % self.down * self.size, patch % self.across * self.size
        return line // self.down, self.box.top + top, self.box.left + left

    def _list_inputs(self, patch: Int) -> Int:
        """A table of the addresses of the pixels that the patch reads."""
        args, box, table = self.args, self.box, stack(8 * self.points)
        item, top, left = self._corner(patch)
        # Rows past those that the window needs may not have been made yet.
        height = (box.bottom + 2 - args.rows.before).at_most(args.rows.size).at_least(0)
        for i in loop(0, self.side):
            row = top + i - args.rows.before
            start = args.x.at(box.bases, item, row.at_least(0))
            for j in range(self.side):
                column = left + j - args.columns.before
                inside = row.within(height) & column.within(args.columns.size)
                address = select(inside, start + column * args.x.column, args.zeros)
                store(address, table, (i * self.side + j) * 8)
        return table

    def _read_patch(self, patch: Int, target: Int) -> None:
        args, table = self.args, self._list_inputs(patch)
        for channel in loop(0, args.depth, TARGET.lanes):
            lanes, offset = Lanes(args.depth - channel), channel * 4

            def pixel(index: int, lanes: Lanes = lanes, offset: Int = offset) -> Vector:
                return load(load_int(table, 8 * index), offset, lanes)

            address = target + offset
            for value in _both_ways(_spread, pixel, self.side):
                store(value, address)
                address += args.scratch.channel

    def multiply(self, count: Int, panel: Int) -> None:
        """Fill the products of this many patches."""
        depth, most = self.args.depth, TARGET.tile_rows[self.vectors]
        matrix_bytes = depth * self.row_bytes
        for point in loop(0, self.points):
            matrix = panel + self.row_bytes + point * matrix_bytes
            ahead = Prefetcher(matrix + matrix_bytes, self.row_bytes, count.divided_up(most))
            self.multiply_point(count, point, matrix, 0, depth, ahead)

    def multiply_point(
        self, count: Int, point: Int, matrix: Int, start: Index, stop: Int, ahead: Prefetcher
    ) -> None:
        """`matrix` has the channels from `start` to `stop`. Those before them are summed."""
        most = TARGET.tile_rows[self.vectors]
        for first, height in even_tiles(count, most):
            for rows in cases(height, range(1, most + 1)):
                tile = new_tile(rows, self.vectors)
                entries = [(first + row) * self.points + point for row in range(rows)]
                lines = [self.spread + entry * self.args.scratch.channel for entry in entries]
                sums = [self.products + entry * self.row_bytes for entry in entries]
                if isinstance(start, Int):
                    with when(start > 0):
                        for row, column, cell in cells(tile):
                            cell.value = load(sums[row], column * TARGET.vector_bytes)
                offsets = start * 4, stop * 4, 4
                multiply_into(tile, lines, offsets, Variable(matrix), self.row_bytes, ahead=ahead)
                for row, column, cell in cells(tile):
                    store(cell.value, sums[row], column * TARGET.vector_bytes)

    def taps(self, panel: Int, offset: Int, channel: Int) -> list[Vector]:
        """They are worked out from the transformed weights, so no second copy is kept."""
        needed = (0, 1, 2, self.side - 1)

        def weight(index: int) -> Vector:
            point = needed[index // 4] * self.side + needed[index % 4]
            return load(panel + offset, (self.args.depth * point + channel + 1) * self.row_bytes)

        return list(_both_ways(lambda filter_line: _taps(filter_line, self.size), weight, 4))

    def _is_doubtful(self, tile: Tile, squares: list[Vector], top: Int, left: Int) -> Flag:
        """Whether at some pixel no filter's result stands clear of the products' rounding."""
        total = across_lanes((squares[0] + squares[1]) + (squares[2] + squares[3]), Vector.__add__)
        least = total.fma(WINOGRAD_LEAST_SHARE**2, total - total)  # NaN if the total is infinite
        sizes = [abs(cell.value) for (cell,) in tile]
        while len(sizes) > 1:
            sizes = list(map(Vector.at_most, sizes[::2], sizes[1::2]))
        # Nearly always one filter stands clear at every pixel, which is quicker to see.
        doubt: Variable[Flag] = Variable(~any_lane(sizes[0] * sizes[0] >= least))
        with when(doubt.value, likely=False):
            doubts: list[Flag] = [
                ~any_lane(cell.value * cell.value >= least)
                & (top + pixel // self.size < self.box.bottom)
                & (left + pixel % self.size < self.box.right)
                for pixel, (cell,) in enumerate(tile)
            ]
            doubt.value = reduce(Flag.__or__, doubts)
        return doubt.value

    def _sum_plainly(self, tile: Tile, patch: Int, panel: Int, offset: Int) -> None:
        depth, table, size = self.args.depth, self._list_inputs(patch), self.size
        for (cell,) in tile:
            cell.value = vector(0)
        for channel in loop(0, depth):
            taps = self.taps(panel, offset, channel)
            for pixel, (cell,) in enumerate(tile):
                for tap, factor in enumerate(taps):
                    met = (pixel // size + tap // 3) * self.side + pixel % size + tap % 3
                    x = load_splat(load_int(table, 8 * met), channel * 4)
                    cell.value = x.fma(factor, cell.value)
        for (cell,) in tile:
            cell.value += load(panel, offset)

    def _write_patch(self, patch: Int, products: Int, biases: Int, first_channel: Int) -> None:
        """Pixels outside the box stand for the nearest inside it, which is stored after them."""
        args, box, size = self.args, self.box, self.size
        item, top, left = self._corner(patch)
        line_bytes = 8 * size * size
        table = stack(line_bytes * (MAX_EPILOGUE_OPS + 1))

        def list_pixels(operand: Operand, line: Int) -> None:
            for i in loop(0, size):
                start = operand.at(box.bases, item, (top + i).at_most(box.bottom - 1))
                for j in range(size):
                    store(
                        start + (left + j).at_most(box.right - 1) * operand.column,
                        line,
                        (i * size + j) * 8,
                    )

        def locate(index: Int, epilogue_op: EpilogueOpArgs, pixel: Index) -> Int:
            return load_int(table + (index + 1) * line_bytes, pixel * 8)

        list_pixels(args.y, table)
        for index, epilogue_op in args.epilogue.epilogue_ops():
            with when(epilogue_op.has_operand > 0):
                list_pixels(epilogue_op.operand, table + (index + 1) * line_bytes)
        for offset in loop(0, self.row_bytes, TARGET.vector_bytes):
            channel, tile, bias = (
                first_channel + offset // 4,
                new_tile(size * size),
                load(biases, offset),
            )
            squares = [vector(0)] * 4

            def product(
                index: int, start: Int = products + offset, squares: list[Vector] = squares
            ) -> Vector:
                value, accumulator = load(start, index * self.row_bytes), index // self.side % 4
                squares[accumulator] = value.fma(value, squares[accumulator])
                return value

            for (cell,), value in zip(tile, _both_ways(_gather, product, self.side), strict=True):
                cell.value = value + bias
            with when(self._is_doubtful(tile, squares, top, left), likely=False):
                self._sum_plainly(tile, patch, biases, offset)
            apply_epilogue(args.epilogue, tile, locate, channel, args.filters - channel)
            lanes = Lanes(args.filters - channel)
            for pixel in reversed(range(size * size)):
                store(tile[pixel][0].value, load_int(table, 8 * pixel), channel * 4, lanes)
