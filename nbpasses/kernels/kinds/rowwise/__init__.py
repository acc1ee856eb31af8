"""Ops along one axis, or a few that count as one: softmax, norms, searches and running sums."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.ir.sizes import typical
from nbpasses.kernels.kinds.totals import lower_totals
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.reduction import reduced_axes
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.operands import op_axes, with_kept_axes
from nbpasses.plan.checker.places import Regrouped
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor, dense_inside, innermost
from nbpasses.tuning.kernels import FEW_LANES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Rowwise(Kind):
    """Its inputs are lines along the last axis, and then perhaps a scale and a bias."""

    name = "rowwise"
    overreads = False
    any_row_axis = works_on_lines = True

    #: The name of an op.
    mode: str
    epsilon: float = 0.0
    #: Of equal elements, a search takes the last.
    last: bool = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        whole = axis in (len(step.output.shape) - 1, _across(step))
        return None if whole else [Reach(axis)] * len(step.inputs)

    def layouts(self, step: Step) -> Layouts:
        if (axis := _across(step)) is None:
            return contiguous(-1, step.output, *step.inputs)
        return contiguous(axis, step.inputs[0], step.output)

    def match(self, access: Access) -> None:
        axes, (x, *parameters) = op_axes(access.node), access.operands
        order, kept = innermost(range(len(x.shape)), axes), len(x.shape) - len(axes)

        def lines(tensor: Tensor) -> Regrouped:
            moved = tensor.transposed(order)
            return Regrouped(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))

        access.reads(lines(x), *(lines(parameter.broadcast(x.shape)) for parameter in parameters))
        access.writes(access.node.output, lines(with_kept_axes(access, axes)))

    def follows_op(self, step: Step) -> bool:
        return (self.mode, self.epsilon, self.last) == _options(step.node)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.rowwise.launch import launch

        return launch(self, binder, step)


def _options(node: Node) -> tuple[str, float, bool]:
    attrs = attrs_of(node)
    return node.op, attrs.get("epsilon", 0.0), attrs.get("last", False)


def _across(step: Step) -> int | None:
    """The axis whose neighbouring lines fill the lanes, unless each line does."""
    x = step.inputs[0]
    return None if x.is_contiguous_along(-1) else x.order[-1]


def _as_lines(tensor: Tensor, axes: Sequence[int]) -> Tensor | None:
    """A view in which `axes` are one, the last."""
    moved = tensor.transposed(innermost(range(len(tensor.shape)), axes))
    kept = moved.shape[: len(moved.shape) - len(axes)]
    return moved.reshaped((*kept, math.prod(moved.shape[len(kept) :])))


def _goes_across(x: Tensor, axes: Sequence[int], parameters: Sequence[Tensor]) -> bool:
    """Whether neighbouring lines can fill the lanes, where the tensor lies."""
    inner = x.order[-1]
    wide = inner not in axes and x.strides[inner] == 1 and typical(x.shape[inner]) >= FEW_LANES
    shared = not any(parameter.strides[inner] for parameter in parameters)
    return wide and shared and _as_lines(x, axes) is not None and not dense_inside(x, axes)


def _add_rowwise(
    state: Lowering, node: Node, tensors: Sequence[Tensor], axes: Sequence[int]
) -> Tensor:
    """`tensors` are the input and its parameters. Gives the node's result."""
    x, rank = tensors[0], len(tensors[0].shape)
    parameters = []
    for tensor in tensors[1:]:
        aligned = (1,) * (rank - len(tensor.shape)) + tensor.shape
        spread = [x.shape[axis] if axis in axes else aligned[axis] for axis in range(rank)]
        parameters.append(state.with_inner(node, tensor.broadcast(spread), axes).broadcast(x.shape))
    across = _goes_across(x, axes, parameters)
    x = x if across else state.with_inner(node, x, axes)
    order = x.order if across else innermost(x.order, axes)
    if node.output.dims != x.shape:
        result, target = _allocate_totals(state, node, x, axes, order)
    elif across:
        result = target = state.result(node, order, order[-1:])
        if result.order != order or _as_lines(result, axes) is None:
            result = target = state.allocate(node.output, order)
    else:
        result = target = state.result(node, order, axes)
    views = [_as_lines(tensor, axes) for tensor in (target, x, *parameters)]
    target, *inputs = (view for view in views if view is not None)
    assert None not in views
    last = len(target.shape) - 1
    axis = row_axis(inputs[0].sliced(last, slice(1))) if across else row_axis(target, last)
    reaches: list[Reach | None] = [following(tensor, axis) for tensor in inputs]
    step = Step(node, Rowwise(*_options(node)), inputs, [target], axis, reaches)
    result.writers = (state.add(step),)
    return result


def _allocate_totals(
    state: Lowering, node: Node, x: Tensor, axes: Sequence[int], order: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The result, and a view of it that keeps `axes` with length 1."""
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    if len(node.output.dims) < len(x.shape):
        order = [kept.index(axis) for axis in order if axis in kept]
    result = state.allocate(node.output, order)
    target = result.reshaped([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    assert target is not None
    return result, target


@lowers("softmax", "log_softmax", "layer_norm", "rms_norm", "logsumexp")
def lower_rowwise(state: Lowering, node: Node) -> bool:
    attrs, shape = attrs_of(node), node.inputs[0].dims
    if not shape or attrs.get("exclusive") or attrs.get("reverse"):
        return False
    if "axes" in attrs:
        axes = sorted(reduced_axes(attrs["axes"], len(shape)))
    else:
        start = attrs["axis"] % len(shape)
        axes = list(range(start, len(shape))) if node.op.endswith("_norm") else [start]
    tensors = [state.tensor(value) for value in node.operands]
    _add_rowwise(state, node, tensors, axes)
    return True


@lowers("argmax", "argmin", "cumsum", any_dtype=True)
def lower_in_order(state: Lowering, node: Node) -> bool:
    x = node.inputs[0]
    if x.dtype != "float32":
        return lower_totals(state, node)
    # The kernel counts positions in float32.
    return x.size <= node.output.size << 24 and lower_rowwise(state, node)
