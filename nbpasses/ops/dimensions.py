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
        #: By input, with a label for each dimension that was declared open.
        self.shapes: dict[str, Shape] = {}
        #: Those that the graph has been given.
        self.sizes: dict[str, int] = {}
        for value, declared in zip(graph.inputs, declared_shapes(graph).values(), strict=True):
            if value.shape is None:
                continue
            self.shapes[value.name] = shape = tuple(
                f"{value.name}[{axis}]" if dim == UNKNOWN else dim
                for axis, dim in enumerate(declared or [UNKNOWN] * len(value.shape))
            )
            for label, size in zip(shape, value.shape, strict=True):
                if isinstance(label, str) and not isinstance(size, str):
                    self.sizes.setdefault(label, size)
        every = {dim: 0 for shape in self.shapes.values() for dim in shape if isinstance(dim, str)}
        #: Those that are not sums of others.
        self.labels = [label for label in every if sum_named(label, every) is None]
        appended = [each.input for each in carried_by(graph) if each.update == "appended"]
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
