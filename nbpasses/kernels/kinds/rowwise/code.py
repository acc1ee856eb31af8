"""Softmax, norms, searches and reductions along the channels of each pixel."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nbpasses.kernels.common.lines import Across, Along, Line, Spot
from nbpasses.kernels.emit.access import Lanes, load, store
from nbpasses.kernels.emit.control import Variable, loop, stack
from nbpasses.kernels.emit.elements import FLOAT, Element, element_code
from nbpasses.kernels.emit.functions import exp, log, log1p
from nbpasses.kernels.emit.records import Box, Operand, Word, read, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, integer, select, transposed, vector
from nbpasses.kernels.kinds.reduce.code import MONOIDS, Reduction
from nbpasses.tuning.kernels import TURNED_VECTORS

_INDEX = Element(element_code(np.dtype(np.int64)))
_KEEP_LENGTH = (
    *(Reduction.SOFTMAX, Reduction.LOG_SOFTMAX),
    *(Reduction.LAYER_NORM, Reduction.RMS_NORM, Reduction.CUMSUM),
)


class Walk(IntEnum):
    ALONG = 0  # Channels are contiguous.
    ACROSS = 1  # Columns are contiguous, and go in the lanes.
    TURNED = 2  # A few channels are contiguous: they are transposed, to go across.
    DOWN = 3  # As across, with several vectors at a time. For running sums.


class RowwiseArgs(NamedTuple):
    """A missing scale or bias is one vector, read again and again."""

    x: Operand
    y: Operand
    scale: Operand
    bias: Operand
    items: Word
    channels: Word
    epsilon: Word
    last: Word  # whether a search gives the last of equal elements


class _Lines(NamedTuple):
    x: Line
    y: Line
    scale: Line
    bias: Line


def rowwise(args_address: Int, box_address: Int, mode: int, walk: int, is_long: int) -> None:
    args, box = read(RowwiseArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            starts = [operand.at(box.bases, item, row) for operand in args[:4]]
            if walk == Walk.DOWN:
                _add_down(starts[0], starts[1], args, box)
                continue
            for column in loop(box.left, box.right, 1 if walk == Walk.ALONG else TARGET.lanes):
                lines = _Lines._make(
                    Line(start + column * operand.column, operand.channel)
                    for start, operand in zip(starts, args[:4], strict=True)
                )
                if walk == Walk.ALONG:
                    x, y = (Line(line.address, integer(4)) for line in lines[:2])
                    along = Along(args.channels, Lanes(integer(1)), bool(is_long))
                    _compute(mode, along, lines._replace(x=x, y=y), args)
                elif walk == Walk.ACROSS:
                    across = Across(args.channels, Lanes(box.right - column), bool(is_long))
                    _compute(mode, across, lines, args)
                else:
                    _compute_turned(mode, box.right - column, lines, args)


def _add_down(x: Int, y: Int, args: RowwiseArgs, box: Box) -> None:
    """One vector from each row would use few of the cache's sets, and no prefetching."""
    for column in loop(box.left, box.right, 8 * TARGET.lanes):
        present = [Lanes(box.right - column - index * TARGET.lanes) for index in range(8)]
        totals = [Variable(vector(0)) for _ in present]
        for channel in loop(0, args.channels):
            source, target = x + channel * args.x.channel, y + channel * args.y.channel
            for index, (total, lanes) in enumerate(zip(totals, present, strict=True)):
                offset = column * 4 + index * TARGET.vector_bytes
                total.value += load(source, offset, lanes)
                store(total.value, target, offset, lanes)


def _compute_turned(mode: int, pixels: Int, lines: _Lines, args: RowwiseArgs) -> None:
    size = TARGET.vector_bytes
    turned = Line(stack(TURNED_VECTORS * TARGET.lanes * size), integer(size))

    def squares(line: Line, operand: Operand) -> Iterator[tuple[list[Int], Lanes, Int]]:
        """Pixels past the end stand for the last one."""
        for channel in loop(0, args.channels, TARGET.lanes):
            places = ((pixels - 1).at_most(lane) * operand.column for lane in range(TARGET.lanes))
            starts = [line.address + channel * 4 + place for place in places]
            yield starts, Lanes(args.channels - channel), turned.address + channel * size

    for starts, lanes, square in squares(lines.x, args.x):
        for index, transposed_row in enumerate(
            transposed([load(start, 0, lanes) for start in starts])
        ):
            store(transposed_row, square, index * size)
    if mode not in _KEEP_LENGTH:
        _compute(mode, Across(args.channels, Lanes(pixels)), lines._replace(x=turned), args)
        return
    whole = Across(args.channels, Lanes(integer(TARGET.lanes)))
    _compute(mode, whole, lines._replace(x=turned, y=turned), args)
    for starts, lanes, square in squares(lines.y, args.y):
        results = transposed([load(square, index * size) for index in range(TARGET.lanes)])
        for transposed_row, start in zip(results, starts, strict=True):
            store(transposed_row, start, 0, lanes)


def _compute(mode: int, walk: Across, lines: _Lines, args: RowwiseArgs) -> None:
    x, y = lines.x, lines.y
    match mode:
        case Reduction.SOFTMAX:
            _softmax(walk, x, y)
        case Reduction.LOG_SOFTMAX:
            _log_softmax(walk, x, y)
        case Reduction.LAYER_NORM | Reduction.RMS_NORM:
            _norm(walk, lines, word_vector(args.epsilon), mode == Reduction.LAYER_NORM)
        case Reduction.CUMSUM:
            before = Variable(vector(0))
            for spot in walk.spots():
                y.store(walk.running_sums(x.load(spot), before), spot)
        case Reduction.ARGMAX | Reduction.ARGMIN:
            walk.put(_search(walk, x, mode == Reduction.ARGMAX, args.last), y, _INDEX)
        case _:
            walk.put(_total(mode, walk, x), y, FLOAT)


def _total(mode: int, walk: Across, x: Line) -> Vector:
    if mode == Reduction.LOGSUMEXP:
        largest = walk.reduce(Vector.at_least, -math.inf, x.load)
        shift = select(abs(largest) < math.inf, largest, 0)
        return log(walk.sum(lambda spot: exp(x.load(spot) - shift))) + shift
    if mode not in (Reduction.SUM, Reduction.MEAN):
        return walk.reduce(*MONOIDS[mode], x.load)
    total = walk.sum(x.load)
    return total / walk.count.to_vector() if mode == Reduction.MEAN else total


def _search(walk: Across, x: Line, largest: bool, last: Int) -> Vector:
    """As in NumPy, a NaN wins."""
    best = walk.reduce(*MONOIDS[Reduction.MAX if largest else Reduction.MIN], x.load)
    direction = select(last > 0, vector(-1), 1)

    def candidate(spot: Spot) -> Vector:
        value = x.load(spot)
        found = value.equals(best) | value.is_nan()
        return select(found, walk.positions(spot) * direction, math.inf)

    return abs(walk.reduce(Vector.at_most, math.inf, candidate))


def _softmax(walk: Across, x: Line, y: Line) -> None:
    largest = walk.reduce(Vector.at_least, -math.inf, x.load)

    def power(spot: Spot) -> Vector:
        value = exp(x.load(spot) - largest)
        y.store(value, spot)
        return value

    factor = 1 / walk.sum(power)
    for spot in walk.spots():
        y.store(y.load(spot) * factor, spot)


def _log_softmax(walk: Across, x: Line, y: Line) -> None:
    largest = walk.reduce(Vector.at_least, -math.inf, x.load)

    def other(spot: Spot) -> Vector:
        shifted = x.load(spot) - largest
        return select(shifted.equals(0), vector(0), exp(shifted))

    def tie(spot: Spot) -> Vector:
        return select(x.load(spot).equals(largest), vector(1), 0)

    # The largest element's 1 is left out of the sum, so that tiny shares keep their digits.
    others, ties = walk.sum(other), walk.sum(tie)
    logarithm = log1p(others + (ties - 1))
    for spot in walk.spots():
        y.store(x.load(spot) - largest - logarithm, spot)


def _norm(walk: Across, lines: _Lines, epsilon: Vector, centred: bool) -> None:
    share, mean = 1 / walk.count.to_vector(), vector(0)
    if centred:
        # Measured from the first element, a large mean costs no digits, and a flat line gives 0.
        head = walk.head(lines.x)
        mean = walk.sum(lambda spot: lines.x.load(spot) - head).fma(share, head)

    def squared(spot: Spot) -> Vector:
        deviation = lines.x.load(spot) - mean
        return deviation * deviation

    factor = 1 / walk.sum(squared).fma(share, epsilon).call("sqrt")
    for spot in walk.spots():
        normal = (lines.x.load(spot) - mean) * factor
        gain, bias = (walk.parameter(line, spot) for line in (lines.scale, lines.bias))
        lines.y.store(normal.fma(gain, bias), spot)
