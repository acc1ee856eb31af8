"""Matrix products and attention."""

import math

from nbpasses.ir import Node
from nbpasses.kernels.lowering.state import Lowering, Rule, following, row_axis
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.linalg import matrix_transpose
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, Home, Tensor, innermost

# Attention works on this many queries of one head at a time.
QUERY_BLOCK = 32
QUERIES = 2
_NARROW = 64


def _matrix(tensor: Tensor, transpose: bool) -> Tensor:
    return tensor.transposed(matrix_transpose(len(tensor.shape))) if transpose else tensor


def _takes_dots(x: Tensor, y: Tensor) -> bool:
    """Whether `y` lies transposed, and `x` has too few rows to repay a copy of it."""
    depth, keys = y.shape[-2:]
    few = x.shape[-2] <= min(depth - 1, max(12, depth // 12))
    return few and y.strides[-2] == 1 and min(depth, keys) >= 8 and not y.is_constant


def lower_matmul(state: Lowering, node: Node) -> bool:
    attrs, (x, y) = attrs_of(node), (state.tensor(value) for value in node.operands)
    if min(len(x.shape), len(y.shape)) < 2:
        return False
    x, y = _matrix(x, attrs["transpose_x"]), _matrix(y, attrs["transpose_y"])
    last = len(node.output.dims) - 1
    lies_turned = y.shape[-1] > 1 and y.strides[-2] == 1 != y.strides[-1] and not y.is_constant
    # Dots read all the keys of a matrix at once, so one that is being made could not be a ring.
    may_stream = y.buffer.home is Home.ARENA and math.prod(y.shape[:-2]) == 1
    turns = lies_turned and (may_stream or not _takes_dots(x, y))
    is_widest = y.size >= max(4 * x.size, node.output.size)
    if turns and is_widest and len(y.shape) == last + 1 and not node.post:
        # Tokens that are the columns of `y` are the rows of `(x @ y).T = y.T @ x.T`.
        result = state.allocate(node.output, innermost(y.order, [last - 1]))
        step = _product(state, node, _matrix(y, True), _matrix(x, True), _matrix(result, True))
        result.writers = (state.add(step),)
    else:
        state.add_with_chain(_product(state, node, x, y, state.result(node, None, [last])), last)
    return True


def _product(state: Lowering, node: Node, x: Tensor, y: Tensor, result: Tensor) -> Step:
    shape, last = result.shape, len(result.shape) - 1
    packed = y.is_constant and math.prod(y.shape[:-2]) == 1
    dots = _takes_dots(x, y)
    # A narrow result reads `x` just once, so a copy would gain nothing.
    if packed or dots or shape[-1] > _NARROW:
        x = state.with_inner(node, x, [len(x.shape) - 1])
    x = x.broadcast((*shape[:-1], x.shape[-1]))
    if not packed:
        y = y if dots else state.with_inner(node, y, [len(y.shape) - 1])
        y = y.broadcast((*shape[:-2], *y.shape[-2:]))
    axis = row_axis(result, last)
    reaches = [following(x, axis), None if packed or axis == last - 1 else following(y, axis)]
    attrs = {"packed": packed, "dots": dots}
    return Step(node, Kernel.MATMUL, [x, y], [result], axis, reaches, attrs=attrs)


def lower_attention(state: Lowering, node: Node) -> bool:
    outer = node.output.dims[:2]
    query, key, value = (
        state.tensor(operand).broadcast((*outer, *operand.dims[2:]))
        for operand in node.operands[:3]
    )
    inputs, reaches = [query, key, value], [following(query, QUERIES), None, None]
    turns_mask = False
    for mask in node.operands[3:4]:
        scores = (*query.shape[:3], key.shape[2])
        given = state.tensor(mask).broadcast(scores)
        # The kernel wants queries innermost. A copy that several steps share is the faster way.
        worth_a_copy = given.is_constant or (len(mask.readers) > 1 and bool(given.writers))
        turns_mask = given.strides[3] == 1 < given.strides[QUERIES] and not worth_a_copy
        inputs.append(
            given if turns_mask else state.operand(node, state.tensor(mask), scores, QUERIES)
        )
        reaches.append(Reach(QUERIES) if turns_mask else None)
    for bias in node.operands[4:]:
        inputs.append(state.with_inner(node, state.tensor(bias), [1]))
    # Tokens outermost, so that merging the heads afterwards is a view.
    result = state.result(node, (0, 2, 1, 3))
    floats = QUERY_BLOCK * (max(query.shape[3], value.shape[3]) + key.shape[2] * (1 + turns_mask))
    scratch = Buffer(f"scores of {node.name}", Home.ARENA, 4 * floats * state.threads)
    attrs = attrs_of(node) | {"turns_mask": turns_mask}
    step = Step(node, Kernel.ATTENTION, inputs, [result], QUERIES, reaches, attrs=attrs)
    step.scratch, step.granule = scratch, 16
    state.add(step)
    return True


RULES: dict[str, Rule] = {"matmul": lower_matmul, "attention": lower_attention}
