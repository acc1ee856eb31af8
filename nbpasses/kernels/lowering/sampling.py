"""Ops that read a channels-last image at places that another tensor gives."""

import numpy as np

from nbpasses.ir import ArrayWeight, Node
from nbpasses.kernels.lowering.images import CHANNELS, HEIGHT
from nbpasses.kernels.lowering.state import Lowering, Rule
from nbpasses.ops import Reach, attrs_of
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import CHANNELS_LAST, Buffer, Home, Tensor


def lower_grid_sample(state: Lowering, node: Node) -> bool:
    attrs, (x, grid) = attrs_of(node), map(state.tensor, node.operands)
    if len(x.shape) != 4 or attrs["mode"] == "cubic" or attrs["padding"] == "reflection":
        return False
    inputs, result = (
        [state.with_inner(node, x, [CHANNELS]), grid],
        state.result(node, CHANNELS_LAST),
    )
    state.add(Step(node, Kernel.SAMPLE, inputs, [result], HEIGHT, [None, Reach(1)], attrs=attrs))
    return True


def lower_roi_align(state: Lowering, node: Node) -> bool:
    attrs, (x, boxes, images) = attrs_of(node), map(state.tensor, node.operands)
    if x.dtype != "float32" or images.dtype.kind != "i" or attrs["mode"] != "avg":
        return False
    # A kernel cannot refuse an index, so each is first looked up by a gather, which does.
    items = constant_tensor(x.name, ArrayWeight(np.arange(x.shape[0], dtype=np.int64)))
    buffer = Buffer(f"images of {node.name}", Home.ARENA, 8 * images.size)
    checked = Tensor(buffer.name, buffer, items.dtype, images.shape, (1,))
    state.add(Step(node, Kernel.GATHER, [items, images], [checked], attrs={"axis": 0}))
    inputs = [state.with_inner(node, x, [CHANNELS]), boxes, checked]
    state.add(Step(node, Kernel.SAMPLE, inputs, [state.result(node, CHANNELS_LAST)], attrs=attrs))
    return True


CONVERTING: dict[str, Rule] = {"roi_align": lower_roi_align}
RULES: dict[str, Rule] = {"grid_sample": lower_grid_sample}
