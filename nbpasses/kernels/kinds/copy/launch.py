"""Choose how to copy between two layouts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.common.arguments import PointwiseArgs
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.common.packing import MOST_LANES
from nbpasses.kernels.kinds.copy.code import copy, interleave, transpose, transpose_rows
from nbpasses.kernels.kinds.copy.spacing import respace
from nbpasses.kernels.launch import Call, Split, Variant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import FEW_LANES, FEW_PARTS, MANY_PIXELS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def copies(
    binder: Binder, step: Step, source: Tensor, target: Tensor, top: int = 0
) -> Iterator[Call]:
    """`target` starts at row `top` of the step's result, and is given as if it started at row 0."""
    if target.size == 0:
        return
    axis = binder.sharing.window_axis(step)
    along = source.order[-1] if source.shape else None
    # Planes in a ring could wrap round within a vector.
    ends = [side for side in (source, target) if axis is not None and side.strides[axis] == 1]
    turns = len(ends) == 1 and not binder.ring_of(ends[0]) and source.dtype.itemsize == 4
    tensors = [source, target] if turns and ends[0] is target else [target, source]
    for views in folded(tensors, axis, column_axis=along):
        y, x = views[:: 1 if tensors[0] is target else -1]
        if turns and views[0].strides[3] == 1 and typical(y.shape[3]) > 2:
            variant: Variant = (transpose_rows, ends[0] is source)
        else:
            variant, x, y = _kernel(binder, x, y)
        items, rows, columns, channels = y.shape
        result = binder.operand(y)
        if top:
            slots = result.ring if binder.ring_of(y) else step.rows
            result = result._replace(first_row=top, ring=slots)
        args = PointwiseArgs(binder.operand(x), result, Epilogue(), items, channels)
        split = binder.sharing.split(step, rows, columns, max(1, typical(channels) // 16))
        unit = 16 if split is Split.CHANNELS else 1
        yield Call(variant, args, rows, columns, channels, split, unit, first_row=top)


def _kernel(binder: Binder, x: Tensor, y: Tensor) -> tuple[Variant, Tensor, Tensor]:
    """The kernel, and the two sides as it sees them."""
    (*_, columns, channels), itemsize = y.shape, y.dtype.itemsize
    if (x.strides[2], y.strides[3], itemsize) == (1, 1, 4) and x.strides[3] != 1:
        if y.strides[2] == channels and not is_open(channels) and 1 < channels <= FEW_PARTS:
            return (interleave, channels), x, y
        if min(typical(columns), typical(channels)) >= FEW_LANES:
            return (transpose,), x, y
    order = (0, 1, 3, 2) if typical(channels) <= FEW_PARTS else (0, 1, 2, 3)
    source, target = x.transposed(order), y.transposed(order)
    reads, writes = (binder.stride(side, 3) // itemsize for side in (source, target))
    is_fixed = not is_open(reads, writes)
    close = is_fixed and (reads == -1 or 0 < reads <= FEW_PARTS) and 0 < writes <= FEW_PARTS
    repays = typical(target.shape[3]) > MOST_LANES and typical(y.size) >= MANY_PIXELS * FEW_PARTS
    if close and (reads, writes) != (1, 1) and repays:
        return (respace, itemsize, reads, writes), source, target
    return (copy, itemsize), x, y


def launch(binder: Binder, step: Step) -> Iterator[Call]:
    return copies(binder, step, step.inputs[0], step.output)


def section_of(
    binder: Binder, step: Step, whole: Tensor, axis: int, cut: slice, top: int = 0
) -> tuple[Tensor, int]:
    """A part of the step's result, as `copies` takes it."""
    if axis == binder.sharing.window_axis(step):
        return whole.sliced(axis, slice(cut.stop - cut.start)), cut.start
    return whole.sliced(axis, cut), top
