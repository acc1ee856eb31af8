"""Rotary position embedding, in one pass over each head."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor, innermost

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Rotary(Kind):
    name = "rotary"
    overreads = False
    any_row_axis = works_on_lines = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [Reach(axis)] * 3 if axis < len(step.output.shape) - 1 else None

    def layouts(self, step: Step) -> Layouts:
        return contiguous(-1, *step.inputs, step.output)

    def match(self, access: Access) -> None:
        access.reads(*(_for_each_line(access.node, operand) for operand in access.operands))
        access.writes_results()

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.rotary.code import launch

        return launch(binder, step)


def _for_each_line(node: Node, operand: Tensor) -> Tensor:
    return operand.broadcast((*node.output.dims[:-1], operand.shape[-1]))


@lowers("rotary")
def lower_rotary(state: Lowering, node: Node) -> bool:
    shape, last = node.output.dims, len(node.output.dims) - 1
    tensors = (state.tensor(operand) for operand in node.operands)
    inputs = [state.with_inner(node, x, [len(x.shape) - 1]) for x in tensors]
    inputs = [_for_each_line(node, x) for x in inputs]
    order = state.order_like(node.output, inputs[0]) or range(len(shape))
    result = state.result(node, innermost(order, [last]), [last])
    axis = row_axis(result, last)
    state.add(Step(node, Rotary(), inputs, [result], axis, [following(x, axis) for x in inputs]))
    return True
