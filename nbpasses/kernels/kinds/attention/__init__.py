"""Attention, by blocks of queries or chunks of keys, so that the scores are never all stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.ir.sizes import is_open, typical
from nbpasses.kernels.common.packing import MOST_LANES, in_vectors
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following
from nbpasses.ops import Reach, attrs_of
from nbpasses.ops.linalg import heads_per_key
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import CHUNK_KEYS, FEW_QUERIES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


# Attention works on two vectors of one head's queries at a time.
QUERY_BLOCK = 2 * MOST_LANES
# It converts keys and values in chunks of this many, which fit the first-level cache.
STAGED_KEYS = 64
# The axis of the queries.
QUERIES = 2
# The kernel for a few queries keeps their results on its stack, up to this wide.
WIDEST_VALUE = 256


class Attention(Kind, abstract=True):
    """Its inputs are the queries, keys and values, then perhaps a mask and a bias by distance."""

    name = "attention"
    overreads = False
    any_row_axis = works_on_lines = True

    scale: float
    fill: float | None
    zero_masked_rows: bool
    #: The mask is read one query at a time, so it may be a ring.
    reads_mask_by_rows: bool

    def reread_bytes(self, step: Step) -> int:
        by_heads = step.axis is not None and step.axis < QUERIES
        return 0 if by_heads else step.inputs[1].nbytes + step.inputs[2].nbytes

    def reach(self, step: Step, axis: int) -> Reaches | None:
        if axis == QUERIES:
            return [Reach(axis), None, None, Reach(axis) if self.reads_mask_by_rows else None]
        has_all_keys = axis < QUERIES and step.inputs[1].shape[axis] == step.output.shape[axis]
        return [Reach(axis)] * 4 if has_all_keys else None

    def match(self, access: Access) -> None:
        operands = access.operands
        access.reads(*map(Tensor.broadcast, operands[:4], _shapes(access.node)), *operands[4:])
        access.writes_results()

    def follows_op(self, step: Step) -> bool:
        return self.has_attributes_of(step.node, "scale", "fill", "zero_masked_rows")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.attention.launch import launch

        return launch(self, binder, step)


class QueryBlocks(Attention):
    """Queries lie along the lanes. A mask that is read by rows is transposed in the scratch."""

    scratch_name = "scores"

    #: Both products are of 16-bit integers.
    is_integer: bool

    def stages(self, key: Tensor) -> bool:
        """Whether keys and values are converted into the scratch before they are multiplied."""
        return self.is_integer or _is_narrow(key)

    def follows_op(self, step: Step) -> bool:
        return super().follows_op(step) and (not self.is_integer or _may_round(step.node))

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, 240e9 if self.is_integer else 170e9)

    def scratch_bytes(self, step: Step, threads: int) -> int:
        # For each query of a block: its scores, itself or its result, and its row of the mask.
        keys, depth, width = step.inputs[1].shape[2], step.inputs[0].shape[3], step.output.shape[3]
        floats = QUERY_BLOCK * (keys + max(depth, width) + keys * self.reads_mask_by_rows)
        depth, width = in_vectors(depth), in_vectors(width)
        if self.is_integer:  # Each chunk's scales, keys and values.
            chunk = MOST_LANES + width + STAGED_KEYS // 2 * (depth + width)
            floats += -(-keys // STAGED_KEYS) * chunk
        elif _is_narrow(step.inputs[1]):
            floats += STAGED_KEYS * max(depth, width)
        return 4 * floats * threads

    def layouts(self, step: Step) -> Layouts:
        if not self.reads_mask_by_rows:
            yield from contiguous_or_constant(QUERIES, *step.inputs[3:4])
        yield from contiguous(-1, *step.inputs[4:])
        if self.stages(step.inputs[1]):
            yield from contiguous(-1, *step.inputs[1:3])


class FewQueries(Attention):
    """Keys lie along the lanes, and heads that share them read them together."""

    def seconds(self, step: Step) -> float:
        # A cache outgrows the size that it is planned at, and then needs all of the threads.
        keys = step.inputs[1].shape[2]
        growth = CHUNK_KEYS[1] / max(1, typical(keys)) if is_open(keys) else 1
        return kernel_seconds(step) * max(1, growth)

    def layouts(self, step: Step) -> Layouts:
        query, key, value = step.inputs[:3]
        yield from contiguous(-1, query, value, *step.inputs[4:], step.output)
        yield key, _is_transposed(key) or key.is_contiguous_along(3)
        yield step.output, step.output.shape[3] <= WIDEST_VALUE


def _is_narrow(key: Tensor) -> bool:
    return key.dtype.itemsize < 4


def _is_transposed(key: Tensor) -> bool:
    return key.shape[2] != 1 and key.strides[2] == 1 and not _is_narrow(key)


def _may_round(node: Node) -> bool:
    return bool(attrs_of(node)["arithmetic"] == "int16")


def _pays_to_round(node: Node, inputs: list[Tensor]) -> bool:
    """Only if rounded keys are used again. Heads that share a mask with a row for each query take
    turns on a block, and so each replaces the rounded keys of the last, unless they share those.
    """
    takes_turns = any(mask.strides[QUERIES] and not mask.strides[1] for mask in inputs[3:4])
    is_reused = heads_per_key(node) > 1 or not takes_turns
    return is_reused and all(shared.is_contiguous_along(3) for shared in inputs[1:3])


def _shapes(node: Node) -> list[tuple[int, ...]]:
    """Those to which the queries, keys, values and mask are broadcast."""
    batch, heads, queries, _ = node.output.dims
    keys = node.inputs[1].dims[2]
    shared = batch, heads // heads_per_key(node), keys
    asked = batch, heads, queries
    depth, key_width, width = (operand.dims[3] for operand in node.inputs[:3])
    return [(*asked, depth), (*shared, key_width), (*shared, width), (*asked, keys)]


@lowers("attention", any_dtype=True)
def lower_attention(state: Lowering, node: Node) -> bool:
    if node.output.dtype != "float32":
        return False
    tensors, shapes = [state.tensor(operand) for operand in node.operands], _shapes(node)
    queries, width = node.output.dims[2:]
    is_few = typical(queries) <= FEW_QUERIES and width <= WIDEST_VALUE
    if is_few or _is_narrow(tensors[1]):
        for index in (0, 2) if _is_transposed(tensors[1]) else (0, 1, 2):
            tensors[index] = state.with_inner(node, tensors[index], [3])
    inputs = list(map(Tensor.broadcast, tensors[:4], shapes))
    reaches = [following(inputs[0], QUERIES), None, None]
    by_rows = False
    for mask, given in zip(node.operands[3:], inputs[3:], strict=False):
        # Blocks want queries innermost. A copy that several steps share is the faster way.
        worth_a_copy = given.is_constant or (len(mask.readers) > 1 and bool(given.writers))
        by_rows = is_few or (given.strides[3] == 1 < given.strides[QUERIES] and not worth_a_copy)
        if not by_rows:
            inputs[3] = state.operand(node, tensors[3], given.shape, QUERIES)
        reaches.append(following(given, QUERIES) if by_rows else None)
    inputs += (state.with_inner(node, bias, [1]) for bias in tensors[4:])
    # Tokens outermost, so that merging the heads afterwards is a view.
    result = state.result(node, (0, 2, 1, 3), [3] if is_few else [])
    kind: Attention
    if is_few:
        kind, granule = FewQueries.from_op(node, reads_mask_by_rows=by_rows), MOST_LANES
    else:
        is_integer = _may_round(node) and _pays_to_round(node, inputs)
        kind = QueryBlocks.from_op(node, reads_mask_by_rows=by_rows, is_integer=is_integer)
        # Each band converts the keys anew, which takes a whole block of queries to repay.
        granule = QUERY_BLOCK if kind.stages(inputs[1]) else MOST_LANES
    state.add(Step(node, kind, inputs, [result], QUERIES, reaches, granule=granule))
    return True
