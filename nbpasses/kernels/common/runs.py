"""Element-wise chains over long runs of memory."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from nbpasses.kernels.common.epilogue import (
    MAX_EPILOGUE_OPS,
    Epilogue,
    EpilogueOpArgs,
    Locate,
    apply_epilogue,
    new_tile,
)
from nbpasses.kernels.emit.access import Lanes, load_int, prefetch, store
from nbpasses.kernels.emit.control import Variable, either, loop, repeat, stack, when
from nbpasses.kernels.emit.elements import Element
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, integer, select
from nbpasses.tuning.kernels import PREFETCH_BYTES


def widest_tile() -> int:
    """In vectors."""
    return TARGET.registers // 2


class RunArgs(NamedTuple):
    x: Operand
    y: Operand
    epilogue: Epilogue
    items: Word
    channels: Word
    joined: Word  # whether each row's run goes on into the next, until a ring wraps


class Run(NamedTuple):
    """The elements from `start` to `stop`, counted from the addresses `x` and `y`."""

    x: Int
    y: Int
    locate: Locate
    start: Int
    stop: Int


def each_run(args: RunArgs, box: Box) -> Iterator[Run]:
    lines = stack(8 * MAX_EPILOGUE_OPS)
    for item in loop(0, args.items):
        top = Variable(box.top)
        with repeat(lambda: top.value < box.bottom):  # noqa: B023
            row = top.value
            count = Variable(select(args.joined > 0, box.bottom - row, 1))
            for operand in (args.x, args.y):
                count.value = count.value.at_most(operand.ring - operand.slot(row))
            for index, epilogue_op in args.epilogue.epilogue_ops():
                with when(epilogue_op.has_operand > 0):
                    count.value = count.value.at_most(
                        epilogue_op.operand.ring - epilogue_op.operand.slot(row)
                    )
                    store(epilogue_op.operand.at(box.bases, item, row), lines, index * 8)
            x, y = args.x.at(box.bases, item, row), args.y.at(box.bases, item, row)
            last = (box.back * TARGET.lanes).at_most(args.channels)
            stop = select(args.joined > 0, count.value * args.channels, last)
            for column in loop(box.left, box.right):
                ends = x + column * args.x.column, y + column * args.y.column
                yield Run(*ends, partial(_locate, lines, column), box.front * TARGET.lanes, stop)
            top.value = row + count.value


def _locate(lines: Int, column: Int, index: Int, epilogue_op: EpilogueOpArgs, row: int) -> Int:
    return load_int(lines, index * 8) + column * integer(epilogue_op.operand.column)


def runs(args_address: Int, box_address: Int, source: int, operands: int, results: int) -> None:
    """The codes name the `Element`s of the source, the epilogue's operands and the result."""
    args = read(RunArgs, args_address)
    for run in each_run(args, read(Box, box_address)):
        _apply_along(run, args, Element(source), Element(operands), args.epilogue.results(results))


def _apply_along(
    run: Run, args: RunArgs, source: Element, operands: Element, results: Element
) -> None:
    x, y, locate, start, end = run
    for width in (widest_tile(), 4, 1):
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
                        prefetch(x + first * source.size + PREFETCH_BYTES)
            apply_epilogue(args.epilogue, tile, locate, channel, left, operands)
            for cell, first in places:
                results.store(cell.value, y, first, lanes)
        start = stop
