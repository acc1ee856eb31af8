"""Choose the loops and band heights: for each limit on memory, the fastest way through the steps.

Every run of steps that could be a loop is priced for several band heights, from straight-line
estimates of its rings. A shortest path over those runs then gives the frontier.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory import cost
from nbpasses.memory.bands import Region
from nbpasses.memory.flow import Flow
from nbpasses.memory.tensors import Buffer, Home

LONGEST_LOOP = 64
BANDS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 4096])
LIMITS = 48


@dataclass(frozen=True)
class Choice:
    """A way to run some steps, with its estimated arena and time.

    `nested` has, for each step that runs nested plans, a choice for each of them.
    """

    arena_bytes: float
    seconds: float
    regions: tuple[Region, ...] = ()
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


class Prices:
    """What each step and buffer costs when nothing is streamed."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        count = len(flow.steps)
        change = np.zeros(count + 1)
        self.ending = [0] * count  # the bytes last used at each step
        self.born: list[list[Buffer]] = [[] for _ in range(count)]
        for buffer, (first, last) in flow.spans.items():
            change[first] += buffer.nbytes
            change[last + 1] -= buffer.nbytes
            self.ending[last] += buffer.nbytes
            self.born[first].append(buffer)
        self.live = np.cumsum(change)[:count]
        self.traffic: dict[Buffer, int] = defaultdict(int)
        moved = [0] * count
        for index, step in enumerate(flow.steps):
            for tensor in step.inputs + step.outputs:
                if tensor.buffer.home is not Home.WEIGHT:
                    self.traffic[tensor.buffer] += (nbytes := tensor.nbytes)
                    moved[index] += nbytes
        self.weights = [cost.weight_bytes(step) for step in flow.steps]
        self.near = np.array([cost.whole_seconds(step) for step in flow.steps])
        self.far = cost.far_byte(np.array(moved)) * moved
        self.moved = moved
        self.seconds = self.near + self.far
        self._rows = np.array([step.rows for step in flow.steps])
        self._granules = np.array([step.granule for step in flow.steps])

    def waste(self, first: int, last: int, bands: Array) -> Array:
        """The time that part-filled granules lose, for each band, summed from `last` backwards."""
        rows, granules, seconds = (
            own[first : last + 1][::-1, None] for own in (self._rows, self._granules, self.near)
        )
        band = np.maximum(1, np.round(rows * bands / rows[0]))
        computed = np.ceil(band / granules) * (rows // band) + np.ceil(rows % band / granules)
        return np.asarray(np.cumsum(seconds * (computed / np.ceil(rows / granules) - 1), axis=0))


def search(prices: Prices, nested: Mapping[int, Inner]) -> list[Choice]:
    """The frontier, smallest arena first."""
    flow = prices.flow
    if not flow.steps:
        return [Choice(0, 0)]
    options = [_options(prices, index, nested.get(index)) for index in range(len(flow.steps))]
    least = np.zeros(len(options) + 1)
    for index, ways in enumerate(options):
        least[index + 1] = np.maximum(least[ways.first], ways.memory).min()
    most = max(float(ways.memory.max()) for ways in options)
    limits = np.unique(least[-1] * (1 + most / (1 + least[-1])) ** np.linspace(0, 1, LIMITS) ** 1.5)
    limits = np.append(np.maximum(limits, least[-1]), most)

    best = np.zeros((len(options) + 1, len(limits)))
    taken = np.zeros((len(options), len(limits)), np.int64)
    for index, ways in enumerate(options):
        totals = best[ways.first] + ways.seconds[:, None]
        totals[ways.memory[:, None] > limits] = np.inf
        taken[index] = totals.argmin(axis=0)
        best[index + 1] = totals.min(axis=0)
    faster = np.concatenate([[True], best[-1, 1:] < best[-1, :-1] * (1 - 1e-9)])
    return [
        _trace(options, taken[:, column], float(best[-1, column]), nested)
        for column in np.flatnonzero(faster)
    ]


def _trace(
    options: list[_Options], taken: Array, seconds: float, nested: Mapping[int, Inner]
) -> Choice:
    regions, inner, memory, last = [], {}, 0.0, len(options) - 1
    while last >= 0:
        ways, way = options[last], taken[last]
        first, detail = int(ways.first[way]), int(ways.detail[way])
        memory = max(memory, float(ways.memory[way]))
        if detail > 0:
            regions.append(Region(first, last, detail))
        elif detail < 0:
            inner[last] = nested[last][-1 - detail][1]
        last = first - 1
    return Choice(memory, seconds, tuple(reversed(regions)), inner)


def _options(prices: Prices, last: int, nested: Inner | None) -> _Options:
    if nested:
        return _Options(
            np.full(len(nested), last),
            -1 - np.arange(len(nested)),
            prices.live[last] + np.array([choice.arena_bytes for choice, _ in nested]),
            prices.seconds[last] + np.array([choice.seconds for choice, _ in nested]),
        )
    alone = (last, 0, prices.live[last], prices.seconds[last])
    runs = _runs_ending_at(prices, last)
    if not runs:
        return _Options(*(np.array([entry]) for entry in alone))
    first, fixed, ring_rows, band_rows, weights, near, far, ring_share = np.array(runs).T[
        :, :, None
    ]
    step = prices.flow.steps[last]
    bands = BANDS[: np.searchsorted(BANDS, step.rows)]
    turns = np.ceil(step.rows / bands)
    rings = ring_rows + band_rows * (bands / step.rows)
    extra = cost.far_byte(rings + weights)
    again = (last + 1 - first) * cost.CALL + weights * (cost.WEIGHT_BYTE * 0.5 + extra * 0.3)
    seconds = near + far + ring_share * extra + (turns - 1) * again
    seconds += prices.waste(int(first[-1, 0]), last, bands)[last - first[:, 0].astype(np.int64)]
    columns = np.broadcast_arrays(first.astype(np.int64), bands, fixed + rings, seconds)
    return _Options(*(np.append(one, many) for one, many in zip(alone, columns, strict=True)))


def _runs_ending_at(prices: Prices, last: int) -> list[tuple[float, ...]]:
    """Grow a loop backwards, tracking how many rows each step leads the last one's pace by."""
    flow, runs = prices.flow, []
    leads: dict[int, float] = {}
    newest: dict[Buffer, float] = {}  # the lead of a buffer's first writer
    oldest: dict[Buffer, float] = {}  # the lead of the oldest row that is still to be read
    halos: dict[Buffer, float] = {}  # rows kept for steps that take them as soon as they exist
    passing = [0.0] * LONGEST_LOOP  # the bands that die within a turn, at each step
    whole = float(prices.live[last]) - prices.ending[last]
    ring_rows = carried_bands = weights = near = far = moved = ring_traffic = 0.0
    barrier, scratch = -1, 0
    for index in range(last, max(-1, last - LONGEST_LOOP), -1):
        step, passage = flow.steps[index], flow.passages[index]
        barrier = max(barrier, passage.barrier)
        if not passage.streams or barrier >= index:
            break
        eager = index != last and index not in leads
        lead = leads.get(index, 0.0)
        for read in passage.reads:
            needed = read.slope * lead + read.ahead
            for writer in read.writers:
                if writer not in leads or needed > leads[writer]:
                    leads[writer] = needed
            if eager:
                halos[read.buffer] = read.ahead + read.behind
            else:
                kept = read.slope * lead - read.behind
                oldest[read.buffer] = min(kept, oldest.get(read.buffer, kept))
        for read in passage.guards:
            past = (lead + read.behind) / read.slope
            leads[read.reader] = max(past, leads.get(read.reader, past))
        written = step.outputs[0].buffer
        newest[written] = max(lead, newest.get(written, lead))

        whole += prices.ending[index]
        for buffer in prices.born[index]:
            end = flow.spans[buffer][1]
            if buffer is step.scratch:  # Steps take turns with their scratch.
                whole -= min(scratch, buffer.nbytes)
                scratch = max(scratch, buffer.nbytes)
            if end > last or buffer not in flow.rings:
                continue
            kept = max(newest[buffer] - oldest.get(buffer, newest[buffer]), halos.get(buffer, 0.0))
            whole -= buffer.nbytes
            ring_traffic += prices.traffic[buffer]
            if kept > 0.01:
                ring_rows += buffer.nbytes * min(1.0, kept / flow.rings[buffer][0])
                carried_bands += buffer.nbytes
            else:
                for position in range(last - end, last - index + 1):
                    passing[position] += buffer.nbytes
        weights += prices.weights[index]
        near += prices.near[index]
        far += prices.far[index]
        moved += prices.moved[index]
        if ring_traffic:
            outside = far * (1 - ring_traffic / moved)
            bands = carried_bands + max(passing)
            runs.append((index, whole, ring_rows, bands, weights, near, outside, ring_traffic))
    return runs
