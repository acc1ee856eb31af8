"""Reductions and running totals of integers and booleans, such as the length of a mask."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.operands import op_axes
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor, innermost

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder

#: The ops that it takes, in the order in which a variant numbers them.
TOTALS = ("sum", "prod", "max", "min", "argmax", "argmin", "cumsum", "cumprod")


class Totals(Kind):
    """Walks each line an element at a time, in 64 bits. Results wrap round, as NumPy's do."""

    name = "totals"
    overreads = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        tensors = step.inputs[0], step.output
        return ((tensor, as_lines(step.node, tensor) is not None) for tensor in tensors)

    @property
    def needs_dense(self) -> bool:
        return True

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.totals.launch import launch

        return launch(binder, step)


def _order_of_lines(node: Node) -> tuple[int, ...]:
    return innermost(range(len(node.inputs[0].dims)), op_axes(node))


def as_lines(node: Node, tensor: Tensor) -> Tensor | None:
    """The node's operand or result as [line, element], if its layout allows that."""
    dims, axes = node.inputs[0].dims, op_axes(node)
    lines = math.prod(size for axis, size in enumerate(dims) if axis not in axes)
    if len(tensor.shape) == len(dims):
        tensor = tensor.transposed(_order_of_lines(node))
    return tensor.reshaped((lines, math.prod(tensor.shape) // lines))


@lowers("cumprod", any_dtype=True)
def lower_totals(state: Lowering, node: Node) -> bool:
    """The rules for float32 hand the other dtypes on to this one."""
    x = state.tensor(node.inputs[0])
    if x.dtype.kind not in "iub" or x.dtype == "uint64" or node.op not in TOTALS or not x.shape:
        return False
    order = _order_of_lines(node)
    if as_lines(node, x) is None:
        x = state.laid_out(node, x, order)
    result = state.allocate(node.output, order if len(node.output.dims) == len(order) else None)
    state.add(Step(node, Totals(), [x], [result]))
    return True
