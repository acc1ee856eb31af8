"""`x[a:b] = y`, as PyTorch exports it: a scatter with the coordinates of every element.

Those take several times the bytes of `y`. Where they form an even grid, it is a `set_value`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbpasses.ir import Array, Graph, Value
from nbpasses.ops import attrs_of
from nbpasses.ops.dims import taken_by
from nbpasses.ops.views import slice_index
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


class _Steps(NamedTuple):
    """A `range`, whose numbers may be open sizes."""

    start: int
    step: int
    length: int

    @property
    def last(self) -> int:
        return self.start + (self.length - 1) * self.step


def _rewrite(match: Match) -> Value | str:
    *grid, count = match.indices.dims
    coordinates = _coordinates(match.graph, match.indices) if len(grid) == count else None
    if coordinates is None:
        return f"`{match.indices.name}` is not a constant with an axis for each coordinate"
    cuts = [
        cut
        for cut, length, size in zip(coordinates, grid, match.x.dims, strict=False)
        if cut and cut.length == length and cut.start >= 0 and cut.step > 0 and cut.last < size
    ]
    if len(cuts) < count:
        return f"`{match.indices.name}` is not an even grid"
    if match.updates.shape == match.x.shape:
        return match.emit("assign", match.updates)
    starts, ends, steps = zip(*((cut.start, cut.last + 1, cut.step) for cut in cuts), strict=True)
    bounds = {"starts": starts, "ends": ends, "steps": steps, "axes": tuple(range(count))}
    return match.emit("set_value", match.x, match.updates, **bounds)


def _coordinates(graph: Graph, indices: Value) -> list[_Steps | None] | None:
    """How each rises along its own axis of the grid. None if they are not known."""
    concat, rank = plain_producer(indices, "concat"), len(indices.dims)
    is_joined = concat is not None and attrs_of(concat)["axis"] % rank == rank - 1
    coordinates: list[_Steps | None] = []
    for value in concat.operands if concat and is_joined else [indices]:
        # Look before the broadcast, which may be very large, or of open sizes.
        wrapper = plain_producer(value, "unsqueeze", "reshape")
        wrapped = wrapper.inputs[0] if wrapper else value
        expand = plain_producer(wrapped, "expand") if wrapped.shape == value.dims[:-1] else None
        small = expand.inputs[0] if expand else value
        dims = (1,) * (rank - len(small.dims) - bool(expand)) + small.dims + (1,) * bool(expand)
        if (numbers := computed(graph, small)) is not None:
            for coordinate in np.moveaxis(numbers.reshape(dims), -1, 0):
                coordinates.append(_even_steps(coordinate, len(coordinates)))
        elif (steps := _counted(small)) and dims[len(coordinates)] == small.size and dims[-1] == 1:
            coordinates.append(steps)
        else:
            return None
    return coordinates


def _counted(value: Value) -> _Steps | None:
    """For an `arange`, perhaps sliced and reshaped."""
    node = plain_producer(value, "arange", "slice", "reshape", "unsqueeze", "assign")
    if node is None:
        return None
    attrs = attrs_of(node)
    if node.op == "arange":
        is_whole = isinstance(attrs["start"], int) and isinstance(attrs["step"], int)
        return _Steps(attrs["start"], attrs["step"], value.size) if is_whole else None
    whole = _counted(node.inputs[0])
    if whole is None or node.op != "slice":
        return whole
    if len(value.dims) != 1:
        return None
    first, step, length = taken_by(slice_index(1, **attrs)[0], whole.length)
    return _Steps(whole.start + first * whole.step, step * whole.step, length)


def _even_steps(coordinate: Array, axis: int) -> _Steps | None:
    """Its numbers, if they go evenly along this axis of the grid, and change along no other."""
    lines = np.moveaxis(coordinate, axis, -1)
    line = lines[(0,) * (lines.ndim - 1)].tolist()
    steps = _Steps(line[0], line[1] - line[0] if line[1:] else 1, len(line))
    return steps if (lines == steps.start + np.arange(steps.length) * steps.step).all() else None
