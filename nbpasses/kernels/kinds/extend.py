"""Append to a cache: copy the new rows, and the old ones only if they are not in place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.kinds.copy import Copy
from nbpasses.kernels.kinds.views import sections_of
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import Reach
from nbpasses.ops.carried import EXTEND
from nbpasses.ops.registry import Reaches
from nbpasses.plan.kind import Layouts
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Keep(Copy):
    """A copy between dense tensors, which does nothing if they are at one address."""

    any_row_axis = False

    @property
    def needs_dense(self) -> bool:
        return True

    def seconds(self, step: Step) -> float:
        return 0.0

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return ((tensor, tensor.is_dense()) for tensor in (*step.inputs, step.output))

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.copy.keep import launch

        return launch(binder, step)


@lowers(EXTEND, any_dtype=True, takes_empty=True)
def lower_extend(state: Lowering, node: Node) -> bool:
    if not node.output.size:
        return False
    result = state.allocate(node.output)
    sections = zip(node.operands, sections_of(result, 0, node.operands), strict=True)
    writers: list[Step] = []
    for index, (value, target) in enumerate(sections):
        if not value.size:
            continue
        if index:
            step = Step(node, Copy(), [state.tensor(value)], [target], 0, [Reach(0)])
        else:  # With no axis of rows: bands would tie the plan to the number of old rows.
            step = Step(node, Keep(), [state.laid_out(node, state.tensor(value))], [target])
        writers.append(state.add(step))
    result.writers = tuple(writers)
    return True
