"""Greedy packing: always fill the lowest segment of the skyline with the best buffer that fits."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import accumulate
from operator import or_

import numpy as np

from nbpasses.memory.packing.problem import Problem, descending
from nbpasses.tuning import planner as tuning

_NEVER = 2**31 - 1  # an end so late that the buffer fits nowhere


def pack_greedily(problem: Problem) -> list[int]:
    """The best offsets of a few orders of preference, stopping at one that meets the bound."""
    tried = []
    for order in _orders(problem):
        tried.append(_sweep(problem, order))
        if problem.height(tried[-1]) == problem.bound:
            break
    return min(tried, key=problem.height)


def _orders(problem: Problem) -> Iterator[list[int]]:
    facts = list(zip(problem.lower, problem.length, problem.size, strict=True))
    yield descending([(length * size,) for _, length, size in facts])
    yield descending([(-lower, length, size) for lower, length, size in facts])
    yield descending([(size, length) for _, length, size in facts])


def _sweep(problem: Problem, order: list[int]) -> list[int]:
    lower = [problem.lower[i] for i in order]
    upper = [problem.upper[i] for i in order]
    unplaced = _Unplaced(lower, upper)
    skyline = _Skyline(len(problem.load))
    offsets = [0] * len(order)
    for _ in order:
        height, first, end = skyline.pop_lowest()
        while (rank := unplaced.take(first, end)) is None:
            skyline.fill(first, end)
            height, first, end = skyline.pop_lowest()
        buffer = order[rank]
        offsets[buffer] = height
        skyline.add(height + problem.size[buffer], lower[rank], upper[rank])
        if first < lower[rank]:
            skyline.add(height, first, lower[rank])
        if upper[rank] < end:
            skyline.add(height, upper[rank], end)
    return offsets


class _Skyline:
    """The top edge of what has been placed, as flat segments `(height, first, end)`."""

    def __init__(self, sections: int) -> None:
        ground = (0, 0, sections)
        self._starting = {0: ground}
        self._ending = {sections: ground}
        self._heap = [ground]  # also holds segments that have since been merged away

    def pop_lowest(self) -> tuple[int, int, int]:
        while True:
            segment = heappop(self._heap)
            if self._starting.get(segment[1]) is segment:
                del self._starting[segment[1]], self._ending[segment[2]]
                return segment

    def add(self, height: int, first: int, end: int) -> None:
        if (left := self._ending.get(first)) and left[0] == height:
            del self._ending[first]
            first = left[1]
        if (right := self._starting.get(end)) and right[0] == height:
            del self._starting[end]
            end = right[2]
        segment = self._starting[first] = self._ending[end] = (height, first, end)
        heappush(self._heap, segment)

    def fill(self, first: int, end: int) -> None:
        """Give up a popped segment that nothing fits in, by raising it to its lower neighbour."""
        neighbours = filter(None, (self._ending.get(first), self._starting.get(end)))
        self.add(min(neighbours)[0], first, end)


class _Unplaced:
    """The buffers not yet placed, numbered by rank: 0 is the most preferred."""

    def __init__(self, lower: list[int], upper: list[int]) -> None:
        by_lower = np.argsort(lower, kind="stable")
        self._lowers = sorted(lower)
        self._uppers = np.array(upper, np.int32)[by_lower]
        self._ranks = by_lower.astype(np.int32)
        self._position = np.argsort(by_lower)
        self._bit_sets = {
            base: _BitSet(
                lower[base : base + tuning.BUFFERS_PER_BIT_SET],
                upper[base : base + tuning.BUFFERS_PER_BIT_SET],
            )
            for base in range(0, len(lower), tuning.BUFFERS_PER_BIT_SET)
        }

    def take(self, first: int, end: int) -> int | None:
        """Remove and return the best rank that lives within `[first, end)`, if there is one."""
        rank = self._find(first, end)
        if rank is not None:
            self._uppers[self._position[rank]] = _NEVER
            self._bit_sets[rank - rank % tuning.BUFFERS_PER_BIT_SET].unplaced ^= (
                1 << rank % tuning.BUFFERS_PER_BIT_SET
            )
        return rank

    def _find(self, first: int, end: int) -> int | None:
        if len(self._bit_sets) > 1:
            start, stop = bisect_left(self._lowers, first), bisect_left(self._lowers, end)
            if stop - start <= tuning.BUFFERS_PER_BIT_SET:
                fits = self._ranks[start:stop][self._uppers[start:stop] <= end]
                return int(fits[fits.argmin()]) if fits.size else None
        for base, bit_set in self._bit_sets.items():
            if bit_set.unplaced and (found := bit_set.within(first, end)):
                return base + (found & -found).bit_length() - 1
        return None


class _BitSet:
    """Consecutive ranks as a bit set, with the sets that start or end before any given section."""

    def __init__(self, lower: list[int], upper: list[int]) -> None:
        self.unplaced = (1 << len(lower)) - 1
        self._lowers, self._started = sorted(lower), _growing_sets(lower)
        self._uppers, self._ended = sorted(upper), _growing_sets(upper)

    def within(self, first: int, end: int) -> int:
        too_early = self._started[bisect_left(self._lowers, first)]
        return self.unplaced & self._ended[bisect_right(self._uppers, end)] & ~too_early


def _growing_sets(keys: list[int]) -> list[int]:
    """Entry k is the bit set of the positions of the k smallest keys."""
    positions = sorted(range(len(keys)), key=keys.__getitem__)
    return list(accumulate((1 << position for position in positions), or_, initial=0))
