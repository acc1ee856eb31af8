"""Removal of control-dependency variables."""

from dataclasses import dataclass

from nbpasses.formats.paddle.versions import CONTROL_VARS
from nbpasses.ir import Graph
from nbpasses.rewrite import Pass, Record, register_pass

#: In the graph's `attrs`: its number of ops when the pass ran.
OP_COUNT = "op_count"


@register_pass
@dataclass(frozen=True)
class InferCleanGraphPass(Pass):
    """Remove the control-dependency variables of a program's graph, and record its number of ops.

    No later sort can go wrong for it, since the order of writes follows from the shared storage.
    """

    before_shapes = True
    runs_in_regions = False

    def run(self, graph: Graph, record: Record) -> None:
        control_vars = graph.attrs.pop(CONTROL_VARS, ())
        nodes = {n.name: n for block in graph.walk() for n in block.nodes} if control_vars else {}
        for name, before, after in control_vars:
            record.did(nodes.get(after), f"removed `{name}`, which made it wait for `{before}`")
        count = sum(len(block) for block in graph.walk())
        if graph.attrs.get(OP_COUNT) != count:
            graph.attrs[OP_COUNT] = count
            record.did(None, f"recorded the number of ops, {count}")
