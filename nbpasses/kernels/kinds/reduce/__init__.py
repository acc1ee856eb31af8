"""Sums, means, extremes and products over any axes, and pools of a whole image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import ArrayWeight, Node
from nbpasses.ir.sizes import is_open, surely_ascending, typical
from nbpasses.kernels.kinds.elementwise import Elementwise, Links, lower_chain, match_chain
from nbpasses.kernels.kinds.rowwise import Rowwise
from nbpasses.kernels.kinds.totals import lower_totals
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import dtypes_of, lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.reduction import reduced_axes
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.layouts import same_elements
from nbpasses.plan.checker.operands import POOLS, op_axes, stored_value, with_kept_axes
from nbpasses.plan.checker.places import Regrouped
from nbpasses.plan.checker.windows import windows_of
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Tensor, dense_strides
from nbpasses.tuning.kernels import FEW_PARTS, LONG_SUM, MANY_LANES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


PAIRWISE = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum", "prod": "multiply"}


class Accumulate(Kind):
    """Reduces [kept, row, column, kept] over its rows and columns, as the rows go by."""

    name = "accumulate"
    overreads = False
    accumulates = True

    mode: str

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [Reach(axis)] if axis == 1 else None

    def layouts(self, step: Step) -> Layouts:
        return contiguous(-1, *step.inputs, *step.outputs)

    def match(self, access: Access) -> None:
        _match_reduction(access)

    def follows_op(self, step: Step) -> bool:
        return self.mode == _mode_of(step.node)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.reduce.launch import launch

        return launch(self, binder, step)


class ReduceLines(Rowwise):
    """Reduces [kept, kept, line] along its lines."""

    def match(self, access: Access) -> None:
        _match_reduction(access)

    def follows_op(self, step: Step) -> bool:
        return self.mode == _mode_of(step.node)


class CombineParts(Elementwise):
    """Reduces a short axis by a chain over its slices."""

    def match(self, access: Access) -> None:
        node, (x,) = access.node, access.operands
        axis, *other_axes = op_axes(node)
        if other_axes:
            raise access.refusal("combines the parts of one axis, but its op reduces others too")
        cuts = (x.sliced(axis, slice(index, index + 1)) for index in range(x.shape[axis]))
        first, *others = (part for cut in cuts if (part := cut.reshaped(node.output.dims)))
        epilogue_ops: Links = [(PAIRWISE[node.op], part) for part in others]
        if node.op == "mean":
            count = ArrayWeight(np.array(1 + len(others), np.float32))
            epilogue_ops.append(("divide", constant_tensor("count", count)))
        access.writes(stored_value(access))
        match_chain(access, first, epilogue_ops)


def _mode_of(node: Node) -> str | None:
    """None for a pool whose window is not its whole image."""
    if node.op not in POOLS:
        return node.op
    if all(w.taps == w.span == w.size and not w.before for w in windows_of(node)):
        return "max" if attrs_of(node)["mode"] == "max" else "mean"
    return None


def _match_reduction(access: Access) -> None:
    """The kept axes may come in any order that both sides share, and the reduced ones in any."""
    step, axes, (x,) = access.step, op_axes(access.node), access.operands
    result, seen = with_kept_axes(access, axes), step.inputs[0]
    if len(seen.shape) != 3 + step.accumulates:
        raise access.refusal("reduces other axes than its op does")
    shape = (seen.shape[0], 1, 1, seen.shape[3]) if step.accumulates else (*seen.shape[:2], 1)
    single = [axis for axis, size in enumerate(result.shape) if size == 1]
    orders = itertools.permutations(axis for axis in result.order if axis not in single)
    fitting = (
        permutation
        for permutation in orders
        if same_elements(step.output, result.transposed(permutation))
    )
    kept = next(fitting, [axis for axis in result.order if axis not in single])
    access.writes(access.node.output, Regrouped(result.transposed(kept), shape))
    if step.accumulates and step.outputs[1:]:  # A long sum keeps a wider total.
        access.intermediate(shape, np.float64)
    seen = seen.transposed((0, 3, 1, 2)) if step.accumulates else seen
    orders = itertools.permutations(
        axis for axis in x.order if axis in single and x.shape[axis] > 1
    )
    views = (x.transposed((*kept, *permutation)) for permutation in orders)
    found = next((view for view in views if access.places.writers(seen, view) is not None), None)
    access.reads_as(seen if found else None, found or x)


@lowers(*PAIRWISE, any_dtype=True)
def lower_reduction(state: Lowering, node: Node) -> bool:
    if dtypes_of(node) != {"float32"}:
        return lower_totals(state, node)
    attrs = attrs_of(node)
    axes = reduced_axes(attrs["axes"], len(node.inputs[0].dims))
    x = state.tensor(node.inputs[0])
    is_fixed = len(axes) == 1 and not is_open(x.shape[axes[0]])
    if is_fixed and 1 < x.shape[axes[0]] <= FEW_PARTS and axes[0] != x.order[-1]:
        return _combine_parts(state, node, x, axes[0])
    return reduce_axes(state, node, axes, node.op)


def _combine_parts(state: Lowering, node: Node, x: Tensor, axis: int) -> bool:
    """Unlike a running total, a chain over the slices does not end a loop of bands."""
    parts = []
    for index in range(x.shape[axis]):
        part = x.sliced(axis, slice(index, index + 1)).reshaped(node.output.dims)
        assert part is not None
        parts.append(part)
    epilogue_ops: list[tuple[EpilogueOp, Tensor | None]] = [
        (EpilogueOp(PAIRWISE[node.op], {}), other_part) for other_part in parts[1:]
    ]
    if node.op == "mean":
        count = ArrayWeight(np.array(len(parts), np.float32))
        epilogue_ops.append((EpilogueOp("divide", {}), constant_tensor("count", count)))
    return lower_chain(state, node, parts[0], epilogue_ops, kind=CombineParts)


def reduce_axes(state: Lowering, node: Node, axes: Sequence[int], mode: str) -> bool:
    """See the input as [kept, reduced rows, reduced columns, kept], in its order in memory."""
    x = state.tensor(node.inputs[0])
    order = [axis for axis in x.order if x.shape[axis] > 1]
    gone = [axis for axis in order if axis in axes]
    outer = order[: order.index(gone[0])] if gone else order
    after = order[order.index(gone[-1]) + 1 :] if gone else []
    # Many elements inside the reduced axes fill the lanes with no copy.
    if typical(math.prod(x.shape[axis] for axis in after)) >= MANY_LANES:
        outer = [axis for axis in order if axis not in gone and axis not in after]
    inner = [axis for axis in order if axis not in outer and axis not in gone]
    order = [*(axis for axis in x.order if x.shape[axis] == 1), *outer, *gone, *inner]
    groups = (outer, gone[:1], gone[1:], inner) if inner else (outer[:1], outer[1:], gone)
    shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
    seen = x.transposed(order).reshaped(shape)
    if seen is None or not seen.is_contiguous_along(len(shape) - 1):
        seen = state.laid_out(node, x, order).transposed(order).reshaped(shape)
    assert seen is not None

    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if len(node.output.dims) < len(x.shape):
        order = [kept.index(axis) for axis in order if axis in kept]
    result = state.allocate(node.output, order)
    target = result.transposed(order).reshaped(
        [shape[0], 1, 1, shape[3]] if inner else [*shape[:2], 1]
    )
    assert target is not None
    kind, axis = (Accumulate(mode), 1) if inner else (ReduceLines(mode), row_axis(seen, 2))
    reaches: list[Reach | None] = [following(seen, axis)]
    step = Step(node, kind, [seen], [target], axis, reaches)
    if inner and mode in ("sum", "mean") and not surely_ascending(shape[1] + shape[2], LONG_SUM):
        buffer = Buffer(f"total of {node.name}", MemorySpace.ARENA, 8 * target.size)
        wide = np.dtype(np.float64)
        step.outputs.append(
            Tensor(buffer.name, buffer, wide, target.shape, dense_strides(target.shape))
        )
    result.writers = (state.add(step),)
    return True
