"""The arguments and the box of a launch, for kernels whose vectors hold channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.emit.records import Operand, Slide, Word
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.launch import Call, Variant
from nbpasses.ops.windows import Window
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def vector_count(channels: int) -> int:
    return -(-channels // TARGET.lanes)


def slide(window: Window) -> Slide:
    return Slide(window.size, window.taps, window.stride, window.dilation, window.before)


def image(binder: Binder, tensor: Tensor) -> Operand:
    return binder.operand(tensor, CHANNELS_LAST)


def strip_call(
    binder: Binder, step: Step, variant: Variant, args: tuple[object, ...], shape: Sequence[int]
) -> Call:
    rows, columns, vectors = shape[1], shape[2], vector_count(shape[3])
    split = binder.sharing.split(step, rows, columns, vectors)
    return Call(variant, args, rows, columns, vectors, split)


class PointwiseArgs(NamedTuple):
    x: Operand
    y: Operand
    epilogue: Epilogue
    items: Word
    channels: Word
