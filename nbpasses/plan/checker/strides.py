"""Show that each kernel's vectors go along elements that lie side by side."""

from collections.abc import Iterator

from nbpasses.errors import PlanError
from nbpasses.kernels.lowering.images import CHANNELS, channels_last
from nbpasses.kernels.lowering.tokens import QUERIES
from nbpasses.plan.checker.rows import IMAGES
from nbpasses.plan.plan import Plan
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Tensor, dense_inside

# A tensor, and whether the kernel can take it as it lies.
Verdicts = Iterator[tuple[Tensor, bool]]
_ALONG_LAST = (Kernel.ACCUMULATE, Kernel.TOP_K, Kernel.INTEGER_MATMUL)


def check_strides(plan: Plan) -> None:
    for step in plan.steps:
        for tensor, suits in _verdicts(step):
            if not suits:
                raise PlanError(f"`{step.node.name}` cannot take `{tensor.name}` in its layout")


def _contiguous(axis: int, *tensors: Tensor) -> Verdicts:
    return ((tensor, tensor.is_contiguous_along(axis)) for tensor in tensors)


def _contiguous_or_constant(axis: int, *tensors: Tensor) -> Verdicts:
    return ((own, own.is_contiguous_along(axis) or not own.strides[axis]) for own in tensors)


def _verdicts(step: Step) -> Verdicts:
    kernel, attrs = step.kernel, step.attrs
    if kernel in (Kernel.COPY, Kernel.REFERENCE) or not step.inputs:
        return
    x, y = step.inputs[0], step.output
    fused = [step.inputs[link.operand] for link in step.chain if link.operand is not None]
    if kernel in (Kernel.ELEMENTWISE, Kernel.QUANTIZE) and y.shape:
        yield from _contiguous(inner := y.order[-1], y)
        yield from _contiguous_or_constant(inner, *step.inputs)
    elif kernel in IMAGES or kernel is Kernel.SAMPLE:
        yield from _contiguous(CHANNELS, x, y)
        yield from _contiguous_or_constant(CHANNELS, *fused)
        if attrs.get("dense"):  # The taps of a row are read as one pixel.
            yield x, x.is_dense(channels_last(len(x.shape)))
        if attrs.get("dense_weight"):
            yield step.inputs[1], step.inputs[1].is_dense((2, 3, 1, 0))
    elif kernel in _ALONG_LAST:
        yield from _contiguous(-1, x, *step.outputs)
        yield from _contiguous_or_constant(-1, *fused)
    elif kernel is Kernel.MATMUL:
        yield from _contiguous(-1, y)
        yield from _contiguous_or_constant(-1, *fused)
        if attrs["packed"] or attrs["dots"]:
            yield from _contiguous(-1, x)
        if not attrs["packed"]:
            yield from _contiguous(-2 if attrs["dots"] else -1, step.inputs[1])
    elif kernel is Kernel.ROWWISE:
        if x.is_contiguous_along(-1):
            yield from _contiguous(-1, y, *step.inputs)
        else:  # Neighbouring lines fill the lanes.
            yield from _contiguous(x.order[-1], x, y)
    elif kernel is Kernel.RECURRENT:
        yield from _contiguous(-1, *step.inputs[: len(step.outputs)], *step.outputs)
    elif kernel is Kernel.ATTENTION:
        yield from _contiguous_or_constant(QUERIES, *step.inputs[3 : 4 - attrs["turns_mask"]])
        yield from _contiguous(-1, *step.inputs[4:])
    elif kernel is Kernel.FILTER:
        inside = attrs["merged"] or x.order[-1:]
        yield from ((tensor, dense_inside(tensor, inside)) for tensor in (x, y))
    elif kernel is Kernel.RANGE:
        yield x, x.is_dense(x.order)
