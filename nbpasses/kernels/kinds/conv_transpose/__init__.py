"""Transposed convolutions: a plain convolution for each phase of the stride."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.common.images import (
    CHANNELS,
    MAX_TAPS,
    ImageKind,
    add_convolution,
    image_step,
    match_convolution,
)
from nbpasses.kernels.common.packing import split_bias, with_packed
from nbpasses.kernels.kinds.conv import convolution_bytes
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held
from nbpasses.plan.steps import EpilogueOp, Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class ConvTranspose(ImageKind):
    name = "conv_transpose"

    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    groups: int

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, 160e9)

    def reread_bytes(self, step: Step) -> int:
        return step.inputs[1].nbytes

    def packed_weights(self, step: Step) -> Held:
        weight, (bias, fused) = step.inputs[1], split_bias(step, CHANNELS)
        depth, filters = weight.shape[0] // self.groups, weight.shape[1]
        taps, phases = math.prod(weight.shape[2:]), math.prod(self.stride)
        if self.makes_wide_pixels(step, fused):
            columns = self.stride[-1]
            filters, taps, phases = filters * columns, taps // columns, phases // columns
        nbytes = convolution_bytes(self.groups, depth, filters, taps, phases)
        return with_packed(step, [weight, *bias], nbytes, *astuple(self))

    def makes_wide_pixels(self, step: Step, fused: Sequence[EpilogueOp]) -> bool:
        """Whether each pixel of the input makes its own run of the result's row, as one pixel.

        This is no parameter, because the result may yet be moved into a concat.
        """
        (x, weight), y = step.inputs[:2], step.output
        stride, before = self.stride[-1], self.padding[len(self.stride) - 1]
        return (
            (weight.shape[-1], self.dilation[-1], before) == (stride, 1, 0)
            and (self.groups, y.shape[-1], y.strides[-1]) == (1, x.shape[-1] * stride, y.shape[1])
            and all(epilogue_op.operand is None for epilogue_op in fused)
        )

    def match(self, access: Access) -> None:
        match_convolution(access)

    def follows_op(self, step: Step) -> bool:
        padded_alike = self.padding == attrs_of(step.node).get("padding", _NO_PADDING)
        return padded_alike and self.has_attributes_of(step.node, "stride", "dilation", "groups")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.conv_transpose.launch import launch

        return launch(self, binder, step)


_NO_PADDING = (0,) * 6


@lowers("conv2d_transpose", channels_last=True)
@lowers("conv_nd_transpose")
def lower_conv_transpose(state: Lowering, node: Node) -> bool:
    kind = ConvTranspose.from_op(node, padding=attrs_of(node).get("padding", _NO_PADDING))
    weight = state.tensor(node.inputs[1])
    axes = zip(weight.shape[2:], kind.stride, kind.dilation, strict=True)
    phase_taps = math.prod(-(-taps * math.gcd(step, gap) // step) for taps, step, gap in axes)
    if len(weight.shape) not in (4, 5) or not weight.is_constant or phase_taps > MAX_TAPS:
        return False
    return add_convolution(state, image_step(state, node, kind, [weight]))
