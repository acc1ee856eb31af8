"""Element-wise ops and batch norms: as a chain of float32 ops, or one op in its own dtype."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import DerivedWeight, Node
from nbpasses.ir.sizes import typical_sizes
from nbpasses.kernels.common.aligned import Aligned
from nbpasses.kernels.kinds.elementwise.lone import LONE_OPS, parameter_tensors, runs_alone
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.exactness import AS_WRITTEN
from nbpasses.kernels.lowering.rules import dtypes_of, lowers
from nbpasses.kernels.lowering.state import Lowering, Order, following, row_axis
from nbpasses.ops import OPS, attrs_of
from nbpasses.ops.normalization import batch_norm_factor, batch_norm_shift
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.operands import stored_value
from nbpasses.plan.constants import as_weight, constant_tensor
from nbpasses.plan.cost import PLAIN_FLOPS, kernel_seconds
from nbpasses.plan.steps import CONVERTIBLE, EpilogueOp, Step
from nbpasses.plan.tensors import MemorySpace, Tensor
from nbpasses.tuning.kernels import FEW_PARTS, MANY_LANES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


#: Element-wise ops in order, each with its other operand if it has one.
Links = list[tuple[str, Tensor | None]]


class Elementwise(Aligned):
    """Applies the step's epilogue to its first input, in float32."""

    name = "elementwise"

    def match(self, access: Access) -> None:
        node, epilogue, (x, *others) = access.node, access.step.epilogue, access.operands
        swapped = False
        if node.op == "batch_norm":
            epilogue_ops = batch_norm_epilogue(node, others)
        elif node.op == "where":
            epilogue_ops = list(zip(("hold", "where"), others, strict=True))
        else:
            if swapped := bool(others and epilogue and epilogue[0].swapped):
                x, others = others[0], [x]
            epilogue_ops = [(node.op, others[0] if others else None)]
        access.writes(stored_value(access))
        match_chain(access, x, epilogue_ops, swapped)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.elementwise.launch import launch_chain

        return launch_chain(binder, step)


class Lone(Aligned):
    """Applies the node's op in its own dtype. The epilogue only brings the other operands."""

    name = "elementwise"

    def match(self, access: Access) -> None:
        x, *others = access.operands + (parameter_tensors(access.node) or [])
        access.writes_results()
        match_chain(access, x, [("operand", other) for other in others])

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.elementwise.launch import launch_lone

        return launch_lone(binder, step)


class LookUp(Lone):
    name = "look_up"

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, 4 * PLAIN_FLOPS)  # A vector holds four times as many bytes.

    def match(self, access: Access) -> None:
        access.reads(*access.operands)
        access.writes_results()


def match_chain(access: Access, start: Tensor, epilogue_ops: Links, swapped: bool = False) -> None:
    access.reads(start.broadcast(access.node.output.dims))
    for op, operand in epilogue_ops:
        access.applies(op, operand, swapped)


@typical_sizes()
def _order_of_pairs(shape: Sequence[int]) -> Order:
    """For a result that no operand fills, such as the gaps between each two points.

    A few coordinates would leave most lanes empty, so each gets a plane.
    """
    last = len(shape) - 1
    is_wide = last > 1 and 1 < shape[last] <= FEW_PARTS and shape[last - 1] >= MANY_LANES
    return (*range(last - 1), last, last - 1) if is_wide else None


def _arrives_by_rows(tensor: Tensor, axis: int) -> bool:
    """Such as a number for each token, which would otherwise end a loop of bands."""
    has_rows = axis < len(tensor.shape) and tensor.rows_along(axis)
    return bool(has_rows and tensor.writers and tensor.writers[-1].written_rows == has_rows)


def lower_chain(
    state: Lowering,
    node: Node,
    start: Tensor,
    epilogue_ops: Sequence[tuple[EpilogueOp, Tensor | None]],
    like: Tensor | None = None,
    kind: type[Aligned] = Elementwise,
) -> bool:
    """The result is laid out `like` this tensor, by default `start`, if that fills it."""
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
    step = Step(node, kind(), [start], [result], axis, [following(start, axis)])
    state.add_with_epilogue(step, inner, epilogue_ops)
    if planes:  # The step would turn to follow the small copies of its operands, plane by plane.
        for copy in state.steps[known:-1]:
            copy.axis, copy.reaches = None, [None]
    return True


@typical_sizes()
def largest(tensors: Sequence[Tensor]) -> Tensor:
    return max(
        tensors, key=lambda tensor: (tensor.nbytes, tensor.buffer.memory_space is MemorySpace.ARENA)
    )


def _lower_as_chain(state: Lowering, node: Node) -> bool:
    operands = [state.tensor(value) for value in node.operands]
    start = largest(operands)
    swapped = start is not operands[0]
    other = operands[0 if swapped else 1] if len(operands) == 2 else None
    return lower_chain(
        state, node, start, [(EpilogueOp(node.op, attrs_of(node), swapped=swapped), other)]
    )


def _cast_while_storing(state: Lowering, node: Node) -> bool:
    """Have the chain that has just made the operand, for this cast alone, store the result."""
    value, last = node.inputs[0], state.steps[-1] if state.steps else None
    if last is None or not isinstance(last.kind, Elementwise):
        return False
    if last.output is not state.tensors.get(value) or value.dtype != np.float32:
        return False
    if len(value.readers) > 1 or state.graph.is_output(value):
        return False
    last.outputs = [state.allocate(node.output, state.tensors.pop(value).order)]
    last.output.writers = (last,)
    return True


def _lower_cast(state: Lowering, node: Node) -> bool:
    """With fused ops, and so to float32."""
    fits = node.inputs[0].dtype.name in CONVERTIBLE and np.dtype(node.attrs["dtype"]) == np.float32
    return fits and _lower_as_chain(state, node)


def _lower_where(state: Lowering, node: Node) -> bool:
    """With fused ops."""
    if node.inputs[0].dtype != bool or node.output.dtype != np.float32:
        return False
    condition, x, y = (state.tensor(value) for value in node.operands)
    epilogue_ops = [(EpilogueOp("hold", {}), x), (EpilogueOp("where", {}), y)]
    return lower_chain(state, node, condition, epilogue_ops, largest([x, y, condition]))


@lowers("batch_norm")
def lower_batch_norm(state: Lowering, node: Node) -> bool:
    x, *statistics = (state.tensor(value) for value in node.operands)
    if not all(tensor.is_constant for tensor in statistics):
        return False
    epilogue_ops = [
        (EpilogueOp(op, {}), operand) for op, operand in batch_norm_epilogue(node, statistics)
    ]
    return lower_chain(state, node, x, epilogue_ops)


def batch_norm_epilogue(node: Node, statistics: Sequence[Tensor]) -> Links:
    """The element-wise ops that it comes to, with their operands."""
    x, (scale, bias, mean, variance) = node.inputs[0], map(as_weight, statistics)
    shape, attrs = (x.dims[1], *[1] * (len(x.dims) - 2)), attrs_of(node)
    factor = DerivedWeight(x.dtype, shape, batch_norm_factor, scale, variance, **attrs)
    shift = DerivedWeight(x.dtype, shape, batch_norm_shift, scale, bias, mean, variance, **attrs)
    epilogue_ops = [("multiply", factor), ("add", shift)]
    if node.hints.get(AS_WRITTEN):
        centre, offset = (
            DerivedWeight(x.dtype, shape, np.asarray, statistic) for statistic in (mean, bias)
        )
        epilogue_ops = [("subtract", centre), ("multiply", factor), ("add", offset)]
    return [(op, constant_tensor(f"{node.name}.{op}", weight)) for op, weight in epilogue_ops]


def _lower_lone(state: Lowering, node: Node) -> bool:
    dtype = node.operands[-1].dtype
    if any(value.dtype.name not in CONVERTIBLE for value in (*node.operands, node.output)):
        return False
    if not runs_alone(node, dtype) or (parameters := parameter_tensors(node)) is None:
        return False
    if node.op == "cast" and _cast_while_storing(state, node):
        return True
    tensors = [state.tensor(value) for value in node.operands] + parameters
    epilogue_ops = [(EpilogueOp("operand", {}), tensor) for tensor in tensors[1:]]
    return lower_chain(state, node, tensors[0], epilogue_ops, largest(tensors), Lone)


@lowers("look_up", any_dtype=True)
def lower_look_up(state: Lowering, node: Node) -> bool:
    return lower_chain(state, node, state.tensor(node.inputs[0]), [], kind=LookUp)


@lowers(*(name for name, op in OPS.items() if op.fusible or name in LONE_OPS), any_dtype=True)
def lower_elementwise(state: Lowering, node: Node) -> bool:
    if not node.epilogue and _lower_lone(state, node):
        return True
    if node.op in ("cast", "where"):
        return (_lower_cast if node.op == "cast" else _lower_where)(state, node)
    to_bytes = node.op == "to_bytes" or node.ends_in_bytes
    dtypes = {value.dtype.name for value in node.operands} if to_bytes else dtypes_of(node)
    # A chain's loads and stores convert, but fused ops would not round to float16 in between.
    fits = dtypes == {"float32"} or (dtypes == {"float16"} and not node.epilogue)
    return OPS[node.op].fusible and fits and _lower_as_chain(state, node)
