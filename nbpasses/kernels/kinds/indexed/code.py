"""Gathers and scatters: copies of which one side is moved by indices."""

from enum import IntEnum, auto
from functools import reduce
from typing import NamedTuple

from nbpasses.kernels.emit.access import Lanes, load, load_int, load_splat, move, store
from nbpasses.kernels.emit.control import Variable, either, loop, when
from nbpasses.kernels.emit.records import Box, Operand, Word, read, word_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Flag, Int, Vector, integer
from nbpasses.kernels.kinds.copy.code import copy_run
from nbpasses.kernels.kinds.reduce.code import MONOIDS, Reduction


class Action(IntEnum):
    """What is done at the entry that the indices name. Those that compute are for float32."""

    TAKE = auto()
    PUT = auto()
    ADD = auto()
    MUL = auto()
    MAX = auto()
    MIN = auto()


_COMBINE = {
    Action.ADD: Vector.__add__,
    Action.MUL: Vector.__mul__,
    Action.MAX: MONOIDS[Reduction.MAX][0],
    Action.MIN: MONOIDS[Reduction.MIN][0],
}


class IndexedAxis(NamedTuple):
    """An element of the table lies `stride` bytes further for each unit of its index."""

    place: Word  # of that index, in bytes after the first
    stride: Word
    entries: Word
    fault: Word  # the address at which to leave an index that is out of range


class IndexedArgs(NamedTuple):
    table: Operand
    listed: Operand  # what is taken, or is to be put
    indices: Operand
    axes: Word  # the address of the `IndexedAxis`es
    items: Word


def indexed(
    args_address: Int, box_address: Int, action: int, itemsize: int, index_size: int, depth: int
) -> None:
    """`depth` indices name one entry."""
    args, box = read(IndexedArgs, args_address), read(Box, box_address)
    table, listed, indices = args[:3]
    axes = [read(IndexedAxis, args.axes + 8 * word_count(IndexedAxis) * i) for i in range(depth)]

    def ends(start: Int, listed: Int, index: Int) -> tuple[Int, Int]:
        """The source and the target."""
        for axis in axes:
            start += _checked(load_int(index, axis.place, index_size), axis) * axis.stride
        return (start, listed) if action == Action.TAKE else (listed, start)

    is_dense = table.channel.equals(itemsize) & listed.channel.equals(itemsize)
    # Along the last axis, as is usual, known strides save a third of the time.
    packed_strides = [0, itemsize, index_size * depth]
    is_packed = reduce(
        Flag.__and__,
        (operand.channel.equals(s) for operand, s in zip(args, packed_strides, strict=False)),
    )
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            lines = [operand.at(box.bases, item, row) for operand in args[:3]]
            for column in loop(box.left, box.right):
                pixel = [
                    line + column * operand.column
                    for line, operand in zip(lines, args, strict=False)
                ]
                for dense in either(is_dense & indices.channel.equals(0)):
                    if dense:
                        _apply_to_run(action, itemsize, *ends(*pixel), box)
                        continue
                    for packed in either(is_packed):
                        strides = (
                            packed_strides if packed else [operand.channel for operand in args[:3]]
                        )
                        for channel in loop(box.front, box.back):
                            pairs = zip(pixel, strides, strict=True)
                            places = [start + channel * stride for start, stride in pairs]
                            _apply_to_one(action, itemsize, *ends(*places))


def _checked(given: Int, axis: IndexedAxis) -> Int:
    index = Variable(given)
    with when(~given.within(axis.entries), likely=False):
        index.value += axis.entries
        with when(~index.value.within(axis.entries)):
            store(given, axis.fault)
            index.value = integer(0)
    return index.value


def _apply_to_one(action: int, itemsize: int, source: Int, target: Int) -> None:
    if action in _COMBINE:
        store(_COMBINE[Action(action)](load_splat(target), load_splat(source)).first(), target)
    else:
        move(itemsize, source, target)


def _apply_to_run(action: int, itemsize: int, source: Int, target: Int, box: Box) -> None:
    if action not in _COMBINE:
        copy_run(itemsize, source, target, box)
        return
    for channel in loop(box.front, box.back, TARGET.lanes):
        offset, lanes = channel * 4, Lanes(box.back - channel)
        total = _COMBINE[Action(action)](load(target, offset, lanes), load(source, offset, lanes))
        store(total, target, offset, lanes)
