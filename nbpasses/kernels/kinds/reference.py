"""Ops with no kernel run on their NumPy references: in bands too, where rows are independent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.state import Lowering, row_axis
from nbpasses.ops import is_elementwise, reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.cost import NEAR_BYTE, PYTHON_CALL, moved_bytes
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Kernel, Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Reference(Kind):
    name = Kernel.REFERENCE
    overreads = False
    any_row_axis = True

    def seconds(self, step: Step) -> float:
        moved = moved_bytes(step)
        return PYTHON_CALL + max(self.flops(step), moved // 4) / 2e9 + moved * NEAR_BYTE

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return reach(step.node, axis) if len(step.outputs) == 1 else None

    def layouts(self, step: Step) -> Layouts:
        return ()  # NumPy takes any.

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        return ()  # The runtime runs it.


# Such an attribute spells out the whole result, so the op cannot be given a band.
_WHOLE_RESULT = {"shape", "size"}


def lower_to_reference(state: Lowering, node: Node) -> None:
    inputs = [state.tensor(value) for value in node.inputs]
    step = Step(node, Reference(), inputs, [])
    fed = [index for index, tensor in enumerate(inputs) if not tensor.is_constant]
    plain = (
        len(node.outputs) == 1 and not node.dynamic_attrs and _WHOLE_RESULT.isdisjoint(node.attrs)
    )
    order = None
    if (
        fed
        and plain
        and all(value.is_static and value.size for value in node.inputs + node.outputs)
    ):
        main = max(fed, key=lambda index: inputs[index].nbytes)
        _follow_rows(step, main)
        if is_elementwise(node) and inputs[main].shape == node.output.shape:
            order = state.order_like(node.output, inputs[main])
    step.outputs = [state.allocate(value, order) for value in node.outputs]
    state.add(step)


def _follow_rows(step: Step, main: int) -> None:
    """Take windows on the axis of the result that is the main input's rows."""
    rows = row_axis(step.inputs[main])
    for axis in range(len(step.node.output.dims)):
        reaches = reach(step.node, axis)
        if reaches is None or any(
            rows_read and rows_read.first is not None for rows_read in reaches
        ):
            continue
        if (main_reach := reaches[main]) and main_reach.axis == rows:
            step.axis, step.reaches = axis, list(reaches)
