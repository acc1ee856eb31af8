"""Attention for one head and one block of queries at a time: the full scores never exist.

Queries lie along the lanes. Keys and values are then read where they are, with any strides, and
the softmax needs no reduction across lanes. Keys at either end that the mask hides from the whole
block are skipped, as are the values that get no share.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from nbpasses.kernels.common.epilogue import Tile, new_tile
from nbpasses.kernels.common.product import multiply_into
from nbpasses.kernels.emit.access import Lanes, any_lane, load, load_int, load_splat, move, store
from nbpasses.kernels.emit.control import Variable, cases, either, loop, repeat, stack, when
from nbpasses.kernels.emit.functions import exp
from nbpasses.kernels.emit.records import Box, Operand, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Index, Int, Vector, integer, select, vector
from nbpasses.kernels.kinds.attention.scores import (
    LOWEST,
    AttentionArgs,
    Masking,
    each_item,
    has_no_share,
)
from nbpasses.kernels.kinds.copy.code import Square, transpose_square

_Keys = tuple[Int, Int]  # the first, and the one after the last


def attention(
    args_address: Int, box_address: Int, by_queries: int, turns_mask: int, biased: int, selects: int
) -> None:
    box = read(Box, box_address)
    for args, item, top, bottom in each_item(read(AttentionArgs, args_address), box, by_queries):
        for head in loop(box.left, box.right):
            for first in loop(top, bottom, 2 * TARGET.lanes):
                count = (bottom - first).at_most(2 * TARGET.lanes)
                for vectors in cases(count.divided_up(TARGET.lanes), (1, 2)):
                    block = _Block(args, box, (item, head, first), count, vectors)
                    block.run(bool(turns_mask), bool(biased), Masking(args, bool(selects)))


def _trimmed(keys: _Keys, can_skip: Callable[[Int], Flag]) -> _Keys:
    first, stop = map(Variable, keys)
    for end, step in ((stop, -1), (first, 1)):
        goes_on = Variable(first.value < stop.value)
        with repeat(lambda: goes_on.value):  # noqa: B023
            skipped = can_skip(end.value + min(step, 0))
            end.value += select(skipped, integer(step), 0)
            goes_on.value = skipped & (first.value < stop.value)
    return first.value, stop.value


class _Block:
    def __init__(
        self, args: AttentionArgs, box: Box, start: tuple[Int, Int, Int], count: Int, vectors: int
    ) -> None:
        self.args, self.bases, self.count, self.vectors = args, box.bases, count, vectors
        self.item, self.head, self.first = start
        self.pitch = vectors * TARGET.vector_bytes
        self.offsets = range(0, self.pitch, TARGET.vector_bytes)
        self.lanes = [Lanes(count - offset // 4) for offset in self.offsets]
        self.scores = args.scratch.start(box.bases, box.thread)
        # Holds the queries as [feature, query], and later the results in the same way.
        self.turned = self.scores + args.keys * self.pitch

    def _token(self, operand: Operand, token: Index) -> Int:
        return operand.at(self.bases, self.item, token, self.head)

    def _shared(self, operand: Operand) -> Int:
        """The first of this head's keys or values."""
        return operand.at(self.bases, self.item, 0, self.head // self.args.group)

    def _for_all(self, flags: Sequence[Flag]) -> Flag:
        """Whether the flag of each query is set."""
        unset = (~flag & lanes.mask for flag, lanes in zip(flags, self.lanes, strict=True))
        return ~any_lane(reduce(Flag.__or__, unset))

    def run(self, turns_mask: bool, biased: bool, masking: Masking) -> None:
        args = self.args
        self._turn(args.query, args.depth, self.turned, inward=True)
        mask, key_stride = self._token(args.mask, self.first), args.mask.channel
        if turns_mask:
            mask, key_stride = (
                self.turned + args.depth.at_least(args.width) * self.pitch,
                integer(self.pitch),
            )
            self._turn(args.mask, args.keys, mask, inward=True)
        largest = [Variable(vector(LOWEST)) for _ in self.offsets]
        first, stop = Variable(integer(0)), Variable(integer(0))
        for shared in [False] if turns_mask else either(args.mask.row.equals(0)):

            def entries(key: Int, shared: bool = shared) -> list[Vector]:
                start, pairs = mask + key * key_stride, zip(self.offsets, self.lanes, strict=True)
                return [load_splat(start) if shared else load(start, *pair) for pair in pairs]

            first.value, stop.value = self._score_visible(entries, masking, biased, largest)
        tops = [top.value for top in largest]

        def is_unused(key: Int) -> Flag:
            scores = (load(self.scores + key * self.pitch, offset) for offset in self.offsets)
            return self._for_all(list(map(has_no_share, scores, tops)))

        keys = _trimmed((first.value, stop.value), is_unused)
        self._mix(keys, self._exponentiate(keys, tops))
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
        self,
        start: Int,
        rows: tuple[Index, Int],
        row_stride: Int,
        depth: Int,
        depth_stride: Int,
        right: Int,
    ) -> Iterator[tuple[Int, Tile]]:
        """Each row of a product; past the end, the last row comes again."""
        height = 8 if TARGET.registers == 32 else 6
        for first in loop(*rows, height):
            tile = new_tile(height, self.vectors)
            numbers = [(first + row).at_most(rows[1] - 1) for row in range(height)]
            lines = [start + number * row_stride for number in numbers]
            # Counted in elements, as the stride of a view may be zero or negative.
            multiply_into(
                tile, lines, (0, depth, 1), Variable(right), self.pitch, spacing=depth_stride
            )
            for number, line in zip(numbers, tile, strict=True):
                yield number, [line]

    def _score_visible(
        self,
        entries: Callable[[Int], list[Vector]],
        masking: Masking,
        biased: bool,
        largest: list[Variable[Vector]],
    ) -> _Keys:
        """Store the masked scores of the keys that can have a share, and give their range."""
        args, pending = self.args, Variable(integer(1) > 0)
        queries = self._token(args.bias, self.first)

        def is_hidden(key: Int) -> Flag:
            return self._for_all(list(map(masking.hides, entries(key))))

        first, stop = map(Variable, _trimmed((integer(0), args.keys), is_hidden))
        with repeat(lambda: pending.value):
            keys, left = (first.value, stop.value), self._shared(args.key)
            for key, (line,) in self._products(
                left, keys, args.key.row, args.depth, args.key.channel, self.turned
            ):
                for cell, entry, offset, top, lanes in zip(
                    line, entries(key), self.offsets, largest, self.lanes, strict=True
                ):
                    bias = (
                        load(queries + key * args.bias.channel, offset, lanes) if biased else None
                    )
                    score = masking.score(cell.value, entry, bias)
                    store(score, self.scores, key * self.pitch + offset)
                    top.value = top.value.at_least(score)
            # A query that sees nothing shares itself out among the hidden keys, so all are scored.
            suffices = self._for_all([masking.outweighs_hidden(top.value) for top in largest])
            pending.value = ~suffices & (stop.value - first.value < args.keys)
            with when(pending.value, likely=False):
                first.value, stop.value = integer(0), args.keys
        return first.value, stop.value

    def _exponentiate(self, keys: _Keys, largest: list[Vector]) -> list[Vector]:
        totals = [Variable(vector(0)) for _ in self.offsets]
        start, stop = (self.scores + key * self.pitch for key in keys)
        for line in loop(start, stop, self.pitch):
            for offset, top, total in zip(self.offsets, largest, totals, strict=True):
                power = exp(load(line, offset) - top)
                store(power, line, offset)
                total.value += power
        for offset, total in zip(self.offsets, totals, strict=True):
            # With every key masked out the total is 0, and with a NaN score it is NaN.
            valid = total.value > 0
            with when((self.args.zero_masked_rows > 0) & any_lane(~valid), likely=False):
                for line in loop(start, stop, self.pitch):
                    store(select(valid, load(line, offset), 0), line, offset)
                total.value = select(valid, total.value, 1)
        return [1 / total.value for total in totals]

    def _mix(self, keys: _Keys, factors: list[Vector]) -> None:
        value, (first, stop) = self.args.value, keys
        values, shares = self._shared(value) + first * value.row, self.scores + first * self.pitch
        products = self._products(
            values, (0, self.args.width), value.channel, stop - first, value.row, shares
        )
        for feature, (line,) in products:
            for cell, offset, factor in zip(line, self.offsets, factors, strict=True):
                store(cell.value * factor, self.turned, feature * self.pitch + offset)
