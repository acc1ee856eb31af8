"""Top-k. The line of indices first serves as a heap, with the worst that is kept at its root.

A heap's key orders by value and then by earliest position. Once the heap is good, most vectors
hold nothing better than its root, and cost one comparison.
"""

from typing import NamedTuple

from llvmlite import ir

from nbpasses.runtime.kernels.access import Lanes, lane_bits, load, load_int, move, pointer, store
from nbpasses.runtime.kernels.control import Variable, loop, repeat, when
from nbpasses.runtime.kernels.records import Box, Operand, Word, read, word_vector
from nbpasses.runtime.kernels.target import TARGET
from nbpasses.runtime.kernels.values import (
    I32,
    I64,
    Int,
    builder,
    integer,
    intrinsic,
    select,
    vector,
)

_HALF = 1 << 32
_NAN_RANK, _INFINITY_BITS, _SIGN = -(1 << 31), 0x7F800000, 1 << 31


class SelectionArgs(NamedTuple):
    x: Operand
    values: Operand
    indices: Operand
    items: Word
    channels: Word
    count: Word
    largest: Word


def _key(x: Int, position: Int, largest: Int) -> Int:
    """A NaN comes last, and the two zeros are equal."""
    bits = Int(builder().zext(builder().load(pointer(I32, x, position * 4)), I64))
    size = bits % _SIGN
    rank = select((bits // _SIGN).equals(largest), size * -1, size)
    return select(size > _INFINITY_BITS, integer(_NAN_RANK), rank) * _HALF + (
        position * -1 + _HALF - 1
    )


def _bits_of(key: Int) -> Int:
    """The float that a key ranks as."""
    rank = Int(builder().ashr(key.raw, I64(32)))
    bits = select(rank < 0, rank * -1 + _SIGN, rank)
    return select(rank.equals(_NAN_RANK), integer(_INFINITY_BITS + 1), bits)


def _replace_root(heap: Int, count: Int, key: Int) -> None:
    place, child = Variable(integer(0)), Variable(integer(1))
    with repeat(lambda: child.value < count):
        other = (child.value + 1).at_most(count - 1)
        left, right = load_int(heap, child.value * 8), load_int(heap, other * 8)
        least, chosen = left.at_most(right), select(right < left, other, child.value)
        child.value = count
        with when(least < key):
            store(least, heap, place.value * 8)
            place.value, child.value = chosen, chosen * 2 + 1
    store(key, heap, place.value * 8)


def _select(x: Int, values: Int, heap: Int, args: SelectionArgs) -> None:
    count, sign = args.count, select(args.largest > 0, vector(1), -1)
    for place in loop(0, count):
        store(integer(_NAN_RANK * _HALF), heap, place * 8)
    bar = Variable(word_vector(_bits_of(load_int(heap))))
    for start in loop(0, args.channels, TARGET.lanes):
        lanes = Lanes(args.channels - start)
        better = Variable(lane_bits(~(load(x, start * 4, lanes) * sign <= bar.value) & lanes.mask))
        with repeat(lambda: better.value > 0):  # noqa: B023
            bits = better.value
            lane = Int(intrinsic("cttz.i64", I64, bits.raw, ir.IntType(1)(1)))
            better.value = Int(builder().and_(bits.raw, (bits - 1).raw))
            key = _key(x, start + lane, args.largest)
            with when(key > load_int(heap)):
                _replace_root(heap, count, key)
                bar.value = word_vector(_bits_of(load_int(heap)))
    for done in loop(0, count):
        last = count - 1 - done
        position = (load_int(heap) % _HALF) * -1 + (_HALF - 1)
        _replace_root(heap, last, load_int(heap, last * 8))
        store(position, heap, last * 8)
        move(4, x + position * 4, values + last * 4)


def top_k(args_address: Int, box_address: Int) -> None:
    args, box = read(SelectionArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            for column in loop(box.left, box.right):
                x, values, indices = (own.at(box.bases, item, row, column) for own in args[:3])
                _select(x, values, indices, args)
