"""Bind the steps that filter along one axis, and lay out their tables."""

from collections.abc import Iterator

import numpy as np

from nbpasses.ir import ArrayWeight
from nbpasses.memory.lowering.state import constant_tensor
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import Tensor
from nbpasses.runtime.binding.binder import Binder, Call, aligned_copy
from nbpasses.runtime.binding.channelwise import strip_call, vector_count
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.kernels.filters import FilterArgs, filter_lanes, filter_pixels
from nbpasses.runtime.kernels.records import Operand
from nbpasses.runtime.kernels.target import TARGET


def bind_filter(binder: Binder, step: Step) -> Iterator[Call]:
    return (_bind_lanes if step.attrs["merged"] else _bind_pixels)(binder, step)


def _bind_pixels(binder: Binder, step: Step) -> Iterator[Call]:
    (x,), y, (index, weight), axis = (
        step.inputs,
        step.output,
        step.attrs["taps"],
        step.attrs["axis"],
    )
    window = binder.sharing.window_axis(step)
    own = binder.operand(x, (0, axis if window is None else window, axis, 0))
    entries = np.zeros((*index.shape, 2), np.int64)
    entries[..., 0] = ((index + own.first_row) % own.ring if window == axis else index) * own.column
    entries.view(np.float32)[..., 2] = 0 if weight is None else weight
    pitches = [entries[0].size * (other == axis) for other in range(len(y.shape))]
    table = constant_tensor("taps", ArrayWeight(entries)).view(y.shape, pitches)
    # The table holds the step along the axis, but a ring is known by its rows' stride.
    strides = [0 if other == axis != window else s for other, s in enumerate(x.strides)]
    for views in folded([y, x.view(y.shape, strides), table], window):
        result, source, listed = map(binder.operand, views)
        source = source._replace(row=0) if window == axis else source
        shape = views[0].shape
        args = FilterArgs(source, result, listed, shape[0], shape[3], index.shape[1])
        yield strip_call(binder, step, (filter_pixels, weight is not None), args, shape)


def _bind_lanes(binder: Binder, step: Step) -> Iterator[Call]:
    """The axis and the few elements inside it count as one."""
    (index, weight), merged, lanes = step.attrs["taps"], step.attrs["merged"], TARGET.lanes

    def as_lines(tensor: Tensor) -> Tensor:
        shape = [1 if axis in merged else size for axis, size in enumerate(tensor.shape)]
        return tensor.view((*shape, tensor.size // int(np.prod(shape))), (*tensor.strides, 1))

    x, y = as_lines(step.inputs[0]), as_lines(step.output)
    length, count, inside = x.shape[-1], y.shape[-1], y.shape[-1] // len(index)
    rows, within = np.divmod(np.arange(vector_count(count) * lanes).clip(max=count - 1), inside)
    positions = (index[rows] * inside + within[:, None]).reshape(-1, lanes, index.shape[1])
    span = vector_count(int(np.ptp(positions, axis=1).max()) + 1)
    span = span if span <= 2 and lanes > 4 else 0
    starts = positions.min(axis=1).clip(max=max(0, length - span * lanes))
    table = np.zeros((*starts.shape, 2, lanes), np.int32)
    table[:, :, 0] = positions.swapaxes(1, 2) - starts[..., None]
    if weight is not None:
        table.view(np.float32)[:, :, 1] = weight[rows].reshape(positions.shape).swapaxes(1, 2)
    listed = Operand(offset=binder.hold(aligned_copy(table)))
    sizes = (count, index.shape[1], length, binder.hold(np.ascontiguousarray(4 * starts, np.int64)))
    for result, source in folded([y, x], binder.sharing.window_axis(step), own_last_axis=True):
        ends = binder.operand(source), binder.operand(result)
        args = FilterArgs(*ends, listed, result.shape[0], *sizes)
        yield strip_call(binder, step, (filter_lanes, weight is not None, span), args, result.shape)
