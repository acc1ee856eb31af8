"""Give narrow weights to the kernels that read them as they are.

    x @ w          =  narrow_matmul(round_rows(x), w)     if w allows that rounding
    table[indices] =  widen_rows(bytes_of_table[indices])
    table[indices] =  take_filters(numbers[indices], w)   if the table is w transposed

It comes after the passes that look for plain layers.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.ir import Array, DerivedWeight, Graph, Node, Value, Weight
from nbpasses.ir.narrow import NarrowWeight, are_equal, reshaped, transposed
from nbpasses.kernels.kinds.narrow.form import layer_of, levels_of, why_wide
from nbpasses.ops import attrs_of, emit, op_of
from nbpasses.ops.blocks import GRANULE, TableRows
from nbpasses.ops.registry import is_builtin
from nbpasses.ops.storage import storage_conflicts, unshare
from nbpasses.passes.fold.affine import affine_of
from nbpasses.passes.narrow.attention import narrow_attention
from nbpasses.rewrite import Pass, Record, precision_of, register_pass, remove_unused, take_over

_WEIGHT_OPERAND = {"conv2d": 1, "matmul": 1, "gather": 0}


@register_pass
@dataclass(frozen=True)
class NarrowPass(Pass):
    """Keep narrow weights and caches narrow, and multiply in the arithmetic that each allows."""

    def run(self, graph: Graph, record: Record) -> None:
        rounded: dict[Any, Value] = {}
        tables = []  # They wait until the products that they may be tied to are narrow.
        for node in graph.nodes:
            if node.dynamic_attrs or not ((op := op_of(node)) and is_builtin(op)):
                continue
            if node.op == "attention":
                narrow_attention(graph, node, record)
            if node.op not in _WEIGHT_OPERAND:
                continue
            weight = node.inputs[_WEIGHT_OPERAND[node.op]].weight
            if not isinstance(weight, NarrowWeight):
                continue
            if not all(value.is_static for value in node.inputs):
                continue
            why = _why_wide_table(node, weight) if node.op == "gather" else why_wide(node)
            if node.op != "gather" and weight.scale and weight.arithmetic == "float32":
                # The kernel scales each sum, and not each weight.
                why = why or precision_of(graph, record).why_as_written(node)
            if why:
                record.refused(node, f"its weight is widened, because {why}")
            elif node.op == "gather":
                tables.append((node, weight))
            else:
                _narrow_layer(graph, node, rounded)
                record.did(node, f"multiplies {weight.packed_format} in {weight.arithmetic}")
        for node, table in tables:
            record.did(*_narrow_table(graph, node, table))
        if record.changed:  # An operand may now be read later, after its storage is reused.
            unshare(graph, {conflict.lost.storage for conflict in storage_conflicts(graph)})


def _narrow_layer(graph: Graph, node: Node, rounded: dict[Any, Value]) -> None:
    layer, (x, weight, *others) = layer_of(node), (old := node.inputs)
    form: dict[str, Any] = {"arithmetic": layer.arithmetic, "block": layer.block}
    if layer.arithmetic != "float32":
        attrs = form | {"axis": 1 if node.op == "conv2d" else -1}
        attrs |= {"levels": levels_of(node)} if layer.arithmetic.startswith("int") else {}
        if (key := (x, *attrs.values())) not in rounded:
            name, operands = f"{x.name}.{layer.arithmetic}", _factored(graph, x, node)
            rounded[key] = emit(graph, "round_rows", operands, attrs, name=name, before=node).output
        x = rounded[key]
    node.attrs.pop("transpose_x", None)
    if node.attrs.pop("transpose_y", False):
        weight = graph.add_weight(weight.name, transposed(layer.weight, (1, 0)))
    node.op = f"narrow_{node.op}"
    node.attrs |= form
    graph.set_inputs(node, [x, weight, *others])
    remove_unused(graph, old)


def _factored(graph: Graph, x: Value, layer: Node) -> list[Value]:
    """Its source and its factors, if `x` is a product by one number for each channel."""
    step = affine_of(x.producer) if x.producer and x.producer.op == "multiply" else None
    channels = -3 if layer.op == "conv2d" else -1
    if step is None or step.factor is None or step.axis != channels:
        return [x]
    factors = reshaped(step.factor, (x.dims[channels],))
    return [step.source, graph.add_weight(f"{x.name}.factors", factors)]


def _why_wide_table(node: Node, table: NarrowWeight) -> str | None:
    if len(table.shape) != 2 or attrs_of(node)["axis"] % 2 or not table.nbytes:
        return "it does not take rows of a matrix"
    if table.format == "int16":
        return "it is a table of int16"
    if table.block_along(0) > 1 or (table.varies_along(1) and table.block_along(1) % GRANULE):
        return f"its scales do not each cover a multiple of {GRANULE} numbers of one row"
    return None


def _tied_layer(graph: Graph, table: NarrowWeight) -> Node | None:
    """The product that has the table's rows as its filters, and no bias packed with them."""
    for node in graph.nodes:
        is_biased = any(fused.op == "add" for fused in node.epilogue[:1])
        if node.op == "narrow_matmul" and not is_biased and are_equal(layer_of(node).weight, table):
            return node
    return None


def _narrow_table(graph: Graph, node: Node, table: NarrowWeight) -> tuple[Node, str]:
    rows: Weight
    if tied := _tied_layer(graph, table):
        count = table.shape[0]  # Gathering the rows' numbers checks the indices.
        rows = DerivedWeight(np.dtype(np.int32), (count, 1), _numbers, count=count)
        op, weights, attrs = "take_filters", tied.inputs[1:], tied.attrs
        text = f"reads its rows from the weight of `{tied.name}`"
    else:
        rows = TableRows(table)
        op, weights, attrs, text = "widen_rows", (), rows.layout, f"widens rows of {table.format}"
    operands = [graph.add_weight(f"{node.inputs[0].name}.rows", rows), node.inputs[1]]
    taken = emit(graph, "gather", operands, {"axis": 0}, name=f"{node.name}.bytes", before=node)
    heir = emit(graph, op, [taken.output, *weights], attrs, name=f"{node.name}.widen", before=node)
    take_over(graph, heir, node)
    return heir, text


def _numbers(count: int) -> Array:
    return np.arange(count, dtype=np.int32)[:, None]
