"""Give narrow weights to the kernels that read them as they are.

    x @ w          =  narrow_matmul(round_rows(x), w)     if w allows that rounding
    table[indices] =  widen_rows(bytes_of_table[indices])

It comes after the passes that look for plain layers.
"""

from dataclasses import dataclass
from typing import Any

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import NarrowWeight, transposed
from nbpasses.kernels.kinds.narrow.form import layer_of, why_wide
from nbpasses.ops import attrs_of, emit, op_of
from nbpasses.ops.narrow import GRANULE, TableRows
from nbpasses.ops.registry import is_builtin
from nbpasses.rewrite import Pass, Record, register_pass, take_over

_WEIGHT_OPERAND = {"conv2d": 1, "matmul": 1, "gather": 0}


@register_pass
@dataclass(frozen=True)
class NarrowPass(Pass):
    """Keep narrow weights narrow in memory, and multiply in the arithmetic that each allows."""

    def run(self, graph: Graph, record: Record) -> None:
        rounded: dict[Any, Value] = {}
        for node in graph.nodes:
            if node.op not in _WEIGHT_OPERAND or node.dynamic_attrs:
                continue
            weight, op = node.inputs[_WEIGHT_OPERAND[node.op]].weight, op_of(node)
            if not (isinstance(weight, NarrowWeight) and op and is_builtin(op)):
                continue
            if not all(value.is_static for value in node.inputs):
                continue
            if why := _why_wide_table(node, weight) if node.op == "gather" else why_wide(node):
                record.refused(node, f"its weight is widened, because {why}")
            elif node.op == "gather":
                record.did(_narrow_table(graph, node, weight), f"widens rows of {weight.format}")
            else:
                _narrow_layer(graph, node, rounded)
                record.did(node, f"multiplies {weight.format} in {weight.arithmetic}")


def _narrow_layer(graph: Graph, node: Node, rounded: dict[Any, Value]) -> None:
    layer, (x, weight, *others) = layer_of(node), node.inputs
    form = {"arithmetic": layer.arithmetic, "block": layer.block}
    if layer.arithmetic != "float32":
        attrs = form | {"axis": 1 if node.op == "conv2d" else -1}
        if (key := (x, *attrs.values())) not in rounded:
            name = f"{x.name}.{layer.arithmetic}"
            rounded[key] = emit(graph, "round_rows", [x], attrs, name=name, before=node).output
        x = rounded[key]
    node.attrs.pop("transpose_x", None)
    if node.attrs.pop("transpose_y", False):
        weight = graph.add_weight(weight.name, transposed(layer.weight, (1, 0)))
    node.op = f"narrow_{node.op}"
    node.attrs |= form
    graph.set_inputs(node, [x, weight, *others])


def _why_wide_table(node: Node, table: NarrowWeight) -> str | None:
    if len(table.shape) != 2 or attrs_of(node)["axis"] % 2 or not table.nbytes:
        return "it does not take rows of a matrix"
    if table.block_along(0) > 1 or (table.varies_along(1) and table.block_along(1) % GRANULE):
        return f"its scales do not each cover a multiple of {GRANULE} numbers of one row"
    return None


def _narrow_table(graph: Graph, node: Node, table: NarrowWeight) -> Node:
    rows = TableRows(table)
    operands = [graph.add_weight(f"{node.inputs[0].name}.rows", rows), node.inputs[1]]
    taken = emit(graph, "gather", operands, {"axis": 0}, name=f"{node.name}.bytes", before=node)
    heir = emit(
        graph, "widen_rows", [taken.output], rows.layout, name=f"{node.name}.widen", before=node
    )
    take_over(graph, heir, node)
    return heir
