"""Launch a direct convolution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from nbpasses.ir import Array
from nbpasses.kernels.common.arguments import image, slide
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.kinds.conv import Direct
from nbpasses.kernels.kinds.conv.panels import Matrix
from nbpasses.kernels.kinds.conv.tiling import Product
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


# A volume is a stack of images, whose items are the volume's height and whose rows are its depth.
_STACKED = (0, 1, 3, 2, 4)

Seen = Callable[[Tensor], Tensor]


def image_views(step: Step) -> Iterator[Seen]:
    """For each call, what sees a tensor as a batch of images."""
    if len(step.output.shape) == 4:
        yield lambda tensor: tensor
        return
    for item in range(step.output.shape[0]):

        def stack(tensor: Tensor, item: int = item) -> Tensor:
            moved = tensor.transposed((3, 1, 2, 4))
            return moved.view(moved.shape, moved.strides, item * tensor.strides[0])

        yield stack


def with_lines(weight: Array) -> Array:
    """A volume's layers and rows of taps as one axis."""
    if weight.ndim == 4:
        return weight
    lines = weight.shape[2] * weight.shape[3]
    return weight.transpose(_STACKED).reshape(*weight.shape[:2], lines, weight.shape[4])


def arrange_conv(weight: Array, groups: int) -> Array:
    weight = with_lines(weight)
    return weight.reshape(groups, -1, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)


def launch(kind: Direct, binder: Binder, step: Step) -> Iterator[Call]:
    x, weight = step.inputs[:2]
    bias, epilogue_ops = split_bias(step, 1) if kind.packed else ([], step.epilogue)
    matrix: Matrix | Operand = Matrix([weight, *bias], arrange_conv, (kind.groups,))
    if not kind.packed:  # It is dense as [tap, channel, filter].
        matrix = binder.operand(weight)._replace(item=0, row=0, column=4 * weight.shape[0])
    for seen in image_views(step):

        def locate(tensor: Tensor, seen: Seen = seen) -> Operand:
            return image(binder, seen(tensor))

        product = Product(
            locate(x),
            locate(step.output),
            matrix,
            bind_epilogue(binder, epilogue_ops, step.inputs, locate),
            seen(step.output).transposed(CHANNELS_LAST).shape,
            weight.shape[1],
            kind.groups,
            *(slide(window) for window in (kind.rows, kind.columns, kind.layers) if window),
        )
        yield from product.window_calls(binder, step, epilogue_ops)
