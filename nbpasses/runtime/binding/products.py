"""Bind convolutions and matrix products to the one kernel that serves them all."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import Tensor
from nbpasses.runtime.binding.binder import IMAGE_AXES, Binder, Call, aligned_empty, spatial_split
from nbpasses.runtime.binding.chains import bind_chain, split_bias
from nbpasses.runtime.binding.channelwise import image, slide, vector_count
from nbpasses.runtime.binding.folding import folded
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


@dataclass(frozen=True)
class Product:
    """`shape` is the result's [item, row, column, filter]; `weight` is packed if it is an address."""

    x: Operand
    y: Operand
    weight: int | Operand
    chain: Chain
    shape: Sequence[int]
    depth: int
    groups: int = 1
    rows: Slide = Slide()  # noqa: RUF009
    columns: Slide = Slide()  # noqa: RUF009

    def calls(self, binder: Binder, band: int) -> Iterator[Call]:
        items, rows, columns, filters = self.shape
        filters //= self.groups
        taps, weight = self.rows.taps * self.columns.taps, self.weight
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


def _arrange_conv(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def bind_conv(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), y = step.inputs[:2], step.output.transposed(IMAGE_AXES)
    bias, links = split_bias(step, 1)
    groups, depth, columns = step.attrs["groups"], weight.shape[1], step.attrs["columns"]
    across = slide(columns)
    adjacent = x.strides[3] == depth and columns.dilation == 1 and groups == 1
    if columns.before == columns.after == 0 and (adjacent or step.attrs.get("dense")):
        across, depth = across._replace(taps=1), depth * columns.taps
    product = Product(
        image(binder, x),
        binder.operand(y),
        binder.packed(pack_panels, [weight, *bias], _arrange_conv, groups),
        bind_chain(binder, links, step.inputs, lambda tensor: image(binder, tensor)),
        y.shape,
        depth,
        groups,
        slide(step.attrs["rows"]),
        across,
    )
    return product.calls(binder, binder.band(step))


def _phase(step: Step, axis: int, first: int) -> tuple[tuple[int, ...], Slide]:
    """The result's positions `first`, `first + stride` and so on are a plain convolution.

    Gives the taps that reach them, and that convolution's window.
    """
    stride, dilation, before = (step.attrs[key][axis] for key in ("stride", "dilation", "padding"))
    size, count = (tensor.shape[2 + axis] for tensor in step.inputs[:2])
    taps = tuple(tap for tap in range(count) if (first + before - tap * dilation) % stride == 0)
    sources = [(first + before - tap * dilation) // stride for tap in taps]
    spacing = sources[1] - sources[0] if taps[1:] else 1
    return taps, Slide(size, len(taps), 1, spacing, -sources[0] if taps else 0)


def _arrange_phase(
    weight: Array, groups: int, rows: tuple[int, ...], columns: tuple[int, ...]
) -> Array:
    taken = weight[:, :, list(rows)][:, :, :, list(columns)]
    return taken.reshape(groups, len(weight) // groups, *taken.shape[1:]).transpose(0, 3, 4, 1, 2)


def _arrange_side_by_side(
    weight: Array, groups: int, rows: tuple[int, ...], columns: object
) -> Array:
    """Every column of taps as filters of one wide pixel."""
    taken = weight[:, :, list(rows)].transpose(2, 0, 3, 1)
    return taken.reshape(1, len(rows), len(weight), weight.shape[1] * weight.shape[3])


def bind_conv_transpose(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), attrs = step.inputs[:2], step.attrs
    bias, links = split_bias(step, 1)
    (row_step, column_step), groups = attrs["stride"], attrs["groups"]
    items, filters, height, width = step.output.shape
    tiles_exactly = (weight.shape[3], attrs["dilation"][1], attrs["padding"][1]) == (
        column_step,
        1,
        0,
    )
    side_by_side = (
        tiles_exactly
        and (groups, width, step.output.strides[3]) == (1, x.shape[3] * column_step, filters)
        and all(link.operand is None for link in links)
    )
    lefts = range(1 if side_by_side else min(column_step, width))
    for top, left in itertools.product(range(min(row_step, height)), lefts):

        def locate(tensor: Tensor, top: int = top, left: int = left) -> Operand:
            columns = tensor.sliced(3, slice(left, None, column_step))
            return image(binder, columns)._replace(row_step=row_step, first_row=top)

        (row_taps, rows), (column_taps, columns) = _phase(step, 0, top), _phase(step, 1, left)
        arrange = _arrange_side_by_side if side_by_side else _arrange_phase
        shape = (items, len(range(top, height, row_step)), len(range(left, width, column_step)))
        product = Product(
            image(binder, x),
            locate(step.output),
            binder.packed(pack_panels, [weight, *bias], arrange, groups, row_taps, column_taps),
            bind_chain(binder, links, step.inputs, locate),
            (*shape, filters * column_step if side_by_side else filters),
            weight.shape[0] // groups,
            groups,
            rows,
            columns,
        )
        for call in product.calls(binder, -(-binder.band(step) // row_step)):
            yield replace(call, row_step=row_step, first_row=top)


def _arrange_matrix(weight: Array) -> Array:
    return weight.reshape(1, *weight.shape[-2:])


def bind_matmul(binder: Binder, step: Step) -> Iterator[Call]:
    x, right, *others = step.inputs
    packed, last = step.attrs["packed"], len(step.output.shape) - 1
    bias, links = split_bias(step, last) if packed else ([], step.chain)
    # Seen from the result, the right operand is the same matrix for each row.
    beside = x if packed else right.view(step.output.shape, (*right.strides[:-2], 0, 1))
    axis = binder.window_axis(step)
    for y, *inputs in folded([step.output, x, beside, *others], axis, True, last - 1):
        if packed:
            weight: int | Operand = binder.packed(pack_panels, [right, *bias], _arrange_matrix)
            columns = [slice(None)]
        else:  # The kernel takes one matrix for all the columns of a row.
            varies = inputs[1].strides[2] != 0
            columns = [slice(i, i + 1) for i in range(y.shape[2])] if varies else [slice(None)]
        for cut in columns:
            result, *own = (view.sliced(2, cut) for view in (y, *inputs))
            if not packed:
                weight = binder.operand(own[1])._replace(column=4 * right.strides[-2])
            chain = bind_chain(binder, links, own, binder.operand)
            product = Product(
                binder.operand(own[0]),
                binder.operand(result),
                weight,
                chain,
                result.shape,
                x.shape[-1],
            )
            yield from product.calls(binder, y.shape[1] if axis is None else binder.band(step))
