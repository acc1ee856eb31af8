"""From floats to bytes and back, and the search for a tensor's range."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nbpasses.kernels.emit.access import Lanes, load, load_splat, store
from nbpasses.kernels.emit.control import Variable, loop, when
from nbpasses.kernels.emit.elements import FLOAT, Element, element_code
from nbpasses.kernels.emit.functions import across_lanes
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int, Vector, integer, select, vector
from nbpasses.plan.steps import CONVERTIBLE

UINT8 = Element(element_code(np.dtype(np.uint8)))


class ConversionArgs(NamedTuple):
    x: Operand
    y: Operand
    scale: Operand
    zero: Operand
    items: Word
    channels: Word


def quantized(x: Vector, scale: Vector, zero: Vector, element: Element) -> Vector:
    """NaN gives the lowest."""
    limits, steps = np.iinfo(CONVERTIBLE[element.code]), (x / scale).call("rint") + zero
    return select(steps > float(limits.min), steps, float(limits.min)).at_most(float(limits.max))


def _vectors(
    operands: Sequence[Operand], args: ConversionArgs, box: Box
) -> Iterator[tuple[list[Int], Lanes | None]]:
    """For each vector of the box, its address in each operand."""
    stop = (box.back * TARGET.lanes).at_most(args.channels)
    whole = stop - stop % TARGET.lanes

    def at(lines: list[Int], column: Int, channel: Int) -> list[Int]:
        pairs = zip(lines, operands, strict=True)
        return [
            line + column * operand.column + channel * operand.channel for line, operand in pairs
        ]

    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            lines = [operand.at(box.bases, item, row) for operand in operands]
            for column in loop(box.left, box.right):
                for channel in loop(box.front * TARGET.lanes, whole, TARGET.lanes):
                    yield at(lines, column, channel), None
                with when(whole < stop):
                    yield at(lines, column, whole), Lanes(stop - whole)


def convert(
    args_address: Int, box_address: Int, code: int, to_integers: int, *varying: int
) -> None:
    """Unless the whole tensor has one scale and one zero point, `varying` says of each whether it
    differs between channels.
    """
    args, box, whole = read(ConversionArgs, args_address), read(Box, box_address), Element(code)
    scale = load_splat(args.scale.start(box.bases, 0))
    zero = whole.splat(args.zero.start(box.bases, 0))
    operands = [args.x, args.y, args.scale, args.zero][: 2 + len(varying)]
    for (source, target, *numbers), lanes in _vectors(operands, args, box):
        if varying:
            scale, zero = (
                element.load(address, 0, lanes) if varies else element.splat(address)
                for element, address, varies in zip((FLOAT, whole), numbers, varying, strict=True)
            )
        if to_integers:
            whole.store(quantized(load(source, 0, lanes), scale, zero, whole), target, 0, lanes)
        else:
            store((whole.load(source, 0, lanes) - zero) * scale, target, 0, lanes)


class RangeArgs(NamedTuple):
    x: Operand
    scale: Operand
    zero: Operand
    length: Word


def covering(lows: Vector, highs: Vector) -> tuple[Vector, Vector]:
    """The scale and zero point with which uint8 reaches the bounds in every lane."""
    low, high = across_lanes(lows, Vector.at_most), across_lanes(highs, Vector.at_least)
    step = (high - low) / 255
    scale = select(step > 0, step, 1)
    return scale, quantized(-low, scale, vector(0), UINT8)


def choose_quantization(args_address: Int, box_address: Int) -> None:
    args, box = read(RangeArgs, args_address), read(Box, box_address)
    start, size, abreast = args.x.start(box.bases, 0), TARGET.vector_bytes, 4
    lows, highs = ([Variable(vector(0)) for _ in range(abreast)] for _ in range(2))

    def meet(index: int, x: Vector) -> None:
        lows[index].value = lows[index].value.at_most(x)
        highs[index].value = highs[index].value.at_least(x)

    whole = args.length - args.length % (abreast * TARGET.lanes)
    for offset in loop(0, whole * 4, abreast * size):
        for index in range(abreast):
            meet(index, load(start, offset + index * size))
    for done in loop(whole, args.length, TARGET.lanes):
        meet(0, load(start, done * 4, Lanes(args.length - done)))
    low = reduce(Vector.at_most, (bound.value for bound in lows))
    high = reduce(Vector.at_least, (bound.value for bound in highs))
    (scale, zero), first = covering(low, high), Lanes(integer(1))
    store(scale, args.scale.start(box.bases, 0), 0, first)
    UINT8.store(zero, args.zero.start(box.bases, 0), 0, first)
