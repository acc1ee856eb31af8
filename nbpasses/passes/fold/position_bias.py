"""A bias that depends only on the distance from query to key, as in T5 and MPNet.

attention(q, k, v, table[buckets] + mask)           =  attention(q, k, v, mask, by_distance)
attention(q, k, v, where(seen, table[buckets], low))  =  the same, with where(seen, 0, low)

The bias is as large as the scores and is kept for all layers, but each of its diagonals is one
number. Those numbers become a weight, or for open sizes are worked out at each run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbpasses.ir import Array, ArrayWeight, DerivedWeight, Graph, Node, Value, Weight
from nbpasses.ir.sizes import is_open
from nbpasses.ops import OPS, attrs_of, emit, is_elementwise, is_view, reach, scalar
from nbpasses.ops.linalg import ABSORBING, is_constant_matrix
from nbpasses.ops.registry import is_builtin
from nbpasses.passes.cleanup.constant_values import computed
from nbpasses.passes.cleanup.even_indices import EvenIndices, even_indices
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import Pass, Record, register_pass, remove_unused
from nbpasses.tuning.passes import MAX_TRACED_OPS


@register_pass
@dataclass(frozen=True)
class PositionBiasPass(Pass):
    """Keep one number for each distance between tokens, in place of a bias for each score."""

    def run(self, graph: Graph, record: Record) -> None:
        biases: dict[Value, Value | None] = {}
        for node in graph.nodes:
            if (
                node.op != "attention"
                or len(node.inputs) != 4
                or node.dynamic_attrs
                or node.epilogue
            ):
                continue
            if not all(value.is_static for value in (*node.inputs, node.output)):
                continue
            if node.inputs[0].dims[:2] != node.output.dims[:2]:  # The mask may set its shape.
                continue
            mask, scores = node.inputs[3], (*node.output.dims[1:3], node.inputs[1].dims[2])
            for term in (term for term in _terms(mask) if term.is_static):
                if term.dims[-3:] != scores or (gather := _lookup_of(term)) is None:
                    continue
                if term not in biases:
                    biases[term] = _by_distance(graph, gather)
                if (bias := biases[term]) is None:
                    record.refused(node, f"`{term.name}` does not follow from distances alone")
                    continue
                graph.set_inputs(node, [*node.inputs[:3], _without(graph, node, term), bias])
                remove_unused(graph, [mask])
                record.did(node, f"looks `{term.name}` up by distance")
                break


def _terms(mask: Value) -> list[Value]:
    """What the mask may be the sum of, with something else."""
    if add := plain_producer(mask, "add"):
        return list(add.inputs)
    if choice := plain_producer(mask, "where"):
        options = choice.inputs[1:]
        return [kept for kept, other in (options, options[::-1]) if _hides(scalar(other) or 0)]
    return [mask]


def _hides(entry: float) -> bool:
    """Whether a bias added to this entry of a mask would change nothing."""
    return entry <= ABSORBING or entry == np.inf


def _without(graph: Graph, attention: Node, term: Value) -> Value:
    mask = attention.inputs[3]
    if add := plain_producer(mask, "add"):
        return add.inputs[1 - add.inputs.index(term)]
    zero = graph.add_weight("no_bias", np.zeros((), mask.dtype))
    if choice := plain_producer(mask, "where"):
        operands = [zero if value is term else value for value in choice.inputs]
        return emit(graph, "where", operands, before=attention).output
    return zero


def _lookup_of(bias: Value) -> Node | None:
    """The gather from a table of [bucket, head] of which the bias is a view, item for item."""
    value, axes = bias, list(range(len(bias.dims)))[-3:]
    while (node := value.producer) and is_view(node) and len(node.outputs) == 1:
        if not (whole := node.inputs[0]).is_static:
            return None
        for index, axis in enumerate(axes):
            read = (reach(node, axis) or [None])[0]
            if read is None or whole.dims[read.axis] != value.dims[axis]:
                return None
            if read.first is not None and not OPS[node.op].reshapes:
                return None
            axes[index] = read.axis
        value = whole
    gather, rank = plain_producer(value, "gather"), len(value.dims)
    if gather is None or attrs_of(gather)["axis"] != 0 or axes != [rank - 1, rank - 3, rank - 2]:
        return None
    table = gather.inputs[0]
    is_table = is_constant_matrix(table) and gather.inputs[1].is_static
    return gather if is_table and value.size == math.prod(bias.dims[-3:]) > 0 else None


def _by_distance(graph: Graph, gather: Node) -> Value | None:
    if is_open(*gather.inputs[1].dims):
        return _by_distance_at_each_run(graph, gather)
    table, buckets = gather.inputs[0], computed(graph, gather.inputs[1])
    if buckets is None or buckets.min() < -table.dims[0] or buckets.max() >= table.dims[0]:
        return None
    buckets = buckets.reshape(buckets.shape[-2:])
    if not np.array_equal(buckets[1:, 1:], buckets[:-1, :-1]):
        return None
    line = np.concatenate([buckets[0, ::-1], buckets[1:, 0]])
    assert table.weight is not None
    sources: list[Weight] = [table.weight, ArrayWeight(line)]
    weight = DerivedWeight(table.dtype, (table.dims[1], len(line)), _looked_up, *sources)
    return graph.add_weight(f"{table.name}.by_distance", weight)


def _by_distance_at_each_run(graph: Graph, gather: Node) -> Value | None:
    """The ops that make the buckets from distances are run on each distance once."""
    table, buckets = gather.inputs
    queries, keys = buckets.dims[-2:]
    if 1 in (queries, keys):  # The bias is a line already.
        return None
    sources: dict[Value, EvenIndices | Node | None] = {}
    if not _trace_distances(graph, buckets, sources):
        return None

    def op(name: str, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value:
        return emit(
            graph, name, operands, attrs, name=f"{gather.name}.{name}", before=gather
        ).output

    lines: dict[Value, Value] = {}
    for value, source in sources.items():
        if source is None:
            lines[value] = op("reshape", [value], {"shape": (1,)})
        elif isinstance(source, EvenIndices):
            start, step = source.start, source.steps[-2]
            ends = {"start": start - step * (keys - 1), "end": start + step * queries}
            lines[value] = op("arange", [], {**ends, "step": step, "dtype": value.dtype.name})
        elif source.op == "full":
            lines[value] = op("full", [], source.attrs | {"shape": (1,)})
        elif source.op == "expand":
            lines[value] = lines[source.inputs[0]]
        else:
            lines[value] = op(source.op, [lines[each] for each in source.inputs], source.attrs)
    line = op("expand", [lines[buckets]], {"shape": (queries + keys - 1,)})
    return op("transpose", [op("gather", [table, line], {})], {"perm": (1, 0)})


def _trace_distances(
    graph: Graph, value: Value, sources: dict[Value, EvenIndices | Node | None]
) -> bool:
    """Note, operands first, what each value is: a distance, an op on those, or one number."""
    if value in sources or not value.is_static or len(sources) > MAX_TRACED_OPS:
        return value in sources
    node = value.producer
    if value.size == 1:
        sources[value] = None
    elif (even := even_indices(graph, value)) and any(even.steps):
        *outer, down, across = (0, *even.steps)
        if any(outer) or is_open(down) or down + across:
            return False
        sources[value] = even
    elif node and (is_elementwise(node) or node.op in ("expand", "full")):
        if not plain_producer(value, node.op) or not is_builtin(OPS[node.op]):
            return False
        if not all(_trace_distances(graph, each, sources) for each in node.inputs):
            return False
        sources[value] = node
    return value in sources


def _looked_up(table: Array, buckets: Array) -> Array:
    return np.asarray(table[buckets].T)
