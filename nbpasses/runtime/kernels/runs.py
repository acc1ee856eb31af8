"""Element-wise chains over long runs of memory."""

from typing import NamedTuple

from nbpasses.runtime.kernels.access import Lanes, load_int, prefetch, store
from nbpasses.runtime.kernels.chain import MAX_LINKS, Chain, LinkArgs, apply_chain, new_tile
from nbpasses.runtime.kernels.control import Variable, either, loop, repeat, stack, when
from nbpasses.runtime.kernels.elements import Element
from nbpasses.runtime.kernels.records import Box, Operand, Word, read
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Int, integer, select

# A long chain fills the core's window, so it would not reach the next loads early by itself.
READ_AHEAD = 4096
WIDEST = TARGET.registers // 2


class RunArgs(NamedTuple):
    x: Operand
    y: Operand
    chain: Chain
    items: Word
    channels: Word
    joined: Word  # whether each row's run goes on into the next, until a ring wraps


def runs(args_address: Int, box_address: Int, *codes: int) -> None:
    """`codes` are those of the `Element`s of the source, the chain's operands and the result."""
    args, box = read(RunArgs, args_address), read(Box, box_address)
    lines = stack(8 * MAX_LINKS)
    for item in loop(0, args.items):
        top = Variable(box.top)
        with repeat(lambda: top.value < box.bottom):  # noqa: B023
            row = top.value
            count = Variable(select(args.joined > 0, box.bottom - row, 1))
            for operand in (args.x, args.y):
                count.value = count.value.at_most(operand.ring - operand.slot(row))
            for index, link in args.chain.links():
                with when(link.has_operand > 0):
                    count.value = count.value.at_most(link.operand.ring - link.operand.slot(row))
                    store(link.operand.at(box.bases, item, row), lines, index * 8)
            x, y = args.x.at(box.bases, item, row), args.y.at(box.bases, item, row)
            last = (box.back * TARGET.lanes).at_most(args.channels)
            stop = select(args.joined > 0, count.value * args.channels, last)
            for column in loop(box.left, box.right):
                ends = x + column * args.x.column, y + column * args.y.column
                _run(args, ends, lines, column, (box.front * TARGET.lanes, stop), codes)
            top.value = row + count.value


def _run(
    args: RunArgs,
    ends: tuple[Int, Int],
    lines: Int,
    column: Int,
    limits: tuple[Int, Int],
    codes: tuple[int, ...],
) -> None:
    (x, y), (start, end), (source, operands, results) = ends, limits, map(Element, codes)

    def locate(index: Int, link: LinkArgs, row: int) -> Int:
        return load_int(lines, index * 8) + column * integer(link.operand.column)

    for width in (WIDEST, 4, 1):
        span = width * TARGET.lanes
        stop = start + (end - start) // span * span if width > 1 else end
        for channel in loop(start, stop, span):
            tile, left = new_tile(1, width), integer(span) if width > 1 else end - channel
            places = [(cell, channel + index * TARGET.lanes) for index, cell in enumerate(tile[0])]
            lanes = None if width > 1 else Lanes(left)
            for same in either(args.x.channel.equals(0)):
                for cell, first in places:
                    cell.value = source.splat(x) if same else source.load(x, first, lanes)
                    if not same:
                        prefetch(x + first * source.size + READ_AHEAD)
            apply_chain(args.chain, tile, locate, channel, left, operands)
            for cell, first in places:
                results.store(cell.value, y, first, lanes)
        start = stop
