"""Nearest and linear resizes of images with enough channels to fill vectors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array, Node
from nbpasses.ir.sizes import at_most_typical
from nbpasses.kernels.common.images import CHANNELS, ImageKind, fills_lanes, image_step
from nbpasses.kernels.kinds.filter import filter_interpolation, filter_sources
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.assembly import pad_sources
from nbpasses.ops.resize import sources
from nbpasses.plan.checker.windows import taken_rows
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Resize(ImageKind):
    name = "resize"

    #: For the rows and the columns: each position's two sources, and the second one's share.
    sources: Sequence[tuple[Array, Array, Array]]
    linear: bool

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def packed_weights(self, step: Step) -> Held:
        entries = sum(len(low) for low, _, _ in self.sources)
        return {step: (8 + 8 + 4) * entries} | super().packed_weights(step)

    def follows_op(self, step: Step) -> bool:
        node = step.node
        counts = (at_most_typical(count) for count in node.output.dims[2:])
        taken = (taken_rows(node, axis, np.arange(count)) for axis, count in enumerate(counts, 2))
        pairs = zip(self.sources, taken, strict=True)
        return all(np.array_equal(tables[:2], wanted) for tables, wanted in pairs)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.resize.launch import launch

        return launch(self, binder, step)


@lowers("interpolate")
def lower_resize(state: Lowering, node: Node) -> bool:
    attrs, old = attrs_of(node), node.inputs[0].dims
    if len(old) != 4 or node.output.dims[3] == 1 or not fills_lanes(state, node):
        return filter_interpolation(state, node)
    for axis in (0, CHANNELS):
        rows = (reach(node, axis) or [None])[0]
        if rows is None or rows.first is not None:
            return filter_interpolation(state, node)
    tables = [sources(old, axis, **attrs) for axis in (2, 3)]
    step = image_step(state, node, Resize(tables, attrs["mode"] == "linear"))
    state.add_with_epilogue(step, CHANNELS)
    return True


def lower_repeating_pad(state: Lowering, node: Node) -> bool:
    """Reflecting the image, or repeating its edge, is a nearest resize with its own tables."""
    attrs, old = attrs_of(node), node.inputs[0].dims
    pads = attrs["pads"]
    sides = zip(old, pads, pads[len(old) :], strict=False)
    taken = [pad_sources(*side, attrs["mode"]) for side in sides]
    is_image = len(old) == 4 and not any(pads[:2] + pads[4:6])
    if not is_image or node.output.dims[3] == 1 or not fills_lanes(state, node):
        return filter_sources(state, node, dict(enumerate(taken)))
    tables = [(positions, positions, np.zeros(len(positions))) for positions in taken[2:]]
    state.add(image_step(state, node, Resize(tables, linear=False)))
    return True
