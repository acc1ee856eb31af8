"""Convolutions and matrix products of bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nbpasses.ir import Node, Value
from nbpasses.kernels.common.images import CHANNELS, HEIGHT, MAX_TAPS, Convolution
from nbpasses.kernels.common.packing import MOST_LANES, panel_bytes, with_packed
from nbpasses.kernels.kinds.conv import DEPTHWISE_FLOPS, is_depthwise, shares_vectors
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following, row_axis
from nbpasses.ops import Reach, attrs_of, reach
from nbpasses.ops.registry import Reaches
from nbpasses.ops.windows import windows
from nbpasses.plan.checker.access import Access
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held, Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import CHANNELS_LAST, Buffer, MemorySpace, Tensor, dense_strides

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


# A convolution's kernel keeps one pixel of padding on its stack.
MAX_CHANNELS = 8192

# A panel starts with these rows of int32: the bias, -sum(w - b) and -b, for the zero point b.
HEADER_ROWS = 3
_FLOPS_A_SECOND = 750e9


class IntegerConv(Convolution):
    name = "integer_conv"
    overreads = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, _FLOPS_A_SECOND)

    def packed_weights(self, step: Step) -> Held:
        filters, depth, rows, columns = step.inputs[1].shape
        if shares_vectors(self.groups, depth, filters // self.groups, MOST_LANES):
            nbytes = panel_bytes(1, rows * columns * depth, filters)
            return with_packed(step, _constants(step), nbytes, "integer", self.groups)
        if self.joins_taps:
            depth, columns = depth * columns, 1
        return _packed(step, self.groups, rows * columns, depth, filters // self.groups)

    def match(self, access: Access) -> None:
        _match_product(access)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.integer.launch import launch_conv

        return launch_conv(self, binder, step)


class IntegerDepthwise(IntegerConv):
    name = Kernel.DEPTHWISE
    overreads = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, DEPTHWISE_FLOPS)

    def reread_bytes(self, step: Step) -> int:
        return 0


class IntegerMatmul(Kind):
    name = "integer_matmul"
    overreads = True
    any_row_axis = works_on_lines = True

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step, _FLOPS_A_SECOND)

    def reread_bytes(self, step: Step) -> int:
        return step.inputs[1].nbytes

    def packed_weights(self, step: Step) -> Held:
        depth, filters = step.inputs[1].shape
        return _packed(step, 1, 1, depth, filters)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [Reach(axis)] if axis < len(step.output.shape) - 1 else None

    def layouts(self, step: Step) -> Layouts:
        yield from contiguous(-1, step.inputs[0], step.output)
        yield from contiguous_or_constant(-1, *step.fused_operands)

    def match(self, access: Access) -> None:
        _match_product(access)

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.integer.launch import launch_matmul

        return launch_matmul(binder, step)


def _packed(step: Step, groups: int, taps: int, depth: int, filters: int) -> Held:
    """Four channels share each 32-bit lane."""
    nbytes = panel_bytes(groups, taps * -(-depth // 4), filters, HEADER_ROWS)
    return with_packed(step, _constants(step), nbytes, "integer", groups, taps)


def _constants(step: Step) -> list[Tensor]:
    """Those that are packed together."""
    _, weight, _, *zero_and_bias = step.inputs[: len(step.node.operands)]
    return [weight, *zero_and_bias]


def _match_product(access: Access) -> None:
    x, weight, zero, *others = access.operands
    access.reads(x, weight, zero.view((), ()).broadcast(access.node.output.dims), *others)
    access.writes_results()


def _number(state: Lowering, value: Value, like: Value) -> Tensor:
    return state.tensor(value).view((), ()).broadcast(like.dims)


def _has_kernel(node: Node) -> bool:
    x, weight, _, *others = node.operands
    return x.dtype == "uint8" and all(value.weight for value in (weight, *others))


def _readable(state: Lowering, node: Node, order: Sequence[int], inner: Sequence[int]) -> Tensor:
    """The kernel reads a few bytes past a pixel, which only the arena has room for."""
    x = state.tensor(node.inputs[0])
    if x.buffer.memory_space is MemorySpace.ARENA:
        return state.with_inner(node, x, inner)
    buffer = Buffer(f"copy of {x.name}", MemorySpace.ARENA, x.size)
    return state.copy(
        node, x, Tensor(x.name, buffer, x.dtype, x.shape, dense_strides(x.shape, order))
    )


def _parameters(state: Lowering, node: Node) -> list[Tensor]:
    """The weight, the zero point of `x`, that of the weight, and perhaps the bias."""
    _, weight, zero, *others = node.operands
    return [state.tensor(weight), _number(state, zero, node.output), *map(state.tensor, others)]


@lowers("integer_conv2d", any_dtype=True, channels_last=True)
def lower_conv(state: Lowering, node: Node) -> bool:
    attrs, (source, weight) = attrs_of(node), node.inputs[:2]
    rows, columns = windows(source.dims, weight.dims[2:], **attrs)
    # Patches: the taps of a row lie side by side in memory, and count as one.
    adjacent = columns.before == columns.after == 0 and columns.dilation == attrs["groups"] == 1
    joined = columns.taps if adjacent and rows.taps * columns.taps > MAX_TAPS else 1
    small = rows.taps * columns.taps <= MAX_TAPS * joined
    fits = small and source.dims[CHANNELS] * joined <= MAX_CHANNELS
    depthwise = is_depthwise(weight.dims, attrs["groups"])
    if not ((fits or depthwise) and _has_kernel(node)):
        return False
    if depthwise:
        x = state.with_inner(node, state.tensor(source), [CHANNELS])
    else:
        x = _readable(state, node, CHANNELS_LAST, CHANNELS_LAST if joined > 1 else [CHANNELS])
    inputs = [x, *_parameters(state, node)]
    result = state.result(node, CHANNELS_LAST, [CHANNELS])
    direct = IntegerDepthwise if depthwise else IntegerConv
    kind = direct(rows, columns, attrs["groups"], joins_taps=joined > 1)
    step = Step(node, kind, inputs, [result], HEIGHT)
    step.reaches = list(reach(node, HEIGHT) or ())[:1]
    state.add_with_epilogue(step, CHANNELS)
    return True


@lowers("integer_matmul", any_dtype=True)
def lower_matmul(state: Lowering, node: Node) -> bool:
    if not _has_kernel(node):
        return False
    last = len(node.output.dims) - 1
    x = _readable(state, node, range(last + 1), [last])
    result = state.result(node, None, [last])
    axis = row_axis(result, last)
    inputs = [x, *_parameters(state, node)]
    state.add_with_epilogue(
        Step(node, IntegerMatmul(), inputs, [result], axis, [following(x, axis)]), last
    )
    return True
