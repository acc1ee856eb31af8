"""How rows flow between steps: the facts from which loops of bands are chosen and built."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.sizes import typical, typical_sizes
from nbpasses.ops import Reach
from nbpasses.ops.ramps import extreme_rows, keeps_its_start, never_falls
from nbpasses.plan.overlaps import Overlaps
from nbpasses.plan.steps import Step
from nbpasses.plan.tensors import Buffer, MemorySpace, Rows, Tensor

STREAM = "stream"  # the hint on a node that may run in bands


@dataclass(eq=False, slots=True)
class Read:
    """A step's read of a buffer, row by row.

    As a straight line: the shares [a, b) of the reader's `count` rows need the shares `a - behind`
    to `b + ahead` of each item of the buffer.
    """

    reader: int
    buffer: Buffer
    writers: list[int]
    reach: Reach
    rows: Rows
    count: int
    ahead: float = field(init=False)
    behind: float = field(init=False)

    def __post_init__(self) -> None:
        self._measure()

    @typical_sizes()
    def _measure(self) -> None:
        ends, span = np.array([0, self.count - 1]), typical(self.rows.span)
        extremes = ends if self.reach.stop is None else extreme_rows(self.reach.stop)
        self.ahead = float((self.stop(extremes + 1) / span - (extremes + 1) / self.count).max())
        extremes = ends if self.reach.first is None else extreme_rows(self.reach.first)
        self.behind = float((extremes / self.count - self.start(extremes) / span).max())

    def start(self, begin: Array) -> Array:
        """The first position that the reader's rows from `begin` on need."""
        table = self.reach.first
        return self.rows.at(begin if table is None else np.asarray(table.take(begin, mode="clip")))

    def stop(self, end: Array) -> Array:
        """The position up to which the reader's rows below `end` need the buffer."""
        table = self.reach.stop
        return self.rows.at(end if table is None else np.asarray(table.take(end - 1, mode="clip")))


@dataclass(slots=True)
class Passage:
    """A step's place in the flow. A loop that holds the step must start after `barrier`."""

    streams: bool
    written: Rows | None
    barrier: int = -1
    reads: list[Read] = field(default_factory=list)
    #: Earlier reads of the rows that this step overwrites.
    guards: list[Read] = field(default_factory=list)
    #: The buffers that it does not go through just once, from the lowest byte to the highest.
    unswept: set[Buffer] = field(default_factory=set)


class Flow:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.spans: dict[Buffer, tuple[int, int]] = {}
        self.passages: list[Passage] = []
        #: Each step's use of each buffer by rows; None where it needs all of them.
        self._uses: dict[Buffer, set[Rows | None]] = defaultdict(set)
        self._index = {step: index for index, step in enumerate(steps)}
        self._unguarded: dict[Buffer, Overlaps[tuple[int, Read | None]]] = defaultdict(Overlaps)
        for index, step in enumerate(steps):
            self.passages.append(self._visit(index, step))
        #: The buffers that could be rings, in rows that hold whole rows of each of their users.
        self.rings = {
            buffer: rows
            for buffer, uses in self._uses.items()
            if buffer.memory_space is MemorySpace.ARENA and (rows := _common_rows(uses))
        }

    def written(self, index: int) -> Rows:
        """For a step that is read, or overwrites, by rows."""
        rows = self.passages[index].written
        assert rows is not None
        return rows

    def _visit(self, index: int, step: Step) -> Passage:
        for buffer in step.buffers:
            if buffer.memory_space is MemorySpace.ARENA:
                self.spans[buffer] = (self.spans.get(buffer, (index,))[0], index)
        passage = Passage(step.rows > 1 and bool(step.node.hints.get(STREAM)), step.written_rows)
        seen = [
            (tensor, self._read(index, tensor, reach, passage))
            for tensor, reach in zip(step.inputs, step.reaches, strict=True)
            if tensor.writers
        ]
        for written in step.outputs:
            rows = step.rows_in(written.buffer) if step.outputs[1:] else passage.written
            self._use(written, rows, passage)
            self._guard(written, rows, passage)
        for tensor, read in seen:
            self._unguarded[tensor.buffer].add(tensor, (index, read))
        return passage

    def _use(self, tensor: Tensor, rows: Rows | None, passage: Passage) -> None:
        self._uses[tensor.buffer].add(rows)
        if rows is None or rows.span * tensor.dtype.itemsize < tensor.buffer.nbytes:
            passage.unswept.add(tensor.buffer)

    def _read(
        self, index: int, tensor: Tensor, reach: Reach | None, passage: Passage
    ) -> Read | None:
        writers = [self._index[writer] for writer in tensor.writers]
        written = {
            w: writer_rows
            for w, step in zip(writers, tensor.writers, strict=True)
            if (
                writer_rows := step.rows_in(tensor.buffer)
                if step.outputs[1:]
                else self.passages[w].written
            )
        }
        rows = None
        if reach and _moves_forward(reach):
            # Rows that do not follow the writer's wait for all of it, but can still be taken over.
            last = written.get(max(writers))
            rows = tensor.rows_along(reach.axis, last.span if last else None)
            rows = rows or tensor.rows_along(reach.axis)
        self._use(tensor, rows, passage)
        followed = [
            w for w in writers if rows and w in written and rows.is_to_scale_with(written[w])
        ]
        passage.barrier = max([passage.barrier, *set(writers).difference(followed)])
        if reach is None or rows is None:
            return None
        passage.reads.append(
            Read(index, tensor.buffer, followed, reach, rows, typical(self.steps[index].rows))
        )
        return passage.reads[-1]

    def _guard(self, written: Tensor, rows: Rows | None, passage: Passage) -> None:
        waiting = self._unguarded[written.buffer]
        for _, (reader, read) in waiting.meeting(written):
            if read and rows and read.rows.is_to_scale_with(rows):
                passage.guards.append(read)
            else:
                passage.barrier = max(passage.barrier, reader)
        if written.nbytes == written.buffer.nbytes:
            waiting.clear()  # Whatever overwrites these rows next waits for this step.


def _common_rows(uses: set[Rows | None]) -> Rows | None:
    by_rows = [rows for rows in uses if rows]
    if len(by_rows) < len(uses) or not all(map(by_rows[0].is_to_scale_with, by_rows)):
        return None
    span, pitch, _ = by_rows[0]
    return Rows(span, pitch * math.lcm(*(typical(r.pitch) for r in by_rows)) // typical(pitch), 0)


def _moves_forward(reach: Reach) -> bool:
    tables = [table for table in (reach.first, reach.stop) if table is not None]
    return all(never_falls(table) and keeps_its_start(table) for table in tables)
