"""Conversions to and from bytes, and products of bytes."""

from collections.abc import Sequence

from nbpasses.ir import Node, Value
from nbpasses.kernels.lowering.images import CHANNELS, HEIGHT, MAX_TAPS
from nbpasses.kernels.lowering.state import Lowering, Rule, following, row_axis
from nbpasses.ops import attrs_of, reach
from nbpasses.ops.windows import windows
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import CHANNELS_LAST, Buffer, Home, Tensor, dense_strides

# A convolution's kernel keeps one pixel of padding on its stack.
MAX_CHANNELS = 8192


def _number(state: Lowering, value: Value, like: Value) -> Tensor:
    return state.tensor(value).view((), ()).broadcast(like.dims)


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
    inputs = [x, *(state.operand(node, state.tensor(own), shape, inner) for own in (scale, zero))]
    reaches = [following(tensor, axis) for tensor in inputs]
    state.add(Step(node, Kernel.QUANTIZE, inputs, [result], axis, reaches))
    return True


def lower_choice(state: Lowering, node: Node) -> bool:
    if len(node.outputs) < 2:
        return False
    x = state.tensor(node.inputs[0])
    x, results = state.laid_out(node, x, x.order), [state.allocate(own) for own in node.outputs]
    state.add(Step(node, Kernel.RANGE, [x], results, attrs={"dense": True}))
    return True


def _has_kernel(node: Node) -> bool:
    x, weight, _, *others = node.operands
    return x.dtype == "uint8" and all(value.weight for value in (weight, *others))


def _readable(state: Lowering, node: Node, order: Sequence[int], inner: Sequence[int]) -> Tensor:
    """The kernel reads a few bytes past a pixel, which only the arena has room for."""
    x = state.tensor(node.inputs[0])
    if x.buffer.home is Home.ARENA:
        return state.with_inner(node, x, inner)
    buffer = Buffer(f"copy of {x.name}", Home.ARENA, x.size)
    return state.copy(
        node, x, Tensor(x.name, buffer, x.dtype, x.shape, dense_strides(x.shape, order))
    )


def _parameters(state: Lowering, node: Node) -> list[Tensor]:
    """The weight, the zero point of `x`, that of the weight, and perhaps the bias."""
    _, weight, zero, *others = node.operands
    return [state.tensor(weight), _number(state, zero, node.output), *map(state.tensor, others)]


def lower_conv(state: Lowering, node: Node) -> bool:
    attrs, (source, weight) = attrs_of(node), node.inputs[:2]
    rows, columns = windows(source.dims, weight.dims[2:], **attrs)
    # Patches: the taps of a row lie side by side in memory, and count as one.
    adjacent = columns.before == columns.after == 0 and columns.dilation == attrs["groups"] == 1
    joined = columns.taps if adjacent and rows.taps * columns.taps > MAX_TAPS else 1
    small = rows.taps * columns.taps <= MAX_TAPS * joined
    if not (small and source.dims[CHANNELS] * joined <= MAX_CHANNELS and _has_kernel(node)):
        return False
    x = _readable(state, node, CHANNELS_LAST, CHANNELS_LAST if joined > 1 else [CHANNELS])
    inputs = [x, *_parameters(state, node)]
    result = state.result(node, CHANNELS_LAST, [CHANNELS])
    step = Step(node, Kernel.INTEGER_CONV, inputs, [result], HEIGHT)
    step.reaches = list(reach(node, HEIGHT) or ())[:1]
    step.attrs = {"rows": rows, "columns": columns, "groups": attrs["groups"], "dense": joined > 1}
    state.add_with_chain(step, CHANNELS)
    return True


def lower_matmul(state: Lowering, node: Node) -> bool:
    if not _has_kernel(node):
        return False
    last = len(node.output.dims) - 1
    x = _readable(state, node, range(last + 1), [last])
    result = state.result(node, None, [last])
    axis = row_axis(result, last)
    inputs = [x, *_parameters(state, node)]
    state.add_with_chain(
        Step(node, Kernel.INTEGER_MATMUL, inputs, [result], axis, [following(x, axis)]), last
    )
    return True


RULES: dict[str, Rule] = {
    "quantize": lower_conversion,
    "dequantize": lower_conversion,
    "choose_quantization": lower_choice,
    "integer_conv2d": lower_conv,
    "integer_matmul": lower_matmul,
}
