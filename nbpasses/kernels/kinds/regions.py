"""Branches, loops and slices of a batch: steps that run nested plans."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import PYTHON_CALL
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Regions(Kind):
    """The planner sizes its scratch, the arena of its nested plans, and adds their time."""

    name = Kernel.REGIONS
    overreads = False

    @property
    def needs_dense(self) -> bool:
        return True

    def seconds(self, step: Step) -> float:
        return PYTHON_CALL

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return ()  # `checker/regions.py` fits its tensors to the nested plans.

    def match(self, access: Access) -> None:
        super().match(access)
        if access.node.op == "while":  # Its body writes beside the state that it reads.
            for value in access.node.regions[0].outputs.values():
                access.intermediate(value.dims, value.dtype)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        return ()  # The runtime runs it.


def lower_regions(state: Lowering, node: Node) -> bool:
    """Nested plans read and write dense tensors. A loop's body writes beside the state it reads."""
    ends = [
        value for region in node.regions for value in (*region.inputs, *region.outputs.values())
    ]
    if not all(value.is_static for value in ends):
        return False
    if node.op == "if":  # A branch that cannot run keeps the shapes that it had before.
        wanted = [value.shape for value in (*node.inputs[1:], *node.outputs)]
        if [value.shape for value in ends] != wanted * 2:
            return False
    inputs = [state.laid_out(node, state.tensor(value)) for value in node.inputs]
    outputs: list[Tensor] = [state.allocate(value) for value in node.outputs]
    if node.op == "while":
        for value in node.regions[0].outputs.values():
            outputs.append(
                state.fresh(
                    Buffer(f"next {value.name}", MemorySpace.ARENA, value.buffer_bytes), value
                )
            )
    scratch = Buffer(f"arena of {node.name}", MemorySpace.ARENA, 0)
    state.add(Step(node, Regions(), inputs, outputs, scratch=scratch))
    return True
