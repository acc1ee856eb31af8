"""Numbers that follow from the inputs' shapes: a copy of words that each run fills in."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops.registry import Reaches
from nbpasses.plan.cost import CALL
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Sizes(Kind):
    name = "sizes"
    overreads = False

    values: tuple[int, ...]

    @property
    def needs_dense(self) -> bool:
        return True

    def seconds(self, step: Step) -> float:
        return CALL

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        yield step.output, step.output.is_dense()

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.common.arguments import PointwiseArgs
        from nbpasses.kernels.common.epilogue import Epilogue
        from nbpasses.kernels.emit.records import Operand
        from nbpasses.kernels.kinds.copy.code import copy

        count = len(self.values)
        source = Operand(offset=binder.records([self.values]), channel=8)
        target = binder.operand(step.output.view((1, 1, 1, count), (0, 0, 0, 1)))
        yield Call((copy, 8), PointwiseArgs(source, target, Epilogue(), 1, count), 1, 1, count)


@lowers("sizes", any_dtype=True)
def lower_sizes(state: Lowering, node: Node) -> bool:
    state.add(Step(node, Sizes.from_op(node), [], [state.allocate(node.output)]))
    return True
