"""Kernel arguments: records of 64-bit words, filled with numbers and read back as `Int`s."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_type_hints

from nbpasses.ir.sizes import larger, smaller
from nbpasses.kernels.emit.access import load_int
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F32, I32, Index, Int, Vector, builder, integer, spread

# An `int` when a record is filled, an `Int` when a kernel reads it.
Word: TypeAlias = Any
ENDLESS = 1 << 62
Record = TypeVar("Record", bound=tuple[Any, ...])


class Operand(NamedTuple):
    """A tensor as [item, row, column, channel], with strides in bytes.

    It starts `offset` bytes after the run's base address number `base`. A kernel's row r is the
    tensor's row `r * row_step + first_row`, which lies in the slot that is left modulo `ring`.
    """

    base: Word = 0
    offset: Word = 0
    item: Word = 0
    row: Word = 0
    column: Word = 0
    channel: Word = 0
    ring: Word = 1
    row_step: Word = 1
    first_row: Word = 0

    def start(self, bases: Int, item: Index) -> Int:
        return load_int(bases, self.base * 8) + integer(self.offset) + integer(self.item) * item

    def slot(self, row: Index) -> Int:
        slot: Int = (integer(self.row_step) * row + self.first_row) % self.ring
        return slot

    def at(self, bases: Int, item: Index, row: Index, column: Index = 0) -> Int:
        slot = self.slot(row)
        return self.start(bases, item) + slot * integer(self.row) + integer(self.column) * column


class Box(NamedTuple):
    """The part of its result that one call of a kernel computes, and the thread that it runs on."""

    top: Word
    bottom: Word
    left: Word
    right: Word
    front: Word
    back: Word
    thread: Word
    bases: Word


class Slide(NamedTuple):
    """A window along one axis of an input with `size` positions."""

    size: Word = ENDLESS
    taps: Word = 1
    stride: Word = 1
    dilation: Word = 1
    before: Word = 0

    def unpadded(self, count: int) -> tuple[int, int]:
        """The start and stop of those of `count` undilated windows that meet no padding."""
        first = larger(-(-self.before // self.stride), 0)
        start = smaller(count, first) if first else 0
        stop = smaller(count, (self.size + self.before - self.taps) // self.stride + 1)
        return start, stop if stop == count else larger(start, stop)

    def from_window(self, start: int) -> "Slide":
        return self._replace(before=self.before - start * self.stride)


def words(record: tuple[Any, ...]) -> list[int]:
    flat: list[int] = []
    for field in record:
        if isinstance(field, tuple):
            flat += field
        else:
            flat.append(field)
    return flat


@cache
def _field_types(kind: type[tuple[Any, ...]]) -> list[Any]:
    return list(get_type_hints(kind).values())


def word_count(kind: type[tuple[Any, ...]]) -> int:
    return sum(len(getattr(field, "_fields", "1")) for field in _field_types(kind))


def read(kind: type[Record], address: Int) -> Record:
    """Records nest one level deep."""
    loaded: Iterator[Int] = (load_int(address, 8 * index) for index in range(word_count(kind)))
    fields = [
        field(*(next(loaded) for _ in field._fields)) if hasattr(field, "_fields") else next(loaded)
        for field in _field_types(kind)
    ]
    record: Record = kind._make(fields)  # type: ignore[attr-defined]
    return record


def float_word(number: float) -> int:
    limit = 3.4028234663852886e38
    finite = number if abs(number) <= limit else number * float("inf")
    return int(struct.unpack("I", struct.pack("f", finite))[0])


def word_vector(word: Int) -> Vector:
    """The float that `float_word` stored, in every lane."""
    return Vector(spread(builder().bitcast(builder().trunc(word.raw, I32), F32), TARGET.lanes))
