"""A few queries against many keys, where both run along the depth, as in a cache of keys.

Transposing the keys would cost more than the product. So the depth goes in the lanes, with one
total for each result, and a vector's worth of totals is then summed into one vector.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import (
    Epilogue,
    EpilogueOpArgs,
    apply_epilogue,
    cells,
    new_tile,
)
from nbpasses.kernels.common.stored_rows import FLOATS, Stored
from nbpasses.kernels.emit.access import Lanes, load, prefetch, store
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.functions import pair_sums
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector


def most_queries() -> int:
    return TARGET.registers // 8


class DotArgs(NamedTuple):
    """Columns are queries. The box's channels count vectors of keys, `keys.channel` bytes apart."""

    x: Operand
    y: Operand
    keys: Operand
    epilogue: Epilogue
    items: Word
    channels: Word
    depth: Word


def dots(args_address: Int, box_address: Int, queries: int) -> None:
    """With several `queries` at a time, all the columns of a row have the same keys."""
    args, box = read(DotArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            _run_row(args, box, item, row, queries)


def _run_row(args: DotArgs, box: Box, item: Int, row: Int, queries: int) -> None:
    """Queries and keys past the end stand for the last one."""
    x, y, keys = (operand.at(box.bases, item, row) for operand in args[:3])
    for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
        left = args.channels - channel
        for first in loop(box.left, box.right, queries):
            columns = [(first + index).at_most(box.right - 1) for index in range(queries)]

            def locate(
                index: Int, epilogue_op: EpilogueOpArgs, query: int, at: list[Int] = columns
            ) -> Int:
                return epilogue_op.operand.at(box.bases, item, row, at[query])

            start = keys + first * args.keys.column + channel * args.keys.channel
            taken = [start + (left - 1).at_most(i) * args.keys.channel for i in range(TARGET.lanes)]
            asked = [x + column * args.x.column for column in columns]
            tile = new_tile(queries)
            for (cell,), products in zip(tile, dot_products(asked, taken, args.depth), strict=True):
                cell.value = products
            apply_epilogue(args.epilogue, tile, locate, channel, left)
            for (cell,), column in zip(tile, columns, strict=True):
                store(cell.value, y + column * args.y.column, channel * 4, Lanes(left))


def dot_products(
    queries: list[Int],
    keys: list[Int],
    depth: Int,
    later: Sequence[Int] = (),
    stored: Stored = FLOATS,
) -> list[Vector]:
    """For each query, its product with each key. Half of the registers hold totals.

    As each key is read, as much is prefetched from its address in `later`.
    """
    group = min(len(keys), TARGET.registers // 2 >> (len(queries) - 1).bit_length())
    bulk = depth // TARGET.lanes * TARGET.lanes
    parts = []
    for first in range(0, len(keys), group):
        totals = new_tile(len(queries), group)
        for start, stop, lanes in ((0, bulk, None), (bulk, depth, Lanes(depth - bulk))):
            for feature in loop(start, stop, TARGET.lanes):
                left = [load(query, feature * 4, lanes) for query in queries]
                right = [stored.load(key, feature, lanes) for key in keys[first : first + group]]
                for address in later[first : first + group]:
                    prefetch(address + stored.offset(feature), soon=True)
                for query, key, total in cells(totals):
                    total.value = left[query].fma(right[key], total.value)
        parts.append([_packed_sums([total.value for total in line]) for line in totals])
    return [_packed_sums(list(sums_of_query)) for sums_of_query in zip(*parts, strict=True)]


def _packed_sums(vectors: list[Vector]) -> Vector:
    """Each round adds neighbouring lanes, and so packs two vectors into one."""
    while len(vectors) > 1:
        vectors = list(map(pair_sums, vectors[::2], vectors[1::2]))
    return vectors[0]
