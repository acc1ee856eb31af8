"""Copies between layouts."""

from nbpasses.kernels.common.arguments import PointwiseArgs
from nbpasses.kernels.emit.access import (
    Lanes,
    load,
    load_raw,
    move,
    move_bytes,
    of_size,
    prefetch,
    repeated,
    store,
)
from nbpasses.kernels.emit.control import Variable, either, loop, when
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.target import CACHE_LINE, TARGET
from nbpasses.kernels.emit.values import Emitted, Int, integer, interleaved, select, transposed
from nbpasses.tuning.kernels import LIBRARY_COPY_BYTES

# The address of each line, where those past the last repeat it, and the lanes of a line.
Square = tuple[list[Int], Lanes | None]
# A transpose follows more lines than the processor's own prefetcher can.
_AHEAD = 2 * CACHE_LINE


def copy(args_address: Int, box_address: Int, itemsize: int) -> None:
    """Any strides. The box's channels count elements."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    x, y = args.x, args.y
    # A transpose goes a few columns at a time, to stay within the cache lines that it has opened.
    block = select(y.column < 256, integer(128), 8)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            source, target = x.at(box.bases, item, row), y.at(box.bases, item, row)
            contiguous = x.channel.equals(itemsize) | x.channel.equals(0)
            for dense in either(contiguous & y.channel.equals(itemsize)):
                if dense:
                    for fills in either(x.channel.equals(0)):
                        for column in loop(box.left, box.right):
                            ends = source + column * x.column, target + column * y.column
                            copy_run(itemsize, *ends, box, fills)
                    continue
                for left in loop(box.left, box.right, block):
                    for channel in loop(box.front, box.back):
                        start, end = source + channel * x.channel, target + channel * y.channel
                        for column in loop(left, (left + block).at_most(box.right)):
                            move(itemsize, start + column * x.column, end + column * y.column)


def copy_run(itemsize: int, source: Int, target: Int, box: Box, fills: bool = False) -> None:
    """The box's channels, which are contiguous. If it `fills`, the source is one element."""
    kind, count = of_size(itemsize), box.back - box.front
    bulk = box.front + count // TARGET.lanes * TARGET.lanes
    parts = (box.front, bulk, None), (bulk, box.back, Lanes(box.back - bulk))
    filler = repeated(kind, source) if fills else None
    for is_long in [False] if fills else either(count * itemsize >= LIBRARY_COPY_BYTES):
        if is_long:
            first = box.front * itemsize
            move_bytes(count * itemsize, source + first, target + first)
            continue
        for start, stop, lanes in parts:
            for offset in loop(start * itemsize, stop * itemsize, TARGET.lanes * itemsize):
                moved = filler if fills else load_raw(kind, source, offset, lanes)
                store(Emitted(moved), target, offset, lanes)


def transpose_square(source: Square, target: Square) -> None:
    lines = transposed([load(address, 0, source[1]) for address in source[0]])
    # Backwards, so that a real line is stored after those that stand in for it.
    for line, address in reversed(list(zip(lines, target[0], strict=True))):
        store(line, address, 0, target[1])


def transpose_rows(args_address: Int, box_address: Int, from_planes: int) -> None:
    """Between planes that are contiguous along the rows, and pixels, which may lie in a ring."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    planes, pixels = (args.x, args.y) if from_planes else (args.y, args.x)
    lanes, channels = range(TARGET.lanes), box.back - box.front
    # Pixels with no gaps between them are one line, which fills the lanes however few its channels.
    together = select(pixels.column.equals(channels * 4), box.right - box.left, 1)
    count, to_next_pixel = together * channels, planes.column - (channels - 1) * planes.channel
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom, TARGET.lanes):
            rows = [(row + lane).at_most(box.bottom - 1) for lane in lanes]
            starts = [pixels.at(box.bases, item, pixel_row) + box.front * 4 for pixel_row in rows]
            corner = planes.at(box.bases, item, row) + box.front * planes.channel
            for column in loop(box.left, box.right, together):
                plane, left = Variable(corner + column * planes.column), Variable(channels)
                for done in loop(0, count, TARGET.lanes):
                    lines = []
                    for lane in lanes:
                        lines.append(plane.value)
                        prefetch(plane.value + _AHEAD)
                        wraps = left.value.equals(1)
                        stride = select(wraps, to_next_pixel, planes.channel)
                        plane.value += select(done + lane + 1 < count, stride, 0)
                        left.value = select(wraps, channels, left.value - 1)
                    offset = column * pixels.column + done * 4
                    sides: list[Square] = [
                        (lines, Lanes(box.bottom - row)),
                        ([pixel_start + offset for pixel_start in starts], Lanes(count - done)),
                    ]
                    transpose_square(*sides[:: 1 if from_planes else -1])


def transpose(args_address: Int, box_address: Int) -> None:
    """From floats that are contiguous along the columns to ones contiguous along the channels."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    x, y = args.x, args.y
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            source, target = x.at(box.bases, item, row), y.at(box.bases, item, row)
            for column in loop(box.left, box.right, TARGET.lanes):
                for channel in loop(box.front, box.back, TARGET.lanes):
                    columns, channels = box.right - column, box.back - channel
                    start = source + column * 4 + channel * x.channel
                    square = [
                        load(start, (channels - 1).at_most(index) * x.channel, Lanes(columns))
                        for index in range(TARGET.lanes)
                    ]
                    for index in range(TARGET.lanes):
                        prefetch(start + x.channel * index + _AHEAD)
                    start = target + channel * 4 + column * y.column
                    for index, line in enumerate(transposed(square)):
                        with when(columns > index):
                            store(line, start, y.column * index, Lanes(channels))


def interleave(args_address: Int, box_address: Int, channels: int) -> None:
    """From two to four planes of floats, such as an image's colours, to dense pixels."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            source, target = args.x.at(box.bases, item, row), args.y.at(box.bases, item, row)
            for column in loop(box.left, box.right, TARGET.lanes):
                left = box.right - column
                planes = [
                    load(source + args.x.channel * plane, column * 4, Lanes(left))
                    for plane in range(channels)
                ]
                for index, pixels in enumerate(interleaved(planes)):
                    lanes = Lanes(left * channels - index * TARGET.lanes)
                    store(
                        pixels, target + column * (4 * channels), index * TARGET.vector_bytes, lanes
                    )
