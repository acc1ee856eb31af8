"""Launch totals of integers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.kernels.emit.elements import element_code
from nbpasses.kernels.emit.records import Operand
from nbpasses.kernels.kinds.totals import TOTALS, as_lines
from nbpasses.kernels.kinds.totals.code import TotalsArgs, totals
from nbpasses.kernels.launch import Call
from nbpasses.ops import attrs_of
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(binder: Binder, step: Step) -> Iterator[Call]:
    node, attrs = step.node, attrs_of(step.node)
    x, y = as_lines(node, step.inputs[0]), as_lines(node, step.output)
    assert x is not None
    assert y is not None

    def operand(tensor: Tensor) -> Operand:
        (lines, length), (pitch, stride) = tensor.shape, tensor.strides
        first, stride = ((length - 1) * stride, -stride) if attrs.get("reverse") else (0, stride)
        return binder.operand(tensor.view((1, lines, 1, length), (0, pitch, 0, stride), first))

    options = (int(attrs.get(name, False)) for name in ("exclusive", "last"))
    args = TotalsArgs(operand(x), operand(y), x.shape[1], *options)
    yield Call((totals, TOTALS.index(node.op), element_code(x.dtype)), args, x.shape[0], 1, 1)
