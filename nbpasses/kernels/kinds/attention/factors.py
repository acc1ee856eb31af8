"""The keys and values by which a block of queries is multiplied.

Float32 is read where it lies. Narrow ones are *staged*: a chunk at a time is widened into the
scratch, where it stays in the first-level cache.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import Tile, cells
from nbpasses.kernels.common.product import multiply_into
from nbpasses.kernels.common.stored_rows import Stored
from nbpasses.kernels.emit.access import Lanes, store
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector
from nbpasses.kernels.kinds.attention import STAGED_KEYS
from nbpasses.kernels.kinds.attention.blocks import Block, Keys


class Product(NamedTuple):
    """A matrix times the lines of a block's area, for one chunk of keys.

    Entry [row, step] of the matrix is at `start + row * strides[0] + step * strides[1]`.
    """

    rows: tuple[Index, Int]
    steps: Int
    start: Int
    strides: tuple[Index, Index]
    lines: Int
    fma: Callable[[Vector, Vector, Vector], Vector] = Vector.fma
    #: From the sum for a row and a vector of queries to the product.
    finish: Callable[[Vector, Int, int], Vector] = lambda total, row, column: total

    def fill(self, tile: Tile, rows: Sequence[Int], pitch: int) -> None:
        starts = [self.start + row * self.strides[0] for row in rows]
        # Counted in elements, as the stride of a view may be zero or negative.
        steps, lines = (0, self.steps, 1), Variable(self.lines)
        multiply_into(tile, starts, steps, lines, pitch, spacing=self.strides[1], fma=self.fma)
        for row, column, cell in cells(tile):
            cell.value = self.finish(cell.value, rows[row], column)


class Factors:
    """In float32, where they lie. One serves a whole call of the kernel, a head at a time."""

    #: Whether the values come in several chunks, whose products must be added up.
    is_chunked = False

    def __init__(self, keys_as: Stored, values_as: Stored) -> None:
        self.keys_as, self.values_as = keys_as, values_as

    def begin(self, block: Block, head: Int, area: Int) -> None:
        """The block's queries have been turned. `area` is the scratch for staging."""
        self.block, self.args, self.area = block, block.args, area
        self.first_key, self.first_value = (
            operand.at(block.bases, block.item, 0, head // self.args.group)
            for operand in (self.args.key, self.args.value)
        )

    def scores(self, keys: Keys) -> Iterator[Product]:
        """Rows are keys."""
        strides = self.args.key.row, self.args.key.channel
        yield Product(keys, self.args.depth, self.first_key, strides, self.block.turned)

    def aligned(self, keys: Keys) -> Keys:
        """These of the keys that were scored, and any more that `mixes` needs."""
        return keys

    def mixes(self, keys: Keys) -> Iterator[Product]:
        """Rows are the features of the values, and the lines are the keys' shares."""
        (first, stop), value = keys, self.args.value
        start, strides = self.first_value + first * value.row, (value.channel, value.row)
        yield Product((0, self.args.width), stop - first, start, strides, self.block.line(first))


def chunks(keys: Keys) -> Iterator[Keys]:
    for first in loop(*keys, STAGED_KEYS):
        yield first, (first + STAGED_KEYS).at_most(keys[1])


def padded(width: Int) -> Int:
    return width.divided_up(TARGET.lanes) * TARGET.lanes


class Rows(NamedTuple):
    """A chunk of keys or of values, where it is stored."""

    start: Int
    stride: Int
    number: Int
    width: Int
    stored: Stored

    def columns(self) -> Iterator[tuple[Int, Callable[[Int], Vector]]]:
        """The first feature of each vector, and what reads that vector of a row."""
        for feature in loop(0, self.width, TARGET.lanes):
            yield feature, partial(self._load, feature, Lanes(self.width - feature))

    def _load(self, feature: Int, lanes: Lanes, row: Int) -> Vector:
        return self.stored.load(self.start + row * self.stride, feature, lanes)


def _rows(start: Int, operand: Operand, chunk: Keys, width: Int, stored: Stored) -> Rows:
    return Rows(start + chunk[0] * operand.row, operand.row, chunk[1] - chunk[0], width, stored)


class WidenedFactors(Factors):
    is_chunked = True

    def key_rows(self, chunk: Keys) -> Rows:
        return _rows(self.first_key, self.args.key, chunk, self.args.depth, self.keys_as)

    def value_rows(self, chunk: Keys) -> Rows:
        return _rows(self.first_value, self.args.value, chunk, self.args.width, self.values_as)

    def _widen(self, rows: Rows) -> Int:
        """Gives the stride of the rows in the area."""
        stride = padded(rows.width) * 4
        for feature, read in rows.columns():
            for row in loop(0, rows.number):
                store(read(row), self.area + row * stride, feature * 4)
        return stride

    def scores(self, keys: Keys) -> Iterator[Product]:
        for chunk in chunks(keys):
            stride = self._widen(self.key_rows(chunk))
            start = self.area - chunk[0] * stride
            yield Product(chunk, self.args.depth, start, (stride, 4), self.block.turned)

    def mixes(self, keys: Keys) -> Iterator[Product]:
        for chunk in chunks(keys):
            stride = self._widen(values := self.value_rows(chunk))
            lines = self.block.line(chunk[0])
            yield Product((0, values.width), values.number, self.area, (4, stride), lines)
