"""What both kernels of attention share: their arguments, and what a mask does to a score."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from nbpasses.kernels.common.stored_rows import Stored
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.records import ENDLESS, Box, Operand, Word, word_vector
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer, select
from nbpasses.ops.linalg import ABSORBING

LOWEST = -3.4028234663852886e38
# `exp` gives exactly 0 for a score this far below the largest.
_UNDERFLOW = 88.0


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
    group: Word  # the heads that share one head of keys and values
    scale: Word
    zero_masked_rows: Word
    fill: Word  # minus infinity if there is none


def stored_as(bits: int, key_block: int, value_block: int) -> tuple[Stored, Stored]:
    """The keys and the values, from the words of a variant."""
    return Stored(bits, key_block), Stored(bits, value_block)


def each_item(
    args: AttentionArgs, box: Box, by_queries: int
) -> Iterator[tuple[AttentionArgs, Int, Int, Int]]:
    """Arguments in which rows are tokens, the item, and the range of its queries in the box."""
    ranges = (integer(0), args.items), (box.top, box.bottom)
    items, (top, bottom) = ranges if by_queries else ranges[::-1]
    for item in loop(*items):
        yield args if by_queries else _of_one_item(args, box, item), item, top, bottom


def _of_one_item(args: AttentionArgs, box: Box, item: Int) -> AttentionArgs:
    def turned(operand: Operand) -> Operand:
        offset = operand.at(box.bases, 0, item) - operand.start(box.bases, 0) + operand.offset
        return Operand(
            operand.base, offset, 0, operand.item, operand.column, operand.channel, ENDLESS
        )

    return AttentionArgs._make((*map(turned, args[:6]), *args[6:]))


def zeroes_lost_rows(args: AttentionArgs) -> Flag:
    """Whether a query without shares gives zeros. With no keys at all, its sum is empty."""
    flag: Flag = (args.zero_masked_rows > 0) | args.keys.equals(0)
    return flag


def has_no_share(score: Vector, largest: Vector) -> Flag:
    return score - largest < -_UNDERFLOW


class Masking:
    """If it `selects`, an entry of the mask may replace a score, as the op's `fill` describes."""

    def __init__(self, args: AttentionArgs, selects: bool) -> None:
        self._selects = selects
        self._scale, self._fill = word_vector(args.scale), word_vector(args.fill)

    def score(self, product: Vector, entry: Vector, bias: Vector | None) -> Vector:
        score = product.fma(self._scale, entry if bias is None else entry + bias)
        if self._selects:
            score = select(entry.equals(math.inf), self._fill, score)
            score = select(entry <= ABSORBING, entry, score)
        return score

    def hides(self, entry: Vector) -> Flag:
        """Whether the score is low whatever the key holds."""
        absorbs = entry <= ABSORBING
        return absorbs | entry.equals(math.inf) if self._selects else absorbs

    def outweighs_hidden(self, largest: Vector) -> Flag:
        """Whether hidden keys have no share beside this score. In a row hidden whole they do."""
        return has_no_share(self._fill.at_least(ABSORBING), largest)
