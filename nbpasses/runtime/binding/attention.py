"""Bind attention."""

from collections.abc import Iterator

from nbpasses.memory.steps import Step
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.kernels.attention import AttentionArgs, attention
from nbpasses.runtime.kernels.dispatch import Split
from nbpasses.runtime.kernels.records import Operand, float_word
from nbpasses.runtime.kernels.target import TARGET

_TOKEN_AXES = (0, 2, 1, 3)


def bind_attention(binder: Binder, step: Step) -> Iterator[Call]:
    query, key, value, *mask = (binder.operand(tensor, _TOKEN_AXES) for tensor in step.inputs)
    items, heads, queries, width = step.output.shape
    keys, depth = step.inputs[1].shape[2:]
    args = AttentionArgs(
        query,
        key,
        value,
        mask[0] if mask else Operand(offset=binder.filled(0, 1)),
        binder.operand(step.output, _TOKEN_AXES),
        binder.scratch(step),
        items,
        keys,
        depth,
        width,
        float_word(step.attrs["scale"]),
        step.attrs["zero_masked_rows"],
    )
    split = (
        (Split.COLUMNS, 1)
        if heads % binder.sharing.parts(step) == 0
        else (Split.ROWS, TARGET.lanes)
    )
    yield Call((attention,), args, queries, heads, 1, *split)
