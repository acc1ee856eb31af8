"""Attention for a few queries over many keys, as when a decoder asks for one token.

Keys lie along the lanes. They go by in chunks, and each chunk serves every query of every head that
shares it, so the cache is read from memory once. Each query keeps its largest score so far, and
rescales its sums when that grows.
"""

import math
from functools import reduce

from nbpasses.kernels.common.epilogue import cells, new_tile
from nbpasses.kernels.common.product import Prefetcher, multiply_into
from nbpasses.kernels.common.stored_rows import FLOATS
from nbpasses.kernels.emit.access import (
    Lanes,
    any_lane,
    load,
    load_spaced,
    load_splat,
    prefetch,
    store,
)
from nbpasses.kernels.emit.control import Variable, cases, either, loop, stack, when
from nbpasses.kernels.emit.functions import across_lanes, exp
from nbpasses.kernels.emit.records import Box, Operand, read
from nbpasses.kernels.emit.target import CACHE_LINE, TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, select, vector
from nbpasses.kernels.kinds.attention.batches import (
    LISTED,
    MOST_ROWS,
    ROW_BYTES,
    Row,
    Stream,
    batches,
)
from nbpasses.kernels.kinds.attention.scores import (
    LOWEST,
    AttentionArgs,
    Masking,
    each_item,
    stored_as,
    zeroes_lost_rows,
)
from nbpasses.kernels.kinds.matmul.dots import dot_products
from nbpasses.tuning.kernels import CHUNK_KEYS, PREFETCHED_KEYS

# The vectors of a value that a tile holds for each query.
_TILE_VECTORS = 4


def few_queries(
    args_address: Int,
    box_address: Int,
    by_queries: int,
    height: int,
    biased: int,
    selects: int,
    *storage: int,
) -> None:
    """A tile has `height` rows, each one query of one head."""
    stored, box = stored_as(*storage), read(Box, box_address)
    # Taking heads together was measured to pay only for narrow rows that serve several queries.
    may_join = stored[0] != FLOATS and height > 1
    table = stack(MOST_ROWS * ROW_BYTES)
    for args, item, top, bottom in each_item(read(AttentionArgs, args_address), box, by_queries):
        for batch in batches(args, box, table, bottom - top, may_join):
            for group in batch.groups():
                for index in loop(0, group.number):
                    at = batch.first + index
                    place = item, top + at // group.heads, group.head + at % group.heads
                    _begin(args, box, group.row(index), place)
            for chunk in batch.chunks():
                for group in batch.groups():
                    keys, values = (
                        batch.stream(operand, item, group.shared, chunk, form)
                        for operand, form in zip((args.key, args.value), stored, strict=True)
                    )
                    for index in loop(0, group.number, height):
                        # Past the end, the last row comes again.
                        rows = [
                            group.row((index + row).at_most(group.number - 1))
                            for row in range(height)
                        ]
                        _Chunk(args, rows, chunk, bool(selects), keys, values).run(bool(biased))
            for group in batch.groups():
                for index in loop(0, group.number):
                    _finish(args, group.row(index))


def _begin(args: AttentionArgs, box: Box, row: Row, place: tuple[Int, Int, Int]) -> None:
    for index, name in enumerate(LISTED):
        store(getattr(args, name).at(box.bases, *place), row.start, 8 * index)
    store(vector(LOWEST), row.largest)
    store(vector(0), row.total)
    for offset in loop(0, args.width * 4, TARGET.vector_bytes):
        store(vector(0), row.sums, offset)


def _finish(args: AttentionArgs, row: Row) -> None:
    # With every key masked out the total is 0, and with a NaN score it is NaN.
    total = across_lanes(load(row.total), Vector.__add__)
    is_zeroed = zeroes_lost_rows(args) & any_lane(~(total > 0))
    factor, y = 1 / total, row.address("y")
    for feature in loop(0, args.width, TARGET.lanes):
        result = select(is_zeroed, vector(0), load(row.sums, feature * 4) * factor)
        store(result, y, feature * 4, Lanes(args.width - feature))


class _LaterValues(Prefetcher):
    """As part of a value is read, fetches as much of a later one."""

    def __init__(self, values: Stream, feature: Int, vectors: int) -> None:
        stored = values.stored
        self._address, self._pace = (
            Variable(values.later + stored.offset(feature)),
            values.later_stride,
        )
        # Packed rows straddle lines.
        self._nbytes = vectors * TARGET.lanes * stored.bits // 8 + CACHE_LINE * bool(stored.block)

    def advance(self) -> None:
        for offset in range(0, self._nbytes, CACHE_LINE):
            prefetch(self._address.value + offset, soon=True)
        self._address.value += self._pace


class _Chunk:
    """A tile of rows against one chunk of keys.

    A row may come twice, so each stage reads the state of all rows before it writes any.
    """

    def __init__(
        self,
        args: AttentionArgs,
        rows: list[Row],
        chunk: tuple[Int, Int],
        selects: bool,
        keys: Stream,
        values: Stream,
    ) -> None:
        self.args, self.rows, (self.first, self.count) = args, rows, chunk
        self.keys, self.values = keys, values
        self.masking = Masking(args, selects)
        #: For each row: its entries of the mask, then its scores, then their exponentials.
        self.lines = [stack(4 * CHUNK_KEYS[1]) for _ in rows]

    def run(self, biased: bool) -> None:
        before = [load(row.largest) for row in self.rows]
        is_visible = self._read_mask()
        outweighs = reduce(Flag.__and__, map(self.masking.outweighs_hidden, before))
        with when(is_visible | any_lane(~outweighs), likely=True):
            largest = self._score(before, biased)
            factors = [exp(old - new) for old, new in zip(before, largest, strict=True)]
            self._exponentiate(largest, factors)
            self._mix(factors)

    def _entries(self, operand: Operand, start: Int, key: Int) -> Vector:
        """A vector of a row of the mask or the bias, from this key of the chunk on."""
        address, left = start + (self.first + key) * operand.channel, self.count - key
        entries = Variable(vector(0))
        for stride in cases(operand.channel, (0, 4, 8)):
            if stride == 8:  # And any other.
                entries.value = load_spaced(address, operand.channel, left)
            else:
                entries.value = load(address, 0, Lanes(left)) if stride else load_splat(address)
        return entries.value

    def _read_mask(self) -> Flag:
        """Whether it shows any key to any row."""
        shown = Variable(vector(0) > 0)
        for key in loop(0, self.count, TARGET.lanes):
            for row, line in zip(self.rows, self.lines, strict=True):
                entries = self._entries(self.args.mask, row.address("mask"), key)
                shown.value |= ~self.masking.hides(entries) & Lanes(self.count - key).mask
                store(entries, line, key * 4)
        return any_lane(shown.value)

    def _products(self, queries: list[Int], first: Int) -> list[Vector]:
        """Of each query with a vector of keys, which are contiguous along one axis or the other."""
        key, depth, tile = self.args.key, self.args.depth, new_tile(len(queries))
        keys, start, left = self.keys, self.keys.start + first * key.row, self.count - first
        for is_transposed in either(key.row.equals(4)) if keys.stored == FLOATS else [False]:
            if is_transposed:
                features = 0, depth * 4, 4
                multiply_into(tile, queries, features, Variable(start), key.channel, Lanes(left))
                continue
            taken = [start + (left - 1).at_most(i) * key.row for i in range(TARGET.lanes)]
            later = [keys.later + (first + i) * keys.later_stride for i in range(TARGET.lanes)]
            products = dot_products(queries, taken, depth, later, keys.stored)
            for (cell,), product in zip(tile, products, strict=True):
                cell.value = product
        return [cell.value for (cell,) in tile]

    def _score(self, before: list[Vector], biased: bool) -> list[Vector]:
        """Store the masked scores, and give each row's largest so far."""
        args, largest = self.args, [Variable(old) for old in before]
        queries = [row.address("query") for row in self.rows]
        for key in loop(0, self.count, TARGET.lanes):
            left, products = self.count - key, self._products(queries, key)
            # A few lines from further on, so that their pages are looked up in time.
            for later in range(2 * PREFETCHED_KEYS, 2 * PREFETCHED_KEYS + TARGET.lanes, 4):
                for stream in (self.keys, self.values):
                    prefetch(stream.later + (key + later) * stream.later_stride)
            for row, line, product, top in zip(
                self.rows, self.lines, products, largest, strict=True
            ):
                bias = self._entries(args.bias, row.address("bias"), key) if biased else None
                score = self.masking.score(product, load(line, key * 4), bias)
                score = select(Lanes(left).mask, score, -math.inf)
                store(score, line, key * 4)
                top.value = top.value.at_least(score)
        return [across_lanes(top.value, Vector.at_least) for top in largest]

    def _exponentiate(self, largest: list[Vector], factors: list[Vector]) -> None:
        rescaled = zip(self.rows, factors, strict=True)
        totals = [Variable(load(row.total) * factor) for row, factor in rescaled]
        for offset in loop(0, self.count * 4, TARGET.vector_bytes):
            for line, top, total in zip(self.lines, largest, totals, strict=True):
                power = exp(load(line, offset) - top)
                store(power, line, offset)
                total.value += power
        for row, top, total in zip(self.rows, largest, totals, strict=True):
            store(top, row.largest)
            store(total.value, row.total)

    def _mix(self, factors: list[Vector]) -> None:
        args, stored = self.args, self.values.stored
        for feature in loop(0, args.width, _TILE_VECTORS * TARGET.lanes):
            left, start = args.width - feature, self.values.start
            for vectors in cases(left.divided_up(TARGET.lanes), range(1, _TILE_VECTORS + 1)):
                tile = new_tile(len(self.rows), vectors)
                lanes = Lanes(left - (vectors - 1) * TARGET.lanes)
                keys = 0, self.count * 4, 4
                value, ahead = Variable(start), _LaterValues(self.values, feature, vectors)

                def part(row: Int, offset: int, used: Lanes | None, at: Int = feature) -> Vector:
                    return stored.load(row, at + offset // 4, used)

                stride = args.value.row
                multiply_into(tile, self.lines, keys, value, stride, lanes, ahead, load_right=part)
                sums = [row.sums + feature * 4 for row in self.rows]
                for row, column, cell in cells(tile):
                    old = load(sums[row], column * TARGET.vector_bytes)
                    # Hidden values may have summed to an infinity before a visible key came.
                    cell.value += select(factors[row].equals(0), vector(0), old * factors[row])
                for row, column, cell in cells(tile):
                    store(cell.value, sums[row], column * TARGET.vector_bytes)
