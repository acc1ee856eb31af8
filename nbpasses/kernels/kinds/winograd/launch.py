"""Transform the weights, and launch Winograd convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.common.arguments import image, slide
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.panels import pack_panels, panels_for
from nbpasses.kernels.kinds.winograd import Winograd, row_floats
from nbpasses.kernels.kinds.winograd.code import WinogradArgs, weight_transform, winograd
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _arrange(weight: Array, size: int) -> Array:
    filters, depth = weight.shape[:2]
    both_ways = np.kron(*[weight_transform(size)] * 2).astype(np.float32)
    return np.asarray(both_ways @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).reshape(
        1, -1, depth, filters
    )


def launch(kind: Winograd, binder: Binder, step: Step) -> Iterator[Call]:
    (x, weight), size = step.inputs[:2], kind.size
    items, filters, rows, columns = step.output.shape
    bias, epilogue_ops = split_bias(step, 1)
    depth, packed = x.shape[1], binder.packed(pack_panels, [weight, *bias], _arrange, size)
    epilogue = bind_epilogue(
        binder, epilogue_ops, step.inputs, lambda tensor: image(binder, tensor)
    )
    for panels in panels_for(filters):
        args = WinogradArgs(
            image(binder, x),
            image(binder, step.output),
            binder.scratch(step)._replace(channel=4 * row_floats(depth)),
            slide(kind.rows),
            slide(kind.columns),
            epilogue,
            packed,
            items,
            depth,
            filters,
            panels.first,
            kind.block,
            binder.filled(0, depth),
        )
        split = binder.sharing.split(step, -(-rows // size), -(-columns // size), panels.count)
        unit = 1 if split is Split.CHANNELS else size
        yield Call((winograd, size, panels.vectors), args, rows, columns, panels.count, split, unit)
        packed += (
            panels.count * ((size + 2) ** 2 * depth + 1) * panels.vectors * TARGET.vector_bytes
        )
