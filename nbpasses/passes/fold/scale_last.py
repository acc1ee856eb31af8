"""Scaling whole rows commutes with a product: `(x / s) @ y = (x @ y) / s`, and so for y's columns.

Attention across channels normalises two maps along their pixels, and then multiplies them into a
small matrix. Scaled afterwards, neither map is copied.
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import attrs_of, emit
from nbpasses.ops.linalg import matrix_transpose, swaps_matrix
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import NodePass, Record, other_use, precision_of, register_pass, replace
from nbpasses.tuning.planner import NARROWING_FACTOR


@register_pass
@dataclass(frozen=True)
class ScaleLastPass(NodePass):
    """Scale the small result of a matmul, not its large operands."""

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.op != "matmul" or node.epilogue or node.output.dtype != "float32":
            return
        if not all(value.is_static and len(value.dims) > 1 for value in node.inputs):
            return
        operands, attrs, factors = list(node.inputs), attrs_of(node), []
        for side, flag in enumerate(("transpose_x", "transpose_y")):
            value, reader = operands[side], node
            swap = plain_producer(value, "transpose")
            if swap and swaps_matrix(swap) and not other_use(graph, value, node):
                value, reader = swap.inputs[0], swap
            scaling = plain_producer(value, "multiply", "divide")
            if scaling is None or value.size < NARROWING_FACTOR * node.output.size:
                continue
            transposed = attrs[flag] != (reader is swap)
            (whole, factor), summed = scaling.inputs, -1 if transposed == side else -2
            if whole.shape != value.shape or not factor.is_static or len(factor.dims) < 2:
                continue
            if factor.dims[summed] != 1 or other_use(graph, value, reader):
                continue
            if not precision_of(graph, record).is_approximate(whole):
                record.refused(node, f"`{whole.name}` may hold exact or huge numbers until scaled")
                continue
            operands[side], attrs[flag] = whole, transposed
            factors.append((scaling.op, _swapped(graph, factor, node) if transposed else factor))
            record.did(node, f"`{factor.name}` scales the product, not `{whole.name}`")
        if factors:
            result = emit(graph, "matmul", operands, attrs, before=node).output
            for op, factor in factors:
                result = emit(graph, op, [result, factor], before=node).output
            replace(graph, node, result)


def _swapped(graph: Graph, value: Value, before: Node) -> Value:
    attrs = {"perm": matrix_transpose(len(value.dims))}
    return emit(graph, "transpose", [value], attrs, before=before).output
