"""The copy that is skipped when its source and its target are the same memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.kernels.emit.access import move_bytes
from nbpasses.kernels.emit.control import when
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.values import Int
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class KeepArgs(NamedTuple):
    x: Operand
    y: Operand
    nbytes: Word


def keep(args_address: Int, box_address: Int) -> None:
    args, box = read(KeepArgs, args_address), read(Box, box_address)
    source, target = args.x.start(box.bases, 0), args.y.start(box.bases, 0)
    with when(~source.equals(target)):
        move_bytes(args.nbytes, source, target)


def launch(binder: Binder, step: Step) -> Iterator[Call]:
    ends = (tensor.view((1,) * 4, (0,) * 4) for tensor in (step.inputs[0], step.output))
    x, y = map(binder.operand, ends)
    yield Call((keep,), KeepArgs(x, y, step.output.size * step.output.dtype.itemsize), 1, 1, 1)
