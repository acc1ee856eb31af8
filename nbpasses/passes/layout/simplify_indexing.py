"""Indexing and masking that turn out, once shapes are known, to do nothing.

gather(x, 0, 1, 2, ...)                    =  reshape(x), and likewise gather_nd
logical_and(all true, x)                   =  expand(x)
attention(q, k, v, expand(mask))           =  attention(q, k, v, mask)
attention(q, k, v, zeros)                  =  attention(q, k, v)
interpolate(x, size=(n, c, height, width)) =  interpolate(x, size=(height, width))

A gather hides which items of a batch a result depends on, and a reshape does not.
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import OPS
from nbpasses.passes.cleanup.constant_values import computed
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass
from nbpasses.tuning.passes import MAX_EVALUATED_ELEMENTS


def _keeps_size(node: Node) -> bool:
    x, result = node.inputs[0], node.output
    return x.is_static and result.is_static and 0 < x.size == result.size and x.weight is None


def _lists_unchanged_axes(node: Node) -> bool:
    size, shape = node.attrs.get("size") or (), node.inputs[0].shape or ()
    return len(size) == len(shape) > 2 and size[:2] == shape[:2]


_GATHER = GraphPatternDetector(
    "y = (gather | gather_nd)(x, indices)", name="gather_in_order", where_op={"y": _keeps_size}
)
_BOTH = GraphPatternDetector(
    "y = logical_and(fixed, x)",
    name="always_true",
    where={"fixed": lambda fixed: fixed.weight, "y": lambda y: y.is_static},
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
        _BOTH.apply(graph, _both, record)
        _MASK.apply(graph, _mask, record)
        _RESIZE.apply(graph, _resize, record)


def _gather(match: Match) -> Value | str:
    indices = computed(match.graph, match.indices)
    if indices is None or is_open(match.x.size) or match.x.size > MAX_EVALUATED_ELEMENTS:
        return f"`{match.indices.name}` is not a constant, or is too large to check"
    positions = np.arange(match.x.size).reshape(match.x.dims)
    try:
        taken = OPS[match.root.op].reference(positions, indices, **match.attrs("y"))
    except IndexError:
        return "an index is out of range"
    if not np.array_equal(taken.ravel(), positions.ravel()):
        return "it does not take each element in order"
    return match.emit("reshape", match.x, shape=match.y.dims)


def _both(match: Match) -> Value | str:
    fixed = computed(match.graph, match.fixed)
    if fixed is None or not fixed.all() or match.x.dtype != match.y.dtype:
        return f"`{match.fixed.name}` may hide something"
    return match.emit("expand", match.x, shape=match.y.dims)


def _mask(match: Match) -> Value | str:
    expand = plain_producer(match.mask, "expand")
    mask = expand.inputs[0] if expand else match.mask
    contents = computed(match.graph, mask)
    masks = [mask] if contents is None or contents.any() else []
    if masks == [match.mask]:
        return f"`{mask.name}` may hide something"
    if not all(value.is_static for value in [*match.root.operands, mask]):
        return "its shapes are not yet known"
    return match.emit("attention", *match.root.operands[:3], *masks, **match.attrs("y"))


def _resize(match: Match) -> Value:
    attrs = match.attrs("y")
    return match.emit("interpolate", match.x, **attrs | {"size": attrs["size"][2:]})
