"""A loop's result can take the place of its input, as the rows of that are used up.

Both are whole tensors, so with no takeover a loop holds two of them. With one, the result starts
just far enough below the input that its rows never reach one that is still to be read.
"""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from nbpasses.ir.sizes import Mode, size_mode, typical
from nbpasses.plan.flow import Flow
from nbpasses.plan.loops import Loop
from nbpasses.plan.tensors import Buffer, MemorySpace
from nbpasses.tuning import planner as tuning

TAKE_OVER = "take_over"  # the hint on a node whose result may do so
_size = operator.attrgetter("nbytes")


class Takeovers(Enum):
    """The takeovers that a search counts on, from the boldest down."""

    ANY = auto()
    OF_LARGER = auto()
    NONE = auto()


@dataclass(frozen=True)
class Takeover:
    """`new` starts at least `shift` bytes below `old`."""

    old: Buffer
    new: Buffer
    #: At the typical sizes. With open ones, it changes in proportion to `pitch`.
    shift: int
    pitch: int

    @property
    @size_mode(Mode.GENERAL)
    def open_shift(self) -> int:
        return -(-self.shift * self.pitch // typical(self.pitch))


def may_take_over(flow: Flow, index: int) -> bool:
    """Whether the step starts a buffer that may be written over another."""
    step = flow.steps[index]
    if step.axis is None or not step.node.hints.get(TAKE_OVER):
        return False
    return (
        step.output.buffer.memory_space is MemorySpace.ARENA
        and flow.spans[step.output.buffer][0] == index
    )


def find_takeover(flow: Flow, loop: Loop) -> Takeover | None:
    """Between the largest buffer that the loop uses up, and the largest that it leaves."""
    body = range(loop.first, loop.last + 1)
    unswept = {buffer for index in body for buffer in flow.passages[index].unswept}
    read = [read.buffer for index in body for read in flow.passages[index].reads]
    made = [flow.steps[index].output.buffer for index in body if may_take_over(flow, index)]
    older = [
        b for b in read if b.memory_space is MemorySpace.ARENA and flow.spans[b][0] < loop.first
    ]
    used_up = [buffer for buffer in older if flow.spans[buffer][1] <= loop.last]
    left = [buffer for buffer in made if flow.spans[buffer][1] > loop.last]
    old, new = (
        max((buffer for buffer in buffers if buffer not in unswept), key=_size, default=None)
        for buffers in (used_up, left)
    )
    if old is None or new is None:
        return None
    reads = (read for index in body for read in flow.passages[index].reads)
    uses = [read.rows for read in reads if read.buffer in (old, new)]
    uses += (flow.written(i) for i in body if flow.steps[i].output.buffer in (old, new))
    with size_mode(Mode.GENERAL):
        keep_proportion = all(map(uses[0].keeps_proportion_to, uses))
    shift = _shift(flow, loop, old, new)
    return Takeover(old, new, shift, uses[0].pitch) if keep_proportion else None


def _shift(flow: Flow, loop: Loop, old: Buffer, new: Buffer) -> int:
    """The most by which the bytes written of `new` run ahead of those that `old` has given up."""
    needed = np.full(
        loop.bounds[:, 1:].shape, whole := typical(old.nbytes)
    )  # for each step and iteration
    written = np.zeros_like(needed)
    for k, index in enumerate(range(loop.first, loop.last + 1)):
        begin, end = loop.bounds[k, :-1], loop.bounds[k, 1:]
        passage, target = flow.passages[index], flow.steps[index].output
        starts = [
            read.start(begin) * (whole // read.rows.span)
            for read in passage.reads
            if read.buffer is old
        ]
        if target.buffer is old:
            starts.append(flow.written(index).at(begin) * target.dtype.itemsize)
        needed[k] = np.where(end > begin, np.minimum.reduce([needed[k], *starts]), whole)
        if target.buffer is new:
            written[k] = flow.written(index).at(end) * target.dtype.itemsize
    in_order = needed.T.ravel()
    still_needed = np.minimum.accumulate(in_order[::-1])[::-1]
    ahead = (written.T.ravel() - still_needed)[still_needed < whole]
    return int(ahead.max(initial=0))


class TakeoverEstimate:
    """What a takeover would save a loop that grows backwards from its last step, as estimated."""

    def __init__(self, flow: Flow, last: int, takeovers: Takeovers) -> None:
        self._flow, self._last, self._takeovers = flow, last, takeovers
        self._used_up: dict[Buffer, float] = {}  # with the lead of the oldest row still to be read
        self._unswept: set[Buffer] = set()
        self._left: Buffer | None = None

    def note_read(self, buffer: Buffer, lead: float) -> None:
        span = self._flow.spans.get(buffer)
        if span and span[1] <= self._last and buffer not in self._unswept:
            self._used_up[buffer] = min(lead, self._used_up.get(buffer, lead))

    def note_step(self, index: int, born: Iterable[Buffer], takes_over: bool) -> None:
        unswept = self._flow.passages[index].unswept
        self._unswept |= unswept
        for buffer in (*born, *unswept):
            self._used_up.pop(buffer, None)
        made = self._flow.steps[index].output.buffer
        allowed = takes_over and self._takeovers is not Takeovers.NONE
        if allowed and self._flow.spans[made][1] > self._last and made not in self._unswept:
            self._left = max(made, self._left or made, key=_size)

    def saving(self, leads: Mapping[Buffer, float]) -> tuple[float, float]:
        """The bytes saved, and the bytes of which one band's share is to be deducted from that."""
        if self._left is None or not self._used_up:
            return 0.0, 0.0
        old, new, spans = max(self._used_up, key=_size), self._left, self._flow.spans
        if new.nbytes > old.nbytes and self._takeovers is Takeovers.OF_LARGER:
            return 0.0, 0.0
        shared = min(old.nbytes, new.nbytes)
        lag = max(0.0, leads[new] - self._used_up[old])
        overlap_in_time = spans[old][1] >= spans[new][0]
        return shared * (
            1 - tuning.TAKEOVER_DRIFT * lag
        ), shared * tuning.TAKEOVER_DRIFT * overlap_in_time
