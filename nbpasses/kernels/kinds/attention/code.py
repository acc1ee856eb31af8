"""Attention for one head and one block of queries at a time: the full scores never exist.

Queries lie along the lanes. Keys and values are then read one number at a time, with any strides,
and the softmax needs no reduction across lanes. Keys at either end that the mask hides from the
whole block are skipped, as are the values there that get no share.
"""

from collections.abc import Iterator

from nbpasses.kernels.common.epilogue import Tile, cells, new_tile
from nbpasses.kernels.common.stored_rows import FLOATS
from nbpasses.kernels.emit.access import any_lane, load, store
from nbpasses.kernels.emit.control import Variable, cases, loop, repeat, when
from nbpasses.kernels.emit.functions import exp
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer, select, vector
from nbpasses.kernels.kinds.attention.blocks import Block, BlockMask, Keys, trimmed
from nbpasses.kernels.kinds.attention.factors import Factors, Product, WidenedFactors
from nbpasses.kernels.kinds.attention.integer_factors import IntegerFactors
from nbpasses.kernels.kinds.attention.scores import (
    LOWEST,
    AttentionArgs,
    Masking,
    each_item,
    has_no_share,
    stored_as,
    zeroes_lost_rows,
)


def attention(
    args_address: Int,
    box_address: Int,
    by_queries: int,
    turns_mask: int,
    biased: int,
    selects: int,
    is_integer: int,
    *storage: int,
) -> None:
    stored = stored_as(*storage)
    kind = IntegerFactors if is_integer else Factors if stored[0] == FLOATS else WidenedFactors
    factors = kind(*stored)
    box = read(Box, box_address)
    for args, item, top, bottom in each_item(read(AttentionArgs, args_address), box, by_queries):
        masking = Masking(args, bool(selects))
        # Past the areas of the widest block, since what is staged outlives a block.
        lines = args.keys * (1 + turns_mask) + args.depth.at_least(args.width)
        area = args.scratch.start(box.bases, box.thread) + lines * 2 * TARGET.vector_bytes
        # Heads take turns on a block if that saves reading a mask; else their keys stay in cache.
        has_shared_mask = args.mask.column.equals(0) & ~args.mask.row.equals(0)
        together = select(has_shared_mask, box.right - box.left, 1)
        for first_head in loop(box.left, box.right, together):
            for first in loop(top, bottom, 2 * TARGET.lanes):
                count = (bottom - first).at_most(2 * TARGET.lanes)
                for vectors in cases(count.divided_up(TARGET.lanes), (1, 2)):
                    block = Block(args, box, item, first, count, vectors)
                    mask = BlockMask(block, first_head, masking, bool(turns_mask))
                    for head in loop(first_head, first_head + together):
                        block.turn(args.query, head, args.depth, block.turned, inward=True)
                        factors.begin(block, head, area)
                        _Head(block, head, factors).run(mask, bool(biased))


class _Head:
    def __init__(self, block: Block, head: Int, factors: Factors) -> None:
        self.block, self.args, self.head, self.factors = block, block.args, head, factors

    def run(self, mask: BlockMask, biased: bool) -> None:
        args, block = self.args, self.block
        keys, largest = self._score(mask, biased)

        def is_unused(key: Int) -> Flag:
            scores = (load(block.line(key), offset) for offset in block.offsets)
            return block.for_all(list(map(has_no_share, scores, largest)))

        keys = self.factors.aligned(trimmed(keys, is_unused))
        self._mix(keys, self._exponentiate(keys, largest))
        block.turn(args.y, self.head, args.width, block.turned, inward=False)

    def _tiles(self, product: Product) -> Iterator[tuple[list[Int], Tile]]:
        """The rows of the product, a few at a time; past the end, the last row comes again."""
        height = 8 if TARGET.registers == 32 else 6
        for first in loop(*product.rows, height):
            tile = new_tile(height, self.block.vectors)
            rows = [(first + row).at_most(product.rows[1] - 1) for row in range(height)]
            product.fill(tile, rows, self.block.pitch)
            yield rows, tile

    def _store_scores(
        self, product: Product, mask: BlockMask, biased: bool, largest: list[Variable[Vector]]
    ) -> None:
        args, block = self.args, self.block
        biases = block.start(args.bias, self.head)
        for is_one_row in mask.forms():
            for keys, tile in self._tiles(product):
                for key, line in zip(keys, tile, strict=True):
                    entries, at = mask.entries(key, is_one_row), biases + key * args.bias.channel
                    for cell, entry, offset, top, lanes in zip(
                        line, entries, block.offsets, largest, block.lanes, strict=True
                    ):
                        bias = load(at, offset, lanes) if biased else None
                        score = mask.masking.score(cell.value, entry, bias)
                        store(score, block.line(key), offset)
                        top.value = top.value.at_least(score)

    def _score(self, mask: BlockMask, biased: bool) -> tuple[Keys, list[Vector]]:
        """Score the keys that can have a share. Give those keys, and each query's largest score."""
        args, block, masking = self.args, self.block, mask.masking
        largest = [Variable(vector(LOWEST)) for _ in block.offsets]
        (first, stop), pending = map(Variable, mask.visible), Variable(integer(1) > 0)
        with repeat(lambda: pending.value):
            for product in self.factors.scores((first.value, stop.value)):
                self._store_scores(product, mask, biased, largest)
            # A query that sees nothing gives its shares to the hidden keys, so all are scored.
            suffices = block.for_all([masking.outweighs_hidden(top.value) for top in largest])
            pending.value = ~suffices & (stop.value - first.value < args.keys)
            with when(pending.value, likely=False):
                first.value, stop.value = integer(0), args.keys
        return (first.value, stop.value), [top.value for top in largest]

    def _exponentiate(self, keys: Keys, largest: list[Vector]) -> list[Vector]:
        offsets = self.block.offsets
        lines = self.block.line(keys[0]), self.block.line(keys[1]), self.block.pitch
        totals = [Variable(vector(0)) for _ in offsets]
        for line in loop(*lines):
            for offset, top, total in zip(offsets, largest, totals, strict=True):
                power = exp(load(line, offset) - top)
                store(power, line, offset)
                total.value += power
        for offset, total in zip(offsets, totals, strict=True):
            # With every key masked out the total is 0, and with a NaN score it is NaN.
            valid = total.value > 0
            with when(zeroes_lost_rows(self.args) & any_lane(~valid), likely=False):
                for line in loop(*lines):
                    store(select(valid, load(line, offset), 0), line, offset)
                total.value = select(valid, total.value, 1)
        return [1 / total.value for total in totals]

    def _mix(self, keys: Keys, factors: list[Vector]) -> None:
        block, adds = self.block, self.factors.is_chunked
        if adds:
            for offset in loop(0, self.args.width * block.pitch, TARGET.vector_bytes):
                store(vector(0), block.turned, offset)
        for product in self.factors.mixes(keys):
            for features, tile in self._tiles(product):
                lines = [block.turned + feature * block.pitch for feature in features]
                # A row may come twice, so all are read before any is written.
                for row, column, cell in cells(tile):
                    cell.value *= factors[column]
                    if adds:
                        cell.value += load(lines[row], block.offsets[column])
                for row, column, cell in cells(tile):
                    store(cell.value, lines[row], block.offsets[column])
