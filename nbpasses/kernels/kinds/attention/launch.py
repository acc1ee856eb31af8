"""Launch attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.kernels.emit.records import Operand, float_word
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.kinds.attention import QUERIES, Attention
from nbpasses.kernels.kinds.attention.code import AttentionArgs, attention
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch(kind: Attention, binder: Binder, step: Step) -> Iterator[Call]:
    window = binder.sharing.window_axis(step)
    by_queries = window is None or window == QUERIES
    axes = (0, QUERIES, 1, 3) if window is None or by_queries else (QUERIES, window, 1 - window, 3)
    query, key, value, *mask = (binder.operand(tensor, axes) for tensor in step.inputs[:4])
    items, rows, columns, width = (step.output.shape[axis] for axis in axes)
    (keys, depth), fill = step.inputs[1].shape[2:], kind.fill
    # As [item, head, query, key], the scores of one distance share an entry.
    biases = [
        bias.view((*step.output.shape[:3], keys), (0, bias.strides[0], 1, -1), keys - 1)
        for bias in step.inputs[4:]
    ]
    args = AttentionArgs(
        query,
        key,
        value,
        mask[0] if mask else Operand(offset=binder.filled(0, 1)),
        binder.operand(biases[0], axes) if biases else Operand(),
        binder.operand(step.output, axes),
        binder.scratch(step),
        items,
        keys,
        depth,
        width,
        float_word(kind.scale),
        kind.zero_masked_rows,
        float_word(fill or 0),
    )
    if not by_queries:
        split, unit = binder.sharing.split(step, rows, columns, 1), 1
    elif columns % binder.sharing.parts(step) == 0:
        split, unit = Split.COLUMNS, 1
    else:
        split, unit = Split.ROWS, TARGET.lanes
    variant = (attention, by_queries, kind.transposes_mask, len(biases), fill is not None)
    yield Call(variant, args, rows, columns, 1, split, unit)
