"""Softmax and layer norm."""

import math

from nbpasses.ir import Node
from nbpasses.memory.lowering.state import Lowering, Rule, following, row_axis
from nbpasses.memory.steps import Kernel, Step
from nbpasses.memory.tensors import Tensor, innermost
from nbpasses.ops import Reach, attrs_of


def lower_rowwise(state: Lowering, node: Node) -> bool:
    """Softmax and layer norm see their axes as one, the last."""
    attrs, shape = attrs_of(node), node.output.dims
    start = attrs["axis"] % len(shape)
    axes = list(range(start, len(shape))) if node.op == "layer_norm" else [start]
    order = innermost(range(len(shape)), axes)
    merged = [*(shape[axis] for axis in order[: -len(axes)]), math.prod(shape[a] for a in axes)]

    def seen(tensor: Tensor) -> Tensor:
        view = state.with_inner(node, tensor, axes).transposed(order).reshaped(merged)
        assert view is not None
        return view

    x = state.with_inner(node, state.tensor(node.inputs[0]), axes)
    inputs = [seen(x)]
    for value in node.operands[1:]:
        own = [1] * (len(shape) - len(value.dims)) + list(value.dims)
        spread = state.tensor(value).broadcast((*own[:start], *shape[start:]))
        view = state.with_inner(node, spread, axes).reshaped((*own[:start], merged[-1]))
        assert view is not None
        inputs.append(view.broadcast(merged))
    result = state.result(node, innermost(x.order, axes), axes)
    target = seen(result)
    axis = row_axis(target, len(merged) - 1)
    reaches: list[Reach | None] = [following(tensor, axis) for tensor in inputs]
    step = Step(node, Kernel.ROWWISE, inputs, [target], axis, reaches)
    step.attrs = attrs | {"mode": node.op}
    result.writers = (state.add(step),)
    return True


RULES: dict[str, Rule] = {"softmax": lower_rowwise, "layer_norm": lower_rowwise}
