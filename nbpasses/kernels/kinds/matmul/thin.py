"""Bind the product of many short rows with a tiny matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import typical_sizes
from nbpasses.kernels.arrays import aligned_copy
from nbpasses.kernels.common.arguments import strip_call
from nbpasses.kernels.common.epilogue import Epilogue
from nbpasses.kernels.common.runs import RunArgs
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.matmul.thin_code import thin
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import FEW_LANES, FEW_PARTS, MANY_PIXELS

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


@typical_sizes()
def _is_long(y: Tensor, axis: int) -> bool:
    return y.shape[axis] >= TARGET.lanes and y.size >= MANY_PIXELS * y.shape[3]


def is_thin(x: Tensor, y: Tensor) -> bool:
    """Of folded views. The short rows follow each other along the columns, or else the rows."""
    axis = 2 if y.shape[2] > 1 else 1
    dense = all(side.strides[axis] == side.shape[3] for side in (x, y))
    tiny = x.shape[3] <= FEW_PARTS and y.shape[3] <= FEW_LANES
    return dense and tiny and _is_long(y, axis)


def _pack(arrays: list[Array]) -> Array:
    matrix = arrays[0].reshape(arrays[0].shape[-2:])
    bias = np.resize(arrays[1] if arrays[1:] else np.float32(0), len(matrix.T))
    return aligned_copy(np.tile(np.vstack([bias, matrix]), TARGET.lanes))


def thin_call(
    binder: Binder, step: Step, x: Tensor, y: Tensor, weights: Sequence[Tensor], epilogue: Epilogue
) -> Call:
    items, rows, columns, filters = y.shape
    run = RunArgs(
        binder.operand(x), binder.operand(y), epilogue, items, columns, joined=columns == 1
    )
    variant, args = (thin, x.shape[3], filters), (*run, binder.packed(_pack, weights))
    if columns == 1:
        return Call(variant, args, rows, 1, 1)
    return strip_call(binder, step, variant, args, (items, rows, 1, columns))
