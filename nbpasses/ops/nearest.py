"""Say that a graph cannot take some input sizes, and find the nearest ones that it can.

The graph is a black box, probed by shape inference. Networks limit sizes in few ways: to multiples
of a stride, to a range, or to those of another input. Every size that is suggested has been tried.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nbpasses.errors import ShapeError
from nbpasses.ir import UNKNOWN, Dim, Graph, Shape, format_shape
from nbpasses.ops.inference import infer_node

# The search gives up after inferring this many nodes, which takes a few seconds.
_MOST_WORK = 150_000
# Likeliest first: the powers of two that strides give, times the size of a patch or a window.
_STRIDES = [odd << shift for odd in range(1, 32, 2) for shift in range(10) if odd << shift <= 512][
    1:
]
_LARGEST_SCANNED = 2048

Fits = Callable[[int], bool]


class _Axis(NamedTuple):
    """An open dimension. Inputs that give it one label and one size change together."""

    label: str
    size: int
    places: tuple[tuple[str, int], ...]


class _Advice(NamedTuple):
    size: int
    text: str


def size_refusal(
    graph: Graph,
    declared: Mapping[str, Shape | None],
    former: Mapping[str, Shape | None],
    cause: str,
) -> str:
    """The message for a graph on whose input shapes inference has failed. It spoils the graph."""
    given = ", ".join(f"{value.name}{format_shape(value.shape)}" for value in graph.inputs)
    advice = _Search(graph, declared, former).advice()
    way_out = f"Sizes that work: {advice}." if advice else "No size near that was found to work."
    return f"`{graph.name}` cannot take the size {given}. {way_out}\nThe cause: {cause}"


class _Search:
    def __init__(
        self, graph: Graph, declared: Mapping[str, Shape | None], former: Mapping[str, Shape | None]
    ) -> None:
        self._graph, self._former = graph, former
        self._given = {value.name: value.shape for value in graph.inputs}
        self._axes = _open_axes(self._given, declared)
        self._tried: dict[tuple[Dim, ...], bool] = {}
        self._work = 0

    def advice(self) -> str | None:
        """Try the axes that fail whatever the others are; then each one, and each pair."""
        axes = self._axes
        unknown = dict.fromkeys(axes, UNKNOWN)
        if not self._fits(unknown):
            return None
        culprits = [axis for axis in axes if not self._fits(unknown | {axis: axis.size})]
        found = {axis: self._nearest([axis], dict.fromkeys(culprits, UNKNOWN)) for axis in culprits}
        sizes = {axis: own.size for axis, own in found.items() if own}
        if found and len(sizes) == len(found) and self._fits(sizes):
            return ", and ".join(f"{own.text} for {key.label}" for key, own in found.items() if own)
        by_size = sorted(axes, key=lambda axis: -axis.size)
        for axis, other in itertools.permutations(by_size, 2):
            if axis.label == other.label and self._fits({axis: other.size}):
                return f"{other.size} for {axis.label} in all inputs"
        for group in [*itertools.combinations(by_size, 1), *itertools.combinations(by_size, 2)]:
            if own := self._nearest(group, {}):
                return f"{own.text} for {' and '.join(sorted(axis.label for axis in group))}"
        return None

    def _nearest(self, axes: Iterable[_Axis], others: Mapping[_Axis, Dim]) -> _Advice | None:
        """For axes that all take one size."""
        first, *_ = axes = list(axes)

        def fits(size: int) -> bool:
            return size > 0 and self._fits({**others, **dict.fromkeys(axes, size)})

        name, position = first.places[0]
        likely = [*(self._former[name] or ())[position : position + 1]]
        likely += [axis.size for axis in self._axes]
        return _nearest_size(first.size, fits, [n for n in likely if isinstance(n, int)])

    def _fits(self, sizes: Mapping[_Axis, Dim]) -> bool:
        """With these in place of the given sizes. False once the search has given up."""
        key = tuple(sizes.get(axis, axis.size) for axis in self._axes)
        if key not in self._tried and self._work < _MOST_WORK:
            self._tried[key] = self._infer(key)
        return self._tried.get(key, False)

    def _infer(self, sizes: tuple[Dim, ...]) -> bool:
        pairs = zip(self._axes, sizes, strict=True)
        size_at = {place: size for axis, size in pairs for place in axis.places}
        for value in self._graph.inputs:
            if (shape := self._given[value.name]) is not None:
                value.shape = tuple(size_at.get((value.name, i), n) for i, n in enumerate(shape))
        try:
            for node in self._graph.nodes:
                self._work += 1 + sum(region.op_counts().total() for region in node.regions)
                infer_node(node)
        except ShapeError:
            return False
        return True


def _open_axes(
    given: Mapping[str, Shape | None], declared: Mapping[str, Shape | None]
) -> list[_Axis]:
    places: dict[tuple[str, int], list[tuple[str, int]]] = {}
    for name, shape in given.items():
        for position, size in enumerate(shape or ()):
            own = declared[name]
            label = UNKNOWN if own is None else own[position]
            if isinstance(label, str) and isinstance(size, int):
                label = f"axis {position}" if label == UNKNOWN else f"`{label}`"
                places.setdefault((label, size), []).append((name, position))
    return [_Axis(label, size, tuple(own)) for (label, size), own in places.items()]


def _nearest_size(size: int, fits: Fits, likely: Iterable[int]) -> _Advice | None:
    """Round sizes come first: one that fits only by rounding changes the output's size."""
    for stride in _STRIDES:
        below, above = (size - 1) // stride * stride, (size // stride + 1) * stride
        # The smaller is tried first, because inference that fails stops early.
        if (below == 0 or fits(below)) and fits(above) and fits(above + stride):
            return _Advice(above, f"{below} or {above}") if below else _edge(size, above, fits)
    by_distance = sorted(range(1, _LARGEST_SCANNED + 1), key=lambda n: (n % 8 > 0, abs(n - size)))
    strided = (n for s in _STRIDES for n in (size // s * s, (size // s + 1) * s))
    anchor = next(filter(fits, itertools.chain(likely, strided, by_distance)), None)
    if anchor is None:
        return None
    return _edge(size, anchor, fits)


def _edge(size: int, anchor: int, fits: Fits) -> _Advice:
    """From an `anchor` that fits, bisect towards `size` for the end of its range."""
    good, bad = anchor, size
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if fits(middle) else (good, middle)
    if good < size and all(map(fits, (good - 1, good // 2 + 1, good // 16 + 1))):
        return _Advice(good, f"up to {good}")
    if good > size and all(map(fits, (good + 1, 2 * good, 2 * good + 1, 3 * good))):
        return _Advice(good, f"{good} or more")
    rounded = (good // s * s if good < size else -(-good // s) * s for s in (32, 16, 8, 4, 2, 1))
    reach = max(good // 8, abs(anchor - good))
    best = next(n for n in rounded if abs(n - good) <= reach and fits(n))
    return _Advice(best, str(best))
