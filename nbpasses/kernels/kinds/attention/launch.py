"""Launch attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.ir.sizes import typical
from nbpasses.kernels.emit.records import Operand, float_word
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.attention import QUERIES, Attention, FewQueries, QueryBlocks
from nbpasses.kernels.kinds.attention.code import attention
from nbpasses.kernels.kinds.attention.few_queries import few_queries
from nbpasses.kernels.kinds.attention.scores import AttentionArgs
from nbpasses.kernels.kinds.matmul.dots import most_queries
from nbpasses.kernels.launch import Call, Split, Variant
from nbpasses.ops.caches import cache_blocks
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _group(step: Step) -> int:
    """How many neighbouring heads have the same keys and values."""
    heads, (key, value) = step.output.shape[1], step.inputs[1:3]
    return heads // key.shape[1] if key.strides[1] or value.strides[1] else heads


def _tile_height(rows: int) -> int:
    """The least height that takes no more tiles than the greatest."""
    return -(-rows // -(-rows // most_queries()))


def launch(kind: Attention, binder: Binder, step: Step) -> Iterator[Call]:
    window = binder.sharing.window_axis(step)
    by_queries = window is None or window == QUERIES
    axes = (0, QUERIES, 1, 3) if window is None or by_queries else (QUERIES, window, 1 - window, 3)
    query, key, value, *mask = (binder.operand(tensor, axes) for tensor in step.inputs[:4])
    items, rows, columns, width = (step.output.shape[axis] for axis in axes)
    keys, depth, fill = step.inputs[1].shape[2], step.inputs[0].shape[3], kind.fill
    # As [item, head, query, key], the scores of one distance share an entry.
    biases = [
        bias.view((*step.output.shape[:3], keys), (0, bias.strides[0], 1, -1), keys - 1)
        for bias in step.inputs[4:]
    ]
    group = 1 if window == 1 else _group(step)  # Bands of heads make the items the columns.
    args = AttentionArgs(
        query,
        key,
        value,
        mask[0] if mask else Operand(offset=binder.filled(0, 1)),
        binder.operand(biases[0], axes) if biases else Operand(),
        binder.operand(step.output, axes),
        binder.scratch(step) if step.scratch else Operand(),
        items,
        keys,
        depth,
        width,
        group,
        float_word(kind.scale),
        kind.zero_masked_rows,
        float_word(-math.inf if fill is None else fill),
    )
    if not by_queries:
        split, unit = binder.sharing.split(step, rows, columns, 1), 1
    elif isinstance(kind, FewQueries) or typical(columns) % binder.sharing.parts(step) == 0:
        split, unit = Split.COLUMNS, 1
    else:
        split, unit = Split.ROWS, TARGET.lanes
    masks = len(biases), fill is not None
    bits = 8 * step.inputs[1].dtype.itemsize
    blocks = [cache_blocks(size).padded if bits == 8 else 0 for size in (depth, width)]
    storage = bits, blocks[0], blocks[1]
    variant: Variant
    if isinstance(kind, QueryBlocks):
        by_rows = kind.reads_mask_by_rows
        variant = (attention, by_queries, by_rows, *masks, kind.is_integer, *storage)
    else:
        height = _tile_height(typical(group * step.output.shape[QUERIES]))
        variant = (few_queries, by_queries, height, *masks, *storage)
    yield Call(variant, args, rows, columns, 1, split, unit)
