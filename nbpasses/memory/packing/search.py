"""Backtracking search for a packing that fits a given capacity.

Buffers are stacked from the bottom. Each step takes a section in a valley of the skyline and
decides which buffer covers it at that height, or that none does, which spends some of the
section's slack. A dead end remembers the sections that caused it, so that the search jumps over
decisions made elsewhere, and later attempts start with the sections that failed most.

Sets of buffers and sets of sections are ints with one bit for each member.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from operator import or_

from nbpasses.memory.packing.problem import Problem, descending
from nbpasses.tuning import planner as tuning

_GAP = -1  # the choice to leave a section empty


def improve(problem: Problem, offsets: list[int]) -> list[int]:
    """Offsets that need a smaller arena than those given, or else the same ones."""
    lowest, height = problem.bound, problem.height(offsets)
    if height == lowest or len(offsets) > tuning.MOST_SEARCHED_ITEMS:
        return offsets
    steps_left = _allowance(problem, height)
    blame = [1.0] * len(problem.load)
    rng = random.Random(0)
    for attempt, order in enumerate(_orders(problem, rng)):
        # Aim alternately at the best possible and at a modest gain.
        capacity = lowest + attempt % 2 * int(
            (height - lowest) * rng.uniform(tuning.LEAST_WASTE_LEFT, 1)
        )
        search = _Search(problem, order, min(capacity, height - 1), blame)
        if search.run(most_retries=len(order)):  # many short attempts beat one long one
            offsets, height = search.offsets, problem.height(search.offsets)
        elif not search.stack:  # every choice was tried
            lowest = search.capacity + 1
        steps_left -= search.steps + len(order) // 4
        if height <= lowest or steps_left <= 0:
            break
        blame = [1 + tuning.BLAME_DECAY * (weight - 1) for weight in blame]
    return offsets


def _allowance(problem: Problem, height: int) -> float:
    """Steps worth spending: few on a network's sparse chain, many on a dense and wasteful one."""
    waste = height / problem.bound - 1
    live_together = sum(problem.length) / len(problem.load)
    steps = tuning.PACKING_STEPS_PER_BUFFER * len(problem.size) * (waste * live_together) ** 2
    return min(steps, tuning.MOST_PACKING_WORK / len(problem.load))


def _orders(problem: Problem, rng: random.Random) -> Iterator[list[int]]:
    """Endless orders of preference: through the peak first, by area, or by lifetime."""
    spans = zip(problem.lower, problem.upper, strict=True)
    peaks = [max(problem.load[first:end]) for first, end in spans]
    lengths = problem.length
    while True:
        facts = list(zip(peaks, lengths, problem.size, strict=True))
        yield descending(facts)
        yield descending([(length * size,) for _, length, size in facts])
        yield descending([(length, size) for _, length, size in facts])
        lengths = [round(length * rng.uniform(100, 300)) for length in problem.length]


@dataclass(slots=True)
class _Decision:
    section: int
    height: float
    gap: float  # how much is lost if the section is left empty
    choices: list[int]  # not yet tried, the best last
    unplaced: int  # the buffers that were unplaced before this decision
    causes: int  # the sections on which the failures so far depend
    chosen: int = _GAP


class _Search:
    """One attempt. Buffers are numbered by their rank in `order`."""

    def __init__(self, problem: Problem, order: list[int], capacity: int, blame: list[float]):
        self.capacity = capacity
        self.offsets = [0] * len(order)
        self.stack: list[_Decision] = []
        self.steps = 0
        self._order = order
        self._blame = blame
        self._buffers = [(problem.lower[i], problem.upper[i], problem.size[i]) for i in order]
        self._unplaced = (1 << len(order)) - 1
        self._slack: list[float] = [capacity - load for load in problem.load]
        # A section with nothing left to place is infinitely high, as is the wall at the end.
        self._heights = [0] * len(problem.load) + [math.inf]
        starting, ending = [0] * len(self._heights), [0] * len(self._heights)
        for rank, (lower, upper, _) in enumerate(self._buffers):
            starting[lower] |= 1 << rank
            ending[upper] |= 1 << rank
        started, self._ended = list(accumulate(starting, or_)), list(accumulate(ending, or_))
        self._started_before = [0, *started]
        self._live = [began & ~ended for began, ended in zip(started, self._ended, strict=True)]

    def run(self, most_retries: int) -> bool:
        """Whether every buffer was placed before that many steps had been taken back."""
        while self._unplaced and self.steps - len(self.stack) < most_retries:
            self.steps += 1
            decision = self._decide(*self._tightest_section())
            if decision.choices:
                self.stack.append(decision)
            else:
                self._blame[decision.section] += 1
                if not self._jump_back(decision.causes):
                    return False
            self._try_next(self.stack[-1])
        return not self._unplaced

    def _valleys(self) -> Iterator[tuple[int, int, int]]:
        """Each flat segment that no buffer joins to lower ground, and the buffers within it."""
        heights, live, unplaced = self._heights, self._live, self._unplaced
        first = 0
        while first < len(heights) - 1:
            height, end = heights[first], first + 1
            if height != math.inf:
                while heights[end] == height:
                    end += 1
                open_left = heights[first - 1] < height and unplaced & live[first - 1] & live[first]
                open_right = heights[end] < height and unplaced & live[end - 1] & live[end]
                if not (open_left or open_right):
                    yield first, end, unplaced & self._ended[end] & ~self._started_before[first]
            first = end

    def _tightest_section(self) -> tuple[int, int, int, int]:
        """The section to decide next, and its valley: low, with few choices, often to blame."""
        live, slack, blame = self._live, self._slack, self._blame
        best, best_score = (0, 0, 0, 0), math.inf
        for first, end, inside in self._valleys():
            level = self._heights[first] + self.capacity / 20
            for section in range(first, end):
                if count := (inside & live[section]).bit_count():
                    score = (count + (slack[section] > 0)) * level / blame[section]
                else:
                    score = -blame[section]
                if score < best_score:
                    best, best_score = (section, first, end, inside), score
        return best

    def _decide(self, section: int, first: int, end: int, inside: int) -> _Decision:
        heights, live = self._heights, self._live
        fitting = inside & live[section]
        # Of buffers with the same lifetime and size, one is enough to try.
        choices = list({self._buffers[rank]: rank for rank in _members(fitting)}.values())
        # Above a gap, the next buffer rests on a side of the valley or on another buffer in it.
        crossing = self._unplaced if fitting else self._unplaced & live[section]
        rests = [math.inf]
        if crossing & live[first - 1] & live[first]:
            rests.append(heights[first - 1] - heights[section])
        if crossing & live[end - 1] & live[end]:
            rests.append(heights[end] - heights[section])
        if fitting and self._slack[section]:
            rests += [self._buffers[rank][2] for rank in _members(inside & ~fitting)]
        gap = min(rests)
        if gap <= self._slack[section]:
            choices.append(_GAP)
        causes = _span(max(first - 1, 0), end + 1)
        return _Decision(section, heights[section], gap, choices[::-1], self._unplaced, causes)

    def _try_next(self, decision: _Decision) -> None:
        rank = decision.chosen = decision.choices.pop()
        if rank == _GAP:
            self._heights[decision.section] += decision.gap
            self._slack[decision.section] -= decision.gap
            return
        lower, upper, size = self._buffers[rank]
        self.offsets[self._order[rank]] = int(decision.height)
        self._unplaced ^= 1 << rank
        top = decision.height + size
        self._heights[lower:upper] = [
            top if live & self._unplaced else math.inf for live in self._live[lower:upper]
        ]

    def _jump_back(self, causes: int) -> bool:
        """Undo decisions up to the last that touched `causes` and has another choice."""
        while self.stack:
            decision = self.stack[-1]
            if decision.chosen == _GAP:
                lower, upper = decision.section, decision.section + 1
                self._slack[lower] += decision.gap
            else:
                lower, upper, _ = self._buffers[decision.chosen]
            self._heights[lower:upper] = [decision.height] * (upper - lower)
            self._unplaced = decision.unplaced
            if causes & _span(lower, upper):
                causes = decision.causes = decision.causes | causes
                if decision.choices:
                    return True
            self.stack.pop()
        return False


def _span(first: int, end: int) -> int:
    return (1 << end) - (1 << first)


def _members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
