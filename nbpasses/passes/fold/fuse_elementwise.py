"""Fuse element-wise ops into their producer's epilogue, so that their operand is never stored."""

from dataclasses import dataclass

import numpy as np

from nbpasses.analysis.live_bytes import Lifetimes
from nbpasses.errors import PassError
from nbpasses.ir import Fused, Graph, Node, Value
from nbpasses.ops import OPS, op_of, overwritable
from nbpasses.ops.quantization import can_end_in_bytes
from nbpasses.plan.steps import MAX_FUSED
from nbpasses.rewrite import Pass, Record, other_use, register_pass, take_over
from nbpasses.tuning import planner as tuning

#: Later passes may add to an epilogue, which kernels must still have room for.
MAX_STEPS = MAX_FUSED - 2


@register_pass
@dataclass(frozen=True)
class FuseElementwisePass(Pass):
    """Apply activations, biases, residual adds and gates while a result is still in registers."""

    max_steps: int = MAX_STEPS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.max_steps <= MAX_STEPS:
            raise PassError(f"`max_steps` of `{self.name}` must be from 0 to {MAX_STEPS}")

    def run(self, graph: Graph, record: Record) -> None:
        lifetimes = Lifetimes(graph)
        position = dict(lifetimes.position)  # An op that moves takes its reader's place.
        for node in lifetimes.order:
            op = op_of(node)
            if op is None or not op.fusible or any(v.dtype != np.float32 for v in node.operands):
                continue
            producers, reasons = [], []
            for value in dict.fromkeys(node.operands):
                if value.producer is None:
                    continue
                why = self._obstacle(graph, value.producer, value, node)
                if why := why or _would_wait(value.producer, node, position, lifetimes):
                    reasons.append(why)
                else:
                    producers.append(value.producer)
            if producers:
                # Prefer an op with real arithmetic (it declares `flops`), which hides the extra
                # read. Else take the later, which can write over the other operand.
                producer = max(producers, key=lambda p: (OPS[p.op].flops is not None, position[p]))
                _fuse(graph, producer, node, position)
                record.did(producer, f"took in `{node.name}`: {producer.label}", f"fused_{node.op}")
            elif reasons:
                record.refused(node, "; ".join(reasons))

    def _obstacle(self, graph: Graph, producer: Node, value: Value, node: Node) -> str | None:
        op = op_of(producer)
        if op is None or not op.takes_epilogue or len(producer.outputs) != 1:
            return f"`{producer.name}` ({producer.op}) cannot apply further steps"
        if why := other_use(graph, value, node):
            return why
        if node.dynamic_attrs:
            return f"`{node.dynamic_attrs[0]}` is only known at run time"
        if node.inputs.count(value) > 1:
            return f"`{value.name}` is needed twice"
        if node.op == "to_bytes" and not can_end_in_bytes(producer):
            return f"`{producer.name}` ({producer.op}) cannot store bytes"
        if node.op != "to_bytes" and value not in overwritable(node):
            return f"`{value.name}` is, or may be, broadcast to a larger shape"
        if len(producer.epilogue) + 1 + len(node.epilogue) > self.max_steps:
            return f"`{producer.name}` would have more than {self.max_steps} fused steps"
        return None


def _would_wait(
    producer: Node, node: Node, position: dict[Node, int], lifetimes: Lifetimes
) -> str | None:
    """A feature pyramid's lateral convolution should run early, to free the wide map it reads."""
    source = producer.inputs[0] if producer.inputs else producer.output
    if source.producer is None or not (source.is_static and producer.output.is_static):
        return None
    if source.nbytes < tuning.NARROWING_FACTOR * producer.output.nbytes:
        return None
    others = [
        position[x.producer] for x in node.inputs if x.producer and x.producer is not producer
    ]
    if others and lifetimes.is_long_wait(position[source.producer], max(others)):
        return f"`{producer.name}` would have to wait, and so keep the larger `{source.name}`"
    return None


def _fuse(graph: Graph, producer: Node, node: Node, position: dict[Node, int]) -> None:
    value = producer.output
    others = [other for other in node.inputs if other is not value]
    if any(other.producer and position[other.producer] > position[producer] for other in others):
        graph.move(producer, node)
        position[producer] = position[node]
    binary = len(node.operands) == 2
    swapped = node.inputs[0] is not value and not OPS[node.op].commutative
    producer.epilogue = (
        *producer.epilogue,
        Fused(node.op, dict(node.attrs), binary, swapped),
        *node.epilogue,
    )
    graph.set_inputs(producer, [*producer.inputs, *others])
    take_over(graph, producer, node)
