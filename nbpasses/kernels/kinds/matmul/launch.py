"""Launch matrix products, most of them on the kernel of convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open
from nbpasses.kernels.common.arguments import strip_call
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.kinds.conv.panels import Matrix
from nbpasses.kernels.kinds.conv.tiling import Product
from nbpasses.kernels.kinds.matmul.dots import DotArgs, dots, most_queries
from nbpasses.kernels.kinds.matmul.thin import is_thin, thin_call
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _arrange_matrix(weight: Array) -> Array:
    return weight.reshape(1, *weight.shape[-2:])


def launch_dots(binder: Binder, step: Step) -> Iterator[Call]:
    (x, right, *others), last = step.inputs, len(step.output.shape) - 1
    keys = right.view(step.output.shape, (*right.strides[:-2], 0, right.strides[-1]))
    axis = binder.sharing.window_axis(step)
    for y, *inputs in folded([step.output, x, keys, *others], axis, True, last - 1):
        epilogue = bind_epilogue(binder, step.epilogue, inputs, binder.operand)
        operands = map(binder.operand, (inputs[0], y, inputs[1]))
        args = DotArgs._make((*operands, epilogue, y.shape[0], y.shape[3], x.shape[-1]))
        queries = most_queries() if y.shape[2] > 1 and not inputs[1].strides[2] else 1
        yield strip_call(binder, step, (dots, queries), args, y.shape)


def launch_packed(binder: Binder, step: Step) -> Iterator[Call]:
    return _launch_tiles(binder, step, packed=True)


def launch_batched(binder: Binder, step: Step) -> Iterator[Call]:
    return _launch_tiles(binder, step, packed=False)


def _launch_tiles(binder: Binder, step: Step, packed: bool) -> Iterator[Call]:
    x, right, *others = step.inputs
    last = len(step.output.shape) - 1
    bias, epilogue_ops = split_bias(step, last) if packed else ([], step.epilogue)
    # Seen from the result, the right operand is the same matrix for each row.
    beside = x if packed else right.view(step.output.shape, (*right.strides[:-2], 0, 1))
    axis = binder.sharing.window_axis(step)
    for views in folded([step.output, x, beside, *others], axis, True, last - 1):
        # Columns with a matrix each are launched one by one, so an open count goes to the items.
        swaps = not packed and views[2].strides[2] != 0 and is_open(views[0].shape[2])
        y, *inputs = (view.transposed((2, 1, 0, 3)) if swaps else view for view in views)
        if (
            packed
            and is_thin(inputs[0], y)
            and all(epilogue_op.operand is None for epilogue_op in epilogue_ops)
        ):
            epilogue = bind_epilogue(binder, epilogue_ops, inputs, binder.operand)
            yield thin_call(binder, step, inputs[0], y, [right, *bias], epilogue)
            continue
        if packed:
            weight: Matrix | Operand = Matrix([right, *bias], _arrange_matrix)
            columns = [slice(None)]
        else:  # The kernel takes one matrix for all the columns of a row.
            varies = inputs[1].strides[2] != 0
            columns = [slice(i, i + 1) for i in range(y.shape[2])] if varies else [slice(None)]
        for cut in columns:
            result, *parts = (view.sliced(2, cut) for view in (y, *inputs))
            if not packed:
                weight = binder.operand(parts[1])._replace(column=binder.stride(right, -2))
            epilogue = bind_epilogue(binder, epilogue_ops, parts, binder.operand)
            product = Product(
                binder.operand(parts[0]),
                binder.operand(result),
                weight,
                epilogue,
                result.shape,
                x.shape[-1],
            )
            yield from product.calls(binder, step)
