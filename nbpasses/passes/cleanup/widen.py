"""Half-precision networks on the float32 kernels: `f(x) = float16(f(float32(x)))`.

Between two widened ops the casts cancel, so only the network's inputs and outputs stay narrow,
and its weights, which kernels widen in registers.
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import OPS, attrs_of, emit, op_of
from nbpasses.ops.carried import EXTEND
from nbpasses.ops.registry import is_builtin
from nbpasses.rewrite import Pass, Record, opaque_use, precision_of, register_pass, remove_unused


@register_pass
@dataclass(frozen=True)
class WidenPass(Pass):
    """Compute a float16 network's layers in float32, for which there are kernels."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        narrow = [node for node in graph.nodes if _can_widen(node)]
        # Casts and element-wise ops alone may be there for their rounding.
        if not any(OPS[node.op].flops for node in narrow):
            return
        # A cast to float16 is also a rounding, which a later op may depend on.
        precision = precision_of(graph, record)
        rounding = {node: precision.why_exact(node.output) for node in narrow if _narrows(node)}
        wide: dict[Value, Value] = {}
        for node in narrow:
            if why := rounding.get(node):
                record.refused(node, why)
                continue
            record.did(_widen(graph, node, wide), "computes in float32")
        remove_unused(graph, wide)


def _is_half(value: Value) -> bool:
    return bool(value.dtype == np.float16)


def _is_argument(value: Value) -> bool:
    return value.producer is None and value.weight is None


def _narrows(node: Node) -> bool:
    """Nothing depends on the last digits of a packed cache, which has lost them already."""
    if node.op != "cast" or not _is_half(node.output) or _is_half(source := node.inputs[0]):
        return False
    return source.producer is None or source.producer.op != "unpack_rows"


def _can_widen(node: Node) -> bool:
    op = op_of(node)
    if (
        op is None
        or not is_builtin(op)
        or node.regions
        or node.epilogue
        or opaque_use(*node.outputs)
    ):
        return False
    if node.op == EXTEND:
        return False  # A cache stays in its place, and in its dtype.
    if node.op in ("append", "gather", "slice") and _is_argument(node.inputs[0]):
        return False  # In a loop, each iteration would convert all of it to move one row.
    return any(map(_is_half, node.inputs + node.outputs))


def _widen(graph: Graph, node: Node, wide: dict[Value, Value]) -> Node:
    def widened(value: Value) -> Value:
        if not _is_half(value):
            return value
        if value not in wide and value.weight is not None:
            wide[value] = graph.add_weight(f"{value.name}.wide", NarrowWeight(value.weight))
        elif value not in wide:
            wide[value] = emit(graph, "cast", [value], {"dtype": "float32"}, before=node).output
        return wide[value]

    attrs = node.attrs | {name: widened(value) for name, value in node.dynamic_values.items()}
    if attrs_of(node).get("dtype") == "float16":
        attrs["dtype"] = "float32"
    names = [f"{value.name}.wide" if _is_half(value) else value.name for value in node.outputs]
    operands = list(map(widened, node.operands))
    twin = emit(graph, node.op, operands, attrs, name=node.name, results=names, before=node)
    twin.hints.update(node.hints)
    results = list(twin.outputs)
    for index, (old, new) in enumerate(zip(node.outputs, twin.outputs, strict=True)):
        maker = twin
        if old.dtype == new.dtype:
            results[index] = old
        else:
            wide[old] = new
            maker = emit(graph, "cast", [new], {"dtype": "float16"}, before=node)
            maker.outputs = (old,)
        old.producer = maker
    twin.outputs = tuple(results)
    graph.remove(node)
    return twin
