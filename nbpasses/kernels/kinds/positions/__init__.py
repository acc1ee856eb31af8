"""Tensors that follow from positions and sizes: ranges, triangles, one-hot rows and shapes.

A transformer makes its masks and positions from these. Every size is an argument word.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import CONVERTIBLE, Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Positions(Kind):
    """Each element is a function of its row and column, and perhaps of one operand."""

    name = "positions"
    overreads = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return ((tensor, tensor.is_dense()) for tensor in (*step.inputs, step.output))

    @property
    def needs_dense(self) -> bool:
        return True

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.positions.launch import launch_positions

        return launch_positions(binder, step)


class Sizes(Positions):
    """Writes its operand's dimensions, and reads none of its elements."""

    def match(self, access: Access) -> None:
        access.writes_results()

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.positions.launch import launch_sizes

        return launch_sizes(binder, step)


@lowers("arange", "tril", "triu", "one_hot", any_dtype=True)
def lower_positions(state: Lowering, node: Node) -> bool:
    if any(value.dtype.name not in CONVERTIBLE for value in (*node.operands, node.output)):
        return False
    if node.op == "one_hot" and node.inputs[0].dtype.kind != "i":  # Indices load as signed.
        return False
    if node.op == "arange" and node.output.dtype == "float16":  # It would be rounded twice.
        return False
    inputs = [state.laid_out(node, state.tensor(value)) for value in node.operands]
    state.add(Step(node, Positions(), inputs, [state.allocate(node.output)]))
    return True


@lowers("shape", any_dtype=True)
def lower_shape(state: Lowering, node: Node) -> bool:
    state.add(Step(node, Sizes(), [], [state.allocate(node.output)]))
    return True
