"""Kernels whose operands are broadcast to the shape of their result."""

from nbpasses.ops import Reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Step


class Aligned(Kind, abstract=True):
    overreads = False
    any_row_axis = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [Reach(axis)] * len(step.inputs)

    def layouts(self, step: Step) -> Layouts:
        for inner in step.output.order[-1:]:
            yield from contiguous(inner, step.output)
            yield from contiguous_or_constant(inner, *step.inputs)
