"""Choose a format for each layer. The layers' squared errors are taken to add up."""

import math
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbpasses.quantization.layers import Layer, Narrowed
from nbpasses.quantization.measure import Measured
from nbpasses.tuning.quantization import AIMED_TRIALS, LEAST_SAVING, MOST_TRIALS, RUNGS


class Option(NamedTuple):
    """One way to hold a layer. The figures are changes from the layer as it is."""

    narrowed: Narrowed | None = None
    #: Estimated, at the outputs.
    error: float = 0.0
    seconds: float = 0.0
    nbytes: int = 0
    #: Time and bytes as one share of the whole graph's; negative is a saving.
    cost: float = 0.0


Choice = Mapping[Layer, Option]
AS_IT_IS = Option()


def estimated_error(choice: Choice) -> float:
    return math.hypot(*(option.error for option in choice.values()))


def _cost(choice: Choice) -> float:
    return sum(option.cost for option in choice.values())


def _price(before: Option, after: Option) -> float:
    """Squared error for each unit saved."""
    return (after.error**2 - before.error**2) / (before.cost - after.cost)


def worthwhile(options: Sequence[Option]) -> list[Option]:
    """The lower convex hull, from the layer as it is: each saves more, at a higher price."""
    hull = [AS_IT_IS]
    usable = [option for option in options if math.isfinite(option.error)]
    while cheaper := [option for option in usable if option.cost < hull[-1].cost]:
        hull.append(min(cheaper, key=lambda option: (_price(hull[-1], option), option.cost)))
    return hull


class Ladder:
    """Every layer's steps from wide to narrow, in the order of their error for their saving."""

    def __init__(self, options: Mapping[Layer, Sequence[Option]]) -> None:
        self.hulls = {layer: worthwhile(each) for layer, each in options.items()}
        steps = [(layer, *pair) for layer, hull in self.hulls.items() for pair in pairwise(hull)]
        self._steps = sorted(steps, key=lambda step: _price(*step[1:]))

    def within(self, error: float) -> Choice:
        """Take each step that keeps the estimate within `error`."""
        choice, room = dict.fromkeys(self.hulls, AS_IT_IS), error**2
        for layer, before, after in self._steps:
            added = after.error**2 - before.error**2
            if choice[layer] is before and added <= room:
                choice[layer], room = after, room - added
        return choice

    def rungs(self) -> list[Choice]:
        """From wide to narrow, each with more error than the last and a cost that is worth it."""
        errors = [option.error for hull in self.hulls.values() for option in hull if option.error]
        limits = np.geomspace(min(errors, default=1), math.hypot(*errors) or 1, RUNGS)
        rungs: list[Choice] = []
        for choice in map(self.within, (*limits, math.inf)):
            if _cost(choice) < (_cost(rungs[-1]) if rungs else 0) - LEAST_SAVING:
                rungs.append(choice)
        return rungs


def cheapest_passing(
    rungs: Sequence[Choice], aim: float, tolerance: float, measure: Callable[[Choice], Measured]
) -> Choice | None:
    """Start at the estimated error `aim`, and correct it in proportion to what is measured.

    A user's measure may move in jumps, or not in proportion, so later trials bisect.
    """
    errors = list(map(estimated_error, rungs))
    passing, failing, index = -1, len(rungs), bisect(errors, aim) - 1
    for trial in range(MOST_TRIALS):
        if failing - passing == 1:
            break
        index = min(max(index, passing + 1), failing - 1)
        bound = measure(rungs[index]).bound
        passing, failing = (index, failing) if bound <= tolerance else (passing, index)
        if trial < AIMED_TRIALS and 0 < bound < math.inf:
            index = bisect(errors, errors[index] * tolerance / bound) - 1
        else:
            index = (passing + failing) // 2
    return rungs[passing] if passing >= 0 else None
