"""The order in which a few queries meet a cache: batches of heads, and in each, chunks of keys."""

from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.kernels.common.stored_rows import FLOATS, Stored
from nbpasses.kernels.emit.access import load_int
from nbpasses.kernels.emit.control import Variable, loop, repeat
from nbpasses.kernels.emit.records import Box, Operand
from nbpasses.kernels.emit.target import CACHE_LINE
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.kernels.kinds.attention import WIDEST_VALUE
from nbpasses.kernels.kinds.attention.scores import AttentionArgs
from nbpasses.tuning.kernels import CHUNK_KEYS, PREFETCHED_KEYS, SHARED_CHUNK_KEYS

#: The queries that a batch holds.
MOST_ROWS = 32
ROW_BYTES = 3 * CACHE_LINE + 4 * WIDEST_VALUE


class Row(NamedTuple):
    """One query of one head, on the stack: its addresses, and its softmax so far."""

    start: Int

    def address(self, name: str) -> Int:
        return load_int(self.start, 8 * LISTED.index(name))

    @property
    def largest(self) -> Int:
        return self.start + CACHE_LINE

    @property
    def total(self) -> Int:
        """Of the exponentials, lane by lane."""
        return self.start + 2 * CACHE_LINE

    @property
    def sums(self) -> Int:
        """Of the values, each times its exponential."""
        return self.start + 3 * CACHE_LINE


LISTED = ("query", "mask", "bias", "y")


class Group(NamedTuple):
    """The rows of the `heads` from `head` on, which have the keys of the head `shared`."""

    shared: Int
    head: Int
    heads: Int
    number: Int
    table: Int

    def row(self, index: Int) -> Row:
        return Row(self.table + index * ROW_BYTES)


class Stream(NamedTuple):
    """A chunk of one head's keys or values, and what to prefetch as each of them is read."""

    start: Int
    stride: Int
    stored: Stored
    later: Int
    later_stride: Int


class Batch(NamedTuple):
    """The groups that take turns on each chunk, and the `first` of each one's rows."""

    args: AttentionArgs
    box: Box
    table: Int
    queries: Int
    shared: tuple[Int, Int]
    first: Int

    def chunks(self) -> Iterator[tuple[Int, Int]]:
        """The first key of each, and their number: as many as all before it, within limits."""
        first, keys, (least, most) = Variable(integer(0)), self.args.keys, CHUNK_KEYS
        longest = select(self.shared[1] - self.shared[0] > 1, integer(SHARED_CHUNK_KEYS), most)
        with repeat(lambda: first.value < keys):
            count = first.value.at_least(least).at_most(longest).at_most(keys - first.value)
            yield first.value, count
            first.value += count

    def groups(self) -> Iterator[Group]:
        size, box = self.args.group, self.box
        for shared in loop(*self.shared):
            head = (shared * size).at_least(box.left)
            heads = ((shared + 1) * size).at_most(box.right) - head
            table = self.table + (shared - self.shared[0]) * size * self.queries * ROW_BYTES
            number = (heads * self.queries - self.first).at_most(MOST_ROWS)
            yield Group(shared, head, heads, number, table)

    def stream(
        self, operand: Operand, item: Int, shared: Int, chunk: tuple[Int, Int], stored: Stored
    ) -> Stream:
        """Memory is fastest in order, so each of several groups prefetches its share of the next
        chunk's bytes, whichever heads those belong to.
        """
        (first, count), (lowest, stop) = chunk, self.shared
        start = operand.at(self.box.bases, item, 0, shared) + first * operand.row
        own = start + PREFETCHED_KEYS * (1 if stored == FLOATS else 2) * operand.row
        share = start + count * operand.row + (shared - lowest) * (count - 1) * operand.column
        in_order = stop - lowest > 1
        later = select(in_order, share, own), select(in_order, operand.column, operand.row)
        return Stream(start, operand.row, stored, *later)


def batches(
    args: AttentionArgs, box: Box, table: Int, queries: Int, may_join: bool
) -> Iterator[Batch]:
    """If they `may_join`, groups that fill each token's row of the cache make one batch."""
    start, stop = box.left // args.group, box.right.divided_up(args.group)
    rows, together = args.group * queries, integer(1)
    if may_join:
        key, value = (x.row.equals((stop - start) * x.column) for x in (args.key, args.value))
        together = select(
            key & value & ((stop - start) * rows <= MOST_ROWS), (stop - start).at_least(1), 1
        )
    for shared in loop(start, stop, together):
        for first in loop(0, rows, MOST_ROWS):
            yield Batch(args, box, table, queries, (shared, shared + together), first)
