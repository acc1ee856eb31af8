"""The largest or smallest few of each line, with their positions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.operands import op_axes
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import innermost

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class TopK(Kind):
    name = "top_k"
    overreads = False

    largest: bool

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return contiguous(-1, *step.inputs, *step.outputs)

    def match(self, access: Access) -> None:
        (x,) = access.operands
        order = innermost(range(len(x.shape)), op_axes(access.node))
        access.reads(x.transposed(order))
        for value in access.node.outputs:
            access.writes(value, access.places.claimed(value).transposed(order))

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.top_k.launch import launch

        return launch(self, binder, step)


@lowers("topk", any_dtype=True)
def lower_top_k(state: Lowering, node: Node) -> bool:
    attrs, x = attrs_of(node), state.tensor(node.inputs[0])
    axis = attrs["axis"] % len(x.shape)
    if x.dtype != "float32" or x.shape[axis] >= 2**31:
        return False
    order = innermost(range(len(x.shape)), [axis])
    x = state.with_inner(node, x, [axis]).transposed(order)
    results = [state.allocate(value, order) for value in node.outputs]
    targets = [result.transposed(order) for result in results]
    step = state.add(Step(node, TopK.from_op(node), [x], targets))
    for result in results:
        result.writers = (step,)
    return True
