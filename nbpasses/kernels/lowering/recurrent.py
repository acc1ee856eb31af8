"""Recurrent layers with their usual options. The others run on their references."""

from collections.abc import Sequence

from nbpasses.ir import Node, Value
from nbpasses.kernels.lowering.state import Lowering, Rule, following
from nbpasses.ops import OPS, attrs_of
from nbpasses.plan.constants import as_weight
from nbpasses.plan.steps import Kernel, Step
from nbpasses.plan.tensors import Buffer, Home

_ANY_VALUE = {"reverse", "linear_before_reset"}


def _lower(state: Lowering, node: Node, weights: Sequence[Value], first: Sequence[Value]) -> bool:
    attrs, constants = attrs_of(node), [state.tensor(value) for value in weights]
    defaults = OPS[node.op].defaults
    usual = all(attrs[name] == defaults[name] for name in attrs.keys() - _ANY_VALUE)
    if (
        not usual
        or len(node.outputs) != 1 + len(first)
        or not all(t.is_constant for t in constants)
    ):
        return False
    starts = [state.tensor(value).broadcast(node.output.dims[1:]) for value in first]
    inputs = [state.with_inner(node, state.tensor(node.inputs[0]), [2])]
    inputs += [state.with_inner(node, tensor, [1]) for tensor in starts]
    outputs = [state.allocate(value) for value in node.outputs]
    step = Step(node, Kernel.RECURRENT, inputs + constants, outputs, attrs=attrs)
    if not attrs.get("linear_before_reset", True):
        step.scratch = Buffer(f"reset state of {node.name}", Home.ARENA, outputs[1].nbytes)
    if not attrs["reverse"]:  # The last states carry it from one band of time steps to the next.
        step.axis, step.reaches = 0, [following(inputs[0], 0)]
    state.add(step)
    return True


def lower_simple_rnn(state: Lowering, node: Node) -> bool:
    _, weight, *first = node.operands
    return len(first) == 1 and _lower(state, node, [weight], first)


def lower_gru(state: Lowering, node: Node) -> bool:
    _, weight, bias, *first = node.operands
    return (
        len(first) == 1
        and bias.size == weight.dims[0]
        and _lower(state, node, [weight, bias], first)
    )


def lower_lstm(state: Lowering, node: Node) -> bool:
    _, weight, peepholes, *first = node.operands
    peeps = state.tensor(peepholes)
    blind = peeps.is_constant and as_weight(peeps).available and not as_weight(peeps).array().any()
    return len(first) == 2 and blind and _lower(state, node, [weight], first)


RULES: dict[str, Rule] = {"simple_rnn": lower_simple_rnn, "gru": lower_gru, "lstm": lower_lstm}
