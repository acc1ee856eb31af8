"""Buffers, and tensors as strided views of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from nbpasses.ir import Array, DType, Weight
from nbpasses.ir.sizes import is_open, surely_ascending, typical
from nbpasses.ops.dims import taken_by

if TYPE_CHECKING:
    from nbpasses.plan.steps import Step

CHANNELS_LAST = (0, 2, 3, 1)
Position = TypeVar("Position", int, Array)


class MemorySpace(StrEnum):
    ARENA = "arena"
    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    HEAP = "heap"  # a value whose shape is only known at run time


@dataclass(eq=False, slots=True)
class Buffer:
    """Bytes that tensors share. `variable` is the storage name that the passes gave them."""

    name: str
    memory_space: MemorySpace
    nbytes: int
    variable: str = ""
    weight: Weight | None = None
    #: For a constant that is copied ahead of time: what it holds, in row-major order.
    source: Tensor | None = None


class Rows(NamedTuple):
    """Where a tensor's rows lie in a buffer whose items are `span` elements each.

    Row r keeps to the positions `at(r)` up to `at(r + 1)` of each item. Views with one span can
    follow each other, whether their rows are tokens, lines of an image or bands of windows.
    """

    span: int
    pitch: int
    first: int

    def at(self, row: Position) -> Position:
        position: Position = (row + self.first) * self.pitch
        return position

    def keeps_proportion_to(self, other: Rows) -> bool:
        """Whether the positions of both change by one factor when open sizes do."""
        mine, others = self.pitch * typical(other.pitch), other.pitch * typical(self.pitch)
        return mine == others and not is_open(self.first, other.first)

    def is_to_scale_with(self, other: Rows) -> bool:
        """Whether a row of one meets the same rows of the other, whatever the open sizes."""
        return self.span == other.span and self.keeps_proportion_to(other)

    def below(self, position: Position) -> Position:
        """How many rows end by this position."""
        count: Position = position // self.pitch - self.first
        return count

    def reaching(self, position: Position) -> Position:
        """How many rows start before this position."""
        return self.below(position + (self.pitch - 1))


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in a buffer, made by `writers`. Offset and strides count elements."""

    name: str
    buffer: Buffer
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    writers: tuple[Step, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that it touches: a broadcast axis counts once."""
        return math.prod(itertools.compress(self.shape, self.strides)) * self.dtype.itemsize

    @property
    def extents(self) -> list[tuple[int, int]]:
        """The size and stride of each axis that is longer than 1."""
        return [pair for pair in zip(self.shape, self.strides, strict=True) if pair[0] != 1]

    @property
    def runs(self) -> list[tuple[int, int]]:
        """`extents`, with neighbours merged where one goes on from the other."""
        runs: list[tuple[int, int]] = []
        for size, stride in self.extents:
            if runs and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            else:
                runs.append((size, stride))
        return runs

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. Those of size 1 come first."""
        return tuple(
            sorted(
                range(len(self.shape)),
                key=lambda axis: (self.shape[axis] != 1, -abs(typical(self.strides[axis]))),
            )
        )

    @property
    def is_constant(self) -> bool:
        """A part of a weight that depends on open sizes is not: it cannot be packed ahead."""
        if self.buffer.memory_space is not MemorySpace.WEIGHT:
            return False
        return not is_open(self.offset, *itertools.compress(self.shape, self.strides))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether its elements are contiguous in `order`, by default row-major."""
        wanted = dense_strides(self.shape, order)
        return all(
            size == 1 or actual == stride
            for size, actual, stride in zip(self.shape, self.strides, wanted, strict=True)
        )

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def view(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> Tensor:
        offset = self.offset + shift
        return Tensor(
            self.name, self.buffer, self.dtype, tuple(shape), tuple(strides), offset, self.writers
        )

    def transposed(self, perm: Sequence[int]) -> Tensor:
        return self.view([self.shape[axis] for axis in perm], [self.strides[axis] for axis in perm])

    def sliced(self, axis: int, cut: slice) -> Tensor:
        start, step, count = taken_by(cut, self.shape[axis])
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * (1 if count in (0, 1) else step)
        return self.view(shape, strides, start * self.strides[axis])

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        aligned = [0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - len(aligned)) + aligned)

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """None if no strides give that shape without a copy."""
        runs, strides, left, stride = self.runs, [], 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.view(shape, strides[::-1])

    def footprint(self, period: int | None = None) -> tuple[int, int]:
        """Its first element and the one after its last, leaving out whole periods."""
        low = high = self.offset % period if period else self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if period and not stride % period:
                continue
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return low, high + 1

    def may_overlap(self, other: Tensor) -> bool:
        if self.buffer is not other.buffer:
            return False
        for period in {0, *(abs(stride) for _, stride in self.extents + other.extents)}:
            (low, high), (start, stop) = self.footprint(period), other.footprint(period)
            ends = ([0], [period]) if period else ([], [])
            orders = (low, high, start, stop), (start, stop, low, high)
            if any(surely_ascending(*ends[0], *order, *ends[1]) for order in orders):
                return False
        return True

    def rows_along(self, axis: int, span: int | None = None) -> Rows | None:
        """None unless the rows lie in order in items of `span`, which by default they fill."""
        count, pitch = self.shape[axis], self.strides[axis]
        if count < 2 or pitch < 1:
            return None
        span = span or count * pitch
        if span % pitch or self.buffer.nbytes % (span * self.dtype.itemsize):
            return None
        low, high = self.sliced(axis, slice(1)).footprint(span)
        rows = Rows(span, pitch, low // pitch)
        fits = surely_ascending(0, low, high, rows.at(1)) and surely_ascending(rows.at(count), span)
        return rows if fits else None

    def find_rows(self, span: int) -> tuple[int, Rows] | None:
        """The one axis, if any, along which it goes through items of `span`."""
        found = ((axis, self.rows_along(axis, span)) for axis in range(len(self.shape)))
        return next(((axis, rows) for axis, rows in found if rows), None)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def innermost(order: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """`order`, with `axes` moved to the end."""
    return (*(axis for axis in order if axis not in axes), *axes)


def dense_inside(tensor: Tensor, axes: Sequence[int]) -> bool:
    shape = [tensor.shape[axis] for axis in axes]
    return tensor.view(shape, [tensor.strides[axis] for axis in axes]).is_dense()
