"""A backward LSTM or GRU is a forward one on flipped time: `back(f(x)) = flip(forth(f(flip(x))))`.

Bands only go forward, so a backward layer would wait for all of its gates, which are three or four
times as large as its result. The flips are views.
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Node, Value
from nbpasses.ops import emit, op_of, reach
from nbpasses.ops.registry import is_builtin
from nbpasses.passes.tiling.tiles import slice_attrs
from nbpasses.rewrite import NodePass, Record, opaque_use, other_use, register_pass, remove_unused


@register_pass
@dataclass(frozen=True)
class ForwardRecurrencePass(NodePass):
    """Run a backward LSTM or GRU forward on flipped inputs, so that its gates are made in bands."""

    def run_node(self, node: Node, graph: Graph, record: Record) -> None:
        op = op_of(node)
        if op is None or not (op.scans and is_builtin(op) and node.attrs.get("reverse")):
            return
        if "lengths" in op.signature.bind(*node.operands).arguments or not node.output.is_static:
            record.refused(node, "its items may differ in length, or its shape is not known")
            return
        gates, every = node.inputs[0], node.output
        maker = gates.producer
        reaches = reach(maker, 0) if maker and maker.op == "matmul" else None
        if maker is None or reaches is None or node.inputs.count(gates) > 1:
            record.refused(node, "its gates are not a product with a row for each time step")
            return
        if why := other_use(graph, gates, node) or opaque_use(every):
            record.refused(node, why)
            return
        pairs = zip(maker.inputs, reaches, strict=True)
        graph.set_inputs(
            maker, [_flipped(graph, x, read.axis, maker) if read else x for x, read in pairs]
        )
        graph.rename(gates, f"{gates.name}.flipped")
        flipped = graph.new_value(f"{every.name}.flipped", every.dtype, every.shape)
        node.attrs["reverse"], flipped.producer = False, node
        node.outputs = (flipped, *node.outputs[1:])
        back = _flipped(graph, flipped, 0, graph.after(node)).producer
        assert back is not None
        back.outputs, every.producer, back.scope = (every,), back, node.scope
        remove_unused(graph, [every])
        record.did(node, "runs forward, on flipped time steps")


def _flipped(graph: Graph, value: Value, axis: int, before: Node | None) -> Value:
    attrs = slice_attrs(value, axis, slice(None, None, -1))
    return emit(graph, "slice", [value], attrs, name=f"{value.name}.flip", before=before).output
