"""Two ways to walk the lines of a tensor that are reduced or normalised, behind one interface."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from nbpasses.kernels.emit.access import Lanes, lane_numbers, load, load_splat, store
from nbpasses.kernels.emit.control import Variable, loop
from nbpasses.kernels.emit.elements import Element, as_floats
from nbpasses.kernels.emit.functions import across_lanes
from nbpasses.kernels.emit.target import TARGET
from nbpasses.kernels.emit.values import F64, Index, Int, Vector, select, vector
from nbpasses.tuning.kernels import LONG_SUM

Combine = Callable[[Vector, Vector], Vector]
ACCUMULATORS = 4  # independent totals, to hide the latency of each addition
# A sum of over `LONG_SUM` terms goes by blocks of this many.
_BLOCK = LONG_SUM // 4


class Spot(NamedTuple):
    """The place of one vector in a line, and the accumulator that takes it."""

    position: Int
    lanes: Lanes | None
    accumulator: int


class Line(NamedTuple):
    address: Int
    stride: Int

    def load(self, spot: Spot) -> Vector:
        return load(self.address, spot.position * self.stride, spot.lanes)

    def store(self, value: Vector, spot: Spot) -> None:
        store(value, self.address, spot.position * self.stride, spot.lanes)


@dataclass
class Across:
    """Each of the `lanes` has a line of its own, of `count` elements."""

    count: Int
    lanes: Lanes
    is_long: bool = False
    #: Where the walk starts.
    first: Index = 0

    def spots(self) -> Iterator[Spot]:
        for position in loop(self.first, self.count):
            yield Spot(position, self.lanes, 0)

    def reduce(self, combine: Combine, neutral: float, term: Callable[[Spot], Vector]) -> Vector:
        total = Variable(vector(neutral))
        for spot in self.spots():
            total.value = combine(total.value, term(spot))
        return total.value

    def sum(self, term: Callable[[Spot], Vector]) -> Vector:
        if not self.is_long:
            return self.reduce(Vector.__add__, 0, term)
        total = Variable(as_floats(vector(0), F64))
        for first in loop(0, self.count, _BLOCK):
            block = replace(self, first=first, count=(first + _BLOCK).at_most(self.count))
            total.value += as_floats(block.reduce(Vector.__add__, 0, term), F64)
        return as_floats(total.value)

    def head(self, line: Line) -> Vector:
        """The first element of each line."""
        return load(line.address, 0, self.lanes)

    def positions(self, spot: Spot) -> Vector:
        return spot.position.to_vector()

    def parameter(self, line: Line, spot: Spot) -> Vector:
        """From a line that all lanes share."""
        return load_splat(line.address, spot.position * line.stride)

    def running_sums(self, value: Vector, before: Variable[Vector]) -> Vector:
        before.value += value
        return before.value

    def put(self, total: Vector, line: Line, element: Element) -> None:
        element.store(total, line.address, 0, self.lanes)


class Along(Across):
    """One line, whose elements lie side by side in the lanes."""

    def spots(self) -> Iterator[Spot]:
        stride = ACCUMULATORS * TARGET.lanes
        bulk = self.count // stride * stride
        for start in loop(self.first, bulk, stride):
            for accumulator in range(ACCUMULATORS):
                yield Spot(start + accumulator * TARGET.lanes, None, accumulator)
        for start in loop(bulk, self.count, TARGET.lanes):
            yield Spot(start, Lanes(self.count - start), 0)

    def reduce(self, combine: Combine, neutral: float, term: Callable[[Spot], Vector]) -> Vector:
        totals = [Variable(vector(neutral)) for _ in range(ACCUMULATORS)]
        for spot in self.spots():
            value = term(spot)
            value = value if spot.lanes is None else select(spot.lanes.mask, value, neutral)
            totals[spot.accumulator].value = combine(totals[spot.accumulator].value, value)
        a, b, c, d = (total.value for total in totals)
        return across_lanes(combine(combine(a, b), combine(c, d)), combine)

    def head(self, line: Line) -> Vector:
        return load_splat(line.address)

    def positions(self, spot: Spot) -> Vector:
        return spot.position.to_vector() + lane_numbers()

    def parameter(self, line: Line, spot: Spot) -> Vector:
        return line.load(spot)

    def running_sums(self, value: Vector, before: Variable[Vector]) -> Vector:
        for level in range(TARGET.lanes.bit_length() - 1):
            value += select(lane_numbers() >= 2**level, value.rotated(-(2**level)), 0)
        result = value + before.value
        before.value += value.shuffled(lambda lane: TARGET.lanes - 1)
        return result
