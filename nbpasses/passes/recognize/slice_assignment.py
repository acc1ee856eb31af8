"""`x[a:b] = y`, as PyTorch exports it: a scatter with the coordinates of every element.

Those take several times the bytes of `y`. Where they form an even grid, it is a `set_value`.
"""

from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Array, Graph, Value
from nbpasses.ir.sizes import is_open
from nbpasses.ops import attrs_of
from nbpasses.passes.cleanup.constant_values import computed
from nbpasses.passes.recognize.polynomials import plain_producer
from nbpasses.rewrite import GraphPatternDetector, Match, Pass, Record, register_pass

_SCATTER = GraphPatternDetector(
    "y = scatter_nd(x, indices, updates, reduce=None)",
    name="slice_assignment",
    where={name: lambda value: value.is_static and value.size for name in ("x", "indices")},
)


@register_pass
@dataclass(frozen=True)
class SliceAssignmentPass(Pass):
    """Turn a scatter to a grid of constant indices into an assignment to a slice."""

    def run(self, graph: Graph, record: Record) -> None:
        _SCATTER.apply(graph, _rewrite, record)


def _rewrite(match: Match) -> Value | str:
    *grid, count = match.indices.dims
    coordinates = _coordinates(match.graph, match.indices) if len(grid) == count else None
    if coordinates is None:
        return f"`{match.indices.name}` is not a constant with an axis for each coordinate"
    cuts = [cut for axis, indices in enumerate(coordinates) if (cut := _even_steps(indices, axis))]
    if len(cuts) < count or any(cut[-1] >= match.x.dims[axis] for axis, cut in enumerate(cuts)):
        return f"`{match.indices.name}` is not an even grid"
    if match.updates.shape == match.x.shape:
        return match.emit("assign", match.updates)
    starts, ends, steps = zip(*((cut.start, cut.stop, cut.step) for cut in cuts), strict=True)
    bounds = {"starts": starts, "ends": ends, "steps": steps, "axes": tuple(range(count))}
    return match.emit("set_value", match.x, match.updates, **bounds)


def _coordinates(graph: Graph, indices: Value) -> list[Array] | None:
    """Each over the whole grid. Broadcast ones stay views, as they may be very large."""
    concat, rank = plain_producer(indices, "concat"), len(indices.dims)
    if is_open(*indices.dims):
        return None
    if concat is None or attrs_of(concat)["axis"] % rank != rank - 1:
        whole = computed(graph, indices)
        return None if whole is None else list(np.moveaxis(whole, -1, 0))
    coordinates: list[Array] = []
    for value in concat.operands:
        wrapper = plain_producer(value, "unsqueeze", "reshape")
        wrapped = wrapper.inputs[0] if wrapper else value
        expand = plain_producer(wrapped, "expand") if wrapped.shape == value.dims[:-1] else None
        small = computed(graph, expand.inputs[0] if expand else value)
        if small is None:
            return None
        spread = np.broadcast_to(small[..., None] if expand else small, value.dims)
        coordinates += list(np.moveaxis(spread, -1, 0))
    return coordinates


def _even_steps(coordinate: Array, axis: int) -> range | None:
    """Its numbers, if they rise evenly along this axis of the grid, and change along no other."""
    lines = np.moveaxis(coordinate, axis, -1)
    distinct = lines[tuple(slice(None) if stride else slice(1) for stride in lines.strides[:-1])]
    line = distinct[(0,) * (lines.ndim - 1)].tolist()
    cut = range(line[0], line[-1] + 1, max(1, line[1] - line[0]) if line[1:] else 1)
    return cut if line[0] >= 0 and list(cut) == line and (distinct == line).all() else None
