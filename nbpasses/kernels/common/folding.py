"""Fold tensors of any rank into the four axes that kernels walk."""

import itertools
import operator
from collections.abc import Iterator, Sequence

from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.common.packing import MOST_LANES
from nbpasses.plan.constants import as_weight, constant_tensor
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import TABLE_PIXELS

_Axis = tuple[int, tuple[int, ...]]  # a size, and each tensor's stride


def folded(
    tensors: Sequence[Tensor],
    row_axis: int | None,
    keep_last_axis: bool = False,
    column_axis: int | None = None,
) -> Iterator[list[Tensor]]:
    """Views as [item, row, column, channel] that together cover the tensors, which share a shape.

    Axes go in the first tensor's order in memory, and are merged where every tensor allows it.
    `row_axis` stays the rows. With `keep_last_axis`, each tensor's last axis is its channels and
    may differ in length. `column_axis` is taken as the columns where there is a choice.
    """
    first = tensors[0]
    last = len(first.shape) - 1

    def axis_of(index: int) -> _Axis:
        return first.shape[index], tuple(tensor.strides[index] for tensor in tensors)

    skipped = (row_axis, last if keep_last_axis else None)
    walked = [i for i in first.order if is_open(first.shape[i]) or first.shape[i] > 1]
    free = _merged([axis_of(i) for i in walked if i not in skipped])
    single: _Axis = (1, (0,) * len(tensors))
    row = None if row_axis is None else axis_of(row_axis)
    if keep_last_axis:
        channel = axis_of(last)
    else:
        inside = free and (row is None or free[-1][1][0] < row[1][0])
        channel = free.pop() if inside else single
    if column_axis is not None and axis_of(column_axis) in free:
        free.append(free.pop(free.index(axis_of(column_axis))))
    column = free.pop() if free else single
    free.sort(key=lambda axis: (is_open(axis[0]), typical(axis[0])))  # What is left is unrolled.
    row = row or (free.pop() if free else single)
    item = free.pop() if free else single

    axes = (item, row, column, channel)
    for indices in itertools.product(*(range(size) for size, _ in free)):
        views = []
        for number, tensor in enumerate(tensors):
            shape = [size for size, _ in axes]
            shape[3] = tensor.shape[-1] if keep_last_axis else shape[3]
            shift = sum(
                index * strides[number] for index, (_, strides) in zip(indices, free, strict=True)
            )
            views.append(tensor.view(shape, [strides[number] for _, strides in axes], shift))
        yield views


def with_long_pixels(views: list[Tensor]) -> Iterator[list[Tensor]]:
    """Pixels of few channels, many taken as one, if only constants for each channel part them."""
    items, rows, columns, channels = views[0].shape
    repeats = [view.is_constant and view.strides == (0, 0, 0, 1) for view in views]
    runs_on = [view.strides[2] == channels * view.strides[3] for view in views]
    is_thin = not is_open(channels) and 1 < channels < MOST_LANES <= typical(columns)
    if not is_thin or not all(map(operator.or_, repeats, runs_on)):
        yield views
        return
    count = min(typical(columns), TABLE_PIXELS)
    whole, rest = divmod(columns, count)
    for start, pixels, length in ((0, whole, count), (whole * count, 1, rest))[: 1 + bool(rest)]:
        shape = (items, rows, pixels, length * channels)
        yield [
            _tiled(view, count).view(shape, view.strides)
            if tiles
            else view.view(
                shape,
                (*view.strides[:2], view.strides[2] * count, view.strides[3]),
                start * view.strides[2],
            )
            for view, tiles in zip(views, repeats, strict=True)
        ]


def _tiled(view: Tensor, count: int) -> Tensor:
    pixels = as_weight(view.view((count, view.shape[3]), (0, 1)))
    return constant_tensor(view.name, pixels)


def _merged(axes: list[_Axis]) -> list[_Axis]:
    merged: list[_Axis] = []
    for size, strides in axes:
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged
