"""Bind softmax, layer norm and reductions along rows."""

from collections.abc import Iterator

from nbpasses.memory.steps import Step
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.kernels.records import Operand, float_word
from nbpasses.runtime.kernels.reductions import Reduction, RowwiseArgs, rowwise
from nbpasses.runtime.kernels.target import TARGET


def bind_rowwise(binder: Binder, step: Step) -> Iterator[Call]:
    variant = (rowwise, Reduction[step.attrs["mode"].upper()])
    neutral = [Operand(offset=binder.filled(value, TARGET.lanes)) for value in (1, 0)]
    x, *affine = step.inputs
    for views in folded(
        [x, step.output, *affine], binder.sharing.window_axis(step), own_last_axis=True
    ):
        items, rows, columns, channels = views[0].shape
        operands = [*map(binder.operand, views), *neutral[len(affine) :]]
        args = (*operands, items, channels, float_word(step.attrs.get("epsilon", 0)))
        yield Call(
            variant,
            RowwiseArgs._make(args),
            rows,
            columns,
            1,
            binder.sharing.split(step, rows, columns, 1),
        )
