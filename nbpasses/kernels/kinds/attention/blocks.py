"""A block of queries along the lanes, and its part of the mask."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from nbpasses.kernels.emit.access import Lanes, any_lane, load, load_int, load_splat, move, store
from nbpasses.kernels.emit.control import Variable, either, loop, repeat, stack
from nbpasses.kernels.emit.records import Box, Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer, select, vector
from nbpasses.kernels.kinds.attention.scores import AttentionArgs, Masking
from nbpasses.kernels.kinds.copy.code import Square, transpose_square

Keys = tuple[Int, Int]  # the first, and the one after the last


def _skipped(start: Int, step: int, stop: Int, can_skip: Callable[[Int], Flag]) -> Int:
    """The first key on the way from `start` that cannot be skipped, or else `stop`."""
    key = Variable(start)
    goes_on = Variable(~start.equals(stop))
    with repeat(lambda: goes_on.value):
        skips = can_skip(key.value)
        key.value += select(skips, integer(step), 0)
        goes_on.value = skips & ~key.value.equals(stop)
    return key.value


def trimmed(keys: Keys, can_skip: Callable[[Int], Flag]) -> Keys:
    stop = _skipped(keys[1] - 1, -1, keys[0] - 1, can_skip) + 1
    return _skipped(keys[0], 1, stop, can_skip), stop


class Block:
    """`count` queries of one item, from `first` on, in this many `vectors`."""

    def __init__(
        self, args: AttentionArgs, box: Box, item: Int, first: Int, count: Int, vectors: int
    ) -> None:
        self.args, self.bases, self.item = args, box.bases, item
        self.first, self.count, self.vectors = first, count, vectors
        self.pitch = vectors * TARGET.vector_bytes
        self.offsets = range(0, self.pitch, TARGET.vector_bytes)
        self.lanes = [Lanes(count - offset // 4) for offset in self.offsets]
        self.scores = args.scratch.start(box.bases, box.thread)
        # Holds the queries as [feature, query], and later the results in the same way.
        self.turned = self.scores + args.keys * self.pitch

    def line(self, key: Int) -> Int:
        """Of the scores."""
        return self.scores + key * self.pitch

    def start(self, operand: Operand, head: Int) -> Int:
        return operand.at(self.bases, self.item, self.first, head)

    def for_all(self, flags: Sequence[Flag]) -> Flag:
        """Whether the flag of each query is set."""
        unset = (~flag & lanes.mask for flag, lanes in zip(flags, self.lanes, strict=True))
        return ~any_lane(reduce(Flag.__or__, unset))

    def _list_tokens(self, operand: Operand, head: Int) -> Int:
        """The address of each query's entry. Lanes past the last query repeat it."""
        table = stack(8 * self.vectors * TARGET.lanes)
        for query in loop(0, self.vectors * TARGET.lanes):
            token = self.first + query.at_most(self.count - 1)
            store(operand.at(self.bases, self.item, token, head), table, query * 8)
        return table

    def turn(self, operand: Operand, head: Int, features: Int, area: Int, inward: bool) -> None:
        """Move the block's part of an operand into an area of [feature, query], or out of it."""
        tokens, lanes = self._list_tokens(operand, head), range(TARGET.lanes)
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


class BlockMask:
    """The mask is searched once for all the heads that share it.

    Outside `visible`, it hides every key from every query. A causal mask starts with a long run of
    zeros, which the heads then need not read.
    """

    def __init__(self, block: Block, head: Int, masking: Masking, turns: bool) -> None:
        args, self._block, self._is_turned, self.masking = block.args, block, turns, masking
        self._start, self._stride = block.start(args.mask, head), args.mask.channel
        if turns:
            self._start = block.turned + args.depth.at_least(args.width) * block.pitch
            self._stride = integer(block.pitch)
            block.turn(args.mask, head, args.keys, self._start, inward=True)

        self._zeros = stack(block.pitch)
        for offset in block.offsets:
            store(vector(0), self._zeros, offset)
        first, stop, plain = (Variable(integer(0)) for _ in range(3))
        for is_one_row in self.forms():

            def all_are(test: Callable[[Vector], Flag], key: Int, same: bool = is_one_row) -> Flag:
                entries = self._read(self._start + key * self._stride, same)
                return block.for_all(list(map(test, entries)))

            keys = trimmed((integer(0), args.keys), partial(all_are, masking.hides))
            first.value, stop.value = keys
            if not is_one_row:
                are_zeros = partial(all_are, lambda entry: entry.equals(0))
                plain.value = _skipped(keys[0], 1, keys[1], are_zeros) - keys[0]
        self.visible, self._plain = (first.value, stop.value), plain.value

    def forms(self) -> Iterable[bool]:
        """Emit the body for a mask that has one row for all queries, and for one that has not."""
        return [False] if self._is_turned else either(self._block.args.mask.row.equals(0))

    def _read(self, address: Int, is_one_row: bool) -> list[Vector]:
        places = zip(self._block.offsets, self._block.lanes, strict=True)
        return [load_splat(address) if is_one_row else load(address, *place) for place in places]

    def entries(self, key: Int, is_one_row: bool) -> list[Vector]:
        address = self._start + key * self._stride
        if not is_one_row:
            address = select((key - self.visible[0]).within(self._plain), self._zeros, address)
        return self._read(address, is_one_row)
