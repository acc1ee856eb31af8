"""Ops along one axis, or a few that count as one: softmax, norms, searches and running sums."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from nbpasses.ir import Node
from nbpasses.kernels.lowering.state import Lowering, Rule, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.reduction import reduced_axes
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor, dense_inside, innermost

# With fewer lines side by side than this, a copy that makes each contiguous costs less.
_LEAST_ACROSS = 8


def _as_lines(tensor: Tensor, axes: Sequence[int]) -> Tensor | None:
    """A view in which `axes` are one, the last."""
    moved = tensor.transposed(innermost(range(len(tensor.shape)), axes))
    kept = moved.shape[: len(moved.shape) - len(axes)]
    return moved.reshaped((*kept, math.prod(moved.shape[len(kept) :])))


def _goes_across(x: Tensor, axes: Sequence[int], parameters: Sequence[Tensor]) -> bool:
    """Whether neighbouring lines can fill the lanes, where the tensor lies."""
    inner = x.order[-1]
    wide = inner not in axes and x.strides[inner] == 1 and x.shape[inner] >= _LEAST_ACROSS
    shared = not any(own.strides[inner] for own in parameters)
    return wide and shared and _as_lines(x, axes) is not None and not dense_inside(x, axes)


def add_rowwise(
    state: Lowering,
    node: Node,
    tensors: Sequence[Tensor],
    axes: Sequence[int],
    attrs: Mapping[str, Any],
) -> Tensor:
    """`tensors` are the input and its parameters. Gives the node's result."""
    x, rank = tensors[0], len(tensors[0].shape)
    parameters = []
    for tensor in tensors[1:]:
        own = (1,) * (rank - len(tensor.shape)) + tensor.shape
        spread = [x.shape[axis] if axis in axes else own[axis] for axis in range(rank)]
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
    step = Step(node, Kernel.ROWWISE, inputs, [target], axis, reaches, attrs=attrs)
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
    add_rowwise(state, node, tensors, axes, attrs | {"mode": node.op})
    return True


def lower_search(state: Lowering, node: Node) -> bool:
    """The kernel counts positions in float32."""
    x = node.inputs[0]
    fits = x.dtype == "float32" and x.size <= node.output.size << 24
    return fits and lower_rowwise(state, node)


def lower_top_k(state: Lowering, node: Node) -> bool:
    attrs, x = attrs_of(node), state.tensor(node.inputs[0])
    axis = attrs["axis"] % len(x.shape)
    if x.dtype != "float32" or x.shape[axis] >= 2**31:
        return False
    order = innermost(range(len(x.shape)), [axis])
    x = state.with_inner(node, x, [axis]).transposed(order)
    results = [state.allocate(value, order) for value in node.outputs]
    targets = [result.transposed(order) for result in results]
    step = state.add(Step(node, Kernel.TOP_K, [x], targets, attrs=attrs))
    for result in results:
        result.writers = (step,)
    return True


CONVERTING: dict[str, Rule] = {"argmax": lower_search, "argmin": lower_search, "topk": lower_top_k}
RULES: dict[str, Rule] = dict.fromkeys(
    ("softmax", "log_softmax", "layer_norm", "rms_norm", "logsumexp", "cumsum"), lower_rowwise
)
