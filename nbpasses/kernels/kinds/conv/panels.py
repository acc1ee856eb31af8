"""Weights packed in panels of filters, and the calls that multiply by them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open
from nbpasses.kernels.arrays import aligned_copy, mapped_floats
from nbpasses.kernels.common.arguments import vector_count
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.code import DOT, PAIRED
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


@dataclass(frozen=True)
class Panels:
    """`count` panels, each `vectors` wide, that start at filter `first` of each group."""

    vectors: int
    count: int
    first: int


def panels_for(filters: int) -> list[Panels]:
    """The widest tiles that cover the filters with no empty vector, in at most two sizes."""
    total, widest = vector_count(filters), max(TARGET.tile_rows)
    if is_open(filters):  # Each run finds which of the narrower panels takes what is left.
        panels, done = [], 0
        for width in range(widest, 0, -1):
            panels.append(Panels(width, (total - done) // width, done * TARGET.lanes))
            done += panels[-1].count * width
        return panels
    if total <= widest:
        return [Panels(total, 1, 0)]
    for width in (widest, widest - 1):
        if total % width == 0:
            return [Panels(width, total // width, 0)]
    count = -(-total // widest)
    narrow, wide = divmod(total, count)
    return [
        Panels(narrow + 1, wide, 0),
        Panels(narrow, count - wide, wide * (narrow + 1) * TARGET.lanes),
    ]


def pack_panels(arrays: list[Array], arrange: Callable[..., Array], *options: Hashable) -> Array:
    """`arrange` gives the weight as [group, taps and channels..., filter]."""
    matrix = arrange(arrays[0], *options)
    groups, *inner, filters = matrix.shape
    depth = int(np.prod(inner))
    bias = np.resize(arrays[1] if arrays[1:] else 0, (groups, filters))
    floats = groups * (depth + 1) * vector_count(filters) * TARGET.lanes
    packed, start = mapped_floats(floats), 0
    for panels in panels_for(filters):
        width = panels.vectors * TARGET.lanes
        size = groups * panels.count * (depth + 1) * width
        section = packed[start : start + size].reshape(groups, panels.count, depth + 1, width)
        for index in range(panels.count):
            taken = slice(panels.first + index * width, panels.first + (index + 1) * width)
            panel, used = section[:, index], bias[:, taken].shape[1]
            panel[:, 0, :used], panel[:, :, used:] = bias[:, taken], 0
            panel[:, 1:].reshape(groups, *inner, width)[..., :used] = matrix[..., taken]
        start += size
    return packed


def _pack_filter(arrays: list[Array], arrange: Callable[..., Array], *options: Hashable) -> Array:
    bias = np.resize(arrays[1] if arrays[1:] else 0, TARGET.lanes)
    return np.concatenate([bias, arrange(arrays[0], *options).ravel()], dtype=np.float32)


def _pack_pairs(arrays: list[Array], arrange: Callable[..., Array], *options: Hashable) -> Array:
    """A row has, for each filter, its weights for two channels. The first has the biases."""
    matrix = arrange(arrays[0], *options)
    pairs = matrix.reshape(-1, 2, filters := matrix.shape[-1]).swapaxes(1, 2)
    packed = np.zeros((1 + len(pairs), TARGET.lanes // 2, 2), np.float32)
    packed[0].flat[:filters] = np.resize(arrays[1] if arrays[1:] else 0, filters)
    packed[1:, :filters] = pairs
    return aligned_copy(packed)


def _side_by_side(
    weight: Array, pixels: int, stride: int, arrange: Callable[..., Array], *options: Hashable
) -> Array:
    _, rows, columns, depth, filters = (matrix := arrange(weight, *options)).shape
    shape = (1, rows, columns + (pixels - 1) * stride, depth, pixels, filters)
    # To the kernel, -0.0 is no tap at all. Adding 0 takes the sign from a real weight of -0.0.
    wide, matrix = np.full(shape, -0.0, np.float32), matrix + 0
    for pixel in range(pixels):
        wide[:, :, pixel * stride : pixel * stride + columns, :, pixel] = matrix
    return wide.reshape(*wide.shape[:4], -1)


@dataclass(frozen=True)
class Matrix:
    """A constant weight and perhaps its bias, for `pack_panels`."""

    tensors: Sequence[Tensor]
    arrange: Callable[..., Array]
    options: tuple[Hashable, ...] = ()

    def address(self, binder: Binder, special: int | None = None) -> int:
        """`special` is `DOT`, `PAIRED` or `WIDENED`, for those forms of the kernel."""
        pack = _pack_filter if special == DOT else _pack_pairs if special == PAIRED else pack_panels
        return binder.packed(pack, self.tensors, self.arrange, *self.options)

    def side_by_side(self, pixels: int, stride: int) -> Matrix:
        """The filters of `pixels` neighbouring results, over all the taps that they cover."""
        return Matrix(self.tensors, _side_by_side, (pixels, stride, self.arrange, *self.options))
