"""Build one loop of bands exactly: each step's windows, and the rows that each ring keeps.

The last step advances by a band in each turn, and pulls every other step just as far as needed,
so no row is computed twice.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory.flow import Flow, Read
from nbpasses.memory.tensors import Buffer


@dataclass(frozen=True)
class Region:
    """Steps `first` to `last`, both included, of which the last makes `band` rows in a turn."""

    first: int
    last: int
    band: int


@dataclass(frozen=True, eq=False)
class Loop:
    """In turn t, step `first + k` computes rows `bounds[k, t]` up to `bounds[k, t + 1]`."""

    first: int
    last: int
    band: int
    bounds: Array

    @property
    def turns(self) -> int:
        return int(self.bounds.shape[1]) - 1

    def window(self, step: int, turn: int) -> tuple[int, int]:
        begin, end = self.bounds[step - self.first, turn : turn + 2].tolist()
        return begin, end


@dataclass(frozen=True)
class Ring:
    """Row r lies in slot `r % rows`. A ring that is not `carried` is dead between turns."""

    rows: int
    full_rows: int
    pitch: int
    carried: bool

    def shrunk(self, elements: int) -> int:
        """An offset or a stride in the whole tensor, as it is in the ring's shorter items."""
        items, within = divmod(abs(elements), self.full_rows * self.pitch)
        return (items * self.rows * self.pitch + within) * (-1 if elements < 0 else 1)


def build_loop(flow: Flow, region: Region) -> tuple[Loop, dict[Buffer, Ring]]:
    warm_up = 8
    while True:
        ends = _pull(flow, region, warm_up)
        if (ends[:, 0] <= 0).all() or warm_up * region.band > 4 * flow.steps[region.last].rows + 64:
            break
        warm_up *= 4
    bounds = np.maximum(ends, 0)
    _advance_side_branches(flow, region, bounds)
    bounds = np.pad(bounds, [(0, 0), (1, 0)])
    moved = np.concatenate([[True], (bounds[:, 1:] != bounds[:, :-1]).any(axis=0)])
    loop = Loop(region.first, region.last, region.band, bounds[:, moved])
    return loop, _rings(flow, loop)


def _pull(flow: Flow, region: Region, warm_up: int) -> Array:
    """How far each step is after each turn. Before its start, a step is at a negative row."""
    last_rows = flow.steps[region.last].rows
    pace = np.arange(-warm_up, math.ceil(last_rows / region.band) + 1) * region.band
    demands: dict[int, list[Array]] = defaultdict(list)
    clearances: dict[int, list[Array]] = defaultdict(list)
    ends = np.empty((region.last - region.first + 1, len(pace)), np.int64)
    for index in range(region.last, region.first - 1, -1):
        step, passage = flow.steps[index], flow.passages[index]
        wanted = demands[index] or [pace * step.rows // last_rows]
        end = np.maximum.reduce(wanted + clearances[index])
        end = np.minimum(end, step.rows)
        end[-1] = step.rows
        ends[index - region.first] = end
        for read in passage.reads:
            if read.writers and max(read.writers) >= region.first:
                needed = read.stop_row(end)
                for writer in read.writers:
                    demands[writer].append(needed)
        for read in passage.guards:
            clearances[read.reader].append(_past(read, end))
    return ends


def _past(read: Read, overwritten: Array) -> Array:
    """How far the reader must be to have finished with the rows below `overwritten`."""
    if read.reach.first is None:
        return overwritten
    rows = np.searchsorted(read.reach.first, overwritten)
    early = np.minimum(
        np.floor((overwritten + read.behind) / read.slope), np.searchsorted(read.reach.first, 1)
    )
    return np.where(overwritten > 0, rows, early.astype(np.int64))


def _advance_side_branches(flow: Flow, region: Region, ends: Array) -> None:
    """A step that nothing in the loop reads takes rows as soon as they exist, to free them."""
    passages = flow.passages[region.first : region.last + 1]
    pulled = {writer for passage in passages for read in passage.reads for writer in read.writers}
    for index, passage in enumerate(passages[:-1], region.first):
        step = flow.steps[index]
        if index in pulled or passage.guards or _stays_inside(flow, step.output.buffer, region):
            continue
        ready = [
            ends[writer - region.first]
            if read.reach.stop is None
            else np.searchsorted(read.reach.stop, ends[writer - region.first], "right")
            for read in passage.reads
            for writer in read.writers
            if writer >= region.first
        ]
        if ready:
            end = np.minimum.reduce(ready)
            np.maximum(ends[index - region.first], end, out=ends[index - region.first])


def _stays_inside(flow: Flow, buffer: Buffer, region: Region | Loop) -> bool:
    if buffer not in flow.rings:
        return False
    first, last = flow.spans[buffer]
    return region.first <= first and last <= region.last


def _rings(flow: Flow, loop: Loop) -> dict[Buffer, Ring]:
    steps = list(enumerate(flow.steps[loop.first : loop.last + 1]))
    newest: dict[Buffer, Array] = {}  # in each turn, the highest row written so far
    for k, step in steps:
        if _stays_inside(flow, buffer := step.output.buffer, loop):
            newest[buffer] = np.maximum(newest.get(buffer, 0), loop.bounds[k, :-1])
    left_over = dict(newest)
    rows, carried = dict.fromkeys(newest, 1), set()

    def keep(buffer: Buffer, oldest: Array, active: Array) -> None:
        rows[buffer] = max(rows[buffer], int((newest[buffer] - oldest)[active].max(initial=1)))
        if (oldest < left_over[buffer])[active].any():
            carried.add(buffer)

    for k, step in steps:
        begin, end = loop.bounds[k, :-1], loop.bounds[k, 1:]
        for read in flow.passages[loop.first + k].reads:
            if read.buffer in newest:
                keep(read.buffer, read.first_row(begin), end > begin)
        if (buffer := step.output.buffer) in newest:
            newest[buffer] = np.maximum(newest[buffer], end)
            keep(buffer, begin, end > begin)
    return {buffer: Ring(rows[buffer], *flow.rings[buffer], buffer in carried) for buffer in rows}
