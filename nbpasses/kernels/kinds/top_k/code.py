"""Top-k. The line of indices first serves as a heap, with the worst that is kept at its root.

A heap's key orders by value and then by earliest position. Once the heap is good, most vectors
hold nothing better than its root, and cost one comparison. A short line ends before that, so
those go side by side in the lanes, and each key sinks through the sorted best without a branch.
"""

from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.emit.access import (
    Lanes,
    lane_bits,
    load,
    load_int,
    load_raw,
    load_spaced,
    move,
    pointer,
    store,
)
from nbpasses.kernels.emit.control import Variable, loop, repeat, stack, when
from nbpasses.kernels.emit.records import Box, Operand, Word, read, word_vector
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    I32,
    I64,
    Index,
    Int,
    builder,
    integer,
    intrinsic,
    select,
    spread,
    vector,
)

MOST_ACROSS = 32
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


def _bits_at(x: Int, position: Int) -> Int:
    return Int(builder().zext(builder().load(pointer(I32, x, position * 4)), I64))


def _key(bits: Int, position: Int, largest: Int) -> Int:
    """A NaN comes last, and the two zeros are equal."""
    size = bits % _SIGN
    rank = select((bits // _SIGN).equals(largest), size * -1, size)
    return select(size <= _INFINITY_BITS, rank, _NAN_RANK) * _HALF + (position * -1 + _HALF - 1)


def _put(key: Int, place: Index, x: Int, values: Int, indices: Int) -> None:
    position = (key % _HALF) * -1 + (_HALF - 1)
    store(position, indices, place * 8)
    move(4, x + position * 4, values + place * 4)


def _bits_of(key: Int) -> Int:
    """The float that a key ranks as."""
    rank = Int(builder().ashr(key.raw, I64(32)))
    bits = select(rank < 0, rank * -1 + _SIGN, rank)
    return select(rank.equals(_NAN_RANK), integer(_INFINITY_BITS + 1), bits)


def _replace_root(heap: Int, count: Int, key: Int, root: Int | None = None) -> None:
    place = Variable(integer(0) if root is None else root)
    child = Variable(place.value * 2 + 1)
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
    for done in loop(0, count):  # From the leaves up, few keys have far to sink.
        place = count - 1 - done
        _replace_root(heap, count, _key(_bits_at(x, place), place, args.largest), place)
    bar = Variable(word_vector(_bits_of(load_int(heap))))
    for start in loop(count, args.channels, TARGET.lanes):
        lanes = Lanes(args.channels - start)
        better = Variable(lane_bits(~(load(x, start * 4, lanes) * sign <= bar.value) & lanes.mask))
        with repeat(lambda: better.value > 0):  # noqa: B023
            bits = better.value
            lane = Int(intrinsic("cttz.i64", I64, bits.raw, ir.IntType(1)(1)))
            better.value = Int(builder().and_(bits.raw, (bits - 1).raw))
            key = _key(_bits_at(x, start + lane), start + lane, args.largest)
            with when(key > load_int(heap)):
                _replace_root(heap, count, key)
                bar.value = word_vector(_bits_of(load_int(heap)))
    for done in loop(0, count):
        last, worst = count - 1 - done, load_int(heap)
        _replace_root(heap, last, load_int(heap, last * 8))
        _put(worst, last, x, values, heap)


def _select_across(starts: list[Int], lines: Int, args: SelectionArgs) -> None:
    """Lanes past the last of the `lines` stand for it."""
    size = 8 * TARGET.lanes
    best = stack(MOST_ACROSS * size)
    end = best + args.count * size
    for slot in loop(best, end, size):
        store(Int(spread(I64(_NAN_RANK * _HALF), TARGET.lanes)), slot)
    for position in loop(0, args.channels):
        numbers = load_spaced(starts[0] + position * 4, args.x.column, lines)
        words = builder().bitcast(numbers.raw, ir.VectorType(I32, TARGET.lanes))
        bits = Int(builder().zext(words, ir.VectorType(I64, TARGET.lanes)))
        key = Variable(_key(bits, position, args.largest))
        for slot in loop(best, end, size):
            held = Int(load_raw(I64, slot, 0, None))
            store(held.at_least(key.value), slot)
            key.value = held.at_most(key.value)
    for lane in loop(0, lines.at_most(TARGET.lanes)):
        ends = [start + lane * each.column for start, each in zip(starts, args[:3], strict=True)]
        for place in loop(0, args.count):
            _put(load_int(best, place * size + lane * 8), place, *ends)


def top_k(args_address: Int, box_address: Int, across: int) -> None:
    args, box = read(SelectionArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            for column in loop(box.left, box.right, TARGET.lanes if across else 1):
                x, values, indices = (
                    operand.at(box.bases, item, row, column) for operand in args[:3]
                )
                if across:
                    _select_across([x, values, indices], box.right - column, args)
                else:
                    _select(x, values, indices, args)
