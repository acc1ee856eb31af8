"""An average commutes with what is linear in each pixel alone.

mean(W x + b)     =  W mean(x) + b
mean(x * gates)   =  mean(x) * gates, also where branches are then summed, as in split attention
"""

from dataclasses import dataclass

from nbpasses.analysis.phases import pools_globally
from nbpasses.ir import Graph, Node
from nbpasses.ops import attrs_of, emit, is_view
from nbpasses.rewrite import NodePass, Record, other_use, precision_of, register_pass, replace
from nbpasses.tuning.planner import NARROWING_FACTOR


@register_pass
@dataclass(frozen=True)
class PoolFirstPass(NodePass):
    """Average before a 1x1 convolution or a gate, not after it, so that they see fewer pixels.

    A squeeze-excite block then pools the narrow input, and the wide result need not stay live.
    """

    before_shapes = True

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.op not in ("pool2d", "adaptive_pool2d") or node.dynamic_attrs or node.epilogue:
            return
        conv, attrs = node.inputs[0].producer, attrs_of(node)
        if attrs["mode"] != "avg" or conv is None or node.output.dtype.kind != "f":
            return
        if not _is_pointwise(conv):
            _pool_before_gates(graph, node, record)
            return
        x, weight, *bias = conv.operands
        widens = weight.dims[0] >= NARROWING_FACTOR * weight.dims[1] * attrs_of(conv)["groups"]
        shared = None if widens and pools_globally(node) else other_use(graph, conv.output, node)
        if attrs.get("auto_pad") or any(attrs.get("padding", ())):
            record.refused(node, "padding would be averaged with the bias")
        elif why := shared or precision_of(graph, record).why_as_written(conv, node.output):
            record.refused(node, why)
        else:
            pool = emit(graph, node.op, [x], node.attrs, name=f"{node.name}.first", before=node)
            operands, name = [pool.output, weight, *bias], f"{conv.name}.pooled"
            moved = emit(
                graph, conv.op, operands, conv.attrs, name=name, before=node, source=conv.source
            )
            record.did(node, f"averages `{x.name}` before `{conv.name}`")
            replace(graph, node, moved.output)


def _pool_before_gates(graph: Graph, pool: Node, record: Record) -> None:
    """Only the pooled map then stays live while its gates are computed."""
    chain, x, reader = list[Node](), pool.inputs[0], pool
    while (node := x.producer) and _keeps_pixels(node):
        if other_use(graph, x, reader) and not (is_view(node) and len(x.dims) > 4):
            break
        chain.insert(0, node)
        x, reader = node.inputs[0], node
    if x.producer is None or not any(node.op == "multiply" for node in chain):
        return
    if len(x.dims) != 4 or NARROWING_FACTOR * pool.output.size > pool.inputs[0].size:
        return
    if not precision_of(graph, record).is_approximate(x):
        record.refused(pool, f"`{x.name}` may hold exact or huge numbers, which its gates hide")
        return
    name, early = f"{pool.name}.first", graph.after(x.producer)
    pooled = emit(graph, pool.op, [x], pool.attrs, name=name, before=early).output
    for node in chain:
        shape = (*node.output.dims[:-2], *pooled.dims[-2:])
        attrs = {"shape": shape} if is_view(node) else node.attrs
        pooled = emit(graph, node.op, [pooled, *node.inputs[1:]], attrs, before=pool).output
    record.did(pool, f"averages `{x.name}` before its gates")
    replace(graph, pool, pooled)


def _keeps_pixels(node: Node) -> bool:
    """Whether it is linear in its first operand, and treats each pixel of that alike and alone."""
    if (
        node.epilogue
        or node.dynamic_attrs
        or not all(value.is_static for value in node.inputs + node.outputs)
    ):
        return False
    if node.op not in ("multiply", "sum", "reshape") or len(node.inputs[0].dims) < 4:
        return False
    x, result = node.inputs[0].dims, node.output.dims
    if node.op == "multiply":
        return x == result and set(node.inputs[1].dims[-2:]) <= {1}
    if node.op == "sum" and attrs_of(node)["axes"] != (1,):
        return False
    return len(result) >= 4 and x[-2:] == result[-2:]


def _is_pointwise(node: Node) -> bool:
    if node.op != "conv2d" or node.epilogue or node.dynamic_attrs or not node.inputs[1].is_static:
        return False
    attrs = attrs_of(node)
    return node.inputs[1].dims[2:] == attrs["stride"] == (1, 1) and not any(attrs["padding"])
