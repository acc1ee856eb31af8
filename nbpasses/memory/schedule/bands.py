"""Build one loop of bands exactly: each step's windows, and the rows that each ring keeps.

The last step advances by a band in each iteration, and pulls every other step just as far as
needed, so no row is computed twice.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import Mode, size_mode
from nbpasses.plan.flow import Flow, Read
from nbpasses.plan.loops import Loop, Ring
from nbpasses.plan.tensors import Buffer


@dataclass(frozen=True)
class LoopChoice:
    """Steps `first` to `last`, both included. The last makes `band` rows in each iteration."""

    first: int
    last: int
    band: int


def build_loop(flow: Flow, chosen: LoopChoice) -> tuple[Loop, dict[Buffer, Ring]]:
    warm_up = 8
    while True:
        ends = _pull(flow, chosen, warm_up)
        if (ends[:, 0] <= 0).all() or warm_up * chosen.band > 4 * flow.steps[chosen.last].rows + 64:
            break
        warm_up *= 4
    bounds = np.maximum(ends, 0)
    _advance_side_branches(flow, chosen, bounds)
    bounds = np.pad(bounds, [(0, 0), (1, 0)])
    moved = np.concatenate([[True], (bounds[:, 1:] != bounds[:, :-1]).any(axis=0)])
    loop = Loop(chosen.first, chosen.last, chosen.band, bounds[:, moved])
    return loop, _rings(flow, loop)


def _pull(flow: Flow, chosen: LoopChoice, warm_up: int) -> Array:
    """How far each step is after each iteration. Before its start, a step is at a negative row."""
    last_rows = flow.steps[chosen.last].rows
    pace = np.arange(-warm_up, math.ceil(last_rows / chosen.band) + 1) * chosen.band
    demands: dict[int, list[Array]] = defaultdict(list)
    clearances: dict[int, list[Array]] = defaultdict(list)
    ends = np.empty((chosen.last - chosen.first + 1, len(pace)), np.int64)
    for index in range(chosen.last, chosen.first - 1, -1):
        step, passage = flow.steps[index], flow.passages[index]
        wanted = demands[index] or [pace * step.rows // last_rows]
        end = np.maximum.reduce(wanted + clearances[index])
        end = np.minimum(end, step.rows)
        end[-1] = step.rows
        ends[index - chosen.first] = end
        for read in passage.reads:
            if read.writers and max(read.writers) >= chosen.first:
                needed = _needed(read, end)
                for writer in read.writers:
                    demands[writer].append(flow.written(writer).reaching(needed))
        for read in passage.guards:
            clearances[read.reader].append(_past(read, flow.written(index).at(end)))
    return ends


def _needed(read: Read, end: Array) -> Array:
    """The positions that must be written for the reader to reach row `end`.

    Before the reader starts, they are extrapolated, so that a deep loop fills over several
    iterations. Filling it in one would need larger rings.
    """
    stop = read.stop(end)
    if read.reach.stop is None:
        return stop
    rows = read.rows
    line = np.floor((end / read.count + read.ahead) * (rows.span // rows.pitch) + 1e-6)
    return np.where(end > 0, stop, np.minimum(line.astype(np.int64) * rows.pitch, stop))


def _past(read: Read, overwritten: Array) -> Array:
    """How far the reader must be to have finished with the positions below `overwritten`."""
    lost, table = read.rows.reaching(overwritten), read.reach.first
    if table is None:
        return lost
    line = np.floor((overwritten / read.rows.span + read.behind) * read.count + 1e-6)
    early = np.minimum(line.astype(np.int64), table.searchsorted(1))
    return np.where(lost > 0, table.searchsorted(lost), early)


def _advance_side_branches(flow: Flow, chosen: LoopChoice, ends: Array) -> None:
    """A step that nothing in the loop reads takes rows as soon as they exist, to free them."""
    passages = flow.passages[chosen.first : chosen.last + 1]
    pulled = {writer for passage in passages for read in passage.reads for writer in read.writers}
    for index, passage in enumerate(passages[:-1], chosen.first):
        step = flow.steps[index]
        if index in pulled or passage.guards or _stays_inside(flow, step.output.buffer, chosen):
            continue
        ready = [
            _ready(read, flow.written(writer).at(ends[writer - chosen.first]))
            for read in passage.reads
            for writer in read.writers
            if writer >= chosen.first
        ]
        if ready:
            end = np.minimum(np.minimum.reduce(ready), step.rows)
            np.maximum(ends[index - chosen.first], end, out=ends[index - chosen.first])


def _ready(read: Read, written: Array) -> Array:
    """How far the reader can go on the positions below `written`."""
    rows = read.rows.below(written)
    return rows if read.reach.stop is None else read.reach.stop.searchsorted(rows, "right")


def _stays_inside(flow: Flow, buffer: Buffer, chosen: LoopChoice | Loop) -> bool:
    if buffer not in flow.rings:
        return False
    first, last = flow.spans[buffer]
    return chosen.first <= first and last <= chosen.last


def _rings(flow: Flow, loop: Loop) -> dict[Buffer, Ring]:
    steps = list(enumerate(flow.steps[loop.first : loop.last + 1], loop.first))
    written = {
        index: flow.written(index).at(loop.bounds[index - loop.first])
        for index, step in steps
        if _stays_inside(flow, step.output.buffer, loop)
    }
    newest: dict[Buffer, Array] = {}  # in each iteration, the highest position written so far
    for index, positions in written.items():
        buffer = flow.steps[index].output.buffer
        newest[buffer] = np.maximum(newest.get(buffer, 0), positions[:-1])
    left_over = dict(newest)
    lengths, carried = dict.fromkeys(newest, 1), set()

    def keep(buffer: Buffer, oldest: Array, active: Array) -> None:
        lengths[buffer] = int((newest[buffer] - oldest)[active].max(initial=lengths[buffer]))
        if (oldest < left_over[buffer])[active].any():
            carried.add(buffer)

    for index, step in steps:
        bounds = loop.bounds[index - loop.first]
        active = bounds[1:] > bounds[:-1]
        for read in flow.passages[index].reads:
            if read.buffer in newest:
                keep(read.buffer, read.start(bounds[:-1]), active)
        if index in written:
            buffer = step.output.buffer
            newest[buffer] = np.maximum(newest[buffer], written[index][1:])
            keep(buffer, written[index][:-1], active)

    def ring(buffer: Buffer) -> Ring:
        rows = flow.rings[buffer]
        with size_mode(Mode.GENERAL):
            full_rows = rows.below(rows.span)
        return Ring(rows.reaching(lengths[buffer]), full_rows, rows.pitch, buffer in carried)

    return {buffer: ring(buffer) for buffer in lengths}
