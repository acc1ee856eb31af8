"""Convolutions in two or three dimensions, computed directly."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.common.images import (
    CHANNELS,
    HEIGHT,
    MAX_TAPS,
    Convolution,
    add_convolution,
    image_step,
)
from nbpasses.kernels.common.packing import MOST_LANES, panel_bytes, split_bias, with_packed
from nbpasses.kernels.kinds.winograd import choose_winograd
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of
from nbpasses.ops.registry import Reaches
from nbpasses.ops.volumes import volume_windows
from nbpasses.ops.windows import windows
from nbpasses.plan.checker.windows import windows_of
from nbpasses.plan.cost import PRODUCT_FLOPS, kernel_seconds
from nbpasses.plan.kind import Held, Layouts
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor
from nbpasses.tuning.kernels import MANY_LANES

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


DEPTHWISE_FLOPS = 120e9


class Direct(Convolution, abstract=True):
    #: A constant weight is packed. Any other is read where it lies, as [tap, channel, filter].
    packed: bool = True

    @property
    def needs_dense(self) -> bool:
        return self.joins_taps or not self.packed

    def packed_weights(self, step: Step) -> Held:
        if not self.packed:
            return super().packed_weights(step)
        weight, bias = step.inputs[1], split_bias(step, CHANNELS)[0]
        filters, depth = weight.shape[0] // self.groups, weight.shape[1]
        nbytes = convolution_bytes(self.groups, depth, filters, math.prod(weight.shape[2:]))
        return with_packed(step, [weight, *bias], nbytes, "conv", self.groups)

    def layouts(self, step: Step) -> Layouts:
        yield from super().layouts(step)
        weight = step.inputs[1]
        yield weight, weight.is_constant if self.packed else weight.is_dense(_UNPACKED_ORDER)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.conv.launch import launch

        return launch(self, binder, step)


class Conv(Direct):
    name = "conv"

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, PRODUCT_FLOPS)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        # So tall a window is read as one run of memory, which cannot wrap round a ring.
        is_frame = axis == HEIGHT and windows_of(step.node)[0].taps > MAX_TAPS
        return [None] if is_frame else super().reach(step, axis)


class Depthwise(Direct):
    name = Kernel.DEPTHWISE

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, DEPTHWISE_FLOPS)

    def reread_bytes(self, step: Step) -> int:
        return 0  # Its few weights stay in the cache.


_UNPACKED_ORDER = (2, 3, 1, 0)


def shares_vectors(groups: int, depth: int, filters: int, lanes: int) -> bool:
    """Whether several whole groups, of this depth and this many filters, fit in each vector."""
    return groups > 1 and depth <= filters < lanes and lanes % filters == 0


def convolution_bytes(groups: int, depth: int, filters: int, taps: int, phases: int = 1) -> int:
    """`depth` and `filters` are those of one group. Each phase has its own copy of the bias."""
    if groups == filters == 1 and depth >= MANY_LANES:  # Its depth fills the lanes.
        return 4 * (MOST_LANES * phases + taps * depth)
    if shares_vectors(groups, depth, filters, MOST_LANES):
        return panel_bytes(1, taps * depth, groups * filters, phases)
    return panel_bytes(groups, taps * depth, filters, phases)


def is_depthwise(weight_shape: Sequence[int], groups: int) -> bool:
    return tuple(weight_shape[:2]) == (groups, 1) and groups > 1


def _kind_for(weight: Tensor, groups: int) -> type[Conv | Depthwise]:
    return Depthwise if is_depthwise(weight.shape, groups) else Conv


@lowers("conv2d", channels_last=True)
def lower_conv(state: Lowering, node: Node) -> bool:
    attrs, weight = attrs_of(node), state.tensor(node.inputs[1])
    rows, columns = windows(node.inputs[0].dims, weight.shape[2:], **attrs)
    groups, packed = attrs["groups"], weight.is_constant
    direct, tall = _kind_for(weight, groups), rows.taps > MAX_TAPS
    if joins_taps := direct is Conv and rows.taps * columns.taps > MAX_TAPS:  # patches or frames
        joined = (rows, columns) if tall else (columns,)
        plain = all((axis.before, axis.after, axis.dilation) == (0, 0, 1) for axis in joined)
        if not plain or groups > 1 or (tall and columns.size > 1):
            return False
    if not packed:
        weight = state.laid_out(node, weight, _UNPACKED_ORDER)
    if packed and (winograd := choose_winograd(state, node, rows, columns)):
        step = image_step(state, node, winograd, [weight])
        step.granule = winograd.size
        return add_convolution(state, step)
    kind = direct(rows, columns, groups, joins_taps=joins_taps, packed=packed)
    step = image_step(state, node, kind, [weight], dense=joins_taps)
    if tall and direct is Conv:
        step.reaches = []  # A frame cannot wrap round a ring.
    return add_convolution(state, step)


@lowers("conv_nd")
def lower_conv_volume(state: Lowering, node: Node) -> bool:
    attrs, weight = attrs_of(node), state.tensor(node.inputs[1])
    direct = _kind_for(weight, attrs["groups"])
    fits = direct is Depthwise or math.prod(weight.shape[2:]) <= MAX_TAPS
    if len(weight.shape) != 5 or not weight.is_constant or not fits:
        return False
    rows, layers, columns = volume_windows(node.inputs[0].dims, weight.shape[2:], **attrs)
    kind = direct(rows, columns, attrs["groups"], layers)
    return add_convolution(state, image_step(state, node, kind, [weight]))
