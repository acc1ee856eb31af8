"""The sizes that a graph takes along some of its open dimensions, found by shape inference."""

import math
from collections.abc import Sequence
from functools import cached_property

from nbpasses.errors import InputError, PlanError, ShapeError
from nbpasses.ir import Graph
from nbpasses.memory.planner import check_plannable
from nbpasses.ops import Shapes, infer_shapes, with_shapes
from nbpasses.ops.binding import reopened
from nbpasses.ops.dimensions import Dimensions
from nbpasses.tuning.growth import RESOLUTION
from nbpasses.zoo.samples import sample_shapes


def likely_axes(graph: Graph) -> list[tuple[str, ...]]:
    """What may grow, the likeliest first: a cache, an image's sides, any other, and the batch."""
    dimensions = Dimensions(graph)
    shapes = [shape for shape in dimensions.shapes.values() if shape]
    caches = dimensions.caches
    batches = [shape[0] for shape in shapes if len(shape) > 1 and shape[0] not in caches]
    labels = sorted(dimensions.labels, key=lambda label: (label not in caches, label in batches))
    images = [shape for shape in shapes if len(shape) == 4 and not caches]
    sides = [tuple(str(dim) for dim in shape[1:] if dim in labels)[-2:] for shape in images]
    pairs = [pair for pair in dict.fromkeys(sides) if len(set(pair)) == 2]
    return pairs + [(label,) for label in labels]


class SizeRange:
    """A size is that of the first of `along`. The others keep in proportion to it."""

    def __init__(
        self, graph: Graph, along: str | Sequence[str] | None, shapes: Shapes | None, limit: int
    ) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"expected a Graph, as from `nbp.load`, not a {type(graph).__name__}")
        if not isinstance(limit, int) or limit < 1:
            raise InputError(f"the limit must be a whole number above 0, not {limit!r}")
        self._trial = trial = with_shapes(graph, shapes or {})
        self.along = _checked(trial, along)
        if not all(value.is_static for value in trial.inputs):
            self._trial = with_shapes(trial, sample_shapes(trial))
        self._dimensions = Dimensions(self._trial)
        sizes = {label: self._dimensions.sizes[label] for label in self._dimensions.labels}
        self.fixed = {label: size for label, size in sizes.items() if label not in self.along}
        self._given = [max(1, sizes[label]) for label in self.along]
        #: With all dimensions open again, so that passes that need no shapes run only once.
        self.graph = reopened(trial)
        self._limit, self._tried = limit, dict[tuple[int, ...], bool]()
        #: Why there is no larger size, once `at_most` has met the end.
        self.end = "no larger size was tried: raise `limit`"
        if limit < self.smallest:
            raise InputError(f"the limit is below the smallest size that works, {self.smallest}")
        self.first = self.at_most(self._given[0])

    def sizes_at(self, size: int) -> tuple[int, ...]:
        stride, first = self._stride, self._given[0]
        return tuple(stride * max(1, round(size * given / first / stride)) for given in self._given)

    def shapes_at(self, size: int) -> dict[str, tuple[int, ...]]:
        return self._shapes(self.sizes_at(size))

    def _shapes(self, sizes: Sequence[int]) -> dict[str, tuple[int, ...]]:
        return self._dimensions.shapes_at(self.fixed | dict(zip(self.along, sizes, strict=True)))

    def _takes(self, sizes: tuple[int, ...]) -> bool:
        if sizes not in self._tried:
            shapes = self._shapes(sizes)
            for value in self._trial.inputs:
                value.shape = shapes[value.name]
            try:
                infer_shapes(self._trial)
                check_plannable(self._trial)
                self._tried[sizes] = True
            except (ShapeError, PlanError):
                self._tried[sizes] = False
        return self._tried[sizes]

    @cached_property
    def _stride(self) -> int:
        """A network that halves an image and doubles it again takes only multiples of some size."""
        whole = math.gcd(*self._given)
        strides = [stride for stride in range(1, whole + 1) if whole % stride == 0]
        # Larger sizes are tried first: rounding may let through one just below a multiple.
        for steps in ((1, 2), (-1, -2)):
            for stride in strides:
                moved = (tuple(size + step * stride for size in self._given) for step in steps)
                if all(min(sizes) > 0 and self._takes(sizes) for sizes in moved):
                    return stride
        return whole

    @cached_property
    def smallest(self) -> int:
        """Within a factor of two: an input can be too small for a network's windows."""
        size = self._stride
        while size < self._given[0] and not self._takes(self.sizes_at(size)):
            size *= 2
        return min(size, self._given[0])

    def _step(self, size: int) -> int:
        return self._stride << max(0, (size // self._stride // RESOLUTION).bit_length() - 1)

    def after(self, size: int) -> int:
        """The next round size."""
        return (size // self._step(size) + 1) * self._step(size)

    def at_most(self, wanted: float) -> int:
        """A round size that the graph takes, and no less than the smallest."""
        size = int(wanted)
        size = min(size, self._limit) if size >= self._limit else size - size % self._step(size)
        size = max(self.smallest, size - size % self._stride)
        if self._takes(self.sizes_at(size)):
            return size
        # Such as past the end of a table of positions.
        good, bad = (self._given[0] if size > self._given[0] else self.smallest), size
        while bad - good > self._stride:
            middle = (good + bad) // 2 // self._stride * self._stride
            good, bad = (middle, bad) if self._takes(self.sizes_at(middle)) else (good, middle)
        self.end = f"the model does not take {bad:,}"
        return good


def _checked(graph: Graph, along: str | Sequence[str] | None) -> tuple[str, ...]:
    for value in graph.inputs:
        if value.shape is None:
            raise InputError(f"the input `{value.name}` has no shape: give one in `shapes`")
    if not (axes := likely_axes(graph)):
        raise InputError(
            f"`{graph.name}` has no open dimension. Name one when loading, as in "
            '`nbp.load(path, shapes={"x": (1, 3, "height", "width")})`'
        )
    if along is None:
        return axes[0]
    labels = Dimensions(graph).labels
    chosen = tuple(along) if isinstance(along, list | tuple) else (along,)
    if not chosen or not all(label in labels and chosen.count(label) == 1 for label in chosen):
        names = ", ".join(f"`{label}`" for label in labels)
        raise InputError(f"`along` takes one or more of {names}, not {along!r}")
    return tuple(map(str, chosen))
