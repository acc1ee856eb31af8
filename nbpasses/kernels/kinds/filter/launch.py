"""Lay out a filter's table, and launch it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array, ArrayWeight
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.common.arguments import strip_call, vector_count
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.filter import Filter, axes_inside
from nbpasses.kernels.kinds.filter.code import FilterArgs, filter_lanes, filter_pixels
from nbpasses.kernels.launch import Call
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import TABLE_PIXELS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(kind: Filter, binder: Binder, step: Step) -> Iterator[Call]:
    return (_launch_lanes if kind.merged else _launch_pixels)(kind, binder, step)


def _launch_pixels(kind: Filter, binder: Binder, step: Step) -> Iterator[Call]:
    (x,), y, axis = step.inputs, step.output, kind.axis
    index, weight = kind.taps[:2]
    window = binder.sharing.window_axis(step)
    along_axis = binder.operand(x, (0, axis if window is None else window, axis, 0))
    entries = np.zeros((*index.shape, 2), np.int64)
    entries[..., 0] = (
        (index + along_axis.first_row) % along_axis.ring if window == axis else index
    ) * along_axis.column
    entries.view(np.float32)[..., 2] = 0 if weight is None else weight
    pitches = [entries[0].size * (other == axis) for other in range(len(y.shape))]
    table = constant_tensor("taps", ArrayWeight(entries)).view(y.shape, pitches)
    # The table holds the step along the axis, but a ring is known by its rows' stride.
    strides = [0 if other == axis != window else s for other, s in enumerate(x.strides)]
    tensors = [y, x.view(y.shape, strides), table]
    # Where an open size is filled in as 1, the filtered axis must still not take the lanes.
    if one_lane := not axes_inside(x, axis):
        tensors = [each.view((*each.shape, 1), (*each.strides, 1)) for each in tensors]
    for views in folded(tensors, window, keep_last_axis=one_lane):
        result, source, listed = map(binder.operand, views)
        source = source._replace(row=0) if window == axis else source
        shape = views[0].shape
        args = FilterArgs(source, result, listed, shape[0], shape[3], index.shape[1])
        yield strip_call(binder, step, (filter_pixels, weight is not None), args, shape)


def _launch_lanes(kind: Filter, binder: Binder, step: Step) -> Iterator[Call]:
    """The axis and the few elements inside it count as one."""
    (x,), y, merged = step.inputs, step.output, kind.merged
    index, weight, repeats, period = kind.taps
    inside = int(math.prod(x.shape[axis] for axis in merged[1:]))
    length = int(x.shape[merged[0]]) - repeats * period

    def as_lines(tensor: Tensor, start: int, size: int, times: int, pitch: int) -> Tensor:
        shape = [1 if axis in merged else size for axis, size in enumerate(tensor.shape)]
        strides = (*tensor.strides, pitch * inside, 1)
        return tensor.view((*shape, times, size * inside), strides, start * inside)

    # Some positions of the table, the blocks that come before them, and how often they come.
    parts = [(slice(0, None), 0, 1)]
    if repeats:
        middle, end = slice(TABLE_PIXELS, 2 * TABLE_PIXELS), slice(2 * TABLE_PIXELS, None)
        parts = [(slice(0, TABLE_PIXELS), 0, 1), (middle, 0, 1 + repeats), (end, repeats, 1)]
    for cut, skipped, times in parts:
        source = as_lines(x, skipped * period, length, times, period)
        result = as_lines(
            y, skipped * TABLE_PIXELS + cut.start, len(index[cut]), times, TABLE_PIXELS
        )
        weights = None if weight is None else weight[cut]
        yield from _line_calls(binder, step, source, result, index[cut], weights)


def _line_calls(
    binder: Binder, step: Step, x: Tensor, y: Tensor, index: Array, weight: Array | None
) -> Iterator[Call]:
    lanes = TARGET.lanes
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
    for result, source in folded([y, x], binder.sharing.window_axis(step), keep_last_axis=True):
        ends = binder.operand(source), binder.operand(result)
        args = FilterArgs(*ends, listed, result.shape[0], *sizes)
        yield strip_call(binder, step, (filter_lanes, weight is not None, span), args, result.shape)
