"""Attention for one head and one block of queries at a time: the full scores never exist.

Queries lie along the lanes. Keys and values are then read where they are, with any strides, and
the softmax needs no reduction across lanes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import Tile, new_tile
from nbpasses.kernels.common.product import multiply_into
from nbpasses.kernels.emit.access import Lanes, any_lane, load, load_int, load_splat, move, store
from nbpasses.kernels.emit.control import Variable, cases, either, loop, stack, when
from nbpasses.kernels.emit.functions import exp
from nbpasses.kernels.emit.records import ENDLESS, Box, Operand, Word, read, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Index, Int, Vector, integer, select, vector
from nbpasses.kernels.kinds.copy.code import Square, transpose_square
from nbpasses.ops.linalg import ABSORBING

_LOWEST = -3.4028234663852886e38
_HEIGHT = 8 if TARGET.registers == 32 else 6


class AttentionArgs(NamedTuple):
    """Operands are [item, token, head, feature]; the mask and bias are [item, query, head, key].

    Unless bands go `by_queries`, the first two axes change places.
    """

    query: Operand
    key: Operand
    value: Operand
    mask: Operand
    bias: Operand  # contiguous along the queries
    y: Operand
    scratch: Operand  # an item for each thread
    items: Word
    keys: Word
    depth: Word
    width: Word
    scale: Word
    zero_masked_rows: Word
    fill: Word


def attention(
    args_address: Int, box_address: Int, by_queries: int, turns_mask: int, biased: int, selects: int
) -> None:
    args, box = read(AttentionArgs, args_address), read(Box, box_address)
    ranges = (integer(0), args.items), (box.top, box.bottom)
    items, (top, bottom) = ranges if by_queries else ranges[::-1]
    for item in loop(*items):
        for head in loop(box.left, box.right):
            # From here on, the rows of every operand are its tokens.
            item_args = args if by_queries else _of_one_item(args, box, item)
            for first in loop(top, bottom, 2 * TARGET.lanes):
                count = (bottom - first).at_most(2 * TARGET.lanes)
                for vectors in cases(count.divided_up(TARGET.lanes), (1, 2)):
                    block = _Block(item_args, box, (item, head, first), count, vectors)
                    block.run(bool(turns_mask), bool(biased), bool(selects))


def _of_one_item(args: AttentionArgs, box: Box, item: Int) -> AttentionArgs:
    def turned(operand: Operand) -> Operand:
        offset = operand.at(box.bases, 0, item) - operand.start(box.bases, 0) + operand.offset
        return Operand(
            operand.base, offset, 0, operand.item, operand.column, operand.channel, ENDLESS
        )

    return AttentionArgs._make((*map(turned, args[:6]), *args[6:]))


class _Block:
    def __init__(
        self, args: AttentionArgs, box: Box, start: tuple[Int, Int, Int], count: Int, vectors: int
    ) -> None:
        self.args, self.bases, self.count, self.vectors = args, box.bases, count, vectors
        self.item, self.head, self.first = start
        self.pitch = vectors * TARGET.vector_bytes
        self.offsets = range(0, self.pitch, TARGET.vector_bytes)
        self.scores = args.scratch.start(box.bases, box.thread)
        # Holds the queries as [feature, query], and later the results in the same way.
        self.turned = self.scores + args.keys * self.pitch

    def _token(self, operand: Operand, token: Index) -> Int:
        return operand.at(self.bases, self.item, token, self.head)

    def run(self, turns_mask: bool, biased: bool, selects: bool) -> None:
        args = self.args
        self._turn(args.query, args.depth, self.turned, inward=True)
        mask, key_stride = self._token(args.mask, self.first), args.mask.channel
        if turns_mask:
            mask, key_stride = (
                self.turned + args.depth.at_least(args.width) * self.pitch,
                integer(self.pitch),
            )
            self._turn(args.mask, args.keys, mask, inward=True)
        self._mix(self._exponentiate(self._score(mask, key_stride, turns_mask, biased, selects)))
        self._turn(args.y, args.width, self.turned, inward=False)

    def _list_tokens(self, operand: Operand) -> Int:
        """The address of each query's entry. Lanes past the last query repeat it."""
        table = stack(8 * self.vectors * TARGET.lanes)
        for query in loop(0, self.vectors * TARGET.lanes):
            entry = self._token(operand, self.first + query.at_most(self.count - 1))
            store(entry, table, query * 8)
        return table

    def _turn(self, operand: Operand, features: Int, area: Int, inward: bool) -> None:
        """Move the block's part of an operand into an area of [feature, query], or out of it."""
        tokens, lanes = self._list_tokens(operand), range(TARGET.lanes)
        for contiguous in either(operand.channel.equals(4)):
            if not contiguous:
                for query in loop(0, self.vectors * TARGET.lanes if inward else self.count):
                    for feature in loop(0, features):
                        element = load_int(tokens, query * 8) + feature * operand.channel
                        turned = area + feature * self.pitch + query * 4
                        move(4, *((element, turned) if inward else (turned, element)))
                continue
            for query in loop(0, self.count, TARGET.lanes):
                for feature in loop(0, features, TARGET.lanes):
                    entries = [load_int(tokens + query * 8, 8 * lane) for lane in lanes]
                    rows = [(feature + lane).at_most(features - 1) * self.pitch for lane in lanes]
                    sides: list[Square] = [
                        ([entry + feature * 4 for entry in entries], Lanes(features - feature)),
                        ([area + query * 4 + row for row in rows], None),
                    ]
                    transpose_square(*sides[:: 1 if inward else -1])

    def _products(
        self, start: Int, rows: Int, row_stride: Int, depth: Int, depth_stride: Int, right: Int
    ) -> Iterator[tuple[Int, Tile]]:
        """Each row of a product; past the end, the last row comes again."""
        for first in loop(0, rows, _HEIGHT):
            tile = new_tile(_HEIGHT, self.vectors)
            numbers = [(first + row).at_most(rows - 1) for row in range(_HEIGHT)]
            lines = [start + number * row_stride for number in numbers]
            # Counted in elements, as the stride of a view may be zero or negative.
            multiply_into(
                tile, lines, (0, depth, 1), Variable(right), self.pitch, spacing=depth_stride
            )
            for number, line in zip(numbers, tile, strict=True):
                yield number, [line]

    def _score(
        self, mask: Int, key_stride: Int, turned: bool, biased: bool, selects: bool
    ) -> list[Vector]:
        """Store the masked scores, and give each query's largest."""
        args, scale = self.args, word_vector(self.args.scale)
        largest = [Variable(vector(-math.inf)) for _ in self.offsets]
        keys = self._token(args.key, 0)
        bias = self._token(args.bias, self.first) if biased else None
        lanes = [Lanes(self.count - offset // 4) for offset in self.offsets]
        for shared in [False] if turned else either(args.mask.row.equals(0)):
            products = self._products(
                keys, args.keys, args.key.row, args.depth, args.key.channel, self.turned
            )
            for key, (line,) in products:
                entry = mask + key * key_stride
                for cell, offset, top, mask_lanes in zip(
                    line, self.offsets, largest, lanes, strict=True
                ):
                    added = given = load_splat(entry) if shared else load(entry, offset, mask_lanes)
                    if bias is not None:
                        added += load(bias + key * args.bias.channel, offset, mask_lanes)
                    score = cell.value.fma(scale, added)
                    if selects:
                        score = select(given.equals(math.inf), word_vector(args.fill), score)
                        score = select(given <= ABSORBING, given, score)
                    store(score, self.scores, key * self.pitch + offset)
                    top.value = top.value.at_least(score)
        return [top.value.at_least(_LOWEST) for top in largest]

    def _exponentiate(self, largest: list[Vector]) -> list[Vector]:
        totals = [Variable(vector(0)) for _ in self.offsets]
        for line in loop(self.scores, self.turned, self.pitch):
            for offset, top, total in zip(self.offsets, largest, totals, strict=True):
                power = exp(load(line, offset) - top)
                store(power, line, offset)
                total.value += power
        for offset, total in zip(self.offsets, totals, strict=True):
            # With every key masked out the total is 0, and with a NaN score it is NaN.
            valid = total.value > 0
            with when((self.args.zero_masked_rows > 0) & any_lane(~valid), likely=False):
                for line in loop(self.scores, self.turned, self.pitch):
                    store(select(valid, load(line, offset), 0), line, offset)
                total.value = select(valid, total.value, 1)
        return [1 / total.value for total in totals]

    def _mix(self, factors: list[Vector]) -> None:
        args, values = self.args, self._token(self.args.value, 0)
        products = self._products(
            values, args.width, args.value.channel, args.keys, args.value.row, self.scores
        )
        for feature, (line,) in products:
            for cell, offset, factor in zip(line, self.offsets, factors, strict=True):
                store(cell.value * factor, self.turned, feature * self.pitch + offset)
