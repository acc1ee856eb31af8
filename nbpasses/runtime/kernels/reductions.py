"""Softmax, layer norm and reductions."""

import math
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from nbpasses.runtime.kernels.access import Lanes, load, store
from nbpasses.runtime.kernels.control import Variable, loop, when
from nbpasses.runtime.kernels.functions import across_lanes, exp, maximum
from nbpasses.runtime.kernels.records import Box, Operand, Word, read, word_vector
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import Int, Vector, integer, select, vector

Combine = Callable[[Vector, Vector], Vector]
_CHAINS = 4  # independent sums, to hide the latency of each addition


class Reduction(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2
    SOFTMAX = 3
    LAYER_NORM = 4


class RowwiseArgs(NamedTuple):
    x: Operand
    y: Operand
    scale: Operand
    bias: Operand
    items: Word
    channels: Word
    epsilon: Word


def rowwise(args_address: Int, box_address: Int, mode: int) -> None:
    """Along the channels of each pixel."""
    args, box = read(RowwiseArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            starts = [operand.at(box.bases, item, row) for operand in args[:4]]
            for column in loop(box.left, box.right):
                x, y, scale, bias = (
                    start + column * operand.column
                    for start, operand in zip(starts, args[:4], strict=True)
                )
                if mode == Reduction.SOFTMAX:
                    _softmax(x, y, args.channels)
                elif mode == Reduction.LAYER_NORM:
                    _layer_norm(x, y, scale, bias, args)
                else:
                    combine, neutral = _monoid(mode)
                    total = _reduce(args.channels, combine, neutral, _reader(x))
                    total = total / args.channels.to_vector() if mode == Reduction.MEAN else total
                    store(total, y, 0, Lanes(integer(1)))


def _monoid(mode: int) -> tuple[Combine, float]:
    return (maximum, -math.inf) if mode == Reduction.MAX else (Vector.__add__, 0.0)


def _reader(address: Int) -> Callable[[Int, Lanes | None], Vector]:
    return lambda offset, lanes: load(address, offset, lanes)


def _vectors(count: Int) -> Iterator[tuple[int, Int, Lanes | None]]:
    """For each vector of a row: which chain takes it, its offset, and its lanes."""
    stride = _CHAINS * TARGET.lanes
    bulk = count // stride * stride
    for start in loop(0, bulk, stride):
        for chain in range(_CHAINS):
            yield chain, (start + chain * TARGET.lanes) * 4, None
    for start in loop(bulk, count, TARGET.lanes):
        yield 0, start * 4, Lanes(count - start)


def _reduce(
    count: Int, combine: Combine, neutral: float, term: Callable[[Int, Lanes | None], Vector]
) -> Vector:
    totals = [Variable(vector(neutral)) for _ in range(_CHAINS)]
    for chain, offset, lanes in _vectors(count):
        value = term(offset, lanes)
        value = value if lanes is None else select(lanes.mask, value, neutral)
        totals[chain].value = combine(totals[chain].value, value)
    a, b, c, d = (total.value for total in totals)
    return across_lanes(combine(combine(a, b), combine(c, d)), combine)


def _softmax(x: Int, y: Int, count: Int) -> None:
    largest = _reduce(count, Vector.at_least, -math.inf, _reader(x))

    def power(offset: Int, lanes: Lanes | None) -> Vector:
        value = exp(load(x, offset, lanes) - largest)
        store(value, y, offset, lanes)
        return value

    factor = 1 / _reduce(count, Vector.__add__, 0, power)
    for _, offset, lanes in _vectors(count):
        store(load(y, offset, lanes) * factor, y, offset, lanes)


def _layer_norm(x: Int, y: Int, scale: Int, bias: Int, args: RowwiseArgs) -> None:
    count: Int = args.channels
    share = 1 / count.to_vector()
    mean = _reduce(count, Vector.__add__, 0, _reader(x)) * share

    def squared(offset: Int, lanes: Lanes | None) -> Vector:
        centred = load(x, offset, lanes) - mean
        return centred * centred

    variance = _reduce(count, Vector.__add__, 0, squared)
    factor = 1 / variance.fma(share, word_vector(args.epsilon)).call("sqrt")
    for _, offset, lanes in _vectors(count):
        normal = (load(x, offset, lanes) - mean) * factor
        # A missing scale or bias is one vector, read again and again.
        gain = load(scale, offset * args.scale.channel // 4, lanes)
        store(
            normal.fma(gain, load(bias, offset * args.bias.channel // 4, lanes)), y, offset, lanes
        )


class AccumulateArgs(NamedTuple):
    x: Operand
    y: Operand
    items: Word
    rows: Word
    columns: Word
    channels: Word


def accumulate(args_address: Int, box_address: Int, mode: int) -> None:
    """Reduce over rows and columns. The result holds the running total from band to band."""
    args, box = read(AccumulateArgs, args_address), read(Box, box_address)
    combine, neutral = _monoid(mode)
    bulk = args.columns // _CHAINS * _CHAINS
    for item in loop(0, args.items):
        target = args.y.start(box.bases, item)
        for row in loop(box.top, box.bottom):
            source = args.x.at(box.bases, item, row)
            for channel in loop(box.front * TARGET.lanes, box.back * TARGET.lanes, TARGET.lanes):
                lanes, start = Lanes(args.channels - channel), source + channel * 4
                totals = [Variable(vector(neutral)) for _ in range(_CHAINS)]
                for stop, first, chains in ((bulk, 0, _CHAINS), (args.columns, bulk, 1)):
                    for column in loop(first, stop, chains):
                        for chain, total in enumerate(totals[:chains]):
                            value = load(start, (column + chain) * args.x.column, lanes)
                            total.value = combine(total.value, value)
                a, b, c, d = (total.value for total in totals)
                result = Variable(combine(combine(a, b), combine(c, d)))
                with when(row > 0):
                    result.value = combine(result.value, load(target, channel * 4, lanes))
                if mode == Reduction.MEAN:
                    with when(row.equals(args.rows - 1)):
                        result.value /= (args.rows * args.columns).to_vector()
                store(result.value, target, channel * 4, lanes)
