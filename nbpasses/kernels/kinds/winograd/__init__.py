"""Winograd's method for 3x3 convolutions: fewer products, for larger weights and some scratch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, ClassVar

from nbpasses.ir import Node
from nbpasses.ir.sizes import typical_sizes
from nbpasses.kernels.common.images import CHANNELS, Convolution
from nbpasses.kernels.common.packing import (
    WIDEST_PANEL,
    in_vectors,
    panel_bytes,
    split_bias,
    with_packed,
)
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of
from nbpasses.ops.windows import Window
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held
from nbpasses.plan.steps import Kernel, Step
from nbpasses.tuning.kernels import (
    WINOGRAD_BLOCKS,
    WINOGRAD_CACHED_BYTES,
    WINOGRAD_LEAST_BLOCK,
    WINOGRAD_LEAST_CHANNELS,
    WINOGRAD_LEAST_PATCHES,
    WINOGRAD_MOST_OVERHANG,
    WINOGRAD_WIDENED_CHANNELS,
)

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


WINOGRAD = "winograd"  # the hint on a convolution


class Winograd(Convolution):
    name = Kernel.WINOGRAD
    scratch_name = "patches"
    #: Its weights are transformed in the scratch, as it runs.
    widens: ClassVar[bool] = False

    _: KW_ONLY
    #: A patch has `size` by `size` results.
    size: int
    #: How many patches a thread transforms at a time.
    block: int

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, 90e9 * (self.size + 2))

    def reread_bytes(self, step: Step) -> int:
        # Transforming a weight takes about as long as reading it twice.
        return (1 + self.widens) * step.inputs[1].nbytes * (self.size + 2) ** 2 // 9

    def scratch_bytes(self, step: Step, threads: int) -> int:
        depth, filters = step.inputs[0].shape[1], step.output.shape[1]
        widened = (self.size + 2) * min(depth, WINOGRAD_WIDENED_CHANNELS) * _panel_row(filters)
        patches = _patch_bytes(self.size, depth, filters) * self.block
        return (patches + self.widens * widened) * threads

    def packed_weights(self, step: Step) -> Held:
        weight, bias = step.inputs[1], split_bias(step, CHANNELS)[0]
        nbytes = panel_bytes(1, (self.size + 2) ** 2 * weight.shape[1], weight.shape[0])
        return with_packed(step, [weight, *bias], nbytes, self.name, self.size)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.winograd.launch import launch

        return launch(self, binder, step)


def unfit(node: Node) -> str | None:
    """Why the method does not apply to this convolution at any image size."""
    attrs, weight = attrs_of(node), node.inputs[1]
    if (weight.shape or ())[2:] != (3, 3) or node.dynamic_attrs or attrs["groups"] != 1:
        return "it is not a dense 3x3 convolution"
    if attrs.get("arithmetic", "float32") != "float32":
        return "its input is rounded"
    if attrs["stride"] != (1, 1) or attrs["dilation"] != (1, 1):
        return "it has a stride or a dilation"
    if not weight.is_static or min(weight.dims[:2]) < WINOGRAD_LEAST_CHANNELS:
        return (
            f"with under {WINOGRAD_LEAST_CHANNELS} channels, "
            "the transforms cost more than they save"
        )
    return None


def row_floats(depth: int) -> int:
    """An odd number of cache lines, so that rows do not fall into the same sets of the cache."""
    return (-(-depth // 16) | 1) * 16


def _patch_bytes(size: int, depth: int, filters: int) -> int:
    """For each point of a patch: its channels, and its products with one panel of filters."""
    return (size + 2) ** 2 * (4 * row_floats(depth) + _panel_row(filters))


def _panel_row(filters: int) -> int:
    return 4 * min(WIDEST_PANEL, in_vectors(filters))


@typical_sizes()
def choose_winograd(
    state: Lowering, node: Node, down: Window, across: Window, kind: type[Winograd] = Winograd
) -> Winograd | None:
    if not node.hints.get(WINOGRAD) or unfit(node):
        return None
    _, filters, rows, columns = node.output.dims
    depth = node.inputs[0].dims[1]
    for size, usual in WINOGRAD_BLOCKS.items():
        patches = -(-rows // size) * -(-columns // size)
        # A larger block only saves reading the weights again, which costs nothing from the cache.
        is_cached = 4 * filters * depth * (size + 2) ** 2 <= WINOGRAD_CACHED_BYTES
        most = usual * 3 // 4 if is_cached and not kind.widens else usual
        block = min(most, state.scratch_limit // _patch_bytes(size, depth, filters))
        wasteful = patches * size * size > WINOGRAD_MOST_OVERHANG * rows * columns
        if patches >= WINOGRAD_LEAST_PATCHES and block >= WINOGRAD_LEAST_BLOCK and not wasteful:
            # Threads share the patches, so each needs room for fewer.
            block = max(min(block, most // 2), block // state.threads)
            return kind(down, across, groups=1, size=size, block=block)
    return None
