"""An average and a 1x1 convolution commute: `mean(W x + b) = W mean(x) + b`."""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node
from nbpasses.memory.recomputing import pools_globally
from nbpasses.ops import attrs_of, emit
from nbpasses.rewrite import NodePass, Record, other_use, register_pass, replace


@register_pass
@dataclass(frozen=True)
class PoolFirstPass(NodePass):
    """Average before a 1x1 convolution, not after it, so that the convolution sees fewer pixels.

    A squeeze-excite block then pools the narrow input, and the wide result need not wait for it.
    """

    before_shapes = True

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        if node.op not in ("pool2d", "adaptive_pool2d") or node.late or node.post:
            return
        conv, attrs = node.inputs[0].producer, attrs_of(node)
        if attrs["mode"] != "avg" or conv is None or not _is_pointwise(conv):
            return
        x, weight, *bias = conv.operands
        widens = weight.dims[0] >= 2 * weight.dims[1] * attrs_of(conv)["groups"]
        if attrs.get("auto_pad") or any(attrs.get("padding", ())):
            record.refused(node, "padding would be averaged with the bias")
        elif (why := other_use(graph, conv.output, node)) and not (widens and pools_globally(node)):
            record.refused(node, why)
        else:
            pool = emit(graph, node.op, [x], node.attrs, name=f"{node.name}.first", before=node)
            operands, name = [pool.output, weight, *bias], f"{conv.name}.pooled"
            moved = emit(
                graph, conv.op, operands, conv.attrs, name=name, before=node, source=conv.source
            )
            record.did(node, f"averages `{x.name}` before `{conv.name}`")
            replace(graph, node, moved.output)


def _is_pointwise(node: Node) -> bool:
    if node.op != "conv2d" or node.post or node.late or not node.inputs[1].is_static:
        return False
    attrs = attrs_of(node)
    return node.inputs[1].dims[2:] == attrs["stride"] == (1, 1) and not any(attrs["padding"])
