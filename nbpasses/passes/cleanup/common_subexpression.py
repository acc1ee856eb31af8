"""Common subexpressions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import NarrowWeight, are_equal, transposed
from nbpasses.ops import OPS, attrs_of, constant
from nbpasses.rewrite import Pass, Record, opaque_use, register_pass
from nbpasses.tuning.passes import MAX_COMPARED_ELEMENTS


@register_pass
@dataclass(frozen=True)
class CommonSubexpressionPass(Pass):
    """Compute once what several ops compute from the same operands."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        seen: dict[Hashable, Node] = {}
        for node in graph.nodes:
            graph.settle(node)
            if node.op not in OPS or node.regions or node.epilogue or OPS[node.op].random:
                continue
            if node.op == "gather":
                _tie_table(graph, node, record)
            try:
                first = seen.setdefault(_key(node, node.inputs), node)
            except TypeError:  # an attribute that cannot be hashed
                continue
            if first is node:
                _extend_concat(graph, node, seen, record)
                continue
            pairs = list(zip(node.outputs, first.outputs, strict=True))
            if any(graph.is_output(result) and graph.is_output(twin) for result, twin in pairs):
                record.refused(node, f"it repeats `{first.name}`, but each output needs an array")
            elif why := opaque_use(*node.outputs):
                record.refused(node, why)
            else:
                for result, twin in pairs:
                    graph.replace_uses(result, twin, lazily=True)
                graph.remove(node)
                record.did(node, f"removed: it repeats `{first.name}`")


def _extend_concat(graph: Graph, node: Node, seen: dict[Hashable, Node], record: Record) -> None:
    """PyTorch's DenseNet joins all earlier features again in each layer."""
    if node.op != "concat" or node.dynamic_attrs or len(node.inputs) < 3:
        return
    earlier = seen.get(_key(node, node.inputs[:-1]))
    if earlier and not opaque_use(earlier.output):
        graph.set_inputs(node, [earlier.output, node.inputs[-1]])
        record.did(node, f"only adds `{node.inputs[1].name}` to `{earlier.name}`")


def _tie_table(graph: Graph, node: Node, record: Record) -> None:
    """Exporters write a tied embedding twice. Found here, no plan need compare the two again."""
    table = node.inputs[0].weight
    if not isinstance(table, NarrowWeight) or len(table.shape) != 2:
        return
    for product in (each for each in graph.nodes if each.op == "matmul"):
        weight = product.inputs[1].weight
        if not isinstance(weight, NarrowWeight) or len(weight.shape) != 2:
            continue
        filters = weight if attrs_of(product)["transpose_y"] else transposed(weight, (1, 0))
        if are_equal(filters, table):
            if filters.key != table.key:
                shared = graph.add_weight(node.inputs[0].name, filters)
                graph.set_inputs(node, [shared, *node.inputs[1:]])
                record.did(node, f"its table is the weight of `{product.name}`")
            return


def _identity(value: Value) -> Hashable:
    if value.weight is None:
        return value
    known = constant(value) if value.size <= MAX_COMPARED_ELEMENTS else None
    return value.weight.key if known is None else (value.dtype, value.shape, known.tobytes())


def _key(node: Node, values: Sequence[Value]) -> Hashable:
    inputs = tuple(map(_identity, values))
    operands = frozenset(inputs) if OPS[node.op].commutative else inputs
    return node.op, operands, frozenset(node.attrs.items()), node.dynamic_attrs, len(node.outputs)
