"""Matrix products: with one constant matrix, with computed ones, or of a few rows as dots."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.ir.sizes import typical, typical_sizes
from nbpasses.kernels.common.packing import (
    MOST_LANES,
    WIDEST_PANEL,
    panel_bytes,
    split_bias,
    with_packed,
)
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.linalg import matrix_transpose
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.layouts import same_elements
from nbpasses.plan.cost import PRODUCT_FLOPS, kernel_seconds
from nbpasses.plan.kind import Held, Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import MemorySpace, Tensor, innermost
from nbpasses.tuning.kernels import FEW_DOT_ROWS, FEW_LANES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Matmul(Kind, abstract=True):
    name = "matmul"
    overreads = False
    any_row_axis = works_on_lines = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, PRODUCT_FLOPS)

    def reread_bytes(self, step: Step) -> int:
        by_matrices = step.axis is not None and step.axis < len(step.output.shape) - 2
        return 0 if by_matrices else step.inputs[1].nbytes

    def reach(self, step: Step, axis: int) -> Reaches | None:
        last = len(step.output.shape) - 1
        return None if axis == last else [Reach(axis), Reach(axis) if axis < last - 1 else None]

    def layouts(self, step: Step) -> Layouts:
        yield from contiguous(-1, step.output)
        yield from contiguous_or_constant(-1, *step.fused_operands)

    def match(self, access: Access) -> None:
        attrs, (x, y), written = attrs_of(access.node), access.operands, access.step.output
        x, y = _matrix(x, attrs["transpose_x"]), _matrix(y, attrs["transpose_y"])
        result = access.places.claimed(access.node.output)
        if written.shape != result.shape or not same_elements(written, result):
            if access.node.epilogue:
                raise access.refusal("does not write its result the way that its fused ops read it")
            x, y, result = _matrix(y), _matrix(x), _matrix(result)
        access.writes(access.node.output, result)
        is_one_matrix = isinstance(self, PackedMatmul) and math.prod(y.shape[:-2]) == 1
        access.reads(
            x.broadcast((*result.shape[:-1], x.shape[-1])),
            y if is_one_matrix else y.broadcast((*result.shape[:-2], *y.shape[-2:])),
        )


class PackedMatmul(Matmul):
    """The right operand is one constant matrix."""

    def reread_bytes(self, step: Step) -> int:
        return step.inputs[1].nbytes

    def rows_per_weight(self, step: Step) -> float | None:
        return step.output.size / step.output.shape[-1]

    def packed_weights(self, step: Step) -> Held:
        weight, bias = step.inputs[1], split_bias(step, len(step.output.shape) - 1)[0]
        depth, filters = weight.shape[-2:]
        # A single column is not padded to a vector: its depth fills the lanes.
        nbytes = 4 * (MOST_LANES + depth) if filters == 1 else panel_bytes(1, depth, filters)
        return with_packed(step, [weight, *bias], nbytes, self.name)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        reaches = super().reach(step, axis)
        return reaches and reaches[:1]

    def layouts(self, step: Step) -> Layouts:
        yield from super().layouts(step)
        yield from contiguous(-1, step.inputs[0])

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.matmul.launch import launch_packed

        return launch_packed(binder, step)


class BatchedMatmul(Matmul):
    """The right operand's matrices are read where they lie, row by row."""

    def layouts(self, step: Step) -> Layouts:
        yield from super().layouts(step)
        yield from contiguous(-1, step.inputs[1])

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.matmul.launch import launch_batched

        return launch_batched(binder, step)


class Dots(Matmul):
    """The right operand lies transposed, so each result is a dot product."""

    def layouts(self, step: Step) -> Layouts:
        yield from super().layouts(step)
        yield from contiguous(-1, step.inputs[0])
        yield from contiguous(-2, step.inputs[1])

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.matmul.launch import launch_dots

        return launch_dots(binder, step)


def _matrix(tensor: Tensor, transpose: bool = True) -> Tensor:
    return tensor.transposed(matrix_transpose(len(tensor.shape))) if transpose else tensor


@typical_sizes()
def _takes_dots(x: Tensor, y: Tensor) -> bool:
    """Whether `y` lies transposed, and `x` has too few rows to repay a copy of it."""
    depth, keys = y.shape[-2:]
    few = x.shape[-2] <= min(depth - 1, max(FEW_DOT_ROWS, depth // FEW_DOT_ROWS))
    return few and y.strides[-2] == 1 and min(depth, keys) >= FEW_LANES and not y.is_constant


@lowers("matmul")
def lower_matmul(state: Lowering, node: Node) -> bool:
    attrs, (x, y) = attrs_of(node), (state.tensor(value) for value in node.operands)
    if min(len(x.shape), len(y.shape)) < 2:
        return False
    x, y = _matrix(x, attrs["transpose_x"]), _matrix(y, attrs["transpose_y"])
    last = len(node.output.dims) - 1
    lies_turned = y.shape[-1] > 1 and y.strides[-2] == 1 != y.strides[-1] and not y.is_constant
    # Dots read all the keys of a matrix at once, so one that is being made could not be a ring.
    may_stream = y.buffer.memory_space is MemorySpace.ARENA and math.prod(y.shape[:-2]) == 1
    turns = lies_turned and (may_stream or not _takes_dots(x, y))
    is_widest = typical(y.size) >= max(4 * typical(x.size), typical(node.output.size))
    if turns and is_widest and len(y.shape) == last + 1 and not node.epilogue:
        # Tokens that are the columns of `y` are the rows of `(x @ y).T = y.T @ x.T`.
        result = state.allocate(node.output, innermost(y.order, [last - 1]))
        step = _product(state, node, _matrix(y), _matrix(x), _matrix(result))
        result.writers = (state.add(step),)
    else:
        state.add_with_epilogue(_product(state, node, x, y, state.result(node, None, [last])), last)
    return True


def _product(state: Lowering, node: Node, x: Tensor, y: Tensor, result: Tensor) -> Step:
    shape, last = result.shape, len(result.shape) - 1
    packed = y.is_constant and math.prod(y.shape[:-2]) == 1
    dots = _takes_dots(x, y)
    # A result of one panel reads `x` just once, so a copy would gain nothing.
    if packed or dots or typical(shape[-1]) > WIDEST_PANEL:
        x = state.with_inner(node, x, [len(x.shape) - 1])
    x = x.broadcast((*shape[:-1], x.shape[-1]))
    if not packed:
        y = y if dots else state.with_inner(node, y, [len(y.shape) - 1])
        y = y.broadcast((*shape[:-2], *y.shape[-2:]))
    axis = row_axis(result, last)
    reaches = [following(x, axis), None if packed or axis == last - 1 else following(y, axis)]
    kind = PackedMatmul() if packed else Dots() if dots else BatchedMatmul()
    return Step(node, kind, [x, y], [result], axis, reaches)
