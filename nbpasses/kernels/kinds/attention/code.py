"""Attention for one head and one block of queries at a time: the full scores never exist.

Queries lie along the lanes. Keys and values are then read where they are, with any strides, and
the softmax needs no reduction across lanes. Keys at either end that the mask hides from the whole
block are skipped, as are the values there that get no share.
"""

from collections.abc import Iterator

from nbpasses.kernels.common.epilogue import Tile, new_tile
from nbpasses.kernels.common.product import multiply_into
from nbpasses.kernels.emit.access import any_lane, load, store
from nbpasses.kernels.emit.control import Variable, cases, loop, repeat, when
from nbpasses.kernels.emit.functions import exp
from nbpasses.kernels.emit.records import Box, Operand, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Index, Int, Vector, integer, select, vector
from nbpasses.kernels.kinds.attention.blocks import Block, BlockMask, Keys, trimmed
from nbpasses.kernels.kinds.attention.scores import (
    LOWEST,
    AttentionArgs,
    Masking,
    each_item,
    has_no_share,
    zeroes_lost_rows,
)


def attention(
    args_address: Int, box_address: Int, by_queries: int, turns_mask: int, biased: int, selects: int
) -> None:
    box = read(Box, box_address)
    for args, item, top, bottom in each_item(read(AttentionArgs, args_address), box, by_queries):
        masking = Masking(args, bool(selects))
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
                        _Head(block, head).run(mask, bool(biased))


class _Head:
    def __init__(self, block: Block, head: Int) -> None:
        self.block, self.args, self.head = block, block.args, head

    def _shared(self, operand: Operand) -> Int:
        """The first of this head's keys or values."""
        return operand.at(self.block.bases, self.block.item, 0, self.head // self.args.group)

    def _line(self, key: Int) -> Int:
        return self.block.scores + key * self.block.pitch

    def run(self, mask: BlockMask, biased: bool) -> None:
        args, block = self.args, self.block
        block.turn(args.query, self.head, args.depth, block.turned, inward=True)
        keys, largest = self._score(mask, biased)

        def is_unused(key: Int) -> Flag:
            scores = (load(self._line(key), offset) for offset in block.offsets)
            return block.for_all(list(map(has_no_share, scores, largest)))

        keys = trimmed(keys, is_unused)
        self._mix(keys, self._exponentiate(keys, largest))
        block.turn(args.y, self.head, args.width, block.turned, inward=False)

    def _products(
        self, start: Int, rows: tuple[Index, Int], depth: Int, strides: tuple[Int, Int], right: Int
    ) -> Iterator[tuple[Int, Tile]]:
        """Each row of a product; past the end, the last row comes again."""
        height = 8 if TARGET.registers == 32 else 6
        for first in loop(*rows, height):
            tile = new_tile(height, self.block.vectors)
            numbers = [(first + row).at_most(rows[1] - 1) for row in range(height)]
            lines = [start + number * strides[0] for number in numbers]
            # Counted in elements, as the stride of a view may be zero or negative.
            multiply_into(
                tile, lines, (0, depth, 1), Variable(right), self.block.pitch, spacing=strides[1]
            )
            for number, line in zip(numbers, tile, strict=True):
                yield number, [line]

    def _store_scores(
        self, keys: Keys, mask: BlockMask, biased: bool, largest: list[Variable[Vector]]
    ) -> None:
        args, block = self.args, self.block
        start, strides = self._shared(args.key), (args.key.row, args.key.channel)
        biases = block.start(args.bias, self.head)
        for is_one_row in mask.forms():
            for key, (line,) in self._products(start, keys, args.depth, strides, block.turned):
                entries = mask.entries(key, is_one_row)
                for cell, entry, offset, top, lanes in zip(
                    line, entries, block.offsets, largest, block.lanes, strict=True
                ):
                    bias = load(biases + key * args.bias.channel, offset, lanes) if biased else None
                    score = mask.masking.score(cell.value, entry, bias)
                    store(score, self._line(key), offset)
                    top.value = top.value.at_least(score)

    def _score(self, mask: BlockMask, biased: bool) -> tuple[Keys, list[Vector]]:
        """Score the keys that can have a share. Give those keys, and each query's largest score."""
        args, block, masking = self.args, self.block, mask.masking
        largest = [Variable(vector(LOWEST)) for _ in block.offsets]
        (first, stop), pending = map(Variable, mask.visible), Variable(integer(1) > 0)
        with repeat(lambda: pending.value):
            self._store_scores((first.value, stop.value), mask, biased, largest)
            # A query that sees nothing gives its shares to the hidden keys, so all are scored.
            suffices = block.for_all([masking.outweighs_hidden(top.value) for top in largest])
            pending.value = ~suffices & (stop.value - first.value < args.keys)
            with when(pending.value, likely=False):
                first.value, stop.value = integer(0), args.keys
        return (first.value, stop.value), [top.value for top in largest]

    def _exponentiate(self, keys: Keys, largest: list[Vector]) -> list[Vector]:
        offsets = self.block.offsets
        lines = self._line(keys[0]), self._line(keys[1]), self.block.pitch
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
        block, value, (first, stop) = self.block, self.args.value, keys
        values, strides = self._shared(value) + first * value.row, (value.channel, value.row)
        features = 0, self.args.width
        products = self._products(values, features, stop - first, strides, self._line(first))
        for feature, (line,) in products:
            for cell, offset, factor in zip(line, block.offsets, factors, strict=True):
                store(cell.value * factor, block.turned, feature * block.pitch + offset)
