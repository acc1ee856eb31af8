"""`conv1x1(x, stride) = conv1x1(x[::stride, ::stride])`.

A residual block's shortcut stays live while the other branch computes its gate. The pixels that it
reads are smaller than both its input and its result.
"""

from dataclasses import dataclass

from nbpasses.analysis.phases import Phases
from nbpasses.ir import Graph, Node
from nbpasses.ops import attrs_of, emit
from nbpasses.rewrite import Pass, Record, register_pass


@register_pass
@dataclass(frozen=True)
class SubsampleFirstPass(Pass):
    """Take the pixels that a strided shortcut reads, if its wider result would stay live long."""

    def run(self, graph: Graph, record: Record) -> None:
        shortcuts = list(filter(_widens_some_pixels, graph.nodes))
        phases = Phases(graph).numbers() if shortcuts else {}
        for conv in shortcuts:
            if all(phases[reader] == phases[conv] for reader in conv.output.readers):
                record.refused(conv, "its result is read in the same phase")
                continue
            x, attrs = conv.inputs[0], {"kernel": (1, 1), "stride": conv.attrs["stride"]}
            taken = emit(graph, "pool2d", [x], attrs | {"mode": "avg"}, before=conv).output
            graph.set_inputs(conv, [taken, *conv.inputs[1:]])
            conv.attrs = {**conv.attrs, "stride": (1, 1)}
            record.did(conv, f"`{taken.name}` stays live, in place of `{x.name}` or its result")


def _widens_some_pixels(node: Node) -> bool:
    if node.op != "conv2d" or node.dynamic_attrs or node.output.dtype.kind != "f":
        return False
    (x, weight, *_), attrs = node.operands, attrs_of(node)
    if x.producer is None or not weight.is_static or weight.dims[2:] != (1, 1):
        return False
    widens = weight.dims[0] > weight.dims[1] * attrs["groups"]
    return widens and attrs["stride"] != (1, 1) and not any(attrs["padding"])
