"""Element-wise ops, batch norms and reductions."""

import math
from collections.abc import Sequence

import numpy as np

from nbpasses.ir import ArrayWeight, DerivedWeight, Fused, Node
from nbpasses.kernels.lowering.exactness import AS_WRITTEN
from nbpasses.kernels.lowering.state import Lowering, Order, Rule, following, row_axis
from nbpasses.ops import OPS, Reach, attrs_of
from nbpasses.ops.normalization import batch_norm_factor, batch_norm_shift
from nbpasses.ops.reduction import reduced_axes
from nbpasses.ops.registry import is_builtin
from nbpasses.plan.constants import as_weight, constant_tensor
from nbpasses.plan.steps import CONVERTIBLE, Kernel, Link, Step
from nbpasses.plan.tensors import Buffer, Home, Tensor, dense_strides

_FEW_PARTS, _MANY = 4, 32
# A float32 total of more terms than this may be off by over 1e-4, so it is kept in float64.
_LONG_SUM = 4096
PAIRWISE = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum", "prod": "multiply"}


def is_fusible(step: Fused) -> bool:
    return OPS[step.op].fusible and is_builtin(OPS[step.op])


def _order_of_pairs(shape: Sequence[int]) -> Order:
    """For a result that no operand fills, such as the gaps between each two points.

    A few coordinates would leave most lanes empty, so each gets a plane.
    """
    last = len(shape) - 1
    is_wide = last > 1 and 1 < shape[last] <= _FEW_PARTS and shape[last - 1] >= _MANY
    return (*range(last - 1), last, last - 1) if is_wide else None


def _arrives_by_rows(tensor: Tensor, axis: int) -> bool:
    """Such as a number for each token, which would otherwise end a loop of bands."""
    has_rows = axis < len(tensor.shape) and tensor.rows_along(axis)
    return bool(has_rows and tensor.writers and tensor.writers[-1].written_rows == has_rows)


def lower_chain(
    state: Lowering,
    node: Node,
    start: Tensor,
    links: Sequence[tuple[Link, Tensor | None]],
    like: Tensor | None = None,
    lone: bool = False,
) -> bool:
    """The result is laid out `like` this tensor, by default `start`, if that fills it.

    A `lone` step applies the node's op itself, and its links only bring the other operands.
    """
    shape, like = node.output.dims, like or start
    filled = like.shape == shape and like.nbytes == like.size * like.dtype.itemsize
    wanted = state.wanted_order(node.output)
    planes = None if filled or wanted else _order_of_pairs(shape)
    result = state.result(node, like.order if filled else wanted or planes)
    inner = result.order[-1] if shape else 0
    if shape and not result.is_contiguous_along(inner):
        result = state.allocate(node.output, result.order)
    # Planes on their way to a convolution go by image rows, as it will, not plane by plane.
    axis = 2 if wanted and shape[2] > 1 and inner != 2 else row_axis(result)
    if axis is None and _arrives_by_rows(start, inner):
        axis = inner
    if planes:
        axis = row_axis(result.sliced(len(shape) - 1, slice(1)))
    known = len(state.steps)
    start = state.operand(node, start, shape, inner)
    step = Step(node, Kernel.ELEMENTWISE, [start], [result], axis, [following(start, axis)])
    step.attrs = {"lone": lone}
    state.add_with_chain(step, inner, links)
    if planes:  # The step would turn to follow the small copies of its operands, plane by plane.
        for copy in state.steps[known:-1]:
            copy.axis, copy.reaches = None, [None]
    return True


def largest(tensors: Sequence[Tensor]) -> Tensor:
    return max(tensors, key=lambda tensor: (tensor.nbytes, tensor.buffer.home is Home.ARENA))


def lower_elementwise(state: Lowering, node: Node) -> bool:
    operands = [state.tensor(value) for value in node.operands]
    start = largest(operands)
    swapped = start is not operands[0]
    other = operands[0 if swapped else 1] if len(operands) == 2 else None
    return lower_chain(
        state, node, start, [(Link(node.op, attrs_of(node), swapped=swapped), other)]
    )


def cast_while_storing(state: Lowering, node: Node) -> bool:
    """Have the chain that has just made the operand, for this cast alone, store the result."""
    value, last = node.inputs[0], state.steps[-1] if state.steps else None
    if last is None or last.kernel is not Kernel.ELEMENTWISE or last.attrs["lone"]:
        return False
    if last.output is not state.tensors.get(value) or value.dtype != np.float32:
        return False
    if len(value.readers) > 1 or state.graph.is_output(value):
        return False
    last.outputs = [state.allocate(node.output, state.tensors.pop(value).order)]
    last.output.writers = (last,)
    return True


def lower_cast(state: Lowering, node: Node) -> bool:
    """With fused ops, and so to float32."""
    fits = node.inputs[0].dtype.name in CONVERTIBLE and node.output.dtype == np.float32
    return fits and lower_elementwise(state, node)


def lower_where(state: Lowering, node: Node) -> bool:
    """With fused ops."""
    if node.inputs[0].dtype != bool or node.output.dtype != np.float32:
        return False
    condition, x, y = (state.tensor(value) for value in node.operands)
    links = [(Link("hold", {}), x), (Link("where", {}), y)]
    return lower_chain(state, node, condition, links, largest([x, y, condition]))


def lower_tile(state: Lowering, node: Node) -> bool:
    """A copy that sees each axis as two: its repeats, and what is repeated."""
    x, result = state.tensor(node.inputs[0]), state.allocate(node.output)
    pairs = [(new // old, old) for new, old in zip(result.shape, x.shape, strict=True)]
    shape = [size for pair in pairs for size in pair]
    source = x.view(shape, [stride for own in x.strides for stride in (0, own)])
    result.writers = state.copy(node, source, result.view(shape, dense_strides(shape))).writers
    return True


def lower_full(state: Lowering, node: Node) -> bool:
    number = np.asarray(attrs_of(node)["value"]).astype(node.output.dtype)
    if number.size != 1:
        return False
    source = constant_tensor(node.name, ArrayWeight(number.reshape(())))
    result = state.allocate(node.output, state.wanted_order(node.output))
    state.copy(node, source.broadcast(result.shape), result)
    return True


def lower_batch_norm(state: Lowering, node: Node) -> bool:
    x, *statistics = (state.tensor(value) for value in node.operands)
    if not all(tensor.is_constant for tensor in statistics):
        return False
    links = [(Link(op, {}), own) for op, own in batch_norm_links(node, statistics)]
    return lower_chain(state, node, x, links)


def batch_norm_links(node: Node, statistics: Sequence[Tensor]) -> list[tuple[str, Tensor | None]]:
    """The element-wise ops that it comes to, with their operands."""
    x, (scale, bias, mean, variance) = node.inputs[0], map(as_weight, statistics)
    shape, attrs = (x.dims[1], *[1] * (len(x.dims) - 2)), attrs_of(node)
    factor = DerivedWeight(x.dtype, shape, batch_norm_factor, scale, variance, **attrs)
    shift = DerivedWeight(x.dtype, shape, batch_norm_shift, scale, bias, mean, variance, **attrs)
    links = [("multiply", factor), ("add", shift)]
    if node.hints.get(AS_WRITTEN):
        centre, offset = (DerivedWeight(x.dtype, shape, np.asarray, own) for own in (mean, bias))
        links = [("subtract", centre), ("multiply", factor), ("add", offset)]
    return [(op, constant_tensor(f"{node.name}.{op}", weight)) for op, weight in links]


def lower_reduction(state: Lowering, node: Node) -> bool:
    attrs = attrs_of(node)
    axes = reduced_axes(attrs["axes"], len(node.inputs[0].dims))
    x = state.tensor(node.inputs[0])
    if len(axes) == 1 and 1 < x.shape[axes[0]] <= _FEW_PARTS and axes[0] != x.order[-1]:
        return _combine_parts(state, node, x, axes[0])
    return reduce_axes(state, node, axes, node.op)


def _combine_parts(state: Lowering, node: Node, x: Tensor, axis: int) -> bool:
    """Unlike a running total, a chain over the slices does not end a loop of bands."""
    parts = []
    for index in range(x.shape[axis]):
        part = x.sliced(axis, slice(index, index + 1)).reshaped(node.output.dims)
        assert part is not None
        parts.append(part)
    links: list[tuple[Link, Tensor | None]] = [
        (Link(PAIRWISE[node.op], {}), own) for own in parts[1:]
    ]
    if node.op == "mean":
        count = ArrayWeight(np.array(len(parts), np.float32))
        links.append((Link("divide", {}), constant_tensor("count", count)))
    return lower_chain(state, node, parts[0], links)


def reduce_axes(state: Lowering, node: Node, axes: Sequence[int], mode: str) -> bool:
    """See the input as [kept, reduced rows, reduced columns, kept], in its order in memory."""
    x = state.tensor(node.inputs[0])
    order = [axis for axis in x.order if x.shape[axis] > 1]
    gone = [axis for axis in order if axis in axes]
    outer = order[: order.index(gone[0])] if gone else order
    after = order[order.index(gone[-1]) + 1 :] if gone else []
    if math.prod(x.shape[axis] for axis in after) >= _MANY:  # They fill the lanes with no copy.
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
    kernel, axis = (Kernel.ACCUMULATE, 1) if inner else (Kernel.ROWWISE, row_axis(seen, 2))
    reaches: list[Reach | None] = [following(seen, axis)]
    step = Step(node, kernel, [seen], [target], axis, reaches, attrs={"mode": mode})
    if inner and mode in ("sum", "mean") and shape[1] + shape[2] > _LONG_SUM:
        buffer = Buffer(f"total of {node.name}", Home.ARENA, 8 * target.size)
        wide = np.dtype(np.float64)
        step.outputs.append(
            Tensor(buffer.name, buffer, wide, target.shape, dense_strides(target.shape))
        )
    result.writers = (state.add(step),)
    return True


CONVERTING: dict[str, Rule] = {
    "cast": lower_cast,
    "where": lower_where,
    "tile": lower_tile,
    "full": lower_full,
}
RULES: dict[str, Rule] = {
    "batch_norm": lower_batch_norm,
    **dict.fromkeys(PAIRWISE, lower_reduction),
}
