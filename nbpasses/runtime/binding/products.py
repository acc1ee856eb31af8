"""Bind convolutions and matrix products to the one kernel that serves them all."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from nbpasses.ir import Array
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import CHANNELS_LAST, Tensor
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.binding.chains import bind_chain, split_bias
from nbpasses.runtime.binding.channelwise import image, slide
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.binding.panels import Matrix
from nbpasses.runtime.binding.tiling import Product
from nbpasses.runtime.kernels.records import Operand, Slide


def _arrange_conv(weight: Array, groups: int) -> Array:
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def bind_conv(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), y = step.inputs[:2], step.output.transposed(CHANNELS_LAST)
    bias, links = split_bias(step, 1)
    product = Product(
        image(binder, x),
        binder.operand(y),
        Matrix([weight, *bias], _arrange_conv, (step.attrs["groups"],)),
        bind_chain(binder, links, step.inputs, lambda tensor: image(binder, tensor)),
        y.shape,
        weight.shape[1],
        step.attrs["groups"],
        slide(step.attrs["rows"]),
        slide(step.attrs["columns"]),
    )
    return product.window_calls(binder, step, links)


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
    return taken.reshape(1, len(rows), 1, len(weight), weight.shape[1] * weight.shape[3])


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
            own = image(binder, columns)
            return own._replace(row_step=row_step, first_row=own.first_row + top)

        (row_taps, rows), (column_taps, columns) = _phase(step, 0, top), _phase(step, 1, left)
        arrange = _arrange_side_by_side if side_by_side else _arrange_phase
        shape = (items, len(range(top, height, row_step)), len(range(left, width, column_step)))
        product = Product(
            image(binder, x),
            locate(step.output),
            Matrix([weight, *bias], arrange, (groups, row_taps, column_taps)),
            bind_chain(binder, links, step.inputs, locate),
            (*shape, filters * column_step if side_by_side else filters),
            weight.shape[0] // groups,
            groups,
            rows,
            columns,
        )
        for call in product.window_calls(binder, step, links):
            yield replace(call, row_step=row_step, first_row=top)


def _arrange_matrix(weight: Array) -> Array:
    return weight.reshape(1, *weight.shape[-2:])


def bind_matmul(binder: Binder, step: Step) -> Iterator[Call]:
    x, right, *others = step.inputs
    packed, last = step.attrs["packed"], len(step.output.shape) - 1
    bias, links = split_bias(step, last) if packed else ([], step.chain)
    # Seen from the result, the right operand is the same matrix for each row.
    beside = x if packed else right.view(step.output.shape, (*right.strides[:-2], 0, 1))
    axis = binder.sharing.window_axis(step)
    for y, *inputs in folded([step.output, x, beside, *others], axis, True, last - 1):
        if packed:
            weight: Matrix | Operand = Matrix([right, *bias], _arrange_matrix)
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
            yield from product.calls(binder, step)
