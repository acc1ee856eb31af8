"""Kernels on images: channels last, in bands along the height."""

from collections.abc import Sequence

from nbpasses.ir import Node
from nbpasses.ir.sizes import typical_sizes
from nbpasses.kernels.common.packing import MOST_LANES
from nbpasses.kernels.lowering.state import Lowering
from nbpasses.ops import reach
from nbpasses.ops.registry import Reaches
from nbpasses.ops.windows import Window
from nbpasses.plan.checker.access import Access
from nbpasses.plan.checker.windows import windows_of
from nbpasses.plan.kind import Kind, Layouts, contiguous, contiguous_or_constant
from nbpasses.plan.steps import EpilogueOp, Step
from nbpasses.plan.tensors import Tensor, innermost
from nbpasses.tuning.kernels import FEW_LANES

CHANNELS, HEIGHT = 1, 2

# A convolution's kernel keeps one address for each tap of each pixel of a tile on its stack.
MAX_TAPS = 160


def channels_last(rank: int) -> tuple[int, ...]:
    return innermost(range(rank), [CHANNELS])


class ImageKind(Kind, abstract=True):
    overreads = False

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return (reach(step.node, HEIGHT) or [None])[:1] if axis == HEIGHT else None

    def layouts(self, step: Step) -> Layouts:
        yield from contiguous(CHANNELS, step.inputs[0], step.output)
        yield from contiguous_or_constant(CHANNELS, *step.fused_operands)


class Convolution(ImageKind, abstract=True):
    """Its inputs are the image and the weight. A bias is the first of its fused ops."""

    rows: Window
    columns: Window
    groups: int
    #: A volume's second axis.
    layers: Window | None = None
    #: The taps of a row lie side by side in memory, and are read as one pixel.
    joins_taps: bool = False

    @property
    def needs_dense(self) -> bool:
        return self.joins_taps

    def reread_bytes(self, step: Step) -> int:
        return step.inputs[1].nbytes

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [windows_of(step.node)[0].reach(HEIGHT)] if axis == HEIGHT else None

    def layouts(self, step: Step) -> Layouts:
        yield from super().layouts(step)
        if self.joins_taps:
            x = step.inputs[0]
            yield x, x.is_dense(channels_last(len(x.shape)))

    def match(self, access: Access) -> None:
        match_convolution(access)

    def follows_op(self, step: Step) -> bool:
        windows = [window for window in (self.rows, self.layers, self.columns) if window]
        return windows == list(windows_of(step.node)) and self.has_attributes_of(
            step.node, "groups"
        )


def match_convolution(access: Access) -> None:
    x, weight, *biases = access.operands
    access.reads(x, weight)
    access.writes_results()
    for bias in biases:
        access.applies("add", bias.view((bias.size, 1, 1), (*bias.strides, 0, 0)))


def image_step(
    state: Lowering, node: Node, kind: ImageKind, others: Sequence[Tensor] = (), dense: bool = False
) -> Step:
    """`dense` is for a kernel that needs its whole image dense, and not only each pixel."""
    order = channels_last(len(node.output.dims))
    x = state.with_inner(node, state.tensor(node.inputs[0]), order if dense else [CHANNELS])
    result = state.result(node, order, [CHANNELS])
    reaches = list(reach(node, HEIGHT) or ())[:1]
    return Step(node, kind, [x, *others], [result], HEIGHT, reaches)


def add_convolution(state: Lowering, step: Step) -> bool:
    biases = [state.tensor(value) for value in step.node.operands[2:]]
    epilogue_ops = [(EpilogueOp("add", {}), bias.reshaped((bias.size, 1, 1))) for bias in biases]
    state.add_with_epilogue(step, CHANNELS, epilogue_ops)
    return True


@typical_sizes()
def fills_lanes(state: Lowering, node: Node) -> bool:
    """Whether channels are the axis to vectorise: there are enough, and no copy is made for it."""
    x = state.tensor(node.inputs[0])
    planar = not x.is_contiguous_along(CHANNELS) and x.shape[x.order[-1]] >= MOST_LANES
    return x.shape[CHANNELS] >= FEW_LANES and not (planar and not state.wanted_order(node.output))
