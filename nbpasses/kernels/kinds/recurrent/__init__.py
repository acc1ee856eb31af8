"""Recurrent layers with their usual options. The others run on their references."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from nbpasses.ir import Node, Value
from nbpasses.kernels.common.packing import panel_bytes, with_packed
from nbpasses.kernels.launch import Call
from nbpasses.kernels.lowering.rules import lowers
from nbpasses.kernels.lowering.state import Lowering, following
from nbpasses.ops import OPS, Reach, attrs_of
from nbpasses.ops.registry import Reaches
from nbpasses.plan.checker.access import Access
from nbpasses.plan.constants import as_weight
from nbpasses.plan.cost import kernel_seconds
from nbpasses.plan.kind import Held, Kind, Layouts, contiguous
from nbpasses.plan.steps import Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Recurrent(Kind):
    """Its inputs are the gates' inputs, the first states, and then the constants."""

    name = "recurrent"
    overreads = False
    scratch_name = "state to multiply"

    reverse: bool
    #: A GRU that resets its state before the candidate's product.
    resets_first: bool
    #: An LSTM that rounds its hidden state to bytes before the product.
    rounds_hidden: bool = False

    def seconds(self, step: Step) -> float:
        return kernel_seconds(step)

    def reread_bytes(self, step: Step) -> int:
        return 2 * step.node.inputs[1].nbytes  # With nothing to hide the wait, they count double.

    def scratch_bytes(self, step: Step, threads: int) -> int:
        return step.outputs[1].nbytes if self.resets_first or self.rounds_hidden else 0

    def packed_weights(self, step: Step) -> Held:
        constants = step.inputs[len(step.outputs) :]
        rows, units = constants[0].shape
        nbytes = panel_bytes(rows // units, units, units)
        return with_packed(step, constants, nbytes, self.name, self.resets_first)

    def reach(self, step: Step, axis: int) -> Reaches | None:
        return [Reach(axis)] if axis == 0 and not attrs_of(step.node)["reverse"] else None

    def layouts(self, step: Step) -> Layouts:
        return contiguous(-1, *step.inputs[: len(step.outputs)], *step.outputs)

    def match(self, access: Access) -> None:
        node, (x, weight, *others) = access.node, access.operands
        starts = [
            start.broadcast(node.output.dims[1:]) for start in others[1 - len(node.outputs) :]
        ]
        access.reads(x, *starts, weight, *others[: node.op == "gru"])
        access.writes_results()

    def follows_op(self, step: Step) -> bool:
        options_alike = _options(step.node).items() <= vars(self).items()
        return options_alike and self.has_attributes_of(step.node, "reverse")

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.recurrent.launch import launch

        return launch(self, binder, step)


def _options(node: Node) -> dict[str, bool]:
    attrs = attrs_of(node)
    return {
        "resets_first": not attrs.get("linear_before_reset", True),
        "rounds_hidden": attrs.get("rounds_hidden", False),
    }


_ANY_VALUE = {"reverse", "linear_before_reset", "rounds_hidden"}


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
    kind = Recurrent.from_op(node, **_options(node))
    step = Step(node, kind, inputs + constants, outputs)
    if not attrs["reverse"]:  # The last states carry it from one band of time steps to the next.
        step.axis, step.reaches = 0, [following(inputs[0], 0)]
    state.add(step)
    return True


@lowers("simple_rnn")
def lower_simple_rnn(state: Lowering, node: Node) -> bool:
    _, weight, *first = node.operands
    return len(first) == 1 and _lower(state, node, [weight], first)


@lowers("gru")
def lower_gru(state: Lowering, node: Node) -> bool:
    _, weight, bias, *first = node.operands
    return (
        len(first) == 1
        and bias.size == weight.dims[0]
        and _lower(state, node, [weight, bias], first)
    )


@lowers("lstm")
def lower_lstm(state: Lowering, node: Node) -> bool:
    _, weight, peepholes, *first = node.operands
    peeps = state.tensor(peepholes)
    blind = peeps.is_constant and as_weight(peeps).available and not as_weight(peeps).array().any()
    return len(first) == 2 and blind and _lower(state, node, [weight], first)
