"""Padding with a constant. Padding that repeats the input is a `resize`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from nbpasses.ir import ArrayWeight, Node
from nbpasses.ir.sizes import typical
from nbpasses.kernels.kinds.resize import lower_repeating_pad
from nbpasses.kernels.kinds.views import keep_or_copy
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import dtypes_of, lowers
from nbpasses.kernels.lowering.state import Lowering, row_axis
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.registry import Reaches
from nbpasses.plan.constants import constant_tensor
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import MemorySpace

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Pad(Kind):
    name = "pad"
    overreads = False

    pads: tuple[int, ...]
    value: float

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return reach(step.node, axis)

    def layouts(self, step: Step) -> Layouts:
        return ()  # Copies take any.

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        """Fill the borders of one axis after another, then copy the source into what is left."""
        from nbpasses.kernels.kinds.copy.launch import copies, section_of

        source, rest, top = step.inputs[0], step.output, 0
        number = np.asarray(self.value).astype(source.dtype)
        filler = constant_tensor("padding", ArrayWeight(number))
        for axis, (before, size) in enumerate(zip(self.pads, source.shape, strict=False)):
            borders = slice(0, before), slice(before + size, rest.shape[axis])
            for cut in (cut for cut in borders if cut.start != cut.stop):
                border, row = section_of(binder, step, rest, axis, cut, top)
                yield from copies(binder, step, filler.broadcast(border.shape), border, row)
            rest, top = section_of(binder, step, rest, axis, slice(before, before + size), top)
        yield from copies(binder, step, source, rest, top)


@lowers("pad", any_dtype=True)
def lower_pad(state: Lowering, node: Node) -> bool:
    attrs, source = attrs_of(node), state.tensor(node.inputs[0])
    # It only cuts. An open amount that is 0 at the typical sizes is there to pad at others.
    if attrs["pads"] and all(typical(pad) < 0 or pad == 0 for pad in attrs["pads"]):
        for cut_axis, size in enumerate(source.shape):
            before, after = attrs["pads"][cut_axis :: len(source.shape)]
            source = source.sliced(cut_axis, slice(-before, size + after))
        keep_or_copy(state, node, node.output, source)
        return True
    if attrs["mode"] != "constant":
        return dtypes_of(node) == {"float32"} and lower_repeating_pad(state, node)
    if not attrs["pads"] or any(pad < 0 for pad in attrs["pads"]):
        return False
    result = state.allocate(node.output, state.order_like(node.output, source))
    axis = row_axis(source if source.buffer.memory_space is MemorySpace.ARENA else result)
    reaches = [] if axis is None else list(reach(node, axis) or ())[:1]
    state.add(Step(node, Pad.from_op(node), [source], [result], axis, reaches))
    return True
