"""Launch grid samples and the pooling of boxes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbpasses.kernels.common.arguments import image
from nbpasses.kernels.emit.records import float_word
from nbpasses.kernels.kinds.sample import GridSample, RoiAlign
from nbpasses.kernels.kinds.sample.code import Mode, Padding, SampleArgs, grid_sample, roi_align
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


def launch_grid(kind: GridSample, binder: Binder, step: Step) -> Iterator[Call]:
    (x, places), y = step.inputs, step.output
    items, channels, rows, columns = y.shape
    sizes = (x.shape[2], x.shape[3], channels)
    ends = image(binder, x), image(binder, y), binder.operand(places)
    args = SampleArgs(*ends, *sizes, items, kind.align_corners)
    nearest = Mode.NEAREST_AWAY if kind.ties == "away" else Mode.NEAREST_EVEN
    mode = nearest if kind.mode == "nearest" else Mode.LINEAR
    variant = (grid_sample, mode, Padding[kind.padding.upper()])
    yield Call(variant, args, rows, columns, 1, binder.sharing.split(step, rows, columns, 1))


def launch_boxes(kind: RoiAlign, binder: Binder, step: Step) -> Iterator[Call]:
    (x, places, images), y = step.inputs, step.output
    items, channels, rows, columns = y.shape
    sizes = (x.shape[2], x.shape[3], channels)
    ends = image(binder, x), binder.operand(y, (2, 0, 3, 1)), binder.operand(places, (0, 0, 1, 1))
    args = SampleArgs(*ends, *sizes, columns, kind.aligned)._replace(
        images=binder.operand(images, (0, 0, 0, 0)),
        bins=rows,
        samples=kind.samples,
        scale=float_word(kind.scale),
    )
    yield Call((roi_align,), args, items, 1, 1)
