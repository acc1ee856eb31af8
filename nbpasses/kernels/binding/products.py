"""Bind convolutions and matrix products to the one kernel that serves them all."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.binding.chains import bind_chain, split_bias
from nbpasses.kernels.binding.channelwise import image, slide, strip_call
from nbpasses.kernels.binding.folding import folded
from nbpasses.kernels.binding.panels import Matrix
from nbpasses.kernels.binding.thin import is_thin, thin_call
from nbpasses.kernels.binding.tiling import Product
from nbpasses.kernels.code.dots import MOST_QUERIES, DotArgs, dots
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor
from nbpasses.program.binder import Binder

# A volume is a stack of images, whose items are the volume's height and whose rows are its depth.
_STACKED = (0, 1, 3, 2, 4)
_Seen = Callable[[Tensor], Tensor]


def _images(step: Step) -> Iterator[_Seen]:
    """For each call, what sees a tensor as a batch of images."""
    if len(step.output.shape) == 4:
        yield lambda tensor: tensor
        return
    for item in range(step.output.shape[0]):

        def stack(tensor: Tensor, item: int = item) -> Tensor:
            moved = tensor.transposed((3, 1, 2, 4))
            return moved.view(moved.shape, moved.strides, item * tensor.strides[0])

        yield stack


def _with_lines(weight: Array) -> Array:
    """A volume's layers and rows of taps as one axis."""
    if weight.ndim == 4:
        return weight
    lines = weight.shape[2] * weight.shape[3]
    return weight.transpose(_STACKED).reshape(*weight.shape[:2], lines, weight.shape[4])


def _arrange_conv(weight: Array, groups: int) -> Array:
    weight = _with_lines(weight)
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def bind_conv(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), attrs = step.inputs[:2], step.attrs
    bias, links = split_bias(step, 1) if weight.is_constant else ([], step.chain)
    matrix: Matrix | Operand = Matrix([weight, *bias], _arrange_conv, (attrs["groups"],))
    if not weight.is_constant:  # It is dense as [tap, channel, filter].
        matrix = binder.operand(weight)._replace(item=0, row=0, column=4 * weight.shape[0])
    for seen in _images(step):

        def locate(tensor: Tensor, seen: _Seen = seen) -> Operand:
            return image(binder, seen(tensor))

        product = Product(
            locate(x),
            locate(step.output),
            matrix,
            bind_chain(binder, links, step.inputs, locate),
            seen(step.output).transposed(CHANNELS_LAST).shape,
            weight.shape[1],
            attrs["groups"],
            *(slide(attrs[axis]) for axis in ("rows", "columns", "layers") if axis in attrs),
        )
        yield from product.window_calls(binder, step, links)


class _Phase(NamedTuple):
    """The result's positions `first`, `first + stride` and so on are a plain convolution."""

    first: int
    stride: int
    taps: tuple[int, ...]  # those that reach them
    window: Slide


def _phases(step: Step, axis: int) -> list[_Phase]:
    stride, dilation = (step.attrs[key][axis] for key in ("stride", "dilation"))
    size, count, length = (tensor.shape[2 + axis] for tensor in (*step.inputs[:2], step.output))
    phases = []
    for first in range(min(stride, length)):
        padded = first + step.attrs["padding"][axis]
        taps = [tap for tap in reversed(range(count)) if (padded - tap * dilation) % stride == 0]
        sources = [(padded - tap * dilation) // stride for tap in taps]
        spacing = sources[1] - sources[0] if taps[1:] else 1
        window = Slide(size, len(taps), 1, spacing, -sources[0] if taps else 0)
        phases.append(_Phase(first, stride, tuple(taps), window))
    return phases


def _arrange_phase(weight: Array, groups: int, *taps: tuple[int, ...]) -> Array:
    for axis, own in enumerate(taps, 2):
        weight = weight.take(np.array(own, int), axis)
    taken = _with_lines(weight)
    return taken.reshape(groups, len(weight) // groups, *taken.shape[1:]).transpose(0, 3, 4, 1, 2)


def _arrange_side_by_side(weight: Array, groups: int, *taps: tuple[int, ...]) -> Array:
    """Every column of taps as filters of one wide pixel."""
    lines = _arrange_phase(weight, groups, *taps[:-1]).transpose(0, 1, 3, 2, 4)
    return lines.reshape(1, lines.shape[1], 1, len(weight), weight.shape[1] * weight.shape[-1])


def _tiles_exactly(step: Step) -> bool:
    """Whether each pixel of the input makes its own run of the result's row."""
    (x, weight), y, attrs = step.inputs[:2], step.output, step.attrs
    stride, before = attrs["stride"][-1], attrs["padding"][len(attrs["stride"]) - 1]
    if (weight.shape[-1], attrs["dilation"][-1], before) != (stride, 1, 0):
        return False
    return (attrs["groups"], y.shape[-1], y.strides[-1]) == (1, x.shape[-1] * stride, y.shape[1])


def bind_conv_transpose(binder: Binder, step: Step) -> Iterator[Call]:
    *outer, across = (_phases(step, axis) for axis in range(len(step.output.shape) - 2))
    links = split_bias(step, 1)[1]
    wide = _tiles_exactly(step) and all(link.operand is None for link in links)
    for seen in _images(step):
        for phases in itertools.product(*outer, across[:1] if wide else across):
            for call in _phase_product(binder, step, seen, phases, wide).window_calls(
                binder, step, links
            ):
                yield replace(call, row_step=phases[0].stride, first_row=phases[0].first)


def _phase_product(
    binder: Binder, step: Step, seen: _Seen, phases: Sequence[_Phase], wide: bool
) -> Product:
    (x, weight), groups, (rows, *layers, columns) = step.inputs[:2], step.attrs["groups"], phases
    bias, links = split_bias(step, 1)

    def taken(tensor: Tensor) -> Tensor:
        for axis, phase in enumerate(phases[1:], 3):
            tensor = tensor.sliced(axis, slice(phase.first, None, phase.stride))
        return seen(tensor)

    def locate(tensor: Tensor) -> Operand:
        own = image(binder, taken(tensor))
        return own._replace(row_step=rows.stride, first_row=own.first_row + rows.first)

    items, filters, height, width = taken(step.output).shape
    height = len(range(rows.first, height, rows.stride))
    arrange = _arrange_side_by_side if wide else _arrange_phase
    return Product(
        image(binder, seen(x)),
        locate(step.output),
        Matrix([weight, *bias], arrange, (groups, *(phase.taps for phase in phases))),
        bind_chain(binder, links, step.inputs, locate),
        (items, height, width, filters * columns.stride if wide else filters),
        weight.shape[0] // groups,
        groups,
        *(phase.window for phase in (rows, columns, *layers)),
    )


def _arrange_matrix(weight: Array) -> Array:
    return weight.reshape(1, *weight.shape[-2:])


def _bind_dots(binder: Binder, step: Step) -> Iterator[Call]:
    (x, right, *others), last = step.inputs, len(step.output.shape) - 1
    keys = right.view(step.output.shape, (*right.strides[:-2], 0, right.strides[-1]))
    axis = binder.sharing.window_axis(step)
    for y, *inputs in folded([step.output, x, keys, *others], axis, True, last - 1):
        chain = bind_chain(binder, step.chain, inputs, binder.operand)
        operands = map(binder.operand, (inputs[0], y, inputs[1]))
        args = DotArgs._make((*operands, chain, y.shape[0], y.shape[3], x.shape[-1]))
        queries = MOST_QUERIES if y.shape[2] > 1 and not inputs[1].strides[2] else 1
        yield strip_call(binder, step, (dots, queries), args, y.shape)


def bind_matmul(binder: Binder, step: Step) -> Iterator[Call]:
    return (_bind_dots if step.attrs.get("dots") else _bind_tiles)(binder, step)


def _bind_tiles(binder: Binder, step: Step) -> Iterator[Call]:
    x, right, *others = step.inputs
    packed, last = step.attrs["packed"], len(step.output.shape) - 1
    bias, links = split_bias(step, last) if packed else ([], step.chain)
    # Seen from the result, the right operand is the same matrix for each row.
    beside = x if packed else right.view(step.output.shape, (*right.strides[:-2], 0, 1))
    axis = binder.sharing.window_axis(step)
    for y, *inputs in folded([step.output, x, beside, *others], axis, True, last - 1):
        if packed and is_thin(inputs[0], y) and all(link.operand is None for link in links):
            chain = bind_chain(binder, links, inputs, binder.operand)
            yield thin_call(binder, step, inputs[0], y, [right, *bias], chain)
            continue
        if packed:
            weight: Matrix | Operand = Matrix([right, *bias], _arrange_matrix)
            columns = [slice(None)]
        else:  # The kernel takes one matrix for all the columns of a row.
            varies = inputs[1].strides[2] != 0
            columns = [slice(i, i + 1) for i in range(y.shape[2])] if varies else [slice(None)]
        for cut in columns:
            result, *own = (view.sliced(2, cut) for view in (y, *inputs))
            if not packed:
                weight = binder.operand(own[1])._replace(column=binder.stride(right, -2))
            chain = bind_chain(binder, links, own, binder.operand)
            product = Product(
                binder.operand(own[0]),
                binder.operand(result),
                weight,
                chain,
                result.shape,
                x.shape[-1],
            )
            yield from product.calls(binder, step)
