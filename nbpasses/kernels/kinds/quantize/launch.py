"""Launch conversions, and the search for a range."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.kernels.common.arguments import vector_count
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.kinds.quantize.code import (
    ConversionArgs,
    RangeArgs,
    choose_quantization,
    convert,
)
from nbpasses.kernels.launch import Call, Variant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def scalar_operand(binder: Binder, tensor: Tensor) -> Operand:
    return binder.operand(tensor.view((1,) * 4, (0,) * 4))


def launch_conversion(binder: Binder, step: Step) -> Iterator[Call]:
    code, to_integers = element_code(step.inputs[2].dtype), step.node.op == "quantize"
    for y, x, scale, zero in folded([step.output, *step.inputs], binder.sharing.window_axis(step)):
        items, rows, columns, channels = y.shape
        operands = map(binder.operand, (x, y, scale, zero))
        args = ConversionArgs._make((*operands, items, channels))
        variant: Variant = convert, code, to_integers
        if any(scale.strides + zero.strides):
            variant = convert, code, to_integers, scale.strides[3], zero.strides[3]
        box = rows, columns, vector_count(channels)
        yield Call(variant, args, *box, binder.sharing.split(step, *box))


def launch_range(binder: Binder, step: Step) -> Iterator[Call]:
    (x,), (scale, zero) = step.inputs, step.outputs
    results = scalar_operand(binder, scale), scalar_operand(binder, zero)
    args = RangeArgs(scalar_operand(binder, x), *results, x.size)
    yield Call((choose_quantization,), args, 1, 1, 1)
