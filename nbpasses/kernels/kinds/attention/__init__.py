"""Attention, a block of queries at a time, so that the scores are never all stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.common.packing import MOST_LANES
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following
from nbpasses.ops import Reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


# Attention works on two vectors of one head's queries at a time.
QUERY_BLOCK = 2 * MOST_LANES
# The axis of the queries.
QUERIES = 2


class Attention(Kind):
    """Its inputs are the queries, keys and values, then perhaps a mask and a bias by distance."""

    name = "attention"
    overreads = False
    any_row_axis = works_on_lines = True
    scratch_name = "scores"

    scale: float
    fill: float | None
    zero_masked_rows: bool
    #: The mask has keys innermost, so each block of it is transposed in the scratch.
    transposes_mask: bool

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, 170e9)

    def reread_bytes(self, step: Step) -> int:
        by_heads = step.axis is not None and step.axis < QUERIES
        return 0 if by_heads else step.inputs[1].nbytes + step.inputs[2].nbytes

    def scratch_bytes(self, step: Step, threads: int) -> int:
        # For each query of a block: its scores, itself or its result, and its row of the mask.
        (keys, depth), width = step.inputs[1].shape[2:], step.output.shape[3]
        floats = keys + max(depth, width) + keys * self.transposes_mask
        return 4 * QUERY_BLOCK * floats * threads

    def reach(self, step: Step, axis: int) -> Reaches | None:
        if axis == QUERIES:  # Vectors of a mask's queries could not wrap round a ring.
            return [Reach(axis), None, None, Reach(axis) if self.transposes_mask else None]
        return [Reach(axis)] * 4 if axis < QUERIES else None

    def layouts(self, step: Step) -> Layouts:
        if not self.transposes_mask:
            yield from contiguous_or_constant(QUERIES, *step.inputs[3:4])
        yield from contiguous(-1, *step.inputs[4:])

    def match(self, access: Access) -> None:
        operands, dims = access.operands, access.node.output.dims
        scores = (*dims[:3], operands[1].shape[2])
        access.reads(
            *(operand.broadcast((*dims[:2], *operand.shape[2:])) for operand in operands[:3])
        )
        access.reads(*(mask.broadcast(scores) for mask in operands[3:4]), *operands[4:])
        access.writes_results()

    def follows_op(self, step: Step) -> bool:
        return self.has_attributes_of(step.node, "scale", "fill", "zero_masked_rows")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.attention.launch import launch

        return launch(self, binder, step)


@lowers("attention")
def lower_attention(state: Lowering, node: Node) -> bool:
    outer = node.output.dims[:2]
    query, key, value = (
        state.tensor(operand).broadcast((*outer, *operand.dims[2:]))
        for operand in node.operands[:3]
    )
    inputs, reaches = [query, key, value], [following(query, QUERIES), None, None]
    transposes_mask = False
    for mask in node.operands[3:4]:
        scores = (*query.shape[:3], key.shape[2])
        given = state.tensor(mask).broadcast(scores)
        # The kernel wants queries innermost. A copy that several steps share is the faster way.
        worth_a_copy = given.is_constant or (len(mask.readers) > 1 and bool(given.writers))
        transposes_mask = given.strides[3] == 1 < given.strides[QUERIES] and not worth_a_copy
        inputs.append(
            given if transposes_mask else state.operand(node, state.tensor(mask), scores, QUERIES)
        )
        reaches.append(Reach(QUERIES) if transposes_mask else None)
    for bias in node.operands[4:]:
        inputs.append(state.with_inner(node, state.tensor(bias), [1]))
    # Tokens outermost, so that merging the heads afterwards is a view.
    result = state.result(node, (0, 2, 1, 3))
    kind = Attention.from_op(node, transposes_mask=transposes_mask)
    state.add(Step(node, kind, inputs, [result], QUERIES, reaches, granule=MOST_LANES))
    return True
