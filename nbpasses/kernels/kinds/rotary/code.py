"""A vector from each half of a line is read before either is written, so it works in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nbpasses.kernels.common.arguments import strip_call
from nbpasses.kernels.common.folding import folded
from nbpasses.kernels.emit.access import Lanes, load, store
from nbpasses.kernels.emit.control import loop
from nbpasses.kernels.emit.records import Box, Operand, Word, read
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import Int
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class RotaryArgs(NamedTuple):
    y: Operand
    x: Operand
    cos: Operand
    sin: Operand
    items: Word
    half: Word
    # Where the second half of each table starts: at 0 if it has only one.
    second_cos: Word
    second_sin: Word


def launch(binder: Binder, step: Step) -> Iterator[Call]:
    axis = binder.sharing.window_axis(step)
    for views in folded([step.output, *step.inputs], axis, keep_last_axis=True):
        items, rows, columns, width = views[0].shape
        seconds = (table.shape[3] - width // 2 for table in views[2:])
        args = RotaryArgs._make((*map(binder.operand, views), items, width // 2, *seconds))
        yield strip_call(binder, step, (rotary,), args, (items, rows, columns, 1))


def rotary(args_address: Int, box_address: Int) -> None:
    args, box = read(RotaryArgs, args_address), read(Box, box_address)
    for item in loop(0, args.items):
        for row in loop(box.top, box.bottom):
            starts = [(operand.at(box.bases, item, row), operand.column) for operand in args[:4]]
            for column in loop(box.left, box.right):
                _rotate(args, *(start + column * stride for start, stride in starts))


def _rotate(args: RotaryArgs, y: Int, *lines: Int) -> None:
    seconds = args.half, args.second_cos, args.second_sin
    for feature in loop(0, args.half, TARGET.lanes):
        lanes = Lanes(args.half - feature)
        x, cos, sin = (
            [load(line, (feature + start) * 4, lanes) for start in (0, second)]
            for line, second in zip(lines, seconds, strict=True)
        )
        # Each product is rounded, as by the plain ops.
        store(x[0] * cos[0] - x[1] * sin[0], y, feature * 4, lanes)
        store(x[1] * cos[1] + x[0] * sin[1], y, (feature + args.half) * 4, lanes)
