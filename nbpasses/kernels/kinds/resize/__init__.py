"""Nearest and linear resizes of images with enough channels to fill vectors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import Array, Node
from nbpasses.ir.sizes import at_most_typical, is_open, typical
from nbpasses.kernels.common.images import CHANNELS, ImageKind, fills_lanes, image_step
from nbpasses.kernels.kinds.filter import filter_interpolation, filter_sources
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import dtypes_of, lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.assembly import pad_sources, repeats_nearby
from nbpasses.ops.quantization import BYTES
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
    #: A source past the input's end is mirrored back into it, and not moved to its last position.
    mirrors: bool = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def packed_weights(self, step: Step) -> Held:
        entries = sum(len(low) for low, _, _ in self.sources)
        return {step: (8 + 8 + 4) * entries} | super().packed_weights(step)

    def follows_op(self, step: Step) -> bool:
        node = step.node
        counts = (at_most_typical(count) for count in node.output.dims[2:])
        taken = (taken_rows(node, axis, np.arange(count)) for axis, count in enumerate(counts, 2))
        lasts = [typical(size) - 1 for size in node.inputs[0].dims[2:]]
        return all(
            np.array_equal(ends - (1 + self.mirrors) * np.maximum(ends - last, 0), wanted)
            for ends, last, wanted in zip(
                (np.array(tables[:2]) for tables in self.sources), lasts, taken, strict=True
            )
        )

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.resize.launch import launch

        return launch(self, binder, step)


def _is_wide_image(state: Lowering, node: Node) -> bool:
    """Thin images go to the filter kernels, whose tables are for one size only."""
    old, new = node.inputs[0].dims, node.output.dims
    if len(old) != 4:
        return False
    return is_open(*old[2:], *new[2:]) or (new[3] != 1 and fills_lanes(state, node))


def _keeps_axis(node: Node, axis: int) -> bool:
    rows = (reach(node, axis) or [None])[0]
    return rows is not None and rows.first is None


@lowers("interpolate", any_dtype=True)
def lower_resize(state: Lowering, node: Node) -> bool:
    attrs, old = attrs_of(node), node.inputs[0].dims
    of_floats = dtypes_of(node) == {"float32"}
    if of_floats:
        fits = _is_wide_image(state, node)
    else:
        fits = node.output.dtype in BYTES and attrs["mode"] == "nearest" and len(old) == 4
    if not (fits and _keeps_axis(node, 0) and _keeps_axis(node, CHANNELS)):
        return of_floats and filter_interpolation(state, node)
    tables = [sources(old, axis, **attrs) for axis in (2, 3)]
    step = image_step(state, node, Resize(tables, attrs["mode"] == "linear"))
    state.add_with_epilogue(step, CHANNELS)
    return True


def lower_repeating_pad(state: Lowering, node: Node) -> bool:
    """Reflecting the image, or repeating its edge, is a nearest resize with its own tables."""
    attrs, old = attrs_of(node), node.inputs[0].dims
    pads = attrs["pads"]
    sides = [(*side, attrs["mode"]) for side in zip(old, pads, pads[len(old) :], strict=False)]
    if not _is_wide_image(state, node) or any(pads[:2] + pads[4:6]):
        taken = {axis: pad_sources(*side) for axis, side in enumerate(sides) if any(side[1:3])}
        return filter_sources(state, node, taken)
    tables = [(each, each, np.zeros(len(each))) for each in starmap(_repeated, sides[2:])]
    kind = Resize(tables, linear=False, mirrors=attrs["mode"] == "reflect")
    state.add(image_step(state, node, kind))
    return True


def _repeated(size: int, before: int, after: int, mode: str) -> Array:
    if not repeats_nearby(size, before, after, mode):
        return pad_sources(size, before, after, mode)
    # The kernel deals with the far end, wherever a run has it.
    return pad_sources(typical(size + after), before, 0, mode)
