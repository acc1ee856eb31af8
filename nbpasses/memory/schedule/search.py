"""Choose the loops and band heights: for each limit on memory, the fastest way through the steps.

Every run of steps that could be a loop is priced for several band heights. A shortest path over
those runs then gives the frontier.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory.schedule.bands import LoopChoice
from nbpasses.memory.schedule.pricing import Prices, loops_ending_at
from nbpasses.memory.schedule.takeover import Takeovers
from nbpasses.tuning import planner as tuning


@dataclass(frozen=True)
class Choice:
    """A way to run some steps, with its estimated arena and time.

    `nested` has, for each step that runs nested plans, a choice for each of them.
    """

    arena_bytes: float
    seconds: float
    loops: tuple[LoopChoice, ...] = ()
    nested: Mapping[int, tuple["Choice", ...]] = field(default_factory=dict)


# The frontier of a step with regions: each total, with the choice for each region.
Inner = Sequence[tuple[Choice, tuple[Choice, ...]]]


@dataclass(frozen=True)
class _Options:
    """The ways to end at one step. `detail` is a band, or 0, or minus 1 minus a nested choice."""

    first: Array
    detail: Array
    memory: Array
    seconds: Array


def search(prices: Prices, nested: Mapping[int, Inner], takeovers: Takeovers) -> list[Choice]:
    """The frontier, smallest arena first."""
    flow = prices.flow
    if not flow.steps:
        return [Choice(0, 0)]
    options = [
        _options(prices, index, nested.get(index), takeovers) for index in range(len(flow.steps))
    ]
    least = np.zeros(len(options) + 1)
    for index, ways in enumerate(options):
        least[index + 1] = np.maximum(least[ways.first], ways.memory).min()
    most = max(float(ways.memory.max()) for ways in options)
    limits = np.unique(
        least[-1]
        * (1 + most / (1 + least[-1]))
        ** np.linspace(0, 1, tuning.FRONTIER_SAMPLES)
        ** tuning.FRONTIER_SKEW
    )
    limits = np.append(np.maximum(limits, least[-1]), np.inf)

    best = np.zeros((len(options) + 1, len(limits)))
    taken = np.zeros((len(options), len(limits)), np.int64)
    for index, ways in enumerate(options):
        totals = best[ways.first] + ways.seconds[:, None]
        totals += (
            tuning.TIGHT_LOOP_PENALTY
            * ways.seconds[:, None]
            * (ways.memory[:, None] > tuning.TIGHT_LOOP_SHARE * limits)
        )
        totals[ways.memory[:, None] > limits] = np.inf
        taken[index] = totals.argmin(axis=0)
        best[index + 1] = totals.min(axis=0)
    faster = np.concatenate([[True], best[-1, 1:] < best[-1, :-1] * (1 - 1e-9)])
    return [_trace(options, taken[:, column], nested) for column in np.flatnonzero(faster)]


def _trace(options: list[_Options], taken: Array, nested: Mapping[int, Inner]) -> Choice:
    loops, inner, memory, last = [], {}, 0.0, len(options) - 1
    seconds = 0.0
    while last >= 0:
        ways, way = options[last], taken[last]
        first, detail = int(ways.first[way]), int(ways.detail[way])
        seconds += float(ways.seconds[way])
        memory = max(memory, float(ways.memory[way]))
        if detail > 0:
            loops.append(LoopChoice(first, last, detail))
        elif detail < 0:
            inner[last] = nested[last][-1 - detail][1]
        last = first - 1
    return Choice(memory, seconds, tuple(reversed(loops)), inner)


def _options(prices: Prices, last: int, nested: Inner | None, takeovers: Takeovers) -> _Options:
    if nested:
        return _Options(
            np.full(len(nested), last),
            -1 - np.arange(len(nested)),
            prices.live[last] + np.array([choice.arena_bytes for choice, _ in nested]),
            prices.seconds[last] + np.array([choice.seconds for choice, _ in nested]),
        )
    alone = (last, 0, prices.live[last], prices.seconds[last])
    loops = loops_ending_at(prices, last, takeovers) or [np.zeros(0, np.int64)] * 4
    return _Options(*(np.append(one, many) for one, many in zip(alone, loops, strict=True)))
