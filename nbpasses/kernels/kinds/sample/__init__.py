"""Ops that read a channels-last image at places that another tensor gives."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import ArrayWeight, Node
from nbpasses.kernels.common.images import CHANNELS, HEIGHT, ImageKind
from nbpasses.kernels.kinds.indexed import Addressing, Gather
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import Reach, attrs_of, reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import CHANNELS_LAST, Buffer, MemorySpace, Tensor

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class GridSample(ImageKind):
    name = "sample"

    mode: str
    padding: str
    align_corners: bool
    ties: str

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return reach(step.node, axis) if axis == HEIGHT else None

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.sample.launch import launch_grid

        return launch_grid(self, binder, step)


class RoiAlign(ImageKind):
    """Its last input is the number of each box's image, which a gather has checked."""

    name = "sample"

    aligned: bool
    samples: int
    scale: float

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def match(self, access: Access) -> None:
        (x, boxes, images), earlier = access.operands, access.earlier_steps()
        if [type(each.step.kind) for each in earlier] != [Gather]:
            raise access.refusal("does not look up the images of its boxes once")
        (lookup,) = earlier
        lookup.reads(constant_tensor(x.name, ArrayWeight(np.arange(x.shape[0]))), images)
        access.reads(x, boxes, lookup.intermediate(images.shape, np.int64))
        lookup.check_nothing_left()
        access.writes_results()

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.sample.launch import launch_boxes

        return launch_boxes(self, binder, step)


@lowers("grid_sample")
def lower_grid_sample(state: Lowering, node: Node) -> bool:
    attrs, (x, grid) = attrs_of(node), map(state.tensor, node.operands)
    if len(x.shape) != 4 or attrs["mode"] == "cubic" or attrs["padding"] == "reflection":
        return False
    inputs, result = (
        [state.with_inner(node, x, [CHANNELS]), grid],
        state.result(node, CHANNELS_LAST),
    )
    state.add(Step(node, GridSample.from_op(node), inputs, [result], HEIGHT, [None, Reach(1)]))
    return True


@lowers("roi_align", any_dtype=True)
def lower_roi_align(state: Lowering, node: Node) -> bool:
    attrs, (x, boxes, images) = attrs_of(node), map(state.tensor, node.operands)
    if x.dtype != "float32" or images.dtype.kind != "i" or attrs["mode"] != "avg":
        return False
    # A kernel cannot refuse an index, so each is first looked up by a gather, which does.
    items = constant_tensor(x.name, ArrayWeight(np.arange(x.shape[0], dtype=np.int64)))
    buffer = Buffer(f"images of {node.name}", MemorySpace.ARENA, 8 * images.size)
    checked = Tensor(buffer.name, buffer, items.dtype, images.shape, (1,))
    state.add(Step(node, Gather(Addressing(axis=0)), [items, images], [checked]))
    inputs = [state.with_inner(node, x, [CHANNELS]), boxes, checked]
    state.add(Step(node, RoiAlign.from_op(node), inputs, [state.result(node, CHANNELS_LAST)]))
    return True
