"""Bind copies, joins and pads."""

from collections.abc import Iterator

import numpy as np

from nbpasses.ir import ArrayWeight
from nbpasses.memory.lowering.state import constant_tensor
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import Tensor
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.kernels.chain import Chain
from nbpasses.runtime.kernels.copies import copy, interleave, transpose, transpose_rows
from nbpasses.runtime.kernels.dispatch import Split
from nbpasses.runtime.kernels.jit import Variant
from nbpasses.runtime.kernels.pointwise import PointwiseArgs


def copies(
    binder: Binder, step: Step, source: Tensor, target: Tensor, top: int = 0
) -> Iterator[Call]:
    """`target` starts at row `top` of the step's result, and is given as if it started at row 0."""
    if target.size == 0:
        return
    axis = binder.sharing.window_axis(step)
    along = source.order[-1] if source.shape else None
    # Planes in a ring could wrap round within a vector.
    ends = [own for own in (source, target) if axis is not None and own.strides[axis] == 1]
    turns = len(ends) == 1 and not binder.ring_of(ends[0]) and source.dtype.itemsize == 4
    tensors = [source, target] if turns and ends[0] is target else [target, source]
    for views in folded(tensors, axis, column_axis=along):
        y, x = views[:: 1 if tensors[0] is target else -1]
        items, rows, columns, channels = y.shape
        result = binder.operand(y)
        if top:
            slots = result.ring if binder.ring_of(y) else step.rows
            result = result._replace(first_row=top, ring=slots)
        args = PointwiseArgs(binder.operand(x), result, Chain(), items, channels)
        split = binder.sharing.split(step, rows, columns, max(1, channels // 16))
        unit = 16 if split is Split.CHANNELS else 1
        is_turned = turns and views[0].strides[3] == 1 and channels > 2
        variant = (transpose_rows, ends[0] is source) if is_turned else _variant(x, y)
        yield Call(variant, args, rows, columns, channels, split, unit, first_row=top)


def _variant(x: Tensor, y: Tensor) -> Variant:
    *_, columns, channels = y.shape
    if (x.strides[2], y.strides[3], y.dtype.itemsize) == (1, 1, 4) and x.strides[3] != 1:
        if 2 <= channels <= 4 and y.strides[2] == channels:
            return interleave, channels
        if min(columns, channels) >= 8:
            return (transpose,)
    return copy, y.dtype.itemsize


def bind_copy(binder: Binder, step: Step) -> Iterator[Call]:
    return copies(binder, step, step.inputs[0], step.output)


def _section(
    binder: Binder, step: Step, whole: Tensor, axis: int, cut: range, top: int = 0
) -> tuple[Tensor, int]:
    """A part of the step's result, as `copies` takes it."""
    if axis == binder.sharing.window_axis(step):
        return whole.sliced(axis, slice(len(cut))), cut.start
    return whole.sliced(axis, slice(cut.start, cut.stop)), top


def bind_join(binder: Binder, step: Step) -> Iterator[Call]:
    assert step.axis is not None
    cut = range(0)
    for part in step.inputs:
        cut = range(cut.stop, cut.stop + part.shape[step.axis])
        yield from copies(binder, step, part, *_section(binder, step, step.output, step.axis, cut))


def bind_pad(binder: Binder, step: Step) -> Iterator[Call]:
    """Fill the borders of one axis after another, then copy the source into what is left."""
    source, rest, top = step.inputs[0], step.output, 0
    number = np.asarray(step.attrs["value"]).astype(source.dtype)
    filler = constant_tensor("padding", ArrayWeight(number))
    for axis, (before, size) in enumerate(zip(step.attrs["pads"], source.shape, strict=False)):
        for cut in filter(None, (range(before), range(before + size, rest.shape[axis]))):
            border, row = _section(binder, step, rest, axis, cut, top)
            yield from copies(binder, step, filler.broadcast(border.shape), border, row)
        rest, top = _section(binder, step, rest, axis, range(before, before + size), top)
    yield from copies(binder, step, source, rest, top)
