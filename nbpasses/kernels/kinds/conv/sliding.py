"""Launch the sliding kernel: for pools, and convolutions with groups narrower than a vector."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open, typical, typical_sizes
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.common.arguments import strip_call, vector_count
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.strips import STRIP
from nbpasses.kernels.emit.records import Operand, Slide, Word
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.panels import Matrix
from nbpasses.kernels.kinds.conv.sliding_code import (
    ANY,
    MANY,
    NEUTRAL,
    Form,
    Mode,
    SlidingArgs,
    sliding,
)
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step
from nbpasses.tuning.kernels import WHOLE_ROWS_SHARE
from nbpasses.tuning.passes import MIN_TURNED_ASPECT

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _widest_row() -> int:
    return 14 if TARGET.registers == 32 else STRIP


@typical_sizes()
def _repays_whole_rows(binder: Binder) -> bool:
    """Each width is a variant to compile, which only a network of turned lines repays."""
    narrow = (
        seconds
        for (*_, rows, columns), seconds in binder.sharing.depthwise_seconds.items()
        if 1 < columns <= _widest_row() and rows >= MIN_TURNED_ASPECT * columns
    )
    return sum(narrow) > WHOLE_ROWS_SHARE * binder.sharing.total_seconds


def _pack(
    arrays: list[Array], tall: bool, arrange: Callable[..., Array], *options: Hashable
) -> Array:
    matrix = arrange(arrays[0], *options).astype(np.float32, copy=False)
    return pack_vectors(matrix, arrays[1:], tall)


def pack_vectors(matrix: Array, bias: Sequence[Array], tall: bool) -> Array:
    """Of a weight as [group, row, column, depth, filter], and its bias if it has one."""
    channels = matrix.shape[0] * matrix.shape[4]
    taps = matrix.transpose((0, 4, 2, 3, 1) if tall else (0, 4, 1, 3, 2))
    rows = np.zeros(
        (vector_count(channels) * TARGET.lanes, 1 + taps.size // channels), matrix.dtype
    )
    rows[:channels, 0] = bias[0] if bias else 0
    rows[:channels, 1:] = taps.reshape(channels, taps.size // channels)
    return aligned_copy(rows.reshape(-1, TARGET.lanes, rows.shape[1]).transpose(0, 2, 1))


@dataclass(frozen=True)
class Sliding:
    """`shape` is the result's [item, row, column, channel]."""

    x: Operand
    y: Operand
    epilogue: Epilogue
    shape: Sequence[int]
    rows: Slide
    columns: Slide
    layers: Slide = Slide()  # noqa: RUF009

    @property
    def tall(self) -> bool:
        one_column = (self.shape[2], self.columns.taps, self.columns.before) == (1, 1, 0)
        return one_column and self.shape[1] > 1 and self.layers == Slide()

    def is_short(self, depth: int) -> bool:
        """Whether the code is written out for the taps of a line."""
        along = self.rows if self.tall else self.columns
        fits = along.taps == 3 or (along.taps in (5, 7) and depth == 1)
        return bool(along.stride <= 2 and along.dilation == 1 and fits)

    def convolve(
        self, binder: Binder, step: Step, weight: Matrix | Operand, depth: int, filters: int
    ) -> Call:
        if isinstance(weight, Operand):
            return self.call(binder, step, Mode.WEIGHTED, depth, filters, given=weight)
        address = binder.packed(_pack, weight.tensors, self.tall, weight.arrange, *weight.options)
        return self.call(binder, step, Mode.WEIGHTED, depth, filters, weight=address)

    def call(
        self, binder: Binder, step: Step, mode: Mode, depth: int, filters: int, **tables: Word
    ) -> Call:
        rows, along = (Slide(), self.rows) if self.tall else (self.rows, self.columns)
        taps, stride, length = ANY, 0, STRIP
        whole_row: tuple[int, ...] = ()
        if self.is_short(depth):
            taps, stride, count = along.taps, along.stride, self.shape[1 if self.tall else 2]
            # A strip of 7 wastes less on narrow images whose width it divides.
            length = min(STRIP, 7, key=lambda width: -(-typical(count) // width) * (width + 1))
            is_fixed = not (self.tall or is_open(count, along.size))
            if is_fixed and count <= _widest_row() and _repays_whole_rows(binder):
                length, whole_row = count, (along.size, along.before)
        elif along.stride <= 2 and along.dilation == depth == 1 and along.taps >= 8:
            taps, stride = MANY, along.stride
        walk = (length, self.tall, self.layers != Slide())
        form = Form(mode, taps, stride, *walk, depth, filters, "given" in tables, *whole_row)
        padding = binder.filled(NEUTRAL[mode], TARGET.lanes)
        windows, sizes = (self.layers, rows, along), (self.shape[0], self.shape[3])
        args = SlidingArgs(self.x, self.y, *windows, self.epilogue, *sizes, padding, **tables)
        call = strip_call(binder, step, (sliding, *form), args, self.shape)
        return (
            replace(call, split=Split.CHANNELS)
            if whole_row and call.split is Split.COLUMNS
            else call
        )
