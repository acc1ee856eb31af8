"""Concats: a copy for each part, or one step that takes rows from each part in turn."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Node
from nbpasses.ir.sizes import is_open, typical, typical_sizes
from nbpasses.kernels.kinds.views import sections_of
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.ramps import ramp
from nbpasses.ops.registry import Reaches
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.flow import STREAM
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import MemorySpace, Tensor
from nbpasses.tuning.planner import NARROWING_FACTOR

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Join(Kind):
    """A concat along the rows."""

    name = "join"
    overreads = False
    extends_reach = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        sizes = [part.shape[axis] for part in step.inputs]
        starts = np.cumsum([0, *sizes]).tolist()
        return [
            Reach(axis, ramp(step.rows, -start, 1, size), ramp(step.rows, 1 - start, 1, size))
            for start, size in zip(starts, sizes, strict=False)
        ]

    def layouts(self, step: Step) -> Layouts:
        return ()  # Copies take any.

    def follows_op(self, step: Step) -> bool:
        return bool(step.axis == attrs_of(step.node)["axis"] % len(step.output.shape))

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.copy.launch import copies, section_of

        assert step.axis is not None
        cut = slice(0, 0)
        for part in step.inputs:
            cut = slice(cut.stop, cut.stop + part.shape[step.axis])
            yield from copies(
                binder, step, part, *section_of(binder, step, step.output, step.axis, cut)
            )


@lowers("concat", any_dtype=True)
def lower_concat(state: Lowering, node: Node) -> bool:
    parts = [state.tensor(value) for value in node.operands]
    largest = max(
        parts, key=lambda part: (part.buffer.memory_space is MemorySpace.ARENA, typical(part.size))
    )
    axis = attrs_of(node)["axis"]
    order = state.order_like(node.output, largest)
    result = state.allocate(node.output, order)
    is_rows = axis % len(result.shape) == row_axis(result) and not is_open(result.shape[axis])
    if is_rows and _joins_in_bands(state, node, largest):
        _add_join(state, node, parts, result)
        return True
    targets = list(sections_of(result, axis, node.operands))
    for part, target in zip(parts, targets, strict=True):
        state.copy(node, part, target)
    result.writers = tuple(target.writers[0] for target in targets)
    return True


@typical_sizes()
def _joins_in_bands(state: Lowering, node: Node, largest: Tensor) -> bool:
    """Made in place, rows from several parts are all live at once. Copied, they can be a ring.

    So they are copied where that saves no copy, or where most of them have only just been made.
    """
    if not node.hints.get(STREAM) or state.graph.is_output(node.output):
        return False
    if (
        largest.buffer.memory_space is not MemorySpace.ARENA
        or largest.nbytes < largest.buffer.nbytes
    ):
        return True
    is_most = NARROWING_FACTOR * largest.size > node.output.size
    return is_most and largest.writers == (state.steps[-1],)


def _add_join(state: Lowering, node: Node, parts: list[Tensor], result: Tensor) -> None:
    axis = attrs_of(node)["axis"] % len(result.shape)
    rows, start, reaches = result.shape[axis], 0, []
    for part in parts:
        count = part.shape[axis]
        reaches.append(Reach(axis, ramp(rows, -start, 1, count), ramp(rows, 1 - start, 1, count)))
        start += count
    state.add(Step(node, Join(), parts, [result], axis, [*reaches]))
