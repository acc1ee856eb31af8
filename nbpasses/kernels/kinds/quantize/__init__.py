"""Conversions to and from narrow integers, and the choice of their scale."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.ir import Node
from nbpasses.kernels.common.aligned import Aligned
from nbpasses.kernels.common.images import HEIGHT
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Kind, Layouts
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Conversion(Aligned):
    """Quantizes or dequantizes."""

    name = "quantize"

    def match(self, access: Access) -> None:
        access.reads(*(operand.broadcast(access.node.output.dims) for operand in access.operands))
        access.writes_results()

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.quantize.launch import launch_conversion

        return launch_conversion(binder, step)


class Range(Kind):
    """Finds a tensor's scale and zero point."""

    name = "range"
    overreads = False

    @property
    def needs_dense(self) -> bool:
        return True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return None

    def layouts(self, step: Step) -> Layouts:
        return ((x, x.is_dense(x.order)) for x in step.inputs)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.quantize.launch import launch_range

        return launch_range(binder, step)


@lowers("quantize", "dequantize", any_dtype=True)
def lower_conversion(state: Lowering, node: Node) -> bool:
    (source, scale, zero), shape = node.operands, node.output.dims
    whole = node.output if node.op == "quantize" else source
    if whole.dtype != zero.dtype or whole.dtype.itemsize > 2:
        return False
    x = state.tensor(source).broadcast(shape)
    order = x.order if x.nbytes == x.size * x.dtype.itemsize else None
    result = state.allocate(node.output, order)
    inner = result.order[-1] if shape else 0
    if shape and not x.is_contiguous_along(inner):
        x = state.laid_out(node, x, order)
    # Planes on their way to a convolution go by image rows, as it will.
    planes = state.wanted_order(node.output) and shape[HEIGHT] > 1 and result.order[-1] != HEIGHT
    axis = HEIGHT if planes else row_axis(result)
    inputs = [
        x,
        *(
            state.operand(node, state.tensor(parameter), shape, inner)
            for parameter in (scale, zero)
        ),
    ]
    reaches = [following(tensor, axis) for tensor in inputs]
    state.add(Step(node, Conversion(), inputs, [result], axis, reaches))
    return True


@lowers("choose_quantization", any_dtype=True)
def lower_choice(state: Lowering, node: Node) -> bool:
    if len(node.outputs) < 2:
        return False
    x = state.tensor(node.inputs[0])
    x, results = state.laid_out(node, x, x.order), [state.allocate(value) for value in node.outputs]
    state.add(Step(node, Range(), [x], results))
    return True
