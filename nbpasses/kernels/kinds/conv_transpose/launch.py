"""Launch each phase of a transposed convolution as a plain one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import is_open
from nbpasses.kernels.common.arguments import image
from nbpasses.kernels.common.epilogue_args import bind_epilogue
from nbpasses.kernels.common.packing import split_bias
from nbpasses.kernels.emit.records import Operand, Slide
from nbpasses.kernels.kinds.conv.launch import Seen, image_views, with_lines
from nbpasses.kernels.kinds.conv.panels import Matrix
from nbpasses.kernels.kinds.conv.tiling import Product
from nbpasses.kernels.kinds.conv_transpose import ConvTranspose
from nbpasses.kernels.launch import Call
from nbpasses.ops.dims import taken_by
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class _Phase(NamedTuple):
    """The result's positions `first`, `first + stride` and so on are a plain convolution."""

    first: int
    stride: int
    taps: tuple[int, ...]  # those that reach them
    window: Slide


def _phases(kind: ConvTranspose, step: Step, axis: int) -> list[_Phase]:
    stride, dilation = kind.stride[axis], kind.dilation[axis]
    size, count, length = (tensor.shape[2 + axis] for tensor in (*step.inputs[:2], step.output))
    phases = []
    for first in range(stride if is_open(length) else min(stride, length)):
        padded = first + kind.padding[axis]
        taps = [tap for tap in reversed(range(count)) if (padded - tap * dilation) % stride == 0]
        sources = [(padded - tap * dilation) // stride for tap in taps]
        spacing = sources[1] - sources[0] if taps[1:] else 1
        window = Slide(size, len(taps), 1, spacing, -sources[0] if taps else 0)
        phases.append(_Phase(first, stride, tuple(taps), window))
    return phases


def _arrange_phase(weight: Array, groups: int, *taps: tuple[int, ...]) -> Array:
    for axis, axis_taps in enumerate(taps, 2):
        weight = weight.take(np.array(axis_taps, int), axis)
    taken = with_lines(weight)
    return taken.reshape(groups, len(weight) // groups, *taken.shape[1:]).transpose(0, 3, 4, 1, 2)


def _arrange_side_by_side(weight: Array, groups: int, *taps: tuple[int, ...]) -> Array:
    """Every column of taps as filters of one wide pixel."""
    lines = _arrange_phase(weight, groups, *taps[:-1]).transpose(0, 1, 3, 2, 4)
    return lines.reshape(1, lines.shape[1], 1, len(weight), weight.shape[1] * weight.shape[-1])


def launch(kind: ConvTranspose, binder: Binder, step: Step) -> Iterator[Call]:
    *outer, across = (_phases(kind, step, axis) for axis in range(len(step.output.shape) - 2))
    epilogue_ops = split_bias(step, 1)[1]
    wide = kind.makes_wide_pixels(step, epilogue_ops)
    for seen in image_views(step):
        for phases in itertools.product(*outer, across[:1] if wide else across):
            for call in _phase_product(binder, step, kind.groups, seen, phases, wide).window_calls(
                binder, step, epilogue_ops
            ):
                yield replace(call, row_step=phases[0].stride, first_row=phases[0].first)


def _phase_product(
    binder: Binder, step: Step, groups: int, seen: Seen, phases: Sequence[_Phase], wide: bool
) -> Product:
    (x, weight), (rows, *layers, columns) = step.inputs[:2], phases
    bias, epilogue_ops = split_bias(step, 1)

    def taken(tensor: Tensor) -> Tensor:
        for axis, phase in enumerate(phases[1:], 3):
            tensor = tensor.sliced(axis, slice(phase.first, None, phase.stride))
        return seen(tensor)

    def locate(tensor: Tensor) -> Operand:
        whole = image(binder, taken(tensor))
        return whole._replace(row_step=rows.stride, first_row=whole.first_row + rows.first)

    items, filters, height, width = taken(step.output).shape
    height = taken_by(slice(rows.first, None, rows.stride), height).count
    arrange = _arrange_side_by_side if wide else _arrange_phase
    return Product(
        image(binder, seen(x)),
        locate(step.output),
        Matrix([weight, *bias], arrange, (groups, *(phase.taps for phase in phases))),
        bind_epilogue(binder, epilogue_ops, step.inputs, locate),
        (items, height, width, filters * columns.stride if wide else filters),
        weight.shape[0] // groups,
        groups,
        *(phase.window for phase in (rows, columns, *layers)),
    )
