"""Weights packed in panels of filters, and the calls that multiply by them."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory.steps import Link
from nbpasses.memory.tensors import Tensor
from nbpasses.runtime.binding.binder import Binder, Call, aligned_empty, spatial_split
from nbpasses.runtime.binding.channelwise import vector_count
from nbpasses.runtime.kernels.chain import Chain
from nbpasses.runtime.kernels.conv import BURST, TABLE_WORDS, ConvArgs, conv
from nbpasses.runtime.kernels.dispatch import Split
from nbpasses.runtime.kernels.records import Operand, Slide
from nbpasses.runtime.kernels.target import TARGET

# A block of pixels reads about this many bytes of input, so that they stay in the cache.
_BLOCK_BYTES = 192 * 1024


@dataclass(frozen=True)
class Panels:
    """`count` panels, each `vectors` wide, that start at filter `first` of each group."""

    vectors: int
    count: int
    first: int


def panels_for(filters: int) -> list[Panels]:
    """The widest tiles that cover the filters with no empty vector, in at most two sizes."""
    total, widest = vector_count(filters), max(TARGET.tile_rows)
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
    packed, start = (
        aligned_empty([groups * (depth + 1) * vector_count(filters) * TARGET.lanes], np.float32),
        0,
    )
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


def _on_diagonal(
    weight: Array, pixels: int, arrange: Callable[..., Array], *options: Hashable
) -> Array:
    matrix = arrange(weight, *options)
    return np.kron(np.eye(pixels, dtype=np.float32), matrix.reshape(-1, matrix.shape[-1]))[None]


@dataclass(frozen=True)
class Matrix:
    """A constant weight and perhaps its bias, for `pack_panels`."""

    tensors: Sequence[Tensor]
    arrange: Callable[..., Array]
    options: tuple[Hashable, ...] = ()

    def address(self, binder: Binder) -> int:
        return binder.packed(pack_panels, self.tensors, self.arrange, *self.options)


@dataclass(frozen=True)
class Product:
    """`shape` is the result's [item, row, column, filter]."""

    x: Operand
    y: Operand
    weight: Matrix | Operand
    chain: Chain
    shape: Sequence[int]
    depth: int
    groups: int = 1
    rows: Slide = Slide()  # noqa: RUF009
    columns: Slide = Slide()  # noqa: RUF009

    def widened(self, links: Sequence[Link]) -> "Product":
        """With very few filters, several pixels count as one, so that results fill the vectors."""
        items, rows, columns, filters = self.shape
        pixels = math.gcd(columns, 1 << max(0, (TARGET.lanes // filters).bit_length() - 1))
        dense = (self.x.column, self.y.column) == (4 * self.depth, 4 * filters)
        pointwise = self.columns[1:3] == (1, 1) and self.rows.taps == 1 and not self.columns.before
        plain = self.groups == 1 and all(link.operand is None for link in links)
        if pixels == 1 or not (dense and pointwise and plain and self.columns.size == columns):
            return self
        assert isinstance(self.weight, Matrix)
        options = (pixels, self.weight.arrange, *self.weight.options)
        return replace(
            self,
            x=self.x._replace(column=self.x.column * pixels),
            y=self.y._replace(column=self.y.column * pixels),
            weight=Matrix(self.weight.tensors, _on_diagonal, options),
            shape=(items, rows, columns // pixels, filters * pixels),
            depth=self.depth * pixels,
        )

    def calls(self, binder: Binder, band: int) -> Iterator[Call]:
        items, rows, columns, filters = self.shape
        filters //= self.groups
        taps = self.rows.taps * self.columns.taps
        weight = self.weight.address(binder) if isinstance(self.weight, Matrix) else self.weight
        zeros = binder.filled(0, self.depth * self.groups if taps > 1 or self._pads() else 1)
        for panels in panels_for(filters):
            height, count = TARGET.tile_rows[panels.vectors], panels.count * self.groups
            room = TABLE_WORDS // (taps + 1 + self.chain.length) - BURST
            block = min(room, max(60, min(240, _BLOCK_BYTES // (4 * self.depth))))
            args = ConvArgs(
                self.x,
                self.y,
                Operand(offset=weight) if isinstance(weight, int) else weight,
                self.rows,
                self.columns,
                self.chain,
                items,
                self.depth,
                filters,
                panels.first,
                panels.count,
                block // height * height,
                zeros,
            )
            split = self._split(binder, min(band, rows), count, height)
            yield Call(
                (conv, panels.vectors, isinstance(weight, int)), args, rows, columns, count, *split
            )
            if isinstance(weight, int):
                weight += count * (taps * self.depth + 1) * panels.vectors * TARGET.vector_bytes

    def _pads(self) -> bool:
        return self.rows != Slide() or self.columns != Slide()

    def _split(self, binder: Binder, rows: int, panels: int, height: int) -> tuple[Split, int]:
        """By filters, each thread reads half the weights and all the input; else the reverse."""
        items, _, columns, filters = self.shape
        threads, pixels = binder.plan.threads, items * rows * columns

        def efficiency(units: int) -> float:
            return units / (-(-units // threads) * threads)

        by_pixels = spatial_split(rows, columns, height)
        if by_pixels[0] is Split.COLUMNS or efficiency(columns) > efficiency(rows):
            by_pixels, share = (Split.COLUMNS, 1), efficiency(columns)
        else:
            share = efficiency(rows)
        weighty = filters * self.rows.taps * self.columns.taps > 8 * pixels
        return (
            (Split.CHANNELS, 1)
            if efficiency(panels) * (1.1 if weighty else 0.8) > share
            else by_pixels
        )
