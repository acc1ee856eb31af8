"""Transform the weights, and launch Winograd convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.kernels.common.arguments import image, slide
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.conv.panels import Panels, pack_panels, panels_for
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
    weight, size = step.inputs[1], kind.size
    packed = binder.packed(pack_panels, [weight, *split_bias(step, 1)[0]], _arrange, size)
    for panels in panels_for(weight.shape[0]):
        yield panels_call(kind, binder, step, panels, packed)
        rows = (size + 2) ** 2 * weight.shape[1] + 1
        packed += panels.count * rows * panels.vectors * TARGET.vector_bytes


def panels_call(kind: Winograd, binder: Binder, step: Step, panels: Panels, address: int) -> Call:
    x, size, locate = step.inputs[0], kind.size, partial(image, binder)
    (items, filters, rows, columns), depth = step.output.shape, x.shape[1]
    args = WinogradArgs(
        locate(x),
        locate(step.output),
        binder.scratch(step)._replace(channel=4 * row_floats(depth)),
        slide(kind.rows),
        slide(kind.columns),
        bind_epilogue(binder, split_bias(step, 1)[1], step.inputs, locate),
        address,
        items,
        depth,
        filters,
        panels.first,
        kind.block,
        binder.filled(0, depth),
    )
    split = binder.sharing.split(step, -(-rows // size), -(-columns // size), panels.count)
    unit = 1 if split is Split.CHANNELS else size
    return Call((winograd, size, panels.vectors), args, rows, columns, panels.count, split, unit)
