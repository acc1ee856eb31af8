"""Round rows of floats to narrow numbers, and widen rows of a narrow table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from llvmlite import ir

from nbpasses.kernels.common.stored_rows import Stored
from nbpasses.kernels.emit.access import Lanes, load, load_int, load_splat, move, pointer, store
from nbpasses.kernels.emit.control import Variable, loop, stack, when
from nbpasses.kernels.emit.dots import WHOLE, bits_as_floats, bits_of, load_words, to_bfloats, words
from nbpasses.kernels.emit.elements import as_floats
from nbpasses.kernels.emit.functions import combined_pairs
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import (
    I32,
    Int,
    Unsigned,
    Vector,
    builder,
    integer,
    interleaved,
    select,
    shuffle,
    vector,
    vector_of,
)
from nbpasses.kernels.kinds.narrow.code import load_bytes, load_halves
from nbpasses.kernels.kinds.narrow.form import STORAGES
from nbpasses.ops.blocks import LEAST_RADIUS

_SIGN, _TRAILER_BYTES = -(2**31), 16


class RowsArgs(NamedTuple):
    """After `items` come the sizes of a `Blocks`."""

    x: Operand
    y: Operand
    items: Word
    depth: Word
    length: Word
    padded: Word
    code_bytes: Word
    stride: Word
    levels: Word
    factors: Word  # their address


class _Block(NamedTuple):
    floats: Int
    codes: Int
    channels: Int
    factors: Int

    def load(self, position: Int, lanes: Lanes | None, has_factors: int) -> Vector:
        x = load(self.floats, position * 4, lanes)
        return x * load(self.factors, position * 4, lanes) if has_factors else x


def _blocks(args: RowsArgs, box: Box, floats: Operand, codes: Operand) -> Iterator[_Block]:
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            wide, narrow = (operand.at(box.bases, item, row) for operand in (floats, codes))
            for column in loop(box.left, box.right):
                pixel, place = (
                    wide + column * floats.column,
                    Variable(narrow + column * codes.column),
                )
                for done in loop(0, args.depth, args.length):
                    count = (args.depth - done).at_most(args.length)
                    yield _Block(pixel + done * 4, place.value, count, args.factors + done * 4)
                    place.value += args.stride


def _vectors(count: Int, stop: Int) -> Iterator[tuple[Int, Lanes | None]]:
    """The position of each vector before `stop`. Only the first `count` lanes in all are used."""
    bulk = count // TARGET.lanes * TARGET.lanes
    for position in loop(0, bulk, TARGET.lanes):
        yield position, None
    for position in loop(bulk, stop, TARGET.lanes):
        yield position, Lanes(count - position)


def round_to_bfloat16(args_address: Int, box_address: Int, has_factors: int) -> None:
    args, box = read(RowsArgs, args_address), read(Box, box_address)
    for block in _blocks(args, box, args.x, args.y):
        for position, lanes in _vectors(block.channels, args.padded):
            store(to_bfloats(block.load(position, lanes, has_factors)), block.codes, position * 2)


def round_to_integers(
    args_address: Int, box_address: Int, has_factors: int, bits: int, centred: int, trailer: int
) -> None:
    """As many blocks as there are lanes go together, so that each has a lane for its scale."""
    args, box = read(RowsArgs, args_address), read(Box, box_address)
    batch = _Batch(args, has_factors, bits, bool(centred), trailer)
    for block in _blocks(args, box, args.x, args.y):
        batch.add(block)
        with when(batch.count.value.equals(TARGET.lanes)):
            batch.round()
    with when(batch.count.value > 0):
        batch.round()


def _reduced(area: Int, combine: Callable[[Int, Int], Int]) -> Int:
    """Lane i is the reduction of vector i."""
    level = [load_words(area, lane * TARGET.vector_bytes) for lane in range(TARGET.lanes)]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [combined_pairs(first, second, combine) for first, second in pairs]
    return level[0]


def _unsigned_max(first: Int, second: Int) -> Int:
    return Unsigned(first.raw).at_least(second)


class _Batch:
    """Floats are compared by their bits, which is quicker, and lets no NaN slip through.

    As signed integers, the largest is the most positive float; as unsigned, the most negative.
    """

    def __init__(
        self, args: RowsArgs, has_factors: int, bits: int, centred: bool, trailer: int
    ) -> None:
        self.args, self.has_factors, self.bits, self.centred = args, has_factors, bits, centred
        self.trailer, self.count = trailer, Variable(integer(0))
        # A vector for each block.
        self.lows, self.highs, self.sums = (
            stack(TARGET.lanes * TARGET.vector_bytes) for _ in range(3)
        )
        self.listed = [stack(8 * TARGET.lanes) for _ in _Block._fields]

    def add(self, block: _Block) -> None:
        index, low, high = self.count.value, Variable(words(_SIGN)), Variable(words(0))
        for position, lanes in _vectors(block.channels, block.channels):
            x = block.load(position, lanes, self.has_factors)
            high.value = high.value.at_least(bits_of(x if self.centred else abs(x)))
            low.value = _unsigned_max(low.value, bits_of(x))
        store(high.value, self.highs, index * TARGET.vector_bytes)
        if self.centred:
            store(low.value, self.lows, index * TARGET.vector_bytes)
        for field, area in zip(block, self.listed, strict=True):
            store(field, area, index * 8)
        self.count.value = index + 1

    def _listed(self) -> Iterator[tuple[Int, _Block]]:
        for index in loop(0, self.count.value):
            yield index, _Block(*(load_int(area, index * 8) for area in self.listed))

    def round(self) -> None:
        levels = self.args.levels.to_vector()
        radius = high = bits_as_floats(_reduced(self.highs, Int.at_least))
        if self.centred:
            radius = high * 0.5 - bits_as_floats(_reduced(self.lows, _unsigned_max)) * 0.5
        factor, scale = levels / radius.at_least(LEAST_RADIUS), radius / levels + radius * 0
        middle = high * factor + 0.25 + WHOLE - WHOLE - levels if self.centred else vector(0)
        factors, shifts = stack(TARGET.vector_bytes), stack(TARGET.vector_bytes)
        store(factor, factors)
        store(WHOLE - middle, shifts)
        for index, block in self._listed():
            numbers = load_splat(factors, index * 4), load_splat(shifts, index * 4)
            store(self._write_codes(block, *numbers), self.sums, index * TARGET.vector_bytes)
        wholes = bits_of(vector(WHOLE)) * Int(builder().trunc(self.args.padded.raw, I32))
        minus_sum = bits_as_floats(wholes - _reduced(self.sums, Int.__add__))
        trailers = stack(_TRAILER_BYTES * TARGET.lanes)
        for number, part in enumerate(interleaved([scale, minus_sum, middle * scale, vector(0)])):
            store(part, trailers, number * TARGET.vector_bytes)
        for index, block in self._listed():
            source = trailers + index * _TRAILER_BYTES
            move(self.trailer, source, block.codes + self.args.code_bytes)
        self.count.value = integer(0)

    def _write_codes(self, block: _Block, factor: Vector, shift: Vector) -> Int:
        """Gives the sum of those in each lane, each with the bits of `WHOLE` added."""
        total = Variable(words(0))
        for position, lanes in _vectors(block.channels, self.args.padded):
            shifted = block.load(position, lanes, self.has_factors).fma(factor, shift)
            bits = bits_of(select(lanes.mask, shifted, WHOLE) if lanes else shifted)
            codes = builder().trunc(bits.raw, vector_of(ir.IntType(self.bits)))
            store(Int(codes), block.codes, position * (self.bits // 8))
            total.value += bits
        return total.value


def _load_nibbles(address: Int, position: Int) -> Int:
    emit, lanes = builder(), range(TARGET.lanes)
    kind = ir.VectorType(ir.IntType(8), TARGET.lanes // 2)
    pairs = emit.load(pointer(kind, address, position // 2), align=1)
    twice = emit.zext(shuffle(pairs, pairs, (lane // 2 for lane in lanes)), vector_of(I32))
    return Int(emit.lshr(twice, vector_of(I32)([lane % 2 * 4 for lane in lanes]))) % 16


def widen(args_address: Int, box_address: Int, storage: int) -> None:
    args, box, name = read(RowsArgs, args_address), read(Box, box_address), STORAGES[storage]
    for block in _blocks(args, box, args.y, args.x):
        scale, zero = (load_splat(block.codes + args.code_bytes, at) for at in (0, 4))
        for position, lanes in _vectors(block.channels, block.channels):
            if name.startswith("uint"):
                load_codes = load_bytes if name == "uint8" else _load_nibbles
                codes = as_floats(load_codes(block.codes, position))
            else:
                codes = load_halves(name, block.codes, position * 2)
            store((codes - zero) * scale, block.floats, position * 4, lanes)


def unpack(args_address: Int, box_address: Int, length: int) -> None:
    args, box = read(RowsArgs, args_address), read(Box, box_address)
    for block in _blocks(args, box, args.y, args.x):
        for position, lanes in _vectors(block.channels, block.channels):
            store(Stored(8, length).load(block.codes, position), block.floats, position * 4, lanes)
