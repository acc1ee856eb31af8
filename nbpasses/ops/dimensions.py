"""The open dimensions of a graph's inputs, by label."""

from collections.abc import Mapping

from nbpasses.ir import UNKNOWN, Dim, Graph, Shape
from nbpasses.ops.carried import carried_by

# The inputs as the file declared them, so that a bound graph can be bound again.
DECLARED = "declared_shapes"


def declared_shapes(graph: Graph) -> dict[str, Shape | None]:
    declared: dict[str, Shape | None] = graph.attrs.get(DECLARED, {})
    return {value.name: declared.get(value.name, value.shape) for value in graph.inputs}


def sum_named(label: Dim, sizes: Mapping[str, int]) -> int | None:
    """The size of a label such as "past_length + length", which exporters give a decoder's mask."""
    terms = [term.strip() for term in str(label).split("+")]
    if len(terms) < 2 or not all(term.isdecimal() or term in sizes for term in terms):
        return None
    return sum(int(term) if term.isdecimal() else sizes[term] for term in terms)


class Dimensions:
    """One with no label is named by its input and axis, as `x[2]`."""

    def __init__(self, graph: Graph) -> None:
        known = {value.name: value.shape for value in graph.inputs if value.shape is not None}
        declared, carried = declared_shapes(graph), carried_by(graph)
        sources = {(each.input, axis): s for each in carried for axis, s in enumerate(each.start)}

        def label(name: str, axis: int) -> Dim:
            if (shape := declared.get(name)) and shape[axis] != UNKNOWN:
                return shape[axis]
            source = sources.get((name, axis))  # A state has the batch of the other inputs.
            return label(*source) if isinstance(source, tuple) else f"{name}[{axis}]"

        #: By input, with a label for each dimension that was declared open.
        self.shapes = {n: tuple(label(n, a) for a in range(len(s))) for n, s in known.items()}
        #: Those that the graph has been given.
        self.sizes: dict[str, int] = {}
        for name, shape in known.items():
            for dim, size in zip(self.shapes[name], shape, strict=True):
                if isinstance(dim, str) and not isinstance(size, str):
                    self.sizes.setdefault(dim, size)
        every = {dim: 0 for shape in self.shapes.values() for dim in shape if isinstance(dim, str)}
        #: Those that are not sums of others.
        self.labels = [label for label in every if sum_named(label, every) is None]
        appended = [each.input for each in carried if each.update == "appended"]
        rows = {self.shapes[name][0] for name in appended}
        named = {label for label in self.labels if "past" in label.lower() and "[" not in label}
        #: The labels of a decoder's earlier tokens: by its state, or as exporters name them.
        self.caches = [label for label in self.labels if label in (rows or named)]

    def shapes_at(self, sizes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """`sizes` has one for each of `labels`."""

        def size(dim: Dim) -> int:
            if not isinstance(dim, str):
                return dim
            return sizes[dim] if dim in self.labels else sum_named(dim, sizes) or 0

        return {name: tuple(map(size, shape)) for name, shape in self.shapes.items()}
