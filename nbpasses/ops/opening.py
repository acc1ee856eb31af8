"""Give a graph's inputs open sizes, and find how the model ties those to each other."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from nbpasses.ir import UNKNOWN, Graph, Value
from nbpasses.ir.sizes import SizeTrace
from nbpasses.ir.sizes.trace import evaluated, terms_of
from nbpasses.ops.emit import emit
from nbpasses.ops.inference import infer_shapes

#: The shapes of all inputs of a run.
InputShapes = tuple[tuple[int, ...], ...]


def flat(shapes: Sequence[Sequence[int]]) -> list[int]:
    return [dim for shape in shapes for dim in shape]


@dataclass(frozen=True)
class Opened:
    """A graph whose shapes hold the sizes of `trace`."""

    graph: Graph
    trace: SizeTrace
    #: Those of the inputs, one after another.
    dims: list[int]
    #: Makes the graph again at its typical sizes, with none of them open.
    closed: Callable[[], "Opened"]

    def consistent(self, dims: Sequence[int]) -> list[int]:
        """`dims`, with those that follow from others made to do so."""
        values = self.trace.values_at(dims)
        return [evaluated(terms_of(dim), values) for dim in self.dims]


def open_positions(graph: Graph, ranks: Sequence[int], dims: Sequence[int]) -> set[int]:
    """Those that the graph leaves open. A size of 0 or 1 stays fixed, as it takes other kernels."""
    shapes = (v.shape or [UNKNOWN] * rank for v, rank in zip(graph.inputs, ranks, strict=True))
    declared = (dim for shape in shapes for dim in shape)
    return {at for at, dim in enumerate(declared) if isinstance(dim, str) and dims[at] > 1}


def opened(
    graph: Graph,
    ranks: Sequence[int],
    typical_dims: Sequence[int],
    positions: Collection[int],
    counts: Sequence[int] = (),
) -> Opened:
    """A copy in which the inputs' dimensions at these positions are open.

    The inputs in `counts` hold sizes, which follow the dimensions in `typical_dims`. Raises a
    ShapeError if the model cannot take the typical ones.
    """
    closed = partial(opened, graph, ranks, typical_dims, (), counts)
    trace, graph = SizeTrace(), graph.copy()
    labels = [
        _label(v, a) for v, rank in zip(graph.inputs, ranks, strict=True) for a in range(rank)
    ]
    labels += (f"entry {at}" for at in range(len(labels), len(typical_dims)))
    named = list(zip(labels, typical_dims, strict=True))
    # Those with one label and one size start as one. A run that parts them fails a guard.
    first = {named[at]: at for at in sorted(positions, reverse=True)}
    holders = {index: _hold_sizes(graph, graph.inputs[index]) for index in counts}
    solved = -1
    # What was inferred before an equation was solved is in other terms, so it is inferred again.
    while solved < len(trace.solved):
        solved = len(trace.solved)
        dims = [
            trace.dimension(first[label, size], label, size) if at in positions else size
            for at, (label, size) in enumerate(named)
        ]
        remaining = iter(dims)
        for value, rank in zip(graph.inputs, ranks, strict=True):
            value.shape, value.known = tuple(next(remaining) for _ in range(rank)), None
        for index, attrs in holders.items():
            given = graph.inputs[index]
            attrs["shape"] = tuple(map(int, given.dims))
            attrs["values"] = tuple(next(remaining) for _ in range(given.size))
        infer_shapes(graph)
    trace.tie(labels, typical_dims, dims)
    return Opened(graph, trace, dims, closed)


def _label(value: Value, axis: int) -> str:
    declared = value.shape[axis] if value.shape else UNKNOWN
    return (
        declared if isinstance(declared, str) and declared != UNKNOWN else f"{value.name}[{axis}]"
    )


def _hold_sizes(graph: Graph, value: Value) -> dict[str, object]:
    """Its readers get a `sizes` op in its place. Gives that op's attributes, to be filled in."""
    start = graph.nodes[0]
    node = emit(graph, "sizes", [], {"values": (0,), "shape": ()}, name=value.name, before=start)
    cast = emit(graph, "cast", node.outputs, {"dtype": value.dtype.name}, before=start)
    graph.replace_uses(value, cast.output)
    return node.attrs
