"""Indexing and masking that turn out, once shapes are known, to do nothing.

gather(x, 0, 1, 2, ...)                    =  reshape(x), and likewise gather_nd
attention(q, k, v, expand(mask))           =  attention(q, k, v, mask)
attention(q, k, v, zeros)                  =  attention(q, k, v)
interpolate(x, size=(n, c, height, width)) =  interpolate(x, size=(height, width))

A gather hides which items of a batch a result depends on, and a reshape does not.
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.errors import Error
from nbpasses.ir import Array, Graph, Node, Value
from nbpasses.ops import OPS, evaluate_graph, op_of
from nbpasses.passes.polynomials import plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass

# Bounds on the work of finding out what a constant holds.
_MAX_NODES = 96
_MAX_ELEMENTS = 2**22


def _keeps_size(node: Node) -> bool:
    x, result = node.inputs[0], node.output
    return x.is_static and result.is_static and 0 < x.size == result.size and x.weight is None


def _lists_unchanged_axes(node: Node) -> bool:
    size, shape = node.attrs.get("size") or (), node.inputs[0].shape or ()
    return len(size) == len(shape) > 2 and size[:2] == shape[:2]


def _contents(graph: Graph, value: Value) -> Array | None:
    """What `value` holds, if it follows from weights alone."""
    nodes: dict[Node, None] = {}
    pending = [(value, False)]
    while pending:
        current, ready = pending.pop()
        node = current.producer
        if not current.is_static or current.size > _MAX_ELEMENTS:
            return None
        if current.weight is not None or node in nodes:
            continue
        if node is None or op_of(node) is None or node.regions:
            return None
        if ready:
            nodes[node] = None
        elif len(nodes) + len(pending) > _MAX_NODES:
            return None
        else:
            pending += [(current, True), *((given, False) for given in node.inputs)]
    try:
        if value.weight is not None:
            return value.weight.array()
        return evaluate_graph(graph.extract(list(nodes), [], [value]), [])[0]
    except Error:
        return None


_GATHER = GraphPatternDetector(
    "y = (gather | gather_nd)(x, indices)", name="gather_in_order", where_op={"y": _keeps_size}
)
_MASK = GraphPatternDetector(
    "y = attention(_, _, _, mask)",
    name="plain_mask",
    where={"mask": lambda mask: mask.weight or plain_producer(mask, "expand", "where")},
)
_RESIZE = GraphPatternDetector(
    "y = interpolate(x)", name="resized_axes", where_op={"y": _lists_unchanged_axes}
)


@register_pass
@dataclass(frozen=True)
class SimplifyIndexingPass(Pass):
    """Turn gathers that take everything in order into reshapes; drop masks that hide nothing."""

    before_shapes = True

    def run(self, graph: Graph, record: Record) -> None:
        _GATHER.apply(graph, _gather, record)
        _MASK.apply(graph, _mask, record)
        _RESIZE.apply(graph, _resize, record)


def _gather(match: Match) -> Value | str:
    indices = _contents(match.graph, match.indices)
    if indices is None or match.x.size > _MAX_ELEMENTS:
        return f"`{match.indices.name}` is not a constant, or is too large to check"
    positions = np.arange(match.x.size).reshape(match.x.dims)
    try:
        taken = OPS[match.root.op].reference(positions, indices, **match.attrs("y"))
    except IndexError:
        return "an index is out of range"
    if not np.array_equal(taken.ravel(), positions.ravel()):
        return "it does not take each element in order"
    return match.emit("reshape", match.x, shape=match.y.dims)


def _mask(match: Match) -> Value | str:
    expand = plain_producer(match.mask, "expand")
    mask = expand.inputs[0] if expand else match.mask
    contents = _contents(match.graph, mask)
    masks = [mask] if contents is None or contents.any() else []
    if masks == [match.mask]:
        return f"`{mask.name}` may hide something"
    if not all(value.is_static for value in [*match.root.operands, mask]):
        return "its shapes are not yet known"
    return match.emit("attention", *match.root.operands[:3], *masks, **match.attrs("y"))


def _resize(match: Match) -> Value:
    attrs = match.attrs("y")
    return match.emit("interpolate", match.x, **attrs | {"size": attrs["size"][2:]})
