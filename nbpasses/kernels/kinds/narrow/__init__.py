"""Convolutions and matrix products by narrow weights, and the conversions of rows for them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.kernels.common.images import CHANNELS, Convolution, add_convolution, image_step
from nbpasses.kernels.common.packing import split_bias, with_packed
from nbpasses.kernels.kinds.narrow.form import layer_of, stays_narrow
from nbpasses.kernels.kinds.winograd import Winograd, choose_winograd
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.registry import Reaches
from nbpasses.ops.windows import windows
from nbpasses.plan.cost import CALL, PRODUCT_FLOPS, kernel_seconds
from nbpasses.plan.kind import Held, Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import innermost

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder

# Each arithmetic's speed over that of float32.
_SPEEDS = {"float32": 1.0, "bfloat16": 2.1, "int16": 2.1, "int8": 4.3}
# Scaling a segment's sums, and finishing a result, each take as long as this many rows of codes.
_ROWS_PER_SCALING = 4
# Rounding or widening one number; and finding a block's range, its scale and its sum.
_NUMBER_SECONDS, _BLOCK_SECONDS = 0.07e-9, 6e-9
# Widening one number of a filter, whose codes lie far apart.
_SCATTERED_SECONDS = 2e-9


class NarrowProduct(Kind, abstract=True):
    """Its inputs are the rows or pixels, and the weight."""

    def seconds(self, step: Step) -> float:
        layer = layer_of(step.node)
        form, rows = layer.form, math.prod(layer.weight.shape[1:]) / layer.form.channels_in_lane
        is_scaled = form.scale_bytes or layer.arithmetic.startswith("int")
        share = rows / (rows + _ROWS_PER_SCALING * (1 + (layer.segments if is_scaled else 0)))
        return kernel_seconds(step, PRODUCT_FLOPS * _SPEEDS[layer.arithmetic] * share)

    def reread_bytes(self, step: Step) -> int:
        return layer_of(step.node).nbytes

    def packed_weights(self, step: Step) -> Held:
        return _packed_weights(step)


def _packed_weights(step: Step) -> Held:
    """The key names no kind, as all that read a weight in one form share its panels."""
    layer, bias = layer_of(step.node), split_bias(step, channel_axis(step.node))[0]
    return with_packed(step, [step.inputs[1], *bias], layer.nbytes, "narrow", *layer[1:])


class NarrowConv(NarrowProduct, Convolution):
    name = "narrow_conv"

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.narrow.launch import launch_conv

        return launch_conv(self, binder, step)


class NarrowWinograd(Winograd):
    """It transforms its weights again for each block of patches, and so holds them narrow."""

    widens = True

    def packed_weights(self, step: Step) -> Held:
        return _packed_weights(step)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.narrow.launch import launch_winograd

        return launch_winograd(self, binder, step)


class Lines(Kind, abstract=True):
    """Each line of the result, along its channels, is made from one line of the first input."""

    overreads = False
    any_row_axis = works_on_lines = True

    def reach(self, step: Step, axis: int) -> Reaches | None:
        reaches = reach(step.node, axis)
        return reaches and reaches[:1]

    def layouts(self, step: Step) -> Layouts:
        yield from contiguous(channel_axis(step.node), step.inputs[0], step.output)
        yield from contiguous_or_constant(-1, *step.fused_operands)


class NarrowMatmul(NarrowProduct, Lines):
    name = "narrow_matmul"

    def rows_per_weight(self, step: Step) -> float | None:
        return step.output.size / step.output.shape[-1]

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.narrow.launch import launch_matmul

        return launch_matmul(binder, step)


class TakeFilters(Lines):
    """Reads the rows of a tied table from the panels of the `NarrowMatmul` that has its weight."""

    name = "take_filters"

    def seconds(self, step: Step) -> float:
        return CALL + step.output.size * _SCATTERED_SECONDS

    def packed_weights(self, step: Step) -> Held:
        return _packed_weights(step)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.narrow.launch import launch_take_filters

        return launch_take_filters(binder, step)


class Recode(Lines):
    """Rounds rows of floats to narrow numbers, or widens those of a narrow table or cache."""

    name = "recode"

    def seconds(self, step: Step) -> float:
        attrs = attrs_of(step.node)
        floats = step.inputs[0] if step.output.dtype == "uint8" else step.output
        length = attrs.get("block") or floats.shape[channel_axis(step.node)]
        block = _BLOCK_SECONDS if attrs.get("arithmetic", "").startswith("int") else 0
        seconds: float = CALL + floats.size * (_NUMBER_SECONDS + block / length)
        return seconds

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.narrow.launch import launch_recode

        return launch_recode(binder, step)


def channel_axis(node: Node) -> int:
    axis: int = CHANNELS if node.op == "narrow_conv2d" else attrs_of(node).get("axis", -1)
    return axis % len(node.output.dims)


@lowers("narrow_conv2d", any_dtype=True, channels_last=True)
def lower_conv(state: Lowering, node: Node) -> bool:
    if not stays_narrow(node):
        return False
    x, weight = node.inputs[:2]
    rows, columns = windows(x.dims, weight.dims[2:], **attrs_of(node))
    winograd = choose_winograd(state, node, rows, columns, NarrowWinograd)
    kind = winograd or NarrowConv(rows, columns, groups=1)
    step = image_step(state, node, kind, [state.tensor(weight)])
    step.granule = winograd.size if winograd else 1
    return add_convolution(state, step)


def _lines_step(state: Lowering, node: Node, kind: Lines) -> Step:
    inner = channel_axis(node)
    x = state.with_inner(node, state.tensor(node.inputs[0]), [inner])
    result = state.result(node, innermost(range(len(x.shape)), [inner]), [inner])
    axis = row_axis(result, inner)
    inputs = [x, *map(state.tensor, node.operands[1:])]
    return Step(node, kind, inputs, [result], axis, [following(x, axis)])


@lowers("narrow_matmul", any_dtype=True)
def lower_matmul(state: Lowering, node: Node) -> bool:
    if not stays_narrow(node):
        return False
    state.add_with_epilogue(_lines_step(state, node, NarrowMatmul()), channel_axis(node))
    return True


@lowers("take_filters", any_dtype=True)
def lower_take_filters(state: Lowering, node: Node) -> bool:
    if not isinstance(node.inputs[1].weight, NarrowWeight):
        return False
    state.add(_lines_step(state, node, TakeFilters()))
    return True


@lowers("round_rows", "widen_rows", "pack_rows", "unpack_rows", any_dtype=True)
def lower_recode(state: Lowering, node: Node) -> bool:
    if not all(factors.weight for factors in node.inputs[1:]):
        return False
    state.add(_lines_step(state, node, Recode()))
    return True
