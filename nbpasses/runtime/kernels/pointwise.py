"""Element-wise chains, resizes and copies."""

from typing import NamedTuple

from nbpasses.runtime.kernels.access import Lanes, load, load_int, load_splat, move, store
from nbpasses.runtime.kernels.chain import Chain, load_channels
from nbpasses.runtime.kernels.control import either, loop
from nbpasses.runtime.kernels.records import Box, Operand, Word, read
from nbpasses.runtime.kernels.strips import Strip, Strips
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Int, Vector, integer, select


class PointwiseArgs(NamedTuple):
    x: Operand
    y: Operand
    chain: Chain
    items: Word
    channels: Word


def elementwise(args_address: Int, box_address: Int) -> None:
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    strips = Strips(box, args.y, args.chain, args.channels)
    for item, row in strips.rows(args.items):
        source = args.x.at(box.bases, item, row)
        for strip in strips.along_row():
            for index, cell in enumerate(strip.cells):
                pixel = source + strip.pixel(index) * args.x.column
                cell.value = load_channels(args.x, pixel, strip.channel, strip.lanes)


class Sources(NamedTuple):
    """The addresses of the three tables that `ops.resize.sources` gives for one axis."""

    low: Word
    high: Word
    share: Word


class ResizeArgs(NamedTuple):
    x: Operand
    y: Operand
    chain: Chain
    rows: Sources
    columns: Sources
    items: Word
    channels: Word


def resize(args_address: Int, box_address: Int, linear: int) -> None:
    args, box = read(ResizeArgs, args_address), read(Box, box_address)
    strips = Strips(box, args.y, args.chain, args.channels)

    def blend(low: Vector, high: Vector, sources: Sources, position: Int) -> Vector:
        return (high - low).fma(load_splat(sources.share, position * 4), low)

    def sample(line: Int, strip: Strip, column: Int) -> Vector:
        found = [
            load(line + load_int(table, column * 8) * args.x.column, strip.channel * 4, strip.lanes)
            for table in args.columns[: 1 + linear]
        ]
        return blend(found[0], found[1], args.columns, column) if linear else found[0]

    for item, row in strips.rows(args.items):
        tables = args.rows[: 1 + linear]
        lines = [args.x.at(box.bases, item, load_int(table, row * 8)) for table in tables]
        for strip in strips.along_row():
            for index, cell in enumerate(strip.cells):
                found = [sample(line, strip, strip.pixel(index)) for line in lines]
                cell.value = blend(found[0], found[1], args.rows, row) if linear else found[0]


def copy(args_address: Int, box_address: Int, itemsize: int) -> None:
    """Any strides. The box's channels count elements."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    x, y = args.x, args.y
    # A transpose goes a few columns at a time, to stay within the cache lines that it has opened.
    block = select(y.column < 256, integer(128), 8)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            source, target = x.at(box.bases, item, row), y.at(box.bases, item, row)
            for dense in (
                either(x.channel.equals(4) & y.channel.equals(4)) if itemsize == 4 else [False]
            ):
                if dense:
                    for column in loop(box.left, box.right):
                        _copy_floats(source + column * x.column, target + column * y.column, box)
                    continue
                for left in loop(box.left, box.right, block):
                    for channel in loop(box.front, box.back):
                        start, end = source + channel * x.channel, target + channel * y.channel
                        for column in loop(left, (left + block).at_most(box.right)):
                            move(itemsize, start + column * x.column, end + column * y.column)


def _copy_floats(source: Int, target: Int, box: Box) -> None:
    for channel in loop(box.front, box.back, TARGET.lanes):
        lanes = Lanes(box.back - channel)
        store(load(source, channel * 4, lanes), target, channel * 4, lanes)
