"""Estimates of what steps cost in time and memory, alone and in loops.

A ring's size is taken to be linear in the band's height; `bands.py` finds the exact size.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nbpasses.analysis.live_bytes import live_bytes
from nbpasses.ir import Array
from nbpasses.ir.sizes import typical
from nbpasses.memory.schedule.takeover import TakeoverEstimate, Takeovers, may_take_over
from nbpasses.plan import cost
from nbpasses.plan.flow import Flow, Read
from nbpasses.plan.tensors import Buffer, MemorySpace
from nbpasses.tuning import planner as tuning


class Prices:
    """What each step and buffer costs when nothing is streamed."""

    def __init__(self, flow: Flow, threads: int, packed: bool) -> None:
        self.flow = flow
        reads = [read for passage in flow.passages for read in passage.reads]
        #: Whether any step reads shorter rows than were written.
        self.regroups = any(
            read.rows.pitch % flow.written(w).pitch for read in reads for w in read.writers
        )
        self.takes_over = [packed and may_take_over(flow, i) for i in range(len(flow.steps))]
        #: The time to call each of the steps up to this one, for one band.
        self.calls = np.cumsum([0, *(cost.band_seconds(step, threads) for step in flow.steps)])
        count = len(flow.steps)
        self.ending = [0] * count  # the bytes last used at each step
        self.born: list[list[Buffer]] = [[] for _ in range(count)]
        for buffer, (first, last) in flow.spans.items():
            self.ending[last] += buffer.nbytes
            self.born[first].append(buffer)
        spans = ((first, last + 1, buffer.nbytes) for buffer, (first, last) in flow.spans.items())
        self.live = np.array(live_bytes(spans, count), float)
        self.traffic: dict[Buffer, int] = defaultdict(int)
        moved = [0] * count
        for index, step in enumerate(flow.steps):
            for tensor in step.inputs + step.outputs:
                if tensor.buffer.memory_space is not MemorySpace.WEIGHT:
                    self.traffic[tensor.buffer] += (nbytes := tensor.nbytes)
                    moved[index] += nbytes
        self.weights = [cost.weight_bytes(step) for step in flow.steps]
        self.near = np.array([cost.whole_seconds(step) for step in flow.steps])
        self.far = cost.far_byte(np.array(moved)) * moved
        self.moved = moved
        self.seconds = self.near + self.far
        self._rows = np.array([typical(step.rows) for step in flow.steps])
        self._granules = np.array([step.granule for step in flow.steps])
        self._first_reads = np.array(list(map(cost.first_read, flow.steps))).reshape(-1, 2).T

    @property
    def weights_wait(self) -> float:
        """The time to read all weights from main memory, with no arithmetic to hide it."""
        return float(self._first_reads[0].sum())

    def waste(self, first: int, last: int, bands: Array) -> Array:
        """The time that short bands lose, for each band, summed from `last` backwards.

        They leave a kernel's last tile of rows (its granule) partly empty, and have too little
        arithmetic to hide the latency of loading weights.
        """
        rows, granules, seconds, wait, cover = (
            column[first : last + 1][::-1, None]
            for column in (self._rows, self._granules, self.near, *self._first_reads)
        )
        if granules.max() == 1 and not wait.any():
            return np.zeros(granules.shape)
        band = np.maximum(1, np.round(rows * bands / rows[0]))
        computed = np.ceil(band / granules) * (rows // band) + np.ceil(rows % band / granules)
        lost = seconds * (computed / np.ceil(rows / granules) - 1)
        lost += wait * (np.minimum(1, cover) - np.minimum(1, cover * band / rows))
        return np.asarray(np.cumsum(lost, axis=0))


class Loops(NamedTuple):
    """Each loop that ends at one step, as matrices of first steps by band heights."""

    first: Array
    band: Array
    memory: Array
    seconds: Array


class _Totals(NamedTuple):
    """The parts of a loop's cost that do not depend on the band's height."""

    first: float
    whole_bytes: float
    kept_bytes: float  # the rows that rings hold beyond a band
    banded_bytes: float  # the whole tensors of which one band each is live
    weight_bytes: float
    seconds: float  # without the time of reading and writing rings
    ring_traffic: float
    unit: float  # bands are multiples of this many rows
    saved_bytes: float  # by a takeover, which leaves one band of `unsaved_bytes`
    unsaved_bytes: float


def least_band(rows: int) -> int:
    return -(-rows // tuning.MOST_ITERATIONS)


def loops_ending_at(prices: Prices, last: int, takeovers: Takeovers) -> Loops | None:
    loop, found, barrier = (
        _GrowingLoop(prices, last, TakeoverEstimate(prices.flow, last, takeovers)),
        [],
        -1,
    )
    for index in range(last, max(-1, last - tuning.LONGEST_LOOP), -1):
        passage = prices.flow.passages[index]
        barrier = max(barrier, passage.barrier)
        if not passage.streams or barrier >= index:
            break
        totals = loop.prepend(index)
        if totals.unit >= prices.flow.steps[last].rows:  # One band would be all of it.
            break
        if totals.ring_traffic or totals.saved_bytes > 0:
            found.append(totals)
    if not found:
        return None
    columns = np.array(found).T[:, :, None]
    first, whole, kept, banded, weights, seconds, traffic, units, saved, unsaved = columns
    first, rows = first.astype(np.int64), prices.flow.steps[last].rows
    units = units.astype(np.int64)
    heights = np.maximum(
        [height for height in tuning.BAND_HEIGHTS if height < rows], least_band(rows)
    )
    bands = units * np.minimum(heights, (rows - 1) // units)
    rings = kept + banded * (bands / rows)
    far_byte = cost.far_byte(rings + weights)
    each_iteration = (
        prices.calls[last + 1] - prices.calls[first] + weights * cost.weight_byte_again(far_byte)
    )
    seconds = seconds + traffic * far_byte + (np.ceil(rows / bands) - 1) * each_iteration
    for unit in {totals.unit for totals in found}:
        chosen = units[:, 0] == unit
        seconds[chosen] += prices.waste(int(first[-1, 0]), last, bands[chosen][0])[
            last - first[chosen, 0]
        ]
    memory = whole + rings - np.maximum(0, saved - unsaved * (bands / rows))
    return Loops(*np.broadcast_arrays(first, bands, memory, seconds))


class _GrowingLoop:
    """A loop that grows backwards from its last step.

    Each call of `prepend` adds one step and gives the new totals, so all the loops that end at a
    step are priced in one pass. A *lead* is how far a step or a buffer runs ahead of the last step,
    as a share of its rows. A ring must hold the rows between its writer's lead and its readers'.
    """

    def __init__(self, prices: Prices, last: int, takeover: TakeoverEstimate) -> None:
        self.prices, self.flow, self.last = prices, prices.flow, last
        self.leads: dict[int, float] = {}
        self.newest: dict[Buffer, float] = {}  # the lead of a buffer's first writer
        self.oldest: dict[Buffer, float] = {}  # and of the oldest row that is still to be read
        self.halos: dict[Buffer, float] = {}  # for steps that take rows as soon as they exist
        self.paced, self.unit = {last}, 1  # the steps whose bands end where the last one's do
        self.takeover = takeover
        self.passing = [
            0.0
        ] * tuning.LONGEST_LOOP  # at each step, the rings that die within an iteration
        self.whole = float(prices.live[last]) - prices.ending[last]
        self.kept = self.carried = self.scratch = self.ring_traffic = 0.0
        self.weights = self.near = self.far = self.moved = 0.0

    def prepend(self, index: int) -> _Totals:
        prices, scratch = self.prices, self.flow.steps[index].scratch
        self._pass_leads_back(index)
        self.whole += prices.ending[index]
        if scratch is not None:  # Only one step's scratch is live at a time.
            self.whole -= min(self.scratch, scratch.nbytes)
            self.scratch = max(self.scratch, scratch.nbytes)
        for buffer in prices.born[index]:
            if buffer in self.flow.rings and self.flow.spans[buffer][1] <= self.last:
                self._make_ring(buffer)
        self.weights += prices.weights[index]
        self.near += prices.near[index]
        self.far += prices.far[index]
        self.moved += prices.moved[index]
        seconds = self.near + self.far * (1 - self.ring_traffic / max(1, self.moved))
        banded = self.carried + max(self.passing)
        self.takeover.note_step(index, prices.born[index], prices.takes_over[index])
        sums = self.whole, self.kept, banded, self.weights, seconds, self.ring_traffic
        return _Totals(index, *sums, self.unit, *self.takeover.saving(self.newest))

    def _pass_leads_back(self, index: int) -> None:
        leads, passage = self.leads, self.flow.passages[index]
        is_side_branch, lead = index != self.last and index not in leads, leads.get(index, 0.0)
        regroups = self.prices.regroups
        for read in passage.reads:
            for writer in read.writers:
                needed = lead + read.ahead + (regroups and self._overshoot(read, writer))
                leads[writer] = max(needed, leads.get(writer, needed))
            self.takeover.note_read(read.buffer, lead - read.behind)
            if is_side_branch:
                self.halos[read.buffer] = read.ahead + read.behind
            else:
                kept = lead - read.behind
                self.oldest[read.buffer] = min(kept, self.oldest.get(read.buffer, kept))
        for read in passage.guards:
            past = lead + read.behind
            leads[read.reader] = max(past, leads.get(read.reader, past))
        written = self.flow.steps[index].outputs[0].buffer
        self.newest[written] = max(lead, self.newest.get(written, lead))

    def _overshoot(self, read: Read, writer: int) -> float:
        """A writer with longer rows than its reader's runs ahead, unless bands are whole rows."""
        paced = read.reader in self.paced and read.reach.first is None and not read.behind
        written, rows = self.flow.written(writer), self.flow.steps[self.last].rows
        longer = read.rows.pitch % written.pitch != 0
        if paced and (not longer or rows % self.flow.steps[writer].rows == 0):
            self.paced.add(writer)
            if longer:
                self.unit = math.lcm(self.unit, rows // self.flow.steps[writer].rows)
            return 0.0
        return longer * written.pitch / written.span

    def _make_ring(self, buffer: Buffer) -> None:
        newest = self.newest[buffer]
        share = max(newest - self.oldest.get(buffer, newest), self.halos.get(buffer, 0.0))
        self.whole -= buffer.nbytes
        self.ring_traffic += self.prices.traffic[buffer]
        if share > 1e-9:
            self.kept += buffer.nbytes * min(1.0, share)
            self.carried += buffer.nbytes
        else:
            born, dies = self.flow.spans[buffer]
            for position in range(self.last - dies, self.last - born + 1):
                self.passing[position] += buffer.nbytes
