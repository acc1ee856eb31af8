"""Attention on narrow numbers.

    attention(q, view(widen(k)), view(widen(v)))  =  attention(q, view(k), view(v))

If the layer that makes the queries may round its input, attention may round to 16-bit integers,
which loses less.
"""

from typing import NamedTuple

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.narrow import NarrowWeight
from nbpasses.ops import attrs_of, emit, is_elementwise, op_of
from nbpasses.ops.caches import cache_blocks
from nbpasses.ops.narrow import PLAIN_LAYERS
from nbpasses.rewrite import Record, remove_unused


def narrow_attention(graph: Graph, node: Node, record: Record) -> None:
    if node.output.dtype != np.float32 or not all(value.is_static for value in node.inputs):
        return
    if _is_rounded(node.inputs[0]) and attrs_of(node)["arithmetic"] != "int16":
        node.attrs["arithmetic"] = "int16"
        record.did(node, "multiplies in int16")
    key, value = map(_Widened.of, old := node.inputs[1:3])
    if key is None or value is None or key.narrow.dtype != value.narrow.dtype:
        return
    if key.is_packed:
        node.attrs["packed_width"] = node.output.dims[3]
    narrow = (each.viewed(graph, node) for each in (key, value))
    graph.set_inputs(node, [node.inputs[0], *narrow, *node.inputs[3:]])
    remove_unused(graph, old)
    record.did(node, f"reads keys and values of {'int8' if key.is_packed else 'float16'}")


def _is_rounded(value: Value) -> bool:
    while (node := value.producer) and (op := op_of(node)):
        if PLAIN_LAYERS.get(node.op, node.op) in PLAIN_LAYERS.values():
            weight = node.inputs[1].weight
            return isinstance(weight, NarrowWeight) and weight.arithmetic != "float32"
        if not (op.moves or is_elementwise(node) or node.op in ("rotary", "rms_norm")):
            break
        value = next((each for each in node.operands if each.producer), node.inputs[0])
    return False


class _Widened(NamedTuple):
    """A float32 tensor that `views` make of a `narrow` one, once it is widened."""

    narrow: Value
    views: tuple[Node, ...]

    @classmethod
    def of(cls, value: Value) -> "_Widened | None":
        views: list[Node] = []
        while (node := value.producer) and not node.epilogue and not node.dynamic_attrs:
            value = node.inputs[0] if node.inputs else value
            if node.op == "unpack_rows" or (node.op == "cast" and value.dtype == np.float16):
                found = cls(value, tuple(reversed(views)))
                return found if all(map(found._keeps_rows, views)) else None
            if node.op not in ("transpose", "slice") and not ((op := op_of(node)) and op.reshapes):
                break
            views.append(node)
        return None

    @property
    def is_packed(self) -> bool:
        return bool(self.narrow.dtype == np.uint8)

    def _keeps_rows(self, view: Node) -> bool:
        """Whether the last axis stays last, and in whole blocks."""
        (*outer, old), new = view.inputs[0].dims, view.output.dims[-1]
        attrs = attrs_of(view)
        if view.op == "transpose":
            return bool(attrs["perm"][-1] in (-1, len(outer)))
        if view.op == "slice":
            return not {-1, len(outer)} & set(attrs["axes"] or range(len(attrs["starts"])))
        return isinstance(new, int) and (
            not self.is_packed or cache_blocks(old).length == cache_blocks(new).length
        )

    def viewed(self, graph: Graph, reader: Node) -> Value:
        value = self.narrow
        for view in self.views:
            op, attrs, (*outer, width) = view.op, view.attrs, view.output.dims
            if op not in ("transpose", "slice"):
                shape = (*outer, cache_blocks(width).nbytes if self.is_packed else width)
                op, attrs = "reshape", {"shape": shape}
            value = emit(graph, op, [value], attrs, name=view.output.name, before=reader).output
        return value
