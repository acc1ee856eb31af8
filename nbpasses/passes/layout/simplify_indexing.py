"""Indexing and masking that turn out, once shapes are known, to do nothing.

gather(x, 0, 1, 2, ...)                    =  reshape(x), and likewise gather_nd
gather(table, start, start + 1, ...)       =  table[start:end], for an open count
logical_and(all true, x)                   =  expand(x)
attention(q, k, v, expand(mask))           =  attention(q, k, v, mask)
attention(q, k, v, zeros)                  =  attention(q, k, v)
interpolate(x, size=(n, c, height, width)) =  interpolate(x, size=(height, width))

A gather hides which items of a batch a result depends on, and a reshape does not.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from nbpasses.ir import Graph, Node, Value
from nbpasses.ir.sizes import is_open, surely_ascending
from nbpasses.ops import OPS, scalar
from nbpasses.passes.cleanup.constant_values import computed
from nbpasses.passes.cleanup.even_indices import EvenIndices, even_coordinates, even_indices
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.plan.tensors import dense_strides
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
_RUN_OF_ROWS = GraphPatternDetector(
    "y = gather(table, indices, axis=0)",
    name="run_of_rows",
    where={"table": lambda table: table.weight, "y": lambda y: y.is_static and is_open(*y.dims)},
)
_BOTH = GraphPatternDetector(
    "y = logical_and(fixed, x)",
    name="always_true",
    where={
        "fixed": lambda fixed: fixed.weight or plain_producer(fixed, "greater_equal", "expand"),
        "y": lambda y: y.is_static,
    },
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
        _RUN_OF_ROWS.apply(graph, _run_of_rows, record)
        _BOTH.apply(graph, _both, record)
        _MASK.apply(graph, _mask, record)
        _RESIZE.apply(graph, _resize, record)


def _places_taken(match: Match) -> EvenIndices | None:
    """Those in row-major order of the input, for each entry of a gather's result."""
    dims, attrs = match.x.dims, match.attrs("y")
    if attrs.get("axis") or attrs.get("batch_dims"):
        return None
    if match.root.op == "gather":
        coordinates = list(filter(None, [even_indices(match.graph, match.indices)]))
    else:
        coordinates = even_coordinates(match.graph, match.indices) or []
    # A coordinate that would run into the next axis is an error, and must stay one.
    if not coordinates or any(each.start or each.falls for each in coordinates):
        return None
    grid, strides = match.indices.dims, dense_strides(dims)
    if any(each.last(grid) + 1 != size for each, size in zip(coordinates, dims, strict=False)):
        return None
    places = reduce(EvenIndices.plus, map(EvenIndices.times, coordinates, strides))
    return EvenIndices(0, places.steps + strides[len(coordinates) :])


def _open_gather(match: Match) -> Value | str:
    dims = match.y.dims
    if (places := _places_taken(match)) is None or any(
        size != 1 and step != wanted
        for size, step, wanted in zip(dims, places.steps, dense_strides(dims), strict=True)
    ):
        return "it may not take each element in order"
    return match.emit("reshape", match.x, shape=dims)


def _gather(match: Match) -> Value | str:
    if is_open(match.x.size):
        return _open_gather(match)
    indices = computed(match.graph, match.indices)
    if indices is None or match.x.size > MAX_EVALUATED_ELEMENTS:
        return f"`{match.indices.name}` is not a constant, or is too large to check"
    positions = np.arange(match.x.size).reshape(match.x.dims)
    try:
        taken = OPS[match.root.op].reference(positions, indices, **match.attrs("y"))
    except IndexError:
        return "an index is out of range"
    if not np.array_equal(taken.ravel(), positions.ravel()):
        return "it does not take each element in order"
    return match.emit("reshape", match.x, shape=match.y.dims)


def _run_of_rows(match: Match) -> Value | str:
    """At a fixed size, the embeddings of positions would be folded into a weight."""
    rows, grid = even_indices(match.graph, match.indices), match.indices.dims
    if rows is None or [s for s, size in zip(rows.steps, grid, strict=True) if size != 1] != [1]:
        return "it may not take neighbouring rows in order"
    end = rows.start + match.indices.size
    if not surely_ascending(0, rows.start, end, match.table.dims[0]):
        return "an index is out of range"
    run = match.emit("slice", match.table, starts=(rows.start,), ends=(end,))
    return match.emit("reshape", run, shape=match.y.dims)


def _is_all_true(graph: Graph, flags: Value) -> bool:
    """Exporters start a mask as `positions >= 0`."""
    if expand := plain_producer(flags, "expand"):
        return _is_all_true(graph, expand.inputs[0])
    if test := plain_producer(flags, "greater_equal"):
        positions, least = even_indices(graph, test.inputs[0]), scalar(test.inputs[1])
        is_known = positions and not positions.falls and not is_open(positions.start)
        return bool(positions and is_known and least is not None and positions.start >= least)
    contents = computed(graph, flags)
    return contents is not None and bool(contents.all())


def _both(match: Match) -> Value | str:
    if not _is_all_true(match.graph, match.fixed) or match.x.dtype != match.y.dtype:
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
