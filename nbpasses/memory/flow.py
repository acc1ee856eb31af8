"""How rows flow between steps: the facts from which loops of bands are chosen and built."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from nbpasses.ir import Array
from nbpasses.memory.overlaps import Overlaps
from nbpasses.memory.steps import Step
from nbpasses.memory.tensors import Buffer, Home, Tensor
from nbpasses.ops import Reach

STREAM = "stream"  # the hint on a node that may run in bands
Geometry = tuple[int, int]


@dataclass(eq=False, slots=True)
class Read:
    """A step's read of a buffer, row by row.

    As a straight line: rows [a, b) of the reader need rows `slope * a - behind` to
    `slope * b + ahead` of the buffer.
    """

    reader: int
    buffer: Buffer
    writers: list[int]
    reach: Reach
    rows: int
    slope: float = 1.0
    ahead: float = 0.0
    behind: float = 0.0

    def first_row(self, begin: Array) -> Array:
        table = self.reach.first
        return begin if table is None else np.asarray(table.take(begin, mode="clip"))

    def stop_row(self, end: Array) -> Array:
        """For `end` below 1, the line is followed back, which spreads out a loop's start."""
        table = self.reach.stop
        if table is None:
            return end
        early = np.minimum(np.floor(self.slope * end + self.ahead), table[0]).astype(np.int64)
        return np.asarray(np.where(end > 0, table[np.maximum(end, 1) - 1], early))


@dataclass(slots=True)
class Passage:
    """A step's place in the flow. A loop that holds the step must start after `barrier`."""

    streams: bool
    barrier: int = -1
    reads: list[Read] = field(default_factory=list)
    #: Earlier reads of the rows that this step overwrites.
    guards: list[Read] = field(default_factory=list)


class Flow:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.spans: dict[Buffer, tuple[int, int]] = {}
        #: Each step's use of each buffer by rows; None where it needs all of them.
        self._geometries: dict[Buffer, set[Geometry | None]] = defaultdict(set)
        self._index = {step: index for index, step in enumerate(steps)}
        self._written: list[Geometry | None] = []
        self._unguarded: dict[Buffer, Overlaps[tuple[int, Read | None]]] = defaultdict(Overlaps)
        self.passages = [self._visit(index, step) for index, step in enumerate(steps)]
        #: The buffers that could be rings, with their rows and pitch.
        self.rings = {
            buffer: geometry
            for buffer, (geometry, *others) in self._geometries.items()
            if geometry and not others and buffer.home is Home.ARENA
        }

    def _visit(self, index: int, step: Step) -> Passage:
        for buffer in step.buffers:
            if buffer.home is Home.ARENA:
                self.spans[buffer] = (self.spans.get(buffer, (index,))[0], index)
        passage = Passage(step.rows > 1 and bool(step.node.hints.get(STREAM)))
        seen = [
            (tensor, self._read(index, tensor, reach, passage))
            for tensor, reach in zip(step.inputs, step.reaches, strict=True)
            if tensor.writers
        ]
        axis = step.written_axis
        geometry = None if axis is None else _geometry(step.output, axis)
        self._written.append(geometry)
        for written in step.outputs:
            self._geometries[written.buffer].add(geometry)
            self._guard(written, geometry, passage)
        for tensor, read in seen:
            self._unguarded[tensor.buffer].add(tensor, (index, read))
        return passage

    def _read(
        self, index: int, tensor: Tensor, reach: Reach | None, passage: Passage
    ) -> Read | None:
        writers = [self._index[writer] for writer in tensor.writers]
        geometry = _geometry(tensor, reach.axis) if reach and _moves_forward(reach) else None
        self._geometries[tensor.buffer].add(geometry)
        blocking = [w for w in writers if geometry is None or self._written[w] != geometry]
        passage.barrier = max([passage.barrier, *blocking])
        if reach is None or geometry is None:
            return None
        read = Read(
            index, tensor.buffer, [w for w in writers if w not in blocking], reach, geometry[0]
        )
        if reach.first is not None and reach.stop is not None:
            read.slope = geometry[0] / len(reach.first)
            line = read.slope * np.arange(len(reach.first))
            read.ahead = float((reach.stop - line).max() - read.slope)
            read.behind = float((line - reach.first).max())
        passage.reads.append(read)
        return read

    def _guard(self, written: Tensor, geometry: Geometry | None, passage: Passage) -> None:
        waiting = self._unguarded[written.buffer]
        for tensor, (reader, read) in waiting.meeting(written):
            if read is not None and _geometry(tensor, read.reach.axis) == geometry:
                passage.guards.append(read)
            else:
                passage.barrier = max(passage.barrier, reader)
        if written.nbytes == written.buffer.nbytes:
            waiting.clear()  # Whatever overwrites these rows next waits for this step.


def _geometry(tensor: Tensor, axis: int) -> Geometry | None:
    geometry = tensor.row_geometry(axis)
    if geometry is None or tensor.buffer.nbytes % (
        geometry[0] * geometry[1] * tensor.dtype.itemsize
    ):
        return None
    return geometry


def _moves_forward(reach: Reach) -> bool:
    return all(
        table is None or (table[1:] >= table[:-1]).all() for table in (reach.first, reach.stop)
    )
