"""Launch gathers and scatters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.kinds.copy.launch import copies
from nbpasses.kernels.kinds.indexed import Addressing, Gather, Indexed, Scatter, SetSlice
from nbpasses.kernels.kinds.indexed.code import Action, IndexedArgs, IndexedAxis, indexed
from nbpasses.kernels.launch import Call, Split
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def _spread(
    addressing: Addressing, table: Tensor, indices: Tensor, shape: Sequence[int]
) -> list[Tensor]:
    """The table at entry 0, and the first index of each entry, both in the shape of the list."""
    axis, depth, along = addressing
    before, after = table.strides[:axis], table.strides[axis + (depth or 1) :]
    still = [0] * (len(shape) - len(before) - len(after))
    if along:
        index_strides = indices.strides
    elif depth:
        index_strides = (*indices.strides[:-1], *[0] * len(after))
    else:
        index_strides = (*[0] * len(before), *indices.strides, *[0] * len(after))
    return [table.view(shape, (*before, *still, *after)), indices.view(shape, index_strides)]


def _refusal(step: Step, axis: int) -> tuple[str, str]:
    table = step.inputs[0]
    return (
        f"`{step.node.name}` ({step.node.op}) was given the index ",
        f", but `{table.name}` has {table.shape[axis]} entries along axis {axis}",
    )


def _calls(
    kind: Indexed, binder: Binder, step: Step, action: Action, table: Tensor, listed: Tensor
) -> Iterator[Call]:
    indices, first, depth = step.inputs[1], kind.addressing.axis, kind.addressing.depth or 1
    axes = [
        IndexedAxis(
            binder.stride(indices, -1) * (axis - first) if axis > first else 0,
            binder.stride(table, axis),
            table.shape[axis],
            binder.fault(*_refusal(step, axis)),
        )
        for axis in range(first, first + depth)
    ]
    address = binder.records(axes)
    variant = (indexed, action, table.dtype.itemsize, indices.dtype.itemsize, depth)
    tensors = [listed, *_spread(kind.addressing, table, indices, listed.shape)]
    for views in folded(tensors, binder.sharing.window_axis(step)):
        listed_operand, entry, index = map(binder.operand, views)
        items, rows, columns, channels = views[0].shape
        args = IndexedArgs(entry, listed_operand, index, address, items)
        if action is Action.TAKE:
            split = binder.sharing.split(step, rows, columns, 1)
            yield Call(variant, args, rows, columns, channels, split)
        else:  # In one part, because two updates may name one entry.
            yield Call(variant, args, rows, columns, channels, Split.ROWS, unit=rows)


def launch_gather(kind: Gather, binder: Binder, step: Step) -> Iterator[Call]:
    return _calls(kind, binder, step, Action.TAKE, step.inputs[0], step.output)


def _copy_unless_in_place(binder: Binder, step: Step) -> Iterator[Call]:
    old, result = step.inputs[0], step.output
    if (old.buffer, old.offset, old.strides) != (result.buffer, result.offset, result.strides):
        yield from copies(binder, step, old, result)


def launch_scatter(kind: Scatter, binder: Binder, step: Step) -> Iterator[Call]:
    yield from _copy_unless_in_place(binder, step)
    action = Action[(kind.reduce or "put").upper()]
    yield from _calls(kind, binder, step, action, step.output, step.inputs[-1])


def launch_set_slice(kind: SetSlice, binder: Binder, step: Step) -> Iterator[Call]:
    yield from _copy_unless_in_place(binder, step)
    part = kind.part_of(step.output)
    yield from copies(binder, step, step.inputs[-1].broadcast(part.shape), part)
