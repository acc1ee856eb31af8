"""`x[a:b] = y`, as PyTorch exports it: a scatter with the coordinates of every element.

Those take several times the bytes of `y`. Where they form an even grid, it is a `set_value`.
"""

from dataclasses import dataclass

from nbpasses.ir import Graph, Value
from nbpasses.passes.cleanup.even_indices import EvenIndices, even_coordinates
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
    coordinates = even_coordinates(match.graph, match.indices) if len(grid) == count else None
    if coordinates is None:
        return f"`{match.indices.name}` is not an even grid with an axis for each coordinate"
    cuts = [
        cut
        for axis, (each, size) in enumerate(zip(coordinates, match.x.dims, strict=False))
        if (cut := _cut(each, axis, grid[axis], size))
    ]
    if len(cuts) < count:
        return f"`{match.indices.name}` is not an even grid"
    if match.updates.shape == match.x.shape:
        return match.emit("assign", match.updates)
    starts, ends, steps = zip(*cuts, strict=True)
    bounds = {"starts": starts, "ends": ends, "steps": steps, "axes": tuple(range(count))}
    return match.emit("set_value", match.x, match.updates, **bounds)


def _cut(coordinate: EvenIndices, axis: int, length: int, size: int) -> tuple[int, int, int] | None:
    """Its start, end and step, if it rises along this axis of the grid and along no other."""
    start, steps = coordinate
    step = 1 if length == 1 else steps[axis]
    last = start + (length - 1) * step
    is_cut = not any(steps[:axis] + steps[axis + 1 :]) and start >= 0 and step > 0 and last < size
    return (start, last + 1, step) if is_cut else None
