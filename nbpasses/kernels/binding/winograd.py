"""Bind Winograd convolutions."""

from collections.abc import Iterator

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.binding.chains import bind_chain, split_bias
from nbpasses.kernels.binding.channelwise import image, slide
from nbpasses.kernels.binding.panels import pack_panels, panels_for
from nbpasses.kernels.code.winograd import WinogradArgs, weight_transform, winograd
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.launch import Call, Split
from nbpasses.kernels.lowering.winograd import row_floats
from nbpasses.plan.steps import Step
from nbpasses.program.binder import Binder


def _arrange(weight: Array, size: int) -> Array:
    filters, depth = weight.shape[:2]
    both_ways = np.kron(*[weight_transform(size)] * 2).astype(np.float32)
    return np.asarray(both_ways @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(
        1, -1, depth, filters
    )


def bind_winograd(binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), size = step.inputs[:2], step.granule
    items, filters, rows, columns = step.output.shape
    bias, links = split_bias(step, 1)
    depth, packed = x.shape[1], binder.packed(pack_panels, [weight, *bias], _arrange, size)
    chain = bind_chain(binder, links, step.inputs, lambda tensor: image(binder, tensor))
    for panels in panels_for(filters):
        args = WinogradArgs(
            image(binder, x),
            image(binder, step.output),
            binder.scratch(step)._replace(channel=4 * row_floats(depth)),
            slide(step.attrs["rows"]),
            slide(step.attrs["columns"]),
            chain,
            packed,
            items,
            depth,
            filters,
            panels.first,
            step.attrs["block"],
            binder.filled(0, depth),
        )
        split = binder.sharing.split(step, -(-rows // size), -(-columns // size), panels.count)
        unit = 1 if split is Split.CHANNELS else size
        yield Call((winograd, size, panels.vectors), args, rows, columns, panels.count, split, unit)
        packed += (
            panels.count * ((size + 2) ** 2 * depth + 1) * panels.vectors * TARGET.vector_bytes
        )
