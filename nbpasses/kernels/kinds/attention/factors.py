"""The keys and values by which a block of queries is multiplied.

Float32 is read where it lies. Anything else is *staged*: a chunk of it is converted into the
scratch, where it stays in the first-level cache.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.common.epilogue import Tile
from nbpasses.kernels.common.product import multiply_into
from nbpasses.kernels.common.stored_rows import Stored
from nbpasses.kernels.emit.access import Lanes, load, load_splat, store
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.dots import WHOLE, bits_as_floats, bits_of, dot_shorts, words
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.functions import across_lanes
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    Index,
    Int,
    Vector,
    builder,
    integer,
    select,
    vector,
    vector_of,
)
from nbpasses.kernels.kinds.attention import STAGED_KEYS
from nbpasses.kernels.kinds.attention.blocks import Block, Keys
from nbpasses.ops.blocks import LEAST_RADIUS


class Product(NamedTuple):
    """A matrix times the lines of a block's area, for one chunk of keys.

    Entry [row, step] of the matrix is at `start + row * strides[0] + step * strides[1]`.
    """

    rows: tuple[Index, Int]
    steps: Int
    start: Int
    strides: tuple[Index, Index]
    lines: Int
    #: For sums of integers: the scale of each vector of queries, and that of a row.
    scales: tuple[Sequence[Vector], Callable[[Int], Vector]] | None = None

    def add_to(self, tile: Tile, rows: Sequence[Int], pitch: int) -> None:
        starts = [self.start + row * self.strides[0] for row in rows]
        # Counted in elements, as the stride of a view may be zero or negative.
        steps, lines = (0, self.steps, 1), Variable(self.lines)
        fma = _dot if self.scales else Vector.fma
        multiply_into(tile, starts, steps, lines, pitch, spacing=self.strides[1], fma=fma)
        if self.scales:
            of_queries, of_row = self.scales
            for row, line in zip(rows, tile, strict=True):
                for cell, scale in zip(line, of_queries, strict=True):
                    cell.value = as_floats(bits_of(cell.value)) * (scale * of_row(row))


def _dot(first: Vector, second: Vector, total: Vector) -> Vector:
    return bits_as_floats(dot_shorts(bits_of(total), bits_of(first), bits_of(second)))


class Factors:
    """Those of one head, in float32 where they lie."""

    #: Whether the values come in several chunks, whose products must be added up.
    is_chunked = False

    def __init__(self, block: Block, head: Int, area: Int, stored: Sequence[Stored]) -> None:
        """The block's queries have been turned. `area` is free for a chunk."""
        self.block, self.args, self.area = block, block.args, area
        self.keys_as, self.values_as = stored
        self.first_key, self.first_value = (
            operand.at(block.bases, block.item, 0, head // self.args.group)
            for operand in (self.args.key, self.args.value)
        )

    def scores(self, keys: Keys) -> Iterator[Product]:
        """Rows are keys."""
        key = self.args.key
        yield Product(
            keys, self.args.depth, self.first_key, (key.row, key.channel), self.block.turned
        )

    def mixes(self, keys: Keys) -> Iterator[Product]:
        """Rows are the features of the values, and the lines are the keys' shares."""
        (first, stop), value = keys, self.args.value
        start, strides = self.first_value + first * value.row, (value.channel, value.row)
        yield Product((0, self.args.width), stop - first, start, strides, self.block.line(first))


def _chunks(keys: Keys) -> Iterator[Keys]:
    for first in loop(*keys, STAGED_KEYS):
        yield first, (first + STAGED_KEYS).at_most(keys[1])


class _Rows(NamedTuple):
    """A chunk of keys or of values, where it is stored."""

    start: Int
    stride: Int
    number: Int
    width: Int
    stored: Stored

    @property
    def padded(self) -> Int:
        return self.width.divided_up(TARGET.lanes) * TARGET.lanes

    def columns(self) -> Iterator[tuple[Int, Callable[[Int], Vector]]]:
        """The first feature of each vector, and what reads that vector of a row."""
        for feature in loop(0, self.width, TARGET.lanes):
            yield feature, partial(self._load, feature, Lanes(self.width - feature))

    def _load(self, feature: Int, lanes: Lanes, row: Int) -> Vector:
        return self.stored.load(self.start + row * self.stride, feature, lanes)


def _rows(start: Int, operand: Operand, chunk: Keys, width: Int, stored: Stored) -> _Rows:
    return _Rows(start + chunk[0] * operand.row, operand.row, chunk[1] - chunk[0], width, stored)


class WidenedFactors(Factors):
    is_chunked = True

    def _keys(self, chunk: Keys) -> _Rows:
        return _rows(self.first_key, self.args.key, chunk, self.args.depth, self.keys_as)

    def _values(self, chunk: Keys) -> _Rows:
        return _rows(self.first_value, self.args.value, chunk, self.args.width, self.values_as)

    def _widen(self, rows: _Rows) -> Int:
        """Gives the stride of the rows in the area."""
        stride = rows.padded * 4
        for feature, read in rows.columns():
            for row in loop(0, rows.number):
                store(read(row), self.area + row * stride, feature * 4)
        return stride

    def scores(self, keys: Keys) -> Iterator[Product]:
        for chunk in _chunks(keys):
            stride = self._widen(self._keys(chunk))
            start = self.area - chunk[0] * stride
            yield Product(chunk, self.args.depth, start, (stride, 4), self.block.turned)

    def mixes(self, keys: Keys) -> Iterator[Product]:
        for chunk in _chunks(keys):
            stride = self._widen(values := self._values(chunk))
            lines = self.block.line(chunk[0])
            yield Product((0, values.width), values.number, self.area, (4, stride), lines)


class IntegerFactors(WidenedFactors):
    """Two 16-bit integers share each lane. They use as many bits as keeps their sums within 32.

    Scales are by query, by feature of the values, and by chunk. A NaN or an infinity makes its
    scale NaN.
    """

    def __init__(self, block: Block, head: Int, area: Int, stored: Sequence[Stored]) -> None:
        super().__init__(block, head, area, stored)
        self._query_scales = self._pair_lines(block.turned, self.args.depth)

    def _pair_lines(self, lines: Int, count: Int) -> list[Vector]:
        """Round lines of the block in place. Gives the scale of each vector of queries."""
        pitch = self.block.pitch

        def read(start: Int, line: Int) -> Vector:
            return load(start, line * pitch)

        starts = (lines + offset for offset in self.block.offsets)
        return [_pair(partial(read, start), count, start, pitch) for start in starts]

    def scores(self, keys: Keys) -> Iterator[Product]:
        for chunk in _chunks(keys):
            rows, largest = self._keys(chunk), Variable(words(0))
            for _, read in rows.columns():
                largest.value = largest.value.at_least(_largest(read, rows.number))
            radius = across_lanes(bits_as_floats(largest.value), _larger_bits)
            (factor, scale), stride = _scaling(radius, rows.width), rows.padded * 2
            for feature, read in rows.columns():
                for row in loop(0, rows.number):
                    codes = builder().trunc(
                        _rounded(read(row), factor).raw, vector_of(ir.IntType(16))
                    )
                    store(Int(codes), self.area + row * stride, feature * 2)
            scales = [scale * each for each in self._query_scales], lambda row: vector(1)
            start, steps = self.area - chunk[0] * stride, rows.width.divided_up(2)
            yield Product(chunk, steps, start, (stride, 4), self.block.turned, scales)

    def mixes(self, keys: Keys) -> Iterator[Product]:
        for chunk in _chunks(keys):
            rows, lines = self._values(chunk), self.block.line(chunk[0])
            stride = rows.padded * 4
            for feature, read in rows.columns():
                pairs = self.area + stride + feature * 4
                store(_pair(read, rows.number, pairs, stride), self.area, feature * 4)
            scales = (
                self._pair_lines(lines, rows.number),
                lambda row: load_splat(self.area, row * 4),
            )
            steps = rows.number.divided_up(2)
            yield Product((0, rows.width), steps, self.area + stride, (4, stride), lines, scales)


def _larger_bits(first: Vector, second: Vector) -> Vector:
    return bits_as_floats(bits_of(first).at_least(bits_of(second)))


def _largest(read: Callable[[Int], Vector], count: Int) -> Int:
    """The bits of each lane's largest magnitude. As an integer, a NaN is larger than any."""
    largest = Variable(words(0))
    for row in loop(0, count, 2):
        first, second = (bits_of(abs(read(at))) for at in (row, (row + 1).at_most(count - 1)))
        largest.value = largest.value.at_least(first.at_least(second))
    return largest.value


def _scaling(radius: Vector, terms: Int) -> tuple[Vector, Vector]:
    """The factor that makes integers for a sum of so many `terms`, and its inverse."""
    levels = (2.0**31 / terms.at_least(2).to_vector()).call("sqrt") - 2
    return levels / radius.at_least(LEAST_RADIUS), radius / levels + radius * 0


def _rounded(x: Vector, factor: Vector) -> Int:
    """In the low 16 bits."""
    return bits_of(x.fma(factor, WHOLE))


def _pair(read: Callable[[Int], Vector], count: Int, target: Int, stride: Index) -> Vector:
    """Round rows 2i and 2i + 1 into the halves of row i of `target`. Gives each lane's scale."""
    factor, scale = _scaling(bits_as_floats(_largest(read, count)), count)
    for pair in loop(0, count.divided_up(2)):
        is_whole = pair * 2 + 1 < count
        low = _rounded(read(pair * 2), factor).apply("and_", 0xFFFF)
        high = _rounded(read((pair * 2 + 1).at_most(count - 1)), select(is_whole, factor, 0))
        store(low.apply("or_", high.apply("shl", 16)), target, pair * integer(stride))
    return scale
