"""Bind the kernels that treat each channel apart."""

from collections.abc import Iterator, Sequence

import numpy as np

from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import CHANNELS_LAST, Tensor
from nbpasses.ops.windows import Window
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.binding.chains import bind_chain
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.kernels.dispatch import Split
from nbpasses.runtime.kernels.elements import element_code
from nbpasses.runtime.kernels.jit import Variant
from nbpasses.runtime.kernels.pointwise import (
    PointwiseArgs,
    ResizeArgs,
    Sources,
    elementwise,
    resize,
)
from nbpasses.runtime.kernels.records import Operand, Slide
from nbpasses.runtime.kernels.reductions import AccumulateArgs, Reduction, accumulate
from nbpasses.runtime.kernels.target import TARGET


def vector_count(channels: int) -> int:
    return -(-channels // TARGET.lanes)


def slide(window: Window) -> Slide:
    return Slide(window.size, window.taps, window.stride, window.dilation, window.before)


def strip_call(
    binder: Binder,
    step: Step,
    variant: Variant,
    args: tuple[object, ...],
    shape: Sequence[int],
    wide: int = 1,
) -> Call:
    rows, columns, slabs = shape[1], shape[2], vector_count(shape[3]) // wide
    split = binder.sharing.split(step, rows, columns, slabs)
    return Call(variant, args, rows, columns, slabs, split)


def as_runs(views: list[Tensor]) -> Iterator[tuple[int, list[Tensor]]]:
    """Long rows of channels go in slabs of many vectors, and what is left of them in strips.

    Gives the width of the slabs, and the views for it.
    """
    channels, wide = views[0].shape[3], TARGET.registers // 2
    bulk = channels - channels % (wide * TARGET.lanes)
    if bulk:
        yield wide, [view.sliced(3, slice(bulk)) for view in views]
    if bulk < channels:
        yield 1, [view.sliced(3, slice(bulk, None)) for view in views]


def is_tall(y: Tensor) -> bool:
    return y.shape[2] == 1 < y.shape[1]


def bind_elementwise(binder: Binder, step: Step) -> Iterator[Call]:
    ends = (step.inputs[0], step.inputs[-1], step.output)
    source, operands, results = (element_code(tensor.dtype) for tensor in ends)
    for views in folded([step.output, *step.inputs], binder.sharing.window_axis(step)):
        for wide, (y, *inputs) in as_runs(views):
            chain = bind_chain(binder, step.chain, inputs, binder.operand)
            args = PointwiseArgs(
                binder.operand(inputs[0]), binder.operand(y), chain, y.shape[0], y.shape[3]
            )
            variant = (elementwise, wide == 1 and is_tall(y), wide, source, operands, results)
            yield strip_call(binder, step, variant, args, y.shape, wide)


def image(binder: Binder, tensor: Tensor) -> Operand:
    return binder.operand(tensor, CHANNELS_LAST)


def bind_resize(binder: Binder, step: Step) -> Iterator[Call]:
    x, y = step.inputs[0], step.output.transposed(CHANNELS_LAST)
    rows, columns = (
        Sources(binder.hold(low), binder.hold(high), binder.hold(share.astype(np.float32)))
        for low, high, share in step.attrs["sources"]
    )
    chain = bind_chain(binder, step.chain, step.inputs, lambda tensor: image(binder, tensor))
    args = ResizeArgs(
        image(binder, x), binder.operand(y), chain, rows, columns, y.shape[0], y.shape[3]
    )
    yield strip_call(binder, step, (resize, step.attrs["mode"] == "linear"), args, y.shape)


def bind_accumulate(binder: Binder, step: Step) -> Iterator[Call]:
    x = step.inputs[0]
    args = AccumulateArgs(binder.operand(x), binder.operand(step.output), *x.shape)
    variant = (accumulate, Reduction[step.attrs["mode"].upper()])
    yield Call(variant, args, x.shape[1], 1, vector_count(x.shape[3]), Split.CHANNELS)
