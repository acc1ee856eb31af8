"""Bind gathers."""

from collections.abc import Iterator

from nbpasses.errors import InputError
from nbpasses.memory.steps import Step
from nbpasses.runtime.binding.binder import Binder, Call
from nbpasses.runtime.binding.folding import folded
from nbpasses.runtime.kernels.copies import GatherArgs, gather


def bind_gather(binder: Binder, step: Step) -> Iterator[Call]:
    (table, indices), axis, shape = step.inputs, step.attrs["axis"], step.output.shape
    before, after = table.strides[:axis], table.strides[axis + 1 :]
    if step.attrs.get("along"):
        spread = [table.view(shape, (*before, 0, *after)), indices]
    else:
        spread = [
            table.view(shape, (*before, *[0] * len(indices.shape), *after)),
            indices.view(shape, (*[0] * len(before), *indices.strides, *[0] * len(after))),
        ]
    stride, count = binder.stride(table, axis), table.shape[axis]

    def refusal(index: int) -> InputError:
        return InputError(
            f"`{step.node.name}` ({step.node.op}) was given the index {index}, "
            f"but `{table.name}` has {count} entries"
        )

    fault = binder.fault_cell(refusal)
    for views in folded([step.output, *spread], binder.sharing.window_axis(step)):
        y, x, entries = map(binder.operand, views)
        items, height, columns, channels = views[0].shape
        args = GatherArgs(x, y, entries, stride, count, fault, items)
        variant = (gather, table.dtype.itemsize, indices.dtype.itemsize)
        split = binder.sharing.split(step, height, columns, 1)
        yield Call(variant, args, height, columns, channels, split)
