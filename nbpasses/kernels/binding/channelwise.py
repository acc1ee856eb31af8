"""Bind the kernels that treat each channel apart."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nbpasses.kernels.binding.chains import bind_chain, bind_operands
from nbpasses.kernels.binding.folding import folded, with_long_pixels
from nbpasses.kernels.code.lone import lone_for
from nbpasses.kernels.code.pointwise import PointwiseArgs, ResizeArgs, Sources, elementwise, resize
from nbpasses.kernels.code.reductions import AccumulateArgs, Reduction, accumulate
from nbpasses.kernels.code.runs import WIDEST, RunArgs, runs
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.launch import Call, Split, Variant
from nbpasses.ops.windows import Window
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor
from nbpasses.program.binder import Binder


def vector_count(channels: int) -> int:
    return -(-channels // TARGET.lanes)


def slide(window: Window) -> Slide:
    return Slide(window.size, window.taps, window.stride, window.dilation, window.before)


def strip_call(
    binder: Binder, step: Step, variant: Variant, args: tuple[object, ...], shape: Sequence[int]
) -> Call:
    rows, columns, vectors = shape[1], shape[2], vector_count(shape[3])
    split = binder.sharing.split(step, rows, columns, vectors)
    return Call(variant, args, rows, columns, vectors, split)


def _joined(views: Sequence[Tensor]) -> list[Tensor] | None:
    """The views, if in each of them the rows are one run of memory, or are all one number."""
    _, rows, columns, channels = views[0].shape
    steps = [view.strides[3 if channels > 1 else 1] for view in views]
    pairs = list(zip(views, steps, strict=True))
    if rows == 1 or columns > 1 or not all(step in (0, 1) for step in steps):
        return None
    if any(view.strides[1] != step * channels for view, step in pairs):
        return None
    return [view.view(view.shape, (*view.strides[:3], step)) for view, step in pairs]


def bind_elementwise(binder: Binder, step: Step) -> Iterator[Call]:
    ends = (step.inputs[0], step.inputs[-1], step.output)
    source, operands, results = (element_code(tensor.dtype) for tensor in ends)
    is_lone = step.attrs["lone"]
    boxes = folded([step.output, *step.inputs], binder.sharing.window_axis(step))
    for views in itertools.chain.from_iterable(map(with_long_pixels, boxes)):
        joined = _joined(views)
        y, *inputs = joined or views
        items, rows, columns, channels = y.shape
        if is_lone:
            chain = bind_operands(binder, inputs[1:])
            variant = lone_for(step.node.op, *(view.dtype for view in views))
        else:
            chain = bind_chain(binder, step.chain, inputs, binder.operand)
            variant = (runs, source, operands, results)
        args = PointwiseArgs(binder.operand(inputs[0]), binder.operand(y), chain, items, channels)
        if joined and binder.sharing.band(step) >= 4 * binder.sharing.parts(step):
            yield Call(variant, RunArgs(*args, joined=True), rows, 1, 1)
        elif is_lone or channels >= WIDEST * TARGET.lanes or rows * columns == 1:
            yield strip_call(binder, step, variant, RunArgs(*args, joined=False), y.shape)
        else:
            variant = (elementwise, columns == 1, source, operands, results)
            yield strip_call(binder, step, variant, args, y.shape)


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
    args = AccumulateArgs._make(
        (*map(binder.operand, (x, step.output, step.outputs[-1])), *x.shape)
    )
    variant = (accumulate, Reduction[step.attrs["mode"].upper()], len(step.outputs) > 1)
    yield Call(variant, args, x.shape[1], 1, vector_count(x.shape[3]), Split.CHANNELS)
